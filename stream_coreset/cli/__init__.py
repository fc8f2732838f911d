"""The stream-coreset command. Each command imports what is slow to load only when it runs."""

from stream_coreset.cli.app import main

__all__ = ["main"]
