# The base, scraped through the Prometheus Operator and scaled on lag by KEDA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - pod-monitor.yaml
  - scaled-object.yaml

# The stream's name for Prometheus is set once, in the base.
replacements:
  - source:
      kind: Deployment
      name: stream-coreset-ingest
      fieldPath: metadata.labels.[app.kubernetes.io/instance]
    targets:
      - select: {kind: PodMonitor}
        fieldPaths: ["spec.selector.matchLabels.[app.kubernetes.io/instance]"]
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.query]
        options: {delimiter: '"', index: 1}
