{{- $policy := .Values.networkPolicy | default dict -}}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cmset
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cmset.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cmset.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port := list "webhook" "streams" "hooks" "health" }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      {{- with get ($policy.from | default dict) $port }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
