import os
import subprocess
import sys
from types import SimpleNamespace

import numba
from numba.core import event

from stream_coreset import deadline
from stream_coreset.geometry import jit

PROGRAM = """
import numpy as np
from stream_coreset.geometry.copying import copy_rows

target = np.zeros((1, 1))
copy_rows(np.full((1, 1), 7.0), np.array([0]), target, np.array([0]))
print(target.item())
"""


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    # Permissions do not stop root, so the only cache location is put below a regular file.
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True) == "7.0\n"


def test_time_limits_exclude_compilation(monkeypatch):
    clock, now = deadline.PausableClock(), [100.0]
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(jit, "solver_clock", clock)

    class SlowCompiler(event.Listener):
        def on_start(self, _):
            now[0] += 60

        def on_end(self, _):
            pass

    with event.install_listener("numba:run_pass", SlowCompiler()):
        assert numba.njit(lambda value: value + 1)(1) == 2
    assert now[0] > 100 and clock.read_seconds() == 100
    now[0] += 5
    assert clock.read_seconds() == 105
