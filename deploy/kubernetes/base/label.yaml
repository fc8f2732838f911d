# No `replicas`, as for ingest. More workers than the topic's partitions stand idle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-coreset-label
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: label}
  template:
    metadata:
      labels: {app.kubernetes.io/component: label}
    spec:
      containers:
        - name: worker
          image: stream-coreset
          args: [label, $(STREAM_CORESET_NAME)]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
