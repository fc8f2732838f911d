"""Inputs, peers, timing and reporting that the benchmarks share."""
