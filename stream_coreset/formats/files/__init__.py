"""File input and output. `registry` lists the formats, and `source` passes their rows to the row pipeline."""
