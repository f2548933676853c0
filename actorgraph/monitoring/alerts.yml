# Prometheus alert rules for actorgraph. The thresholds suit nodes that take seconds: tune them to yours.
groups:
  - name: actorgraph
    rules:
      - alert: ActorgraphStoreFailing
        expr: increase(actorgraph_commit_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Commits of {{ $labels.graph }} are failing, and its runs with them."
          description: "`actorgraph status` shows the store's last error. Check the disk."
      - alert: ActorgraphRunsFailing
        expr: >-
          sum without (outcome) (rate(actorgraph_runs_total{outcome="failed"}[5m]))
          / sum without (outcome) (rate(actorgraph_runs_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.graph }} fail."
          description: "`actorgraph status` shows each node's last error."
      - alert: ActorgraphCircuitOpen
        expr: actorgraph_circuit_state > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The circuit of {{ $labels.node }} in {{ $labels.graph }} does not close."
          description: "Mend what the node calls. A probe then closes the circuit."
      - alert: ActorgraphNodeHung
        expr: actorgraph_oldest_attempt_seconds > 300 or actorgraph_abandoned_calls > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A call of {{ $labels.node }} in {{ $labels.graph }} does not return."
          description: "`actorgraph why` names its line of code."
      - alert: ActorgraphMailboxFilling
        expr: actorgraph_mailbox_fill_ratio > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The mailbox of {{ $labels.node }} in {{ $labels.graph }} is nearly full."
          description: "Once it is full, runs fail with MailboxFullError. `actorgraph why` says what holds the node."
      - alert: ActorgraphRestartLoop
        expr: increase(actorgraph_restarts_total[5m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} in {{ $labels.graph }} keeps crashing."
          description: "`actorgraph status` shows its last error."
      - alert: ActorgraphNodePaused
        expr: actorgraph_node_paused == 1 and actorgraph_mailbox_depth > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tasks wait for {{ $labels.node }} in {{ $labels.graph }}, which is still paused."
          description: "resume_node() lets them start."
      - alert: ActorgraphStoreSlow
        expr: histogram_quantile(0.99, rate(actorgraph_commit_seconds_bucket[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Commits of {{ $labels.graph }} take {{ $value | humanizeDuration }}."
          description: "With the default durability, every step waits for one. Check the disk."
