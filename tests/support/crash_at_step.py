"""Runs `stream-coreset` with a signal sent to itself right after a method returns.

Usage: python crash_at_step.py SIGNAL METHOD CALL ARGUMENTS...
METHOD belongs to `PartitionOwner`, or is written as StreamOperation.METHOD.
"""

import itertools
import os
import signal
import sys

from stream_coreset.cli import main
from stream_coreset.kafka.operations import StreamOperation
from stream_coreset.workers.ingest.owner import PartitionOwner


def install_signal_hook(signal_number: signal.Signals, method: str, call_number: int) -> None:
    class_name, _, method_name = method.rpartition(".")
    owner = StreamOperation if class_name == "StreamOperation" else PartitionOwner
    step, calls = getattr(owner, method_name), itertools.count(1)

    async def run_step_and_signal(*arguments):
        result = await step(*arguments)
        if next(calls) == call_number:
            print(f"{signal_number.name} after {method}", flush=True)
            os.kill(os.getpid(), signal_number)
        return result

    setattr(owner, method_name, run_step_and_signal)


if __name__ == "__main__":
    name, method, call_number = sys.argv[1:4]
    del sys.argv[1:4]
    install_signal_hook(signal.Signals[name], method, int(call_number))
    main()
