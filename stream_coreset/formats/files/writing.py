"""Output files, which are written atomically and never over an input, and temporary directories."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stream_coreset.errors import CoresetError, InvalidInput

STANDARD_INPUT = Path("-")
CORESET_SUFFIXES = (".npz", ".parquet", ".csv")
LABEL_SUFFIXES = (".csv", ".parquet")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class WriteError(CoresetError, OSError):
    """A file could not be written. The message names it."""


def check_outputs(inputs: Sequence[Path], outputs: Mapping[str, tuple[Path | None, Sequence[str]]]) -> None:
    """Refuse, before a long read, an output that cannot be written or would replace one of `inputs`.

    `outputs` maps each option to its path and the allowed suffixes; no suffixes allows any name.
    """
    options_by_path: dict[Path, str] = {}
    for option, (path, suffixes) in outputs.items():
        if path is None:
            continue
        if suffixes and path.suffix.lower() not in suffixes:
            raise InvalidInput(f"{option} {path}: the name must end in {', '.join(suffixes)}")
        if path.exists() and any(_is_same_file(path, source) for source in inputs):
            raise InvalidInput(f"{option} {path}: that is an input, which would be overwritten")
        if (other := options_by_path.setdefault(path.resolve(), option)) != option:
            raise InvalidInput(f"{other} and {option} name the same file")
        if not os.access(path.resolve().parent, os.W_OK | os.X_OK):
            raise InvalidInput(f"{option} {path}: its directory does not exist or is not writable")
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise InvalidInput(f"{option} {path}: it exists and is not a writable regular file")


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a directory that is removed on exit, including after SIGTERM or SIGHUP."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, lambda received, _: sys.exit(128 + received))
            # Polars' SIGINT handler restarts system calls, so Ctrl-C would not end a read from a pipe.
            signal.siginterrupt(signal.SIGINT, True)
        prefix = "stream-coreset-" if parent is None else ".stream-coreset-"
        yield Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=parent)))


@contextmanager
def report_write_errors(target: Path | str) -> Iterator[None]:
    """Raise WriteError, naming `target`, for an I/O error from Python or Polars."""
    try:
        yield
    except (CoresetError, BrokenPipeError):
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith("polars"):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise WriteError(f"cannot write {target}: {cause}") from None


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    target = path.resolve()
    with report_write_errors(path), create_temporary_directory(target.parent) as directory:
        yield (temporary_path := directory / f"output{path.suffix.lower()}")
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())  # a summary may replace the only copy of earlier rows
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with a file that holds `content`."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _is_same_file(path: Path, source: Path) -> bool:
    with suppress(OSError):
        source_status = os.fstat(sys.stdin.fileno()) if source == STANDARD_INPUT else source.stat()
        return os.path.samestat(path.stat(), source_status)
    return False
