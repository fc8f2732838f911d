"""Benchmarks. Run `python -m benchmarks` in the repository root to list them."""
