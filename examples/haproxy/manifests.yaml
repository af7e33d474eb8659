# A wrong port in a backend passes `haproxy -c`, and the pod stays Ready. HAProxy's own counters catch it on the canary.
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
  name: haproxy
spec:
  source:
    git:
      repository: config
      path: examples/haproxy/config
  validate:
    - {container: haproxy, command: [haproxy, -c, -f, /etc/haproxy/live/haproxy.cfg]}
  selector:
    matchLabels: {app: haproxy}
  containers:
    - {name: haproxy, mountPath: /etc/haproxy/live}
  load:
    strategy: Signal
    signal: {process: haproxy, name: SIGUSR2}
  rollout:
    steps: [{pods: 1, pause: 30s}]
    analysis:
      - name: errors
        scrape:
          port: 8405
          count: haproxy_frontend_http_responses_total{proxy="web", code="5xx"}
          outOf: haproxy_frontend_http_responses_total{proxy="web"}
        max: 5%
        maxIncrease: 1%
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: haproxy
spec:
  replicas: 4
  selector:
    matchLabels: {app: haproxy}
  template:
    metadata:
      labels: {app: haproxy, cmset.dev/inject: "true"}
    spec:
      containers:
        - name: haproxy
          image: haproxy:3.2
          command: [haproxy, -W, -db, -f, /etc/haproxy/live/haproxy.cfg]
          ports: [{name: admin, containerPort: 8405}]
          # The reloader runs as this user, so that it may send the signal.
          securityContext: {runAsUser: 99, runAsGroup: 99}
          readinessProbe:
            httpGet: {path: /ready, port: admin}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: haproxy
spec:
  selector: {app: haproxy}
  ports: [{port: 80, targetPort: 8080}]
