# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: each fault fires its alert once
    interval: 1m
    input_series:
      - { series: 'up{job="contraflow",instance="a"}', values: 0x15 }
      - { series: 'contraflow_source_connected{workflow="fleet",node="vehicles"}', values: 0x15 }
      - { series: 'contraflow_workflow_lag_seconds{workflow="fleet",instance="a"}', values: 90x15 }
      - { series: 'contraflow_workflow_lag_seconds{workflow="fleet",instance="b"}', values: 89x15 }
      - { series: 'contraflow_latency_seconds_bucket{workflow="fleet",le="5"}', values: 0+900x15 }
      - { series: 'contraflow_latency_seconds_bucket{workflow="fleet",le="10"}', values: 0+1000x15 }
      - { series: 'contraflow_latency_seconds_bucket{workflow="fleet",le="+Inf"}', values: 0+1000x15 }
      - { series: 'contraflow_objective_met{workflow="fleet"}', values: 0x15 }
      - { series: 'contraflow_records_in_total{workflow="fleet",node="trips"}', values: 0+1000x15 }
      - { series: 'contraflow_dead_letters_total{workflow="fleet",node="trips",reason="error"}', values: 0+8x15 }
      - { series: 'contraflow_dead_letters_total{workflow="fleet",node="trips",reason="late"}', values: 0+4x15 }
      - { series: 'contraflow_sink_failing{workflow="fleet",node="out"}', values: 1x15 }
      - { series: 'contraflow_storage_bytes{workflow="fleet",store="journal"}', values: 90x15 }
      - { series: 'contraflow_storage_budget_bytes{workflow="fleet",store="journal"}', values: 100x15 }
      - { series: 'contraflow_storage_blocked{workflow="fleet"}', values: 1x15 }
      - { series: 'contraflow_cluster_unheld_tasks{workflow="fleet"}', values: 2x15 }
    alert_rule_test:
      - alertname: ContraflowDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: contraflow, instance: a }
            exp_annotations: { summary: "a does not answer" }
      - alertname: ContraflowSourceDisconnected
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, workflow: fleet, node: vehicles }
            exp_annotations: { summary: "Source vehicles of fleet is disconnected" }
      - alertname: ContraflowLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: fleet }
            exp_annotations: { summary: "fleet is 90 s behind" }
      - alertname: ContraflowSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: fleet }
            exp_annotations: { summary: "Over 1% of the messages of fleet take more than 5 s" }
      - alertname: ContraflowObjectiveMissed
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: fleet }
            exp_annotations: { summary: "fleet misses its objective" }
      - alertname: ContraflowDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: fleet, node: trips }
            exp_annotations: { summary: "Over 1% of the records at trips become dead letters" }
      - alertname: ContraflowSinkFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: fleet, node: out }
            exp_annotations: { summary: "Sink out of fleet cannot deliver" }
      - alertname: ContraflowStorageFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: fleet, store: journal }
            exp_annotations: { summary: "The journal of fleet is over 80% of its budget" }
      - alertname: ContraflowStorageBlocked
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, workflow: fleet }
            exp_annotations: { summary: "fleet waits for disk space" }
      - alertname: ContraflowTasksUnheld
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, workflow: fleet }
            exp_annotations: { summary: "fleet has tasks that no node runs" }
  - name: a healthy workflow and a short spike fire nothing
    interval: 1m
    input_series:
      - { series: 'up{job="contraflow",instance="a"}', values: 1x15 }
      - { series: 'contraflow_source_connected{workflow="fleet",node="vehicles"}', values: 1x4 0 1x10 }
      - { series: 'contraflow_workflow_lag_seconds{workflow="fleet",instance="a"}', values: 0x11 90x3 }
      - { series: 'contraflow_workflow_lag_seconds{workflow="fleet",instance="b"}', values: 0x15 }
      - { series: 'contraflow_latency_seconds_bucket{workflow="fleet",le="5"}', values: 0+999x15 }
      - { series: 'contraflow_latency_seconds_bucket{workflow="fleet",le="10"}', values: 0+1000x15 }
      - { series: 'contraflow_latency_seconds_bucket{workflow="fleet",le="+Inf"}', values: 0+1000x15 }
      - { series: 'contraflow_objective_met{workflow="fleet"}', values: 1x15 }
      - { series: 'contraflow_records_in_total{workflow="fleet",node="trips"}', values: 0+1000x15 }
      - { series: 'contraflow_dead_letters_total{workflow="fleet",node="trips",reason="error"}', values: 0+4x15 }
      - { series: 'contraflow_dead_letters_total{workflow="fleet",node="trips",reason="late"}', values: 0+4x15 }
      - { series: 'contraflow_sink_failing{workflow="fleet",node="out"}', values: 0x15 }
      - { series: 'contraflow_storage_bytes{workflow="fleet",store="journal"}', values: 70x15 }
      - { series: 'contraflow_storage_budget_bytes{workflow="fleet",store="journal"}', values: 100x15 }
      - { series: 'contraflow_storage_blocked{workflow="fleet"}', values: 0x15 }
      - { series: 'contraflow_cluster_unheld_tasks{workflow="fleet"}', values: 0x15 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m, exp_samples: [] }
