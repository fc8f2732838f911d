"""Time whole processes, and compare a command with a script."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks.support.timing import build_command

FORMATS = {"s": ".2f", "peer s": ".2f", "ratio": ".2f", "MB": ".0f", "peer MB": ".0f"}


def write_input(write_file: Callable[..., object], *arguments: object) -> None:
    """Call `write_file` in another process, since a measured child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        executor.submit(write_file, *arguments).result()
    os.sync()


def measure_process(command: list[str], **environment: str) -> tuple[float, float]:
    """Run `command`, and return its wall-clock seconds and peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed with wait status {status}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def compare_with_script(case: str, arguments: tuple, script_arguments: tuple, repeats: int) -> dict:
    """Alternate a command and a Python script, and return the medians of each."""
    commands = build_command(*arguments), [sys.executable, "-c", *map(str, script_arguments)]
    runs = [list(map(measure_process, commands)) for _ in range(repeats)]
    (seconds, memory), (peer_seconds, peer_memory) = np.median(runs, axis=0)
    figures = seconds, peer_seconds, seconds / peer_seconds, memory, peer_memory
    return {"case": case, **dict(zip(FORMATS, figures, strict=True))}
