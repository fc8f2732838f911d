"""File and message formats, decoded to named columns."""
