"""Erasure of rows from a stream, and the hashes that keep them from returning."""
