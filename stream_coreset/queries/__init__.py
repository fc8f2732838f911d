"""The query types, and the registry that drives HTTP, Kafka requests, the client, the CLI and OpenAPI."""
