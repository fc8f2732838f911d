"""Column types and the row pipeline. Imports no numba."""
