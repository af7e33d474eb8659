# Whoever may view a namespace may view cmset's objects in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cmset-view
  labels:
    {{- include "cmset.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [cmset.dev]
    resources: [configmapsets, configrepositories, confignotifiers, configrevisions, confighistories]
    verbs: [get, list, watch]
---
# Whoever may edit its pods and Secrets may also write sets, repositories and notifiers. Revisions and histories stay the controller's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cmset-edit
  labels:
    {{- include "cmset.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [cmset.dev]
    resources: [configmapsets, configrepositories, confignotifiers]
    verbs: [create, update, patch, delete, deletecollection]
{{- with ternary .Values.leaseReaders (list "system:authenticated") (hasKey .Values "leaseReaders") }}
---
# `cmset status` and the dashboard tell from the Leases whether the controller runs, and who owns a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cmset-lease-view
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cmset.labels" $ | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cmset-lease-view
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cmset.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cmset-lease-view}
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ . | quote }}}
  {{- end }}
{{- end }}
