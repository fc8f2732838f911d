"""Ingest and query logic: records in, records out, no I/O."""
