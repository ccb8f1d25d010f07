# For `promtool test rules`: only a cgroup that waits long, and not for itself, raises the alert.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: tracemill_cgroup_waiting_seconds_total{id="/starved",cause="throttled"}
        values: 0+30x30
      - series: tracemill_cgroup_run_seconds_total{id="/starved"}
        values: 0+12x30
      - series: tracemill_cgroup_waiting_seconds_total{id="/preempted",cause="realtime"}
        values: 0+30x30
      - series: tracemill_cgroup_run_seconds_total{id="/preempted"}
        values: 0+12x30
      - series: tracemill_cgroup_waiting_seconds_total{id="/large",cause="neighbour"}
        values: 0+12x30
      - series: tracemill_cgroup_waiting_seconds_total{id="/large",cause="self"}
        values: 0+600x30
      - series: tracemill_cgroup_run_seconds_total{id="/large"}
        values: 0+600x30
    alert_rule_test:
      - eval_time: 20m
        alertname: CgroupWaitsForCpu
        exp_alerts:
          - exp_labels: {id: /preempted, cause: realtime, severity: warning}
            exp_annotations:
              summary: "/preempted waits for a CPU: realtime"
              description: It waits 500m s a second for that cause. tracemill_cgroup_culprit_seconds_total says who is behind it.
          - exp_labels: {id: /starved, cause: throttled, severity: warning}
            exp_annotations:
              summary: "/starved waits for a CPU: throttled"
              description: It waits 500m s a second for that cause. tracemill_cgroup_culprit_seconds_total says who is behind it.
