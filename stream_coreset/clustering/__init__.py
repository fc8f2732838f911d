"""Solvers and lifts on weighted points."""
