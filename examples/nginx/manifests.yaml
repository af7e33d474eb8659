# nginx reloads on SIGHUP, and never sees a file that its own `nginx -t` refuses. One that breaks /checkout stops at
# the canary.
apiVersion: cmset.dev/v1alpha1
kind: ConfigRepository
metadata:
  name: config
spec:
  url: https://git.example.com/team/config.git
  interval: 5s
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigMapSet
metadata:
  name: nginx
spec:
  source:
    git:
      repository: config
      path: examples/nginx/config
  validate:
    - {container: nginx, command: [nginx, -t, -e, stderr, -c, /etc/nginx/live/nginx.conf]}
  selector:
    matchLabels: {app: nginx}
  containers:
    - {name: nginx, mountPath: /etc/nginx/live}
  load:
    strategy: Signal
    signal: {process: nginx}
  rollout:
    steps: [{pods: 1}]
    analysis:
      - {name: checkout, interval: 2s, http: {port: 8080, path: /checkout}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nginx
spec:
  replicas: 2
  selector:
    matchLabels: {app: nginx}
  template:
    metadata:
      labels: {app: nginx, cmset.dev/inject: "true"}
    spec:
      containers:
        - name: nginx
          image: nginx:1.28
          command: [nginx, -e, stderr, -c, /etc/nginx/live/nginx.conf]
          # The reloader runs as this user, so that it may send the signal.
          securityContext: {runAsUser: 101, runAsGroup: 101}
          readinessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: nginx
spec:
  selector: {app: nginx}
  ports: [{port: 80, targetPort: 8080}]
