"""Real `stream-coreset` processes, and polling helpers."""

import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")

TIMEOUT_SECONDS = 120.0
COMMAND = (sys.executable, "-m", "stream_coreset")


def wait_until(condition: Callable[[], T], description: str, timeout: float = TIMEOUT_SECONDS) -> T:
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout:.0f} s waiting for {description}"
        time.sleep(0.05)
    return value


def http_get(port: int, path: str, token: str | None = None) -> tuple[int, str]:
    """Return the status and body of a GET on loopback. The status is 0 if nothing listens yet."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders += [("Authorization", f"Bearer {token}")] if token else []
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Process(subprocess.Popen):
    """A subprocess whose stdout and stderr go to one log file."""

    def __init__(self, command: Sequence[str], log: Path, env: Mapping[str, str]) -> None:
        self._log = log
        inherited = {name: value for name, value in os.environ.items() if "STREAM_CORESET_" not in name}
        with log.open("wb") as file:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=inherited | dict(env),
                cwd=log.parent,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for_output(self, text: str, occurrence_count: int = 1) -> None:
        def has_output() -> bool:
            has_exited = self.poll() is not None
            is_found = self.output.count(text) >= occurrence_count
            assert is_found or not has_exited, f"exited without writing {text!r}:\n{self.output}"
            return is_found

        wait_until(has_output, repr(text))

    def wait_for_exit(self) -> int:
        return self.wait(TIMEOUT_SECONDS)

    def terminate_and_wait(self) -> int:
        """Send SIGTERM, and return the exit status."""
        self.terminate()
        return self.wait_for_exit()

    def kill_process_group(self) -> None:
        """Send SIGKILL to the process and its descendants."""
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


class ProcessManager:
    def __init__(self, log_directory: Path) -> None:
        self._log_directory = log_directory
        self.started: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.started:
            process.kill_process_group()
            # pytest shows this only if the test failed.
            print(f"--- {' '.join(process.args[1:])} (exit {process.returncode})\n{process.output[-3000:]}")

    def start_process(
        self, *arguments: object, env: Mapping[str, str] | None = None, command: Sequence[str] = COMMAND
    ) -> Process:
        log = self._log_directory / f"process-{len(self.started)}.log"
        self.started.append(Process([*command, *map(str, arguments)], log, env or {}))
        return self.started[-1]

    def run_process(self, *arguments: object, env: Mapping[str, str] | None = None) -> Process:
        """Start a process, and return it after it has exited."""
        process = self.start_process(*arguments, env=env)
        process.wait_for_exit()
        return process
