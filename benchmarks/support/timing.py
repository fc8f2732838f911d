"""CPU and wall-clock timers."""

import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any, TypeVar

Result = TypeVar("Result")


def call_with_cpu_time(
    function: Callable[..., Result], /, *arguments: Any, **options: Any
) -> tuple[Result, float]:
    """Call `function`, and return its result and the CPU seconds that it took."""
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def measure_cpu_time(function: Callable[..., object], /, *arguments: Any, **options: Any) -> float:
    return call_with_cpu_time(function, *arguments, **options)[1]


def call_with_wall_time(
    function: Callable[..., Result], /, *arguments: Any, **options: Any
) -> tuple[Result, float]:
    """Call `function`, and return its result and the wall-clock seconds that it took."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def measure_wall_time(function: Callable[..., object], /, *arguments: Any, **options: Any) -> float:
    return call_with_wall_time(function, *arguments, **options)[1]


def build_command(*arguments: object) -> list[str]:
    """Return the command line of `stream-coreset` with `arguments`."""
    return [sys.executable, "-m", "stream_coreset", *map(str, arguments)]


def measure_command_time(*arguments: object) -> float:
    """Return the wall-clock seconds of a `stream-coreset` command, including start-up."""
    return measure_wall_time(subprocess.run, build_command(*arguments), check=True, capture_output=True)


def measure_median_time(
    call: Callable[[], object], measure_time: Callable[..., float] = measure_wall_time
) -> float:
    """Return the median of as many calls as take 0.2 s, without the first unless it took a second."""
    seconds = [measure_time(call)]
    while sum(seconds) < 0.2 or (len(seconds) < 3 and seconds[0] < 1):
        seconds.append(measure_time(call))
    return median(seconds[1:] or seconds)


def format_milliseconds(seconds: float) -> str:
    return f"{float(f'{1e3 * seconds:.2g}'):,g}"


def measure_milliseconds(call: Callable[[], object] | None) -> str:
    """Return a table cell with the median wall-clock milliseconds of `call`."""
    return "–" if call is None else format_milliseconds(measure_median_time(call))
