"""The ingest, query and label workers, each a faust app, and `serve`, which runs all three."""
