"""Comparison of two coresets."""
