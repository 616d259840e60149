# docs/metrics.md says what each alert means, and what to do.
groups:
  - name: tallyard-workers
    rules:
      - alert: TallyardNoWorker
        expr: (sum(up{job="tallyard-worker"}) or vector(0)) == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: No worker answers, so nothing is being scheduled.
      - alert: TallyardWorkerDown
        expr: up{job="tallyard-worker"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} does not answer.
      - alert: TallyardPartitionsUnserved
        expr: clamp_min(max by (job) (tallyard_partitions), 1) - sum by (job) (tallyard_partitions_ready) > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: Some partitions have no ready worker, so their pools stand still.
      - alert: TallyardPartitionsStalled
        expr: sum by (job, cause) (tallyard_partitions_stalled{cause!="recovering"}) > 0
        for: 5s
        labels: {severity: critical}
        annotations:
          summary: Pools make no progress ({{ $labels.cause }}); a worker's /ready says which.
      - alert: TallyardRepeatedRecovery
        expr: increase(tallyard_doubts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} keeps recovering from the journal.
      - alert: TallyardInputLagging
        expr: max by (job, partition) (tallyard_input_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} is {{ $value | humanizeDuration }} behind its input.
      - alert: TallyardSlowCommits
        expr: histogram_quantile(0.99, sum by (job, le) (rate(tallyard_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Kafka takes over a second to commit.
      - alert: TallyardSnapshotsBehind
        expr: max by (job, partition) (tallyard_snapshot_lag_messages) > 2000000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} has no recent snapshot, so fail-over would be slow.

  - name: tallyard-pools
    rules:
      - alert: TallyardEventsRejected
        expr: sum by (job, pool) (increase(tallyard_commands_total{type="reject"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A producer keeps sending invalid events to pool {{ $labels.pool }}.
      - alert: TallyardBindsFailing
        expr: sum by (job, pool) (increase(tallyard_commands_total{type="unreserve", reason=~"failed|timeout"}[10m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prebinds or binds keep failing in pool {{ $labels.pool }}.
      - alert: TallyardRevocationsIgnored
        expr: max by (job, pool) (tallyard_revocations_overdue) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Revoked claims in pool {{ $labels.pool }} are past their deadline, and not released.
      - alert: TallyardGuaranteesUnmeetable
        expr: max by (job, pool, role, resource) (tallyard_guarantee_shortfall) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The guarantee of role {{ $labels.role }} in pool {{ $labels.pool }} lacks {{ $value }} {{ $labels.resource }}.
      - alert: TallyardDevicesUnhealthy
        expr: max by (job, pool, resource) (tallyard_devices_unhealthy) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $value }} unhealthy {{ $labels.resource }}.
      - alert: TallyardClaimsWaitingLong
        expr: max by (job, pool, role) (tallyard_waiting_oldest_seconds) > 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A claim of role {{ $labels.role }} has waited over an hour in pool {{ $labels.pool }}.
      - alert: TallyardDevicesStranded
        expr: >-
          sum by (job, pool, resource) (tallyard_devices_stranded{cause!~"drained|unhealthy"})
          / sum by (job, pool, resource) (tallyard_capacity) > 0.2
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over a fifth of the {{ $labels.resource }} in pool {{ $labels.pool }} is free but of no use.
