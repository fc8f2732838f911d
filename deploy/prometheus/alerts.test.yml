# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy stream raises nothing, through a restart and a burst
    interval: 1m
    input_series:
      - {series: 'up{job="stream-coreset"}', values: "1x50 0x5 1x10"}
      - {series: 'up{job="another-service"}', values: "0x65"}
      - {series: 'stream_coreset_ingest_stalled{job="stream-coreset", partition="0"}', values: "0x55 1x2 0x7"}
      - {series: 'stream_coreset_snapshot_missing_partitions{job="stream-coreset"}', values: "0x65"}
      - {series: 'stream_coreset_snapshot_problems{job="stream-coreset"}', values: "0x57 1x2 0x5"}
      - {series: 'stream_coreset_snapshot_lag_messages{job="stream-coreset"}', values: "9e5x40 5e6x5 9e5x20"}
      - {series: 'stream_coreset_ingest_points_total{job="stream-coreset"}', values: "0+1000x65"}
      - {series: 'stream_coreset_ingest_rejected_total{job="stream-coreset", reason="nan"}', values: "0+9x65"}
      - {series: 'stream_coreset_ingest_groups{job="stream-coreset", partition="0"}', values: "8000x65"}
      - {series: 'stream_coreset_ingest_max_groups{job="stream-coreset"}', values: "10000x65"}
      - {series: 'stream_coreset_ingest_reloads_total{job="stream-coreset"}', values: "0x50 64x15"}
      - {series: 'stream_coreset_request_seconds_count{job="stream-coreset", outcome="ok"}', values: "0+100x65"}
      - {series: 'stream_coreset_request_seconds_count{job="stream-coreset", outcome="invalid"}', values: "0+50x65"}
      - {series: 'stream_coreset_request_seconds_count{job="stream-coreset", outcome="timeout"}', values: "0+5x65"}
      - {series: 'stream_coreset_label_ready{job="stream-coreset"}', values: "1x50 0x3 1x11"}
      - {series: 'stream_coreset_label_lag{job="stream-coreset", partition="0"}', values: "200x40 5e5x5 200x20"}
      - {series: 'stream_coreset_label_missed_total{job="stream-coreset"}', values: "0x65"}
      - {series: 'stream_coreset_alerts_total{job="stream-coreset", kind="appeared"}', values: "2x50 0x15"}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[65m])
        eval_time: 65m
        exp_samples: []

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="stream-coreset"}', values: "0x60"}
      - {series: 'stream_coreset_ingest_stalled{job="stream-coreset", partition="0"}', values: "1x60"}
      - {series: 'stream_coreset_snapshot_lag_messages{job="stream-coreset-b"}', values: "NaN+0x60"}
      - {series: 'stream_coreset_snapshot_missing_partitions{job="stream-coreset"}', values: "1x60"}
      - {series: 'stream_coreset_snapshot_problems{job="stream-coreset"}', values: "0x60"}
      - {series: 'stream_coreset_snapshot_lag_messages{job="stream-coreset"}', values: "0+500x60"}
      # Every row is rejected, so there is nothing to divide by.
      - {series: 'stream_coreset_ingest_points_total{job="stream-coreset"}', values: "0x60"}
      - {series: 'stream_coreset_ingest_rejected_total{job="stream-coreset", reason="field"}', values: "0+5x60"}
      - {series: 'stream_coreset_ingest_groups{job="stream-coreset", partition="0"}', values: "9500x60"}
      - {series: 'stream_coreset_ingest_max_groups{job="stream-coreset"}', values: "10000x60"}
      - {series: 'stream_coreset_ingest_reloads_total{job="stream-coreset"}', values: "0+1x60"}
      - {series: 'stream_coreset_request_seconds_count{job="stream-coreset", outcome="ok"}', values: "0+100x60"}
      - {series: 'stream_coreset_request_seconds_count{job="stream-coreset", outcome="overloaded"}', values: "0+9x60"}
      - {series: 'stream_coreset_label_ready{job="stream-coreset"}', values: "0x60"}
      - {series: 'stream_coreset_label_lag{job="stream-coreset", partition="0"}', values: "0+500x60"}
      - {series: 'stream_coreset_label_missed_total{job="stream-coreset"}', values: "_x30 70x30"}
      - {series: 'stream_coreset_alerts_total{job="stream-coreset", kind="appeared"}', values: "0x55 1x5"}
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="StreamCoresetWorkerDown"}', value: 1}
          - {labels: '{alertname="StreamCoresetIngestStalled"}', value: 1}
          - {labels: '{alertname="StreamCoresetLagUnknown"}', value: 1}
          - {labels: '{alertname="StreamCoresetAnswersIncomplete"}', value: 1}
          - {labels: '{alertname="StreamCoresetLagGrowing"}', value: 1}
          - {labels: '{alertname="StreamCoresetRejectingRows"}', value: 1}
          - {labels: '{alertname="StreamCoresetGroupsNearLimit"}', value: 1}
          - {labels: '{alertname="StreamCoresetCheckpointsFailing"}', value: 1}
          - {labels: '{alertname="StreamCoresetRequestsFailing"}', value: 1}
          - {labels: '{alertname="StreamCoresetLabelsStalled"}', value: 1}
          - {labels: '{alertname="StreamCoresetLabelLagGrowing"}', value: 1}
          - {labels: '{alertname="StreamCoresetLabelsMissed"}', value: 1}
          - {labels: '{alertname="StreamCoresetDataChanged"}', value: 1}

  - name: nothing is scraped at all
    interval: 1m
    input_series:
      - {series: 'up{job="another-service"}', values: "1x20"}
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StreamCoresetMetricsAbsent"}', value: 1}

  - name: one of two streams loses its ingest workers
    interval: 1m
    input_series:
      - {series: 'up{job="stream-coreset-a"}', values: "1x30"}
      - {series: 'stream_coreset_ingest_max_groups{job="stream-coreset-a"}', values: "10000x30"}
      - {series: 'stream_coreset_snapshot_problems{job="stream-coreset-a"}', values: "0x30"}
      - {series: 'up{job="stream-coreset-b"}', values: "1x30"}
      - {series: 'stream_coreset_ingest_max_groups{job="stream-coreset-b"}', values: "10000x5"}
      - {series: 'stream_coreset_snapshot_problems{job="stream-coreset-b"}', values: "0x30"}
    promql_expr_test:
      - expr: sum by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="StreamCoresetMetricsAbsent", job="stream-coreset-b"}', value: 1}
