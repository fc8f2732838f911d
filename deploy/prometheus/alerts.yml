# Scrape all workers of a stream as one job, whose name begins with stream-coreset.
groups:
  - name: stream-coreset
    rules:
      - alert: StreamCoresetWorkerDown
        expr: up{job=~"stream-coreset.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. The last line of its log gives the cause."

      # Every other rule is silent without these series: when a worker was never scraped, or has disappeared.
      - alert: StreamCoresetMetricsAbsent
        expr: |
          absent(stream_coreset_ingest_max_groups) or absent(stream_coreset_snapshot_problems)
            or (
              group by (job) (max_over_time(up{job=~"stream-coreset.*"}[1d]))
                unless (
                  group by (job) (stream_coreset_ingest_max_groups)
                    and group by (job) (stream_coreset_snapshot_problems)
                )
            )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No metrics arrive from the ingest or query workers {{ $labels.job }}. Check the scrape configuration."

      - alert: StreamCoresetIngestStalled
        expr: max by (job) (stream_coreset_ingest_stalled) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is not ingesting its input. The ingest worker's /readyz gives the cause."

      # Only NaN differs from itself.
      - alert: StreamCoresetLagUnknown
        expr: group by (job) (stream_coreset_snapshot_lag_messages != stream_coreset_snapshot_lag_messages)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.job }} is unknown: it has no snapshot, or its input cannot be reached."

      # Problems include a stopped or stalled ingest worker, and a Kafka outage.
      - alert: StreamCoresetAnswersIncomplete
        expr: max by (job) (stream_coreset_snapshot_missing_partitions + stream_coreset_snapshot_problems) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Responses of {{ $labels.job }} lack a partition or report a problem. /v1/status says which."

      # Compared with its own history, since no fixed threshold suits both single records and packed batches.
      - alert: StreamCoresetLagGrowing
        expr: |
          max by (job) (min_over_time(stream_coreset_snapshot_lag_messages[10m]))
            > max by (job) (max_over_time(stream_coreset_snapshot_lag_messages[10m] offset 20m)) + 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is falling behind. Add ingest workers before retention deletes unread input."

      - alert: StreamCoresetRejectingRows
        expr: |
          sum by (job) (rate(stream_coreset_ingest_rejected_total[5m]))
            > 0.01 * sum by (job) (rate(stream_coreset_ingest_points_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} rejects over one row for each hundred that it counts. Read its rejected topic."

      - alert: StreamCoresetGroupsNearLimit
        expr: max by (job) (stream_coreset_ingest_groups) > 0.9 * min by (job) (stream_coreset_ingest_max_groups)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is near --max-groups. Past it, rows of new groups count only in the overall summary."

      - alert: StreamCoresetCheckpointsFailing
        expr: sum by (job) (increase(stream_coreset_ingest_reloads_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps reloading partitions after errors. The ingest log has them."

      - alert: StreamCoresetRequestsFailing
        expr: |
          sum by (job) (rate(stream_coreset_request_seconds_count{outcome=~"internal|overloaded|timeout"}[5m]))
            > 0.05 * sum by (job) (rate(stream_coreset_request_seconds_count[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests to {{ $labels.job }} fail on the worker's side. It may need more query workers."

      - alert: StreamCoresetLabelsStalled
        expr: min by (job) (avg_over_time(stream_coreset_label_ready[5m])) < 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is not labelling its input. The label worker's /readyz gives the cause."

      - alert: StreamCoresetLabelLagGrowing
        expr: |
          sum by (job) (min_over_time(stream_coreset_label_lag[10m]))
            > sum by (job) (max_over_time(stream_coreset_label_lag[10m] offset 20m)) + 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The labels of {{ $labels.job }} are falling behind. Add label workers."

      # A worker counts these as it starts, before its first scrape, where `increase` would not see them.
      - alert: StreamCoresetLabelsMissed
        expr: |
          group by (job) (
            stream_coreset_label_missed_total
              > (stream_coreset_label_missed_total offset 1h or 0 * stream_coreset_label_missed_total)
          )
        labels: {severity: warning}
        annotations:
          summary: "Retention deleted messages of {{ $labels.job }} before they were labelled. The label log has the offsets."

      - alert: StreamCoresetDataChanged
        expr: sum by (job, kind) (increase(stream_coreset_alerts_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A group of rows {{ $labels.kind }} in {{ $labels.job }}. `stream-coreset watch NAME --alerts` describes it."
