"""Runs `stream-coreset` in a forked child, and forks another whenever it exits. Prints each child's id.

The imports and kernels are loaded once, so a restart takes milliseconds instead of seconds.
Usage: python restart_on_exit.py ARGUMENTS...
"""

import os

import stream_coreset.workers.label.worker  # noqa: F401
from stream_coreset.cli import main
from stream_coreset.summary.warmup import compile_kernels

if __name__ == "__main__":
    compile_kernels()
    while child_id := os.fork():
        print(f"started child {child_id}", flush=True)
        print(f"child exited with {os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])}", flush=True)
    main()
