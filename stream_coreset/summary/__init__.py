"""Streams, coresets and solutions."""
