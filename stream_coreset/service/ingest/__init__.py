"""Ingest logic with no I/O. Start at `partition`: messages in, the records of a checkpoint out."""
