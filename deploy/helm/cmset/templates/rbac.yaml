apiVersion: v1
kind: ServiceAccount
metadata:
  name: cmset
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cmset.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cmset
  labels: {{- include "cmset.labels" . | nindent 4 }}
rules:
  # Reads what users ask for.
  - apiGroups: [cmset.dev]
    resources: [configmapsets, configrepositories, confignotifiers, reloaderclasses]
    verbs: [get, list, watch]
  # Reports on them. A rollout's decisions are kept in its set's status.
  - apiGroups: [cmset.dev]
    resources: [configmapsets/status, configrepositories/status, confignotifiers/status, reloaderclasses/status]
    verbs: [update]
  # A replica passes a push hook on to the others by setting the sync annotation.
  - apiGroups: [cmset.dev]
    resources: [configrepositories]
    verbs: [patch]
  # Records revisions, marks them stable or rejected, and collects old ones.
  - apiGroups: [cmset.dev]
    resources: [configrevisions]
    verbs: [get, list, watch, create, patch, delete]
  # Keeps each set's history.
  - apiGroups: [cmset.dev]
    resources: [confighistories]
    verbs: [get, create, update]
  # Stores revisions' content, follows `source.configMap`, and publishes its CA as `cmset-trust`.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # Watches Secrets labelled cmset.dev/credential, and its own CA. RBAC cannot narrow a rule by label.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  {{- if ne (toString .Values.variables) "false" }}
  # Gives each pod of a set with `env` its variables, in Secrets that the pod owns.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch]
  {{- end }}
  # Follows selected pods, labels them with their revision, and restarts containers in place.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  # Runs `validate` commands and pulls images in short-lived pods, and replaces unready pods under RecreatePod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  # Sets the readiness gate that takes a pod out of its Services before a restart.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Gives a running reloader its class's new resources.
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  # Replaces healthy pods within their PodDisruptionBudget.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Fits the reloader to a namespace's LimitRanges and quotas, keeps the ports that it lets past a mesh, and sees its freeze.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas, namespaces]
    verbs: [list, watch]
  # Reads nodes' labels, once a set has a step with `by`.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Tells `kubectl describe` what happened.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Believes that a pod was refused only if its workload has an event about it.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Learns which pod a reloader's token belongs to: by the API server's public keys, or else by asking it.
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # Scopes its own webhook to the sets' selectors, and gives it the CA.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [cmset]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cmset
  labels: {{- include "cmset.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cmset}
subjects:
  - {kind: ServiceAccount, name: cmset, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cmset
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cmset.labels" . | nindent 4 }}
rules:
  # Makes the Secret `cmset-ca`. RBAC cannot narrow `create` by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Rotates that CA.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [cmset-ca]
    verbs: [update]
  # Elects a leader by the Lease `cmset`, and shares the namespaces out by one Lease for each.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cmset
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cmset.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cmset}
subjects:
  - {kind: ServiceAccount, name: cmset, namespace: {{ .Release.Namespace | quote }}}
