# List this under rule_files in Prometheus's configuration.
groups:
  - name: tracemill
    rules:
      # A batch job always wants more CPU, so leave such cgroups out with id!~"...".
      - alert: CgroupWaitsForCpu
        expr: |
          rate(tracemill_cgroup_waiting_seconds_total{cause=~"throttled|rt_throttled|neighbour|realtime|interrupt|unknown"}[5m]) > 0.1
          and ignoring (cause)
          rate(tracemill_cgroup_run_seconds_total[5m])
            < 4 * sum without (cause) (rate(tracemill_cgroup_waiting_seconds_total{cause!="self"}[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.id }} waits for a CPU: {{ $labels.cause }}"
          description: "It waits {{ $value | humanize }} s a second for that cause. tracemill_cgroup_culprit_seconds_total says who is behind it."
      - alert: TracemillLosesEvents
        expr: rate(tracemill_lost_seconds_total[5m]) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The monitor on {{ $labels.instance }} is losing events, so its waits are too low"
          description: "Give it a larger --buffer, or more CPU."
