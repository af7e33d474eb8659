# A small Prometheus for query.yaml. It scrapes the HAProxy pods of its namespace, and labels each series with its pod.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: metrics
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: metrics}
subjects: [{kind: ServiceAccount, name: metrics}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: metrics
data:
  prometheus.yml: |
    scrape_configs:
      - job_name: haproxy
        scrape_interval: 2s
        kubernetes_sd_configs:
          - role: pod
            namespaces: {own_namespace: true}
            selectors: [{role: pod, label: app=haproxy}]
        relabel_configs:
          - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: admin, action: keep}
          - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: metrics
spec:
  selector:
    matchLabels: {app: metrics}
  template:
    metadata:
      labels: {app: metrics}
    spec:
      serviceAccountName: metrics
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          args: [--config.file=/etc/metrics/prometheus.yml, --storage.tsdb.path=/prometheus]
          securityContext: {runAsUser: 65534}
          readinessProbe:
            httpGet: {path: /-/ready, port: 9090}
            periodSeconds: 2
          volumeMounts: [{name: config, mountPath: /etc/metrics}, {name: data, mountPath: /prometheus}]
      volumes: [{name: config, configMap: {name: metrics}}, {name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: metrics
spec:
  selector: {app: metrics}
  ports: [{port: 80, targetPort: 9090}]
