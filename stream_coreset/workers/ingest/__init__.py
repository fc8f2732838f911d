"""The ingest worker. `worker` reads the topic, and an `owner` checkpoints each of its partitions."""
