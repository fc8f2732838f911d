"""Kafka message formats."""
