# The controller's image, which also holds the reloader. `make image` builds it.
image:
  repository: cmset
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
# A small image with the reloader alone, for the selected pods.
reloaderImage:
  # The controller's image if empty.
  repository: ""
  # The controller's tag if empty.
  tag: ""
# For the controller's pods. A pod that gets the reloader pulls it with its own secrets.
imagePullSecrets: []

# A selected pod can be created only while a replica is up, so keep two or more. They share the namespaces out.
replicas: 2

# Runs the controller on its nodes' network, for an API server that cannot reach pods. Each replica needs its own node.
hostNetwork: false
# Where the controller listens. The Services' own ports do not change.
ports:
  webhook: 9443
  streams: 9444
  hooks: 8080
  health: 8081

# A NetworkPolicy that allows ingress to the four ports alone. `from` lists each port's peers; an empty list allows anyone.
networkPolicy:
  enabled: false
  from:
    webhook: []
    streams: []
    hooks: []
    health: []

# Labels each pod with its revision. Turn it off where a new label value is costly, as with Cilium's identities.
revisionLabel: true

# Serves sets with `env`, by a Secret for each pod. With false, the controller may write no Secret outside its own namespace.
variables: true

# Where the controller reads which ports a mesh's installation already skips.
mesh:
  istioNamespace: istio-system
  linkerdNamespace: linkerd

# The groups that may read the controller's Leases, and so are told by `cmset status` when it is down.
leaseReaders: ["system:authenticated"]

# The only hosts that a ConfigRepository may name or be redirected to. Any host if empty.
allowedGitHosts: []
# The same for the Prometheus that a check names, and for where notifiers post.
allowedHttpHosts: []
# More arguments for `cmset controller`, such as its limits.
extraArgs: []
# More environment for the controller and git, as in a pod: [{name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}]
extraEnv: []

# text or json.
logFormat: text

# Objects for the Prometheus Operator, whose CRDs must be installed.
monitoring:
  serviceMonitor: false
  # The alerts in files/alerts.yaml.
  prometheusRule: false
  # Labels by which your Prometheus selects them.
  labels: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
# The container beside it that runs git and JSON Schemas.
git:
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
# The emptyDir that holds the git caches.
cacheVolume: {}

# Set a field to null where the platform assigns or refuses it. On OpenShift the two default IDs are left out.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
