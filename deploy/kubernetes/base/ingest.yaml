# No `replicas`, so that applying this again does not undo a scaler's choice, or yours.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-coreset-ingest
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingest}
    spec:
      # It writes a last checkpoint, and gives up on that after 30 seconds.
      terminationGracePeriodSeconds: 45
      containers:
        - name: worker
          image: stream-coreset
          args: [ingest, $(TOPIC)]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
