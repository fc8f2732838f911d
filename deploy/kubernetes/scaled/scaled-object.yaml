apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stream-coreset-ingest
spec:
  scaleTargetRef: {name: stream-coreset-ingest}
  # Never none: idle partitions go on publishing, and the lag comes from the workers.
  minReplicaCount: 1
  # The topic's partitions. More workers than that stand idle.
  maxReplicaCount: 4
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Every change moves partitions, which then load their checkpoints.
        scaleUp: {stabilizationWindowSeconds: 60}
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(stream_coreset_ingest_lag{job="FROM-THE-BASE"})
        # Unread messages for each worker. This suits one record a message; for packed batches, try 1000.
        threshold: "500000"
        ignoreNullValues: "false"
