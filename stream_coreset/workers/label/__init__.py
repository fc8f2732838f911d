"""The label worker."""
