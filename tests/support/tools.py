"""Programs that some tests need, and that a developer's machine may lack."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require_program(*names: str) -> str:
    """Return the path of the first of these names that is installed."""
    for path in filter(None, map(shutil.which, names)):
        return path
    if os.environ.get("CI") == "true":
        pytest.fail(f"{names[0]} is not installed, and CI must not pass without it", pytrace=False)
    pytest.skip(f"NOT TESTED: {names[0]} is not installed (.ci/run shows how to get it)")


def run_program(name: str, *arguments: object, cwd: Path = ROOT, **environment: str) -> str:
    command = [require_program(name), *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
