"""Decorators that compile kernels, and the array types that kernels share.

Results must not depend on the order of compilation. So `fastmath` is set explicitly, since a kernel would
inherit it from its first caller, and kernels use `np.square`, since numba compiles `**` once for all of them.
"""

import math
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from stream_coreset.deadline import solver_clock

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_CACHE_LINE = 64
_P = ParamSpec("_P")
_R = TypeVar("_R")


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def on_start(self, _: event.Event) -> None:
        solver_clock.pause()

    def on_end(self, _: event.Event) -> None:
        solver_clock.resume()


event.register("numba:compile", _CompilationListener())


@cache
def _hash_module(name: str) -> int:
    """Hash a module's source with the constants and the compiled functions that it has imported."""
    module = sys.modules[name]
    inputs: list[object] = []
    for key, value in vars(module).items():
        if isinstance(value, int | float) and not key.startswith("__"):
            inputs.append(value)
        elif type(value).__module__.startswith("numba.") and value.__module__ != name:
            inputs.append(_hash_module(value.__module__))
    return zlib.crc32(Path(str(module.__file__)).read_bytes() + repr(inputs).encode())


def _compile_kernel(function: Callable[_P, _R], **options: Any) -> Callable[_P, _R]:
    # Numba validates a cached kernel only against its own file, and so misses changes to its callees.
    # The qualified name is part of the cache key.
    function.__qualname__ += f"_{_hash_module(function.__module__):08x}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    # Raised if no cache directory is writable. The kernel is then compiled in each process.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Callable[_P, _R], dispatcher)


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile `function` on first use, cache it on disk, and release the GIL while it runs."""
    return _compile_kernel(function, fastmath=False)


def fastmath_kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile a kernel whose sums may be reordered, so that they can be vectorised."""
    return _compile_kernel(function, fastmath={"reassoc", "contract"})


def nonallocating_kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile a kernel that allocates nothing, without reference counting on its array arguments."""
    return _compile_kernel(function, fastmath=False, _nrt=False)


def inner_kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile a function that allocates nothing and inherits `fastmath` from the kernel that calls it.

    Python must not call it: it has no Python wrapper, which saves compilation time.
    """
    return _compile_kernel(function, _nrt=False, no_cpython_wrapper=True)


def inline_kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Inline a function into the kernels that call it. It is compiled again at each call site."""
    return cast(Callable[_P, _R], numba.njit(inline="always", error_model="numpy")(function))


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `np.empty`, but starting at a cache line. A load that spans two lines takes twice as long."""
    buffer = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer.data, -buffer.__array_interface__["data"][0] % _CACHE_LINE)


def as_readonly(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view. Numba would compile separately for writable and read-only arrays."""
    view = array.view()
    view.setflags(write=False)
    return view


def to_runtime_int(value: int) -> int:
    """Return a constant for one kernel to pass to another. Numba compiles a callee for each literal."""
    return cast(int, np.int64(value))
