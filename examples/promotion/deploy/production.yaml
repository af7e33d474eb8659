# Production follows the branch that staging advances. It may be in any cluster.
apiVersion: cmset.dev/v1alpha1
kind: ConfigRepository
metadata: {name: config, namespace: production}
spec:
  url: https://git.example.com/team/config.git
  secretRef: {name: git}
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigMapSet
metadata: {name: web, namespace: production}
spec:
  source:
    git: {repository: config, ref: {branch: stable/web}, path: web}
  selector:
    matchLabels: {app: web}
  containers: [{name: app, mountPath: /etc/web}]
  rollout:
    steps: [{pods: 1, pause: 2m}]
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigNotifier
metadata: {name: statuses, namespace: production}
spec: {type: gitea, repository: config}
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigNotifier
metadata: {name: chat, namespace: production}
spec:
  type: slack
  secretRef: {name: chat}
