apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-coreset-query
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: query}
  template:
    metadata:
      labels: {app.kubernetes.io/component: query}
    spec:
      containers:
        - name: worker
          image: stream-coreset
          args: [query, $(STREAM_CORESET_NAME)]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          lifecycle:
            # It stops serving at SIGTERM, so the Service must have dropped it by then.
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-coreset-query
spec:
  selector: {app.kubernetes.io/component: query}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-coreset-query
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: query}
