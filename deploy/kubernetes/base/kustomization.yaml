# The three workers, for one stream. The Secret that they need is made by hand:
# see docs/how-to/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ingest.yaml
  - query.yaml
  - label.yaml

patches:
  - path: worker.patch.yaml
    target: {kind: Deployment}

labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: stream-coreset
      # Also the stream's job in Prometheus. The alerts expect it to begin with stream-coreset.
      app.kubernetes.io/instance: stream-coreset-points

images:
  - name: stream-coreset
    newTag: 0.1.0

configMapGenerator:
  # Any option of `ingest`, `query` or `label` can be set here. A change restarts the workers.
  - name: stream-coreset
    literals:
      - TOPIC=points
      - STREAM_CORESET_NAME=points
      - STREAM_CORESET_BROKERS=kafka:9092
      - STREAM_CORESET_K=10
      - STREAM_CORESET_DIMENSIONS=8
      - STREAM_CORESET_LOG_FORMAT=json
      - STREAM_CORESET_HTTP_HOST=0.0.0.0
      - STREAM_CORESET_HTTP_PORT=8080
