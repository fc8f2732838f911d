"""Interpreter settings for the commands that read files."""

import atexit
import gc
import sys


def tune_interpreter() -> None:
    # Garbage collection during imports and at exit takes a third of a small run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # The prefetch thread needs the GIL briefly but often, and would wait 5 ms each time.
    sys.setswitchinterval(0.0005)
