"""Jitted distance kernels and metrics."""
