{{- $ports := include "cmset.ports" . | fromJson -}}
{{- /* Values that are newer than 0.1.0 are absent after `helm upgrade --reuse-values`. */ -}}
{{- $mesh := .Values.mesh | default dict -}}
{{- $git := dict "requests" (dict "cpu" "50m" "memory" "64Mi") "limits" (dict "memory" "1Gi") -}}
{{- if .Values.git }}{{ $git = .Values.git.resources }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cmset
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cmset.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "cmset.labels" . | nindent 6 }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A new replica may need the ports that an old one holds on its node, so the old one goes first.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    # The webhook fails closed, so an upgrade never takes a replica away first.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "cmset.labels" . | nindent 8 }}
        # The controller must be able to start while its webhook is down.
        cmset.dev/inject: "false"
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{- merge (dict) (.Values.podAnnotations | default dict) (dict "kubectl.kubernetes.io/default-container" "controller") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: cmset
      # Service links would define CMSET_PORT and the like, in the controller's own prefix.
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext: {{- include "cmset.podSecurityContext" . | nindent 8 }}
      initContainers:
        # Runs git and schemas, whose memory a repository decides, under a limit of their own.
        - name: git
          restartPolicy: Always
          image: {{ include "cmset.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/cmset, git-server]
          env:
            - name: CMSET_GIT_SOCKET
              value: /var/cache/cmset/git.sock
            - name: CMSET_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources: {{- toYaml $git | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cache, mountPath: /var/cache/cmset}
      containers:
        - name: controller
          image: {{ include "cmset.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/cmset, controller]
          {{- with .Values.extraArgs }}
          args: {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            - name: CMSET_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: CMSET_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: CMSET_POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: CMSET_RELOADER_IMAGE
              value: {{ include "cmset.reloaderImage" . | quote }}
            - name: CMSET_RELOADER_PULL_POLICY
              value: {{ .Values.image.pullPolicy }}
            - name: CMSET_GIT_SOCKET
              value: /var/cache/cmset/git.sock
            - name: CMSET_LOG_FORMAT
              value: {{ .Values.logFormat }}
            - name: CMSET_WEBHOOK_PORT
              value: {{ quote $ports.webhook }}
            - name: CMSET_STREAM_PORT
              value: {{ quote $ports.streams }}
            - name: CMSET_HOOKS_PORT
              value: {{ quote $ports.hooks }}
            - name: CMSET_HEALTH_PORT
              value: {{ quote $ports.health }}
            - name: CMSET_VARIABLES
              value: {{ ne (toString .Values.variables) "false" | quote }}
            - name: CMSET_REVISION_LABEL
              value: {{ ne (toString .Values.revisionLabel) "false" | quote }}
            - name: CMSET_ISTIO_NAMESPACE
              value: {{ $mesh.istioNamespace | default "istio-system" | quote }}
            - name: CMSET_LINKERD_NAMESPACE
              value: {{ $mesh.linkerdNamespace | default "linkerd" | quote }}
            {{- with .Values.allowedGitHosts }}
            - name: CMSET_ALLOWED_GIT_HOSTS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with .Values.allowedHttpHosts }}
            - name: CMSET_ALLOWED_HTTP_HOSTS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            - {name: streams, containerPort: {{ $ports.streams }}}
            - {name: hooks, containerPort: {{ $ports.hooks }}}
            - {name: health, containerPort: {{ $ports.health }}}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Keeps answering until the API server has stopped sending it pods.
            preStop: {sleep: {seconds: 3}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cache, mountPath: /var/cache/cmset}
      volumes:
        - name: cache
          emptyDir: {{ toJson .Values.cacheVolume }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "cmset.labels" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cmset
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cmset.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "cmset.labels" . | nindent 6 }}
