"""`stream-coreset serve`: every role of one or many streams in one process."""
