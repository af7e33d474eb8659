# Judges HAProxy by a Prometheus instead, such as that of prometheus.yaml. It is a patch:
#   kubectl patch cms haproxy --type merge --patch-file examples/haproxy/query.yaml
spec:
  rollout:
    analysis:
      - name: errors
        prometheus:
          # The controller makes the query, so the name needs its namespace.
          url: http://metrics.default.svc
          query: |
            sum(rate(haproxy_frontend_http_responses_total{pod=~"$pods", proxy="web", code="5xx"}[$window]))
            / sum(rate(haproxy_frontend_http_responses_total{pod=~"$pods", proxy="web"}[$window]))
        max: 5%
