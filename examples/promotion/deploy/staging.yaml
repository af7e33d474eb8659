# Staging follows main, and moves stable/web to each commit that has been stable for an hour.
apiVersion: cmset.dev/v1alpha1
kind: ConfigRepository
metadata: {name: config, namespace: staging}
spec:
  url: https://git.example.com/team/config.git
  secretRef: {name: git}
  writableBranches: ["stable/*"]
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigMapSet
metadata: {name: web, namespace: staging}
spec:
  source:
    git: {repository: config, ref: {branch: main}, path: web}
  selector:
    matchLabels: {app: web}
  containers: [{name: app, mountPath: /etc/web}]
  rollout:
    steps: [{pods: 1, pause: 2m}]
    analysis:
      - name: errors
        scrape: {port: 8080, path: /metrics, count: 'requests_total{code=~"5.."}', outOf: requests_total}
        max: 5%
  advance: {branch: stable/web, after: 1h}
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigNotifier
metadata: {name: statuses, namespace: staging}
spec: {type: gitea, repository: config}
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigNotifier
metadata: {name: chat, namespace: staging}
spec:
  type: slack
  secretRef: {name: chat}
