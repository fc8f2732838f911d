"""Anomaly scores for single rows, and alerts for windows of rows."""
