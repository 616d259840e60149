# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: one worker dies, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="tallyard-worker", instance="a"}', values: 1x4 0x20}
      - {series: 'up{job="tallyard-worker", instance="b"}', values: 1x9 0x15}
    alert_rule_test:
      - {eval_time: 6m, alertname: TallyardWorkerDown}
      - eval_time: 7m
        alertname: TallyardWorkerDown
        exp_alerts:
          - exp_labels: {severity: warning, job: tallyard-worker, instance: a}
            exp_annotations: {summary: Worker a does not answer.}
      - {eval_time: 10m, alertname: TallyardNoWorker}
      - &no-worker
        eval_time: 11m
        alertname: TallyardNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker answers, so nothing is being scheduled."}

  - name: the workers vanish from service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="tallyard-worker", instance="a"}', values: 1x9 stale}
    alert_rule_test: [*no-worker]

  - name: a quick fail-over is no alert, but a partition left behind is
    interval: 1m
    input_series:
      - {series: 'tallyard_partitions{job="w", instance="a"}', values: 8x20}
      - {series: 'tallyard_partitions{job="w", instance="b"}', values: 8x20}
      - {series: 'tallyard_partitions_ready{job="w", instance="a"}', values: 4 4 4 8x6 7x10}
      - {series: 'tallyard_partitions_ready{job="w", instance="b"}', values: 4 4 0x18}
    alert_rule_test:
      - {eval_time: 4m, alertname: TallyardPartitionsUnserved}
      - &unserved
        eval_time: 12m
        alertname: TallyardPartitionsUnserved
        exp_alerts:
          - exp_labels: {severity: critical, job: w}
            exp_annotations: {summary: "Some partitions have no ready worker, so their pools stand still."}

  - name: no worker has got as far as counting the partitions
    interval: 1m
    input_series:
      - {series: 'tallyard_partitions{job="w", instance="a"}', values: 0x20}
      - {series: 'tallyard_partitions_ready{job="w", instance="a"}', values: 0x20}
    alert_rule_test: [*unserved]

  - name: a stall is an alert, but a recovery is not
    interval: 1m
    input_series:
      - {series: 'tallyard_partitions_stalled{job="w", cause="commit"}', values: 0x3 2x5}
      - {series: 'tallyard_partitions_stalled{job="w", cause="recovering"}', values: 1x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: TallyardPartitionsStalled}
      - eval_time: 5m
        alertname: TallyardPartitionsStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: w, cause: commit}
            exp_annotations: {summary: "Pools make no progress (commit); a worker's /ready says which."}

  - name: a worker in trouble, beside one that is well
    interval: 1m
    input_series:
      - {series: 'tallyard_doubts_total{job="w", instance="a"}', values: 0+1x40}
      - {series: 'tallyard_doubts_total{job="w", instance="b"}', values: 0x20 1x20}
      - {series: 'tallyard_input_lag_seconds{job="w", partition="0"}', values: 90x40}
      - {series: 'tallyard_input_lag_seconds{job="w", partition="1"}', values: 0x27 90 90 90 0x10}
      - {series: 'tallyard_snapshot_lag_messages{job="w", partition="0"}', values: 3000000x40}
      - {series: 'tallyard_snapshot_lag_messages{job="w", partition="1"}', values: 9000x40}
      - {series: 'tallyard_commit_seconds_bucket{job="w", le="1.0"}', values: 0+90x40}
      - {series: 'tallyard_commit_seconds_bucket{job="w", le="2.5"}', values: 0+100x40}
      - {series: 'tallyard_commit_seconds_bucket{job="w", le="+Inf"}', values: 0+100x40}
      - {series: 'tallyard_commit_seconds_bucket{job="well", le="1.0"}', values: 0+999x40}
      - {series: 'tallyard_commit_seconds_bucket{job="well", le="+Inf"}', values: 0+1000x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: TallyardRepeatedRecovery
        exp_alerts:
          - exp_labels: {severity: warning, job: w, instance: a}
            exp_annotations: {summary: Worker a keeps recovering from the journal.}
      - eval_time: 30m
        alertname: TallyardInputLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: w, partition: "0"}
            exp_annotations: {summary: Partition 0 is 1m 30s behind its input.}
      - eval_time: 30m
        alertname: TallyardSlowCommits
        exp_alerts:
          - exp_labels: {severity: warning, job: w}
            exp_annotations: {summary: Kafka takes over a second to commit.}
      - eval_time: 30m
        alertname: TallyardSnapshotsBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: w, partition: "0"}
            exp_annotations: {summary: "Partition 0 has no recent snapshot, so fail-over would be slow."}

  - name: a pool in trouble, beside one that is well
    interval: 1m
    input_series:
      - {series: 'tallyard_commands_total{job="w", pool="bad", type="reject"}', values: 0+1x70}
      - {series: 'tallyard_commands_total{job="w", pool="well", type="reject"}', values: 0x55 40x15}
      - {series: 'tallyard_commands_total{job="w", pool="bad", type="unreserve", reason="timeout"}', values: 0+2x70}
      - {series: 'tallyard_commands_total{job="w", pool="well", type="unreserve", reason="released"}', values: 0+9x70}
      - {series: 'tallyard_revocations_overdue{job="w", pool="bad"}', values: 1x70}
      - {series: 'tallyard_revocations_overdue{job="w", pool="well"}', values: 0x58 1x2 0x9}
      - {series: 'tallyard_guarantee_shortfall{job="w", pool="bad", role="ml", resource="a/gpu"}', values: 2x70}
      - {series: 'tallyard_guarantee_shortfall{job="w", pool="well", role="ml", resource="a/gpu"}', values: 0x70}
      - {series: 'tallyard_devices_unhealthy{job="w", pool="bad", resource="a/gpu"}', values: 2x70}
      - {series: 'tallyard_devices_unhealthy{job="w", pool="well", resource="a/gpu"}', values: 0x70}
      - {series: 'tallyard_waiting_oldest_seconds{job="w", pool="bad", role="ml"}', values: 3000+60x70}
      - {series: 'tallyard_waiting_oldest_seconds{job="w", pool="well", role="ml"}', values: 600x70}
      - {series: 'tallyard_capacity{job="w", pool="bad", resource="a/gpu"}', values: 64x70}
      - {series: 'tallyard_devices_stranded{job="w", pool="bad", resource="a/gpu", cause="cpu"}', values: 16x70}
      - {series: 'tallyard_capacity{job="w", pool="well", resource="a/gpu"}', values: 96x70}
      - {series: 'tallyard_devices_stranded{job="w", pool="well", resource="a/gpu", cause="cpu"}', values: 1x70}
      - {series: 'tallyard_devices_stranded{job="w", pool="well", resource="a/gpu", cause="drained"}', values: 32x70}
    alert_rule_test:
      - eval_time: 60m
        alertname: TallyardEventsRejected
        exp_alerts:
          - exp_labels: {severity: warning, job: w, pool: bad}
            exp_annotations: {summary: A producer keeps sending invalid events to pool bad.}
      - eval_time: 60m
        alertname: TallyardBindsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: w, pool: bad}
            exp_annotations: {summary: Prebinds or binds keep failing in pool bad.}
      - eval_time: 60m
        alertname: TallyardRevocationsIgnored
        exp_alerts:
          - exp_labels: {severity: warning, job: w, pool: bad}
            exp_annotations: {summary: "Revoked claims in pool bad are past their deadline, and not released."}
      - eval_time: 60m
        alertname: TallyardGuaranteesUnmeetable
        exp_alerts:
          - exp_labels: {severity: warning, job: w, pool: bad, role: ml, resource: a/gpu}
            exp_annotations: {summary: The guarantee of role ml in pool bad lacks 2 a/gpu.}
      - eval_time: 60m
        alertname: TallyardDevicesUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, job: w, pool: bad, resource: a/gpu}
            exp_annotations: {summary: Pool bad has 2 unhealthy a/gpu.}
      - eval_time: 60m
        alertname: TallyardClaimsWaitingLong
        exp_alerts:
          - exp_labels: {severity: info, job: w, pool: bad, role: ml}
            exp_annotations: {summary: A claim of role ml has waited over an hour in pool bad.}
      - eval_time: 60m
        alertname: TallyardDevicesStranded
        exp_alerts:
          - exp_labels: {severity: info, job: w, pool: bad, resource: a/gpu}
            exp_annotations: {summary: Over a fifth of the a/gpu in pool bad is free but of no use.}
