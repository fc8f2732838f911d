"""Streaming decompression, with a limit on the expansion ratio."""

import bz2
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stream_coreset.formats.files.reader import UnreadableFileError

ZIP_MAGIC = b"PK\3\4"
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip")
# The ratio is not limited below this expanded size.
UNLIMITED_EXPANSION_BYTES = 64 << 20


def _open_zstd(file: Any) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.open(file)


_OPENERS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\0",): lzma.open,
    (b"\x28\xb5\x2f\xfd",): _open_zstd,
}
_ERRORS = (EOFError, RuntimeError, ValueError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, OSError)


def is_compressed(head: bytes) -> bool:
    """Return whether a file that starts with `head` is a gzip, bzip2, xz or Zstandard stream."""
    return any(map(head.startswith, _OPENERS))


def read_chunks(
    path: Path, member: str | None, chunk_size: int, max_expansion: int, is_probe: bool = False
) -> Generator[bytes]:
    """Yield the decompressed content of a file, or of a zip `member`. Chunks end at a line end if possible.

    With `is_probe`, stop once enough has been read to show that the start is within the expansion limit.
    """
    with path.open("rb") as file, ExitStack() as stack:
        try:
            stream: Any = file
            start = 0
            if member is not None:
                archive = stack.enter_context(zipfile.ZipFile(file))
                stream, start = (
                    stack.enter_context(archive.open(member)),
                    archive.getinfo(member).header_offset,
                )
            for magic, open_stream in _OPENERS.items():
                if stream.peek(16).startswith(magic):
                    stream = stack.enter_context(open_stream(stream))
                    break
            expanded_size = 0
            while chunk := _read_lines(stream, chunk_size, is_seekable=stream is file):
                expanded_size += len(chunk)
                check_expansion(expanded_size, file.tell() - start, max_expansion)
                yield chunk
                if is_probe and (file.tell() - start) * max_expansion > 2 * UNLIMITED_EXPANSION_BYTES:
                    return
        except UnreadableFileError:
            raise
        except Exception as error:
            if not isinstance(error, _ERRORS) and type(error).__name__ != "ZstdError":
                raise
            action = "read" if stream is file and member is None else "decompressed"
            raise UnreadableFileError(f"it cannot be {action}: {error}") from None


def _read_lines(stream: Any, size: int, is_seekable: bool) -> bytes:
    """Read `size` bytes, and at most as many again to complete the last line."""
    if not is_seekable:
        return bytes(stream.read(size) + stream.readline(size))
    # Measuring the last line first avoids a copy of the chunk.
    start = stream.tell()
    stream.seek(start + size)
    size += len(stream.readline(size))
    stream.seek(start)
    return bytes(stream.read(size))


def check_expansion(expanded_size: int, compressed_size: int, max_expansion: int) -> None:
    """Raise UnreadableFileError if the sizes exceed the expansion limit."""
    if expanded_size > max(UNLIMITED_EXPANSION_BYTES, max_expansion * compressed_size):
        raise UnreadableFileError(
            f"it expands to over {UNLIMITED_EXPANSION_BYTES >> 20} MiB and over {max_expansion:,} times its "
            "compressed size, which is the limit; raise --max-expansion if you trust the file"
        )


def list_zip_members(path: Path, max_expansion: int) -> list[str]:
    """Return the names of the files in a zip archive, after checking their declared sizes."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    except _ERRORS as error:
        raise UnreadableFileError(f"it cannot be read as a zip archive: {error}") from None
    check_expansion(sum(member.file_size for member in members), path.stat().st_size, max_expansion)
    return [member.filename for member in members]
