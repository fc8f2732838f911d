"""The merge-and-reduce tree."""
