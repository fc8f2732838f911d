"""Kafka I/O: connections, topics, checkpoints, the snapshot reader and the local broker."""
