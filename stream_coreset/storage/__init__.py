"""Saved summaries, checkpoints, snapshots and their migrations."""
