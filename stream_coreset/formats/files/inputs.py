"""Expands paths, globs, directories, pipes and zip archives into a list of input files."""

import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath
from urllib.parse import unquote

from stream_coreset.formats.files import compression
from stream_coreset.formats.files.options import DEFAULT_MAX_EXPANSION
from stream_coreset.formats.files.reader import UnreadableFileError, prefix_errors
from stream_coreset.formats.files.writing import STANDARD_INPUT, report_write_errors

_HEAD_BYTES = 4096
_CHUNK_BYTES = 1 << 20
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Members that make a zip archive a document of one format: xlsx, xlsb, ods.
_WORKBOOK_MEMBERS = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})
# Hidden files, markers such as Spark's _SUCCESS, and documentation.
_NON_DATA_NAME = re.compile(r"[._~][^=]*|(readme|licen[cs]e)(\..*)?|.*\.(crc|md|pdf|png|svg)", re.IGNORECASE)
# The logs of Delta Lake, Hudi and Iceberg, whose directories also hold superseded data files.
_TABLE_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")


@dataclass(frozen=True)
class InputFile:
    """A regular file, or a `member` of a zip archive.

    `name` is shown in messages and ids. `partition` holds the `key=value` directories of its path.
    """

    path: Path
    name: str
    temporary_directory: Path
    max_expansion: int = DEFAULT_MAX_EXPANSION
    member: str | None = None
    partition: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def suffix(self) -> str:
        """The lower-case extension, ignoring that of a compression format."""
        name = PurePath((self.member or self.path.name).lower())
        return PurePath(name.stem).suffix if name.suffix in compression.COMPRESSION_SUFFIXES else name.suffix

    @cached_property
    def is_compressed(self) -> bool:
        with self.path.open("rb") as file:
            return self.member is not None or compression.is_compressed(file.read(16))

    def read_head(self) -> bytes:
        """Return the first bytes of the decompressed content."""
        with closing(self.read_chunks(_HEAD_BYTES)) as chunks:
            return next(chunks, b"")

    def read_chunks(self, chunk_size: int = _CHUNK_BYTES) -> Generator[bytes]:
        """Yield the decompressed content."""
        return compression.read_chunks(self.path, self.member, chunk_size, self.max_expansion)

    def check_expansion(self) -> None:
        """Decompress the start of the file, so that a decompression bomb is refused before it is parsed."""
        if self.is_compressed:
            for _ in compression.read_chunks(self.path, self.member, _CHUNK_BYTES, self.max_expansion, True):
                pass

    def create_temporary_path(self, suffix: str) -> Path:
        """Create an empty file that is deleted with `temporary_directory`."""
        descriptor, name = tempfile.mkstemp(suffix, dir=self.temporary_directory)
        os.close(descriptor)
        return Path(name)

    def extract_content(self) -> Path:
        """Return a seekable file with the decompressed content."""
        if not self.is_compressed:
            return self.path
        target = self.create_temporary_path(self.suffix)
        with report_write_errors(target), target.open("wb") as file:
            file.writelines(self.read_chunks())
        return target

    def with_content(self, path: Path) -> "InputFile":
        """Return this input with its content replaced by a converted copy."""
        return replace(self, path=path, member=None)


def expand_inputs(
    paths: Sequence[Path], temporary_directory: Path, max_expansion: int, outputs: Sequence[Path] = ()
) -> list[InputFile]:
    """List the files that `paths` name, each once. Directories and globs never contribute `outputs`."""
    files: dict[Path, InputFile] = {}
    excluded = {path.resolve() for path in outputs}
    for path in paths:
        name = "standard input" if path == STANDARD_INPUT else str(path)
        with prefix_errors(name):
            if path == STANDARD_INPUT or path.is_fifo():
                copy = _copy_pipe(path, temporary_directory)
                files[copy] = InputFile(copy, name, temporary_directory, max_expansion)
                continue
            matches = (
                [path] if path.is_file() else [m for m in _find_files(path) if m.resolve() not in excluded]
            )
            if not matches:
                raise UnreadableFileError("it holds no data files" if path.is_dir() else "no such file")
        for match in matches:
            printable_name = str(match).encode(errors="replace").decode()
            partition = _parse_partition(match)
            file = InputFile(match, printable_name, temporary_directory, max_expansion, partition=partition)
            files.setdefault(match.resolve(), file)
    return [member for file in files.values() for member in _expand_archive(file)]


def is_workbook_archive(members: Sequence[str]) -> bool:
    """Return whether a zip archive with these members is a spreadsheet."""
    return not _WORKBOOK_MEMBERS.isdisjoint(members)


def _find_files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for pattern in _TABLE_LOGS:
            if any(path.glob(pattern)):
                raise UnreadableFileError(
                    f"{path / pattern} is a table log, so the directory may hold deleted or superseded rows; "
                    "export the table's current rows, or name the files to read"
                )
        for child in sorted(path.iterdir()):
            is_cycle = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
            if not is_cycle and not _NON_DATA_NAME.fullmatch(child.name):
                yield from _find_files(child)
    elif path.is_file():
        if path.stat().st_size:
            yield path
    elif path.exists():
        raise UnreadableFileError(f"{path} is not a regular file")
    else:
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        for match in matches:
            if match != path and not _NON_DATA_NAME.fullmatch(match.name):
                yield from _find_files(match)


def _parse_partition(path: PurePath) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in path.parts[:-1])
    return {
        unquote(key): None if value == _HIVE_NULL else unquote(value)
        for key, separator, value in pairs
        if key and separator
    }


def _expand_archive(file: InputFile) -> list[InputFile]:
    with prefix_errors(file.name):
        with file.path.open("rb") as stream:
            if stream.read(len(compression.ZIP_MAGIC)) != compression.ZIP_MAGIC:
                return [file]
        members = compression.list_zip_members(file.path, file.max_expansion)
        is_npz = file.suffix == ".npz" or (
            file.path.suffix.lower() != ".zip" and all(name.endswith(".npy") for name in members)
        )
        if is_npz or is_workbook_archive(members):
            return [file]
        members = [name for name in members if not any(map(_NON_DATA_NAME.fullmatch, PurePath(name).parts))]
        if not members:
            raise UnreadableFileError("the archive holds no data files")
    return [
        replace(
            file,
            name=f"{file.name}/{member}" if len(members) > 1 else file.name,
            member=member,
            partition={**file.partition, **_parse_partition(PurePath(member))},
        )
        for member in sorted(set(members))
    ]


def _copy_pipe(path: Path, temporary_directory: Path) -> Path:
    """Copy a pipe to a file, since labelling and `produce` read their input twice."""
    with (
        nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe,
        report_write_errors(temporary_directory),
        tempfile.NamedTemporaryFile(prefix="piped-", dir=temporary_directory, delete=False) as copy,
    ):
        shutil.copyfileobj(pipe, copy, _CHUNK_BYTES)
    return Path(copy.name)
