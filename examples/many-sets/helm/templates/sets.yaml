apiVersion: cmset.dev/v1alpha1
kind: ConfigRepository
metadata:
  name: config
spec:
  url: {{ .Values.url }}
  interval: 5s
{{- range .Values.services }}
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigMapSet
metadata:
  name: {{ . }}
spec:
  source:
    git:
      repository: config
      ref: {branch: {{ $.Values.branch }}}
      path: examples/many-sets/config/base/{{ . }}
      overlays:
        - examples/many-sets/config/{{ $.Values.environment }}/all
        - examples/many-sets/config/{{ $.Values.environment }}/{{ . }}
      allowMissingOverlays: true
      merge: ["*.env", "*.yaml"]
    maxSize: 1Mi
  selector:
    matchLabels: {app: {{ . }}}
  env: [{container: app, file: app.env}]
  load: {strategy: RestartAppContainers}
{{- end }}
