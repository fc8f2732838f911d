apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stream-coreset
  # kube-prometheus-stack selects only the PodMonitors that carry the name of its Helm release.
  labels: {release: kube-prometheus-stack}
spec:
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels: {app.kubernetes.io/instance: FROM-THE-BASE}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      authorization:
        credentials: {name: stream-coreset, key: STREAM_CORESET_HTTP_TOKEN}
