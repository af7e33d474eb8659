groups:
  - name: cmset
    rules:
      - alert: CmsetNoLeader
        expr: absent(cmset_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No cmset replica leads. Running pods keep their files, but no change reaches them.
      - alert: CmsetNamespaceUnowned
        expr: max by (object_namespace) (cmset_namespace_unowned)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No cmset replica owns namespace {{ $labels.object_namespace }}, so no change reaches its pods."
      - alert: CmsetStalled
        expr: max by (kind, object_namespace, name, reason) (cmset_condition{type="Stalled", status="True"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.object_namespace }}/{{ $labels.name }} has stalled: {{ $labels.reason }}."
      - alert: CmsetSourceFailing
        expr: max by (object_namespace, name, reason) (cmset_condition{type="SourceReady", status="False"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The source of {{ $labels.object_namespace }}/{{ $labels.name }} gives no revision: {{ $labels.reason }}."
      - alert: CmsetSetNotReady
        expr: max by (object_namespace, name) (cmset_condition{kind="ConfigMapSet", type="Ready", status="False", reason!~"Frozen|OutsideWindow"})
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.object_namespace }}/{{ $labels.name }} has not been Ready for an hour."
      - alert: CmsetCheckInError
        expr: max by (object_namespace, set, check) (cmset_check{verdict="Error"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Check {{ $labels.check }} of {{ $labels.object_namespace }}/{{ $labels.set }} cannot judge its revision, and holds the rollout."
      - alert: CmsetFrozenForLong
        expr: max by (object_namespace, set) (cmset_frozen{ends="false"})
        for: 72h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.object_namespace }}/{{ $labels.set }} has been frozen for three days, with no end set."
      - alert: CmsetNotifierFailing
        expr: max by (object_namespace, name) (cmset_condition{kind="ConfigNotifier", type="Ready", status="False"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "ConfigNotifier {{ $labels.object_namespace }}/{{ $labels.name }} cannot deliver."
      - alert: CmsetAdvanceFailing
        expr: max by (object_namespace, name, reason) (cmset_condition{type="Advanced", reason=~"NotWritable|Diverged|PushRefused|PushFailed"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.object_namespace }}/{{ $labels.name }} cannot advance its branch: {{ $labels.reason }}."
      - alert: CmsetRefusingPods
        expr: sum(rate(cmset_admissions_total{result="refused"}[20m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The webhook keeps refusing pods. Their workloads' events say why.
      - alert: CmsetSlowAdmission
        expr: histogram_quantile(0.99, sum by (le) (rate(cmset_admission_duration_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook takes over a second for some pods.
      - alert: CmsetCaExpiring
        expr: min(cmset_ca_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The controller's CA expires within a week, and has not been rotated.
