# The conda-forge programs that check the deployment files.
name: tools
channels: [conda-forge]
dependencies: [actionlint, docker-compose, kustomize]
