# Plain Prometheus rules for the registry in namespace "demo". The chart puts in its own namespace.
# A counter can rise before its first scrape, which increase() misses: hence `unless ... offset`.
groups:
  - name: bpm-cleanup
    rules:
      - alert: BpmCleanupAbsent
        expr: absent(bpm_cleanup_fatal_error{namespace="demo"} == 0)
        for: 5m
        labels: {severity: critical, namespace: "demo"}
        annotations:
          summary: No worker is running, or every sidecar has a fatal error.
          runbook_url: docs/runbook.md#worker-absent

      - alert: BpmCleanupStalled
        expr: |
          max(bpm_cleanup_oldest_in_flight_seconds{namespace="demo"} - bpm_cleanup_delay_seconds) > 600
          or (
            sum(bpm_cleanup_lag_records{namespace="demo"} or bpm_cleanup_open_transaction_records{namespace="demo"}) > 0
            and sum(bpm_cleanup_in_flight_records{namespace="demo"}) == 0
            and sum(increase(bpm_cleanup_records_total{namespace="demo"}[10m])) == 0
          )
        for: 5m
        labels: {severity: critical, namespace: "demo"}
        annotations:
          summary: Records are waiting, and are not being finished.
          runbook_url: docs/runbook.md#stalled

      - alert: BpmCleanupErasureSlow
        # A quantile can read up to four times too high in the wide buckets that a long delay reaches.
        expr: |
          histogram_quantile(0.95, sum by (le) (rate(bpm_cleanup_erasure_seconds_bucket{namespace="demo"}[15m])))
          > 300 + 4 * max(bpm_cleanup_delay_seconds{namespace="demo"})
        for: 30m
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: Data outlives its process by more than five minutes.
          runbook_url: docs/runbook.md#erasure-slow

      - alert: BpmCleanupStoreDown
        expr: min by (store) (bpm_cleanup_store_up{namespace="demo"}) == 0
        for: 5m
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: A server fails or refuses the worker, and cleanup waits.
          runbook_url: docs/runbook.md#store-down

      - alert: BpmCleanupNewDeadLetters
        expr: |
          sum by (reason) (
            increase(bpm_cleanup_dead_letters_total{namespace="demo"}[1h]) > 0
            or (bpm_cleanup_dead_letters_total{namespace="demo"} unless bpm_cleanup_dead_letters_total offset 1h)
          ) > 0
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: Records could not be handled, and their data may still be stored.
          runbook_url: docs/runbook.md#dead-letters

      - alert: BpmCleanupDeadLettersExpiring
        expr: min(bpm_cleanup_dead_letter_expiry_timestamp_seconds{namespace="demo"} > 0) - time() < 3 * 86400
        for: 5m
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: A pending dead letter expires within three days.
          runbook_url: docs/runbook.md#dead-letters

      - alert: BpmCleanupSweepOverdue
        # The second half is for sidecars, whose sweeps run as a CronJob.
        expr: |
          (
            max(max_over_time(bpm_cleanup_sweep_last_due_timestamp_seconds{namespace="demo"}[1d] offset 2h))
            > max(max_over_time(bpm_cleanup_sweep_last_success_timestamp_seconds{namespace="demo"}[2d]))
            and max(bpm_cleanup_sweep_next_timestamp_seconds{namespace="demo"}) > 0
          ) or (
            max(kube_cronjob_status_last_schedule_time{namespace="demo", cronjob=~".*bpm-cleanup.*"} offset 2h)
            > (max(kube_cronjob_status_last_successful_time{namespace="demo", cronjob=~".*bpm-cleanup.*"}) or vector(0))
          )
        for: 5m
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: A sweep was due two hours ago, and none has succeeded since.
          runbook_url: docs/runbook.md#sweep-overdue-or-refused

      - alert: BpmCleanupSweepRefused
        expr: sum by (outcome) (increase(bpm_cleanup_sweeps_total{namespace="demo", outcome!="ok"}[2h])) > 0
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: A sweep lacked proof that the engine fits the stores, or could not delete an object.
          runbook_url: docs/runbook.md#sweep-overdue-or-refused

      - alert: BpmCleanupEventsExpired
        expr: |
          sum(
            increase(bpm_cleanup_expired_offsets_total{namespace="demo"}[1h]) > 0
            or (bpm_cleanup_expired_offsets_total{namespace="demo"} unless bpm_cleanup_expired_offsets_total offset 1h)
          ) > 0
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: Kafka removed records before they were read.
          runbook_url: docs/runbook.md#events-expired

      - alert: BpmCleanupPermanentBucket
        expr: sum(bpm_cleanup_permanent_objects_total{namespace="demo"}) > 0
        labels: {severity: critical, namespace: "demo"}
        annotations:
          summary: The bucket holds names of legal evidence. Stop the worker and check ceph.bucket.
          runbook_url: docs/runbook.md#permanent-bucket

      - alert: BpmCleanupEndsFindNothing
        # Most processes have no files, so the bucket gets a whole day to show one.
        expr: |
          sum by (store) (increase(bpm_cleanup_empty_ends_total{namespace="demo", store="redis"}[1h]))
          > on () group_left 0.9 * (sum(increase(bpm_cleanup_records_total{namespace="demo", outcome="cleaned"}[1h])) > 100)
          or
          sum by (store) (increase(bpm_cleanup_empty_ends_total{namespace="demo", store="ceph"}[1d]))
          > on () group_left 0.9999 * (sum(increase(bpm_cleanup_records_total{namespace="demo", outcome="cleaned"}[1d])) > 1000)
        for: 30m
        labels: {severity: warning, namespace: "demo"}
        annotations:
          summary: Ended processes have nothing in a store. It may be the wrong one, or the built-in cleaners are on.
          runbook_url: docs/runbook.md#ends-find-nothing
