# Example alerts; set the thresholds to suit your fleet. Every node of a cluster reports the whole cluster,
# so each rule takes the max over instances.
groups:
  - name: contraflow
    rules:
      - alert: ContraflowDown
        expr: up{job="contraflow"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: ContraflowSourceDisconnected
        expr: max by (workflow, node) (contraflow_source_connected) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Source {{ $labels.node }} of {{ $labels.workflow }} is disconnected" }
      - alert: ContraflowLagging
        expr: max by (workflow) (contraflow_workflow_lag_seconds) > 30
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.workflow }} is {{ $value }} s behind" }
      - alert: ContraflowSlow
        expr: histogram_quantile(0.99, max by (workflow, le) (rate(contraflow_latency_seconds_bucket[5m]))) > 5
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Over 1% of the messages of {{ $labels.workflow }} take more than 5 s" }
      - alert: ContraflowObjectiveMissed
        expr: max by (workflow) (contraflow_objective_met) == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.workflow }} misses its objective" }
      - alert: ContraflowDeadLetters
        expr: |
          max by (workflow, node) (sum without (reason) (rate(contraflow_dead_letters_total[5m])))
            / max by (workflow, node) (rate(contraflow_records_in_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Over 1% of the records at {{ $labels.node }} become dead letters" }
      - alert: ContraflowSinkFailing
        expr: max by (workflow, node) (contraflow_sink_failing) == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Sink {{ $labels.node }} of {{ $labels.workflow }} cannot deliver" }
      - alert: ContraflowStorageFilling
        expr: contraflow_storage_bytes{store=~"journal|outbox"} / contraflow_storage_budget_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The {{ $labels.store }} of {{ $labels.workflow }} is over 80% of its budget" }
      - alert: ContraflowStorageBlocked
        expr: max by (workflow) (contraflow_storage_blocked) == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.workflow }} waits for disk space" }
      - alert: ContraflowTasksUnheld
        expr: max by (workflow) (contraflow_cluster_unheld_tasks) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.workflow }} has tasks that no node runs" }
