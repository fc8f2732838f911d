"""Recognising a data file whose rows a summary already holds."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from stream_coreset.cli.output import print_note
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import prefix_errors
from stream_coreset.formats.files.source import FileBatch, FileSource
from stream_coreset.summary.sources import DIGEST_BYTES, SourceFile, get_source_files

if TYPE_CHECKING:
    from stream_coreset.summary.base_stream import BaseStream
    from stream_coreset.summary.coreset import Coreset

# Fewer kept rows, or a shorter start of a file, could equal those of a new file by chance.
_MIN_REPEATED_ROWS, _MIN_PREFIX_BYTES = 10, 256


def identify_new_files(source: FileSource, stream: "BaseStream") -> list[tuple[str, SourceFile]]:
    """Return each file's name and identity. Raises InvalidInput if `stream` holds it, or its first part."""
    counted, roles = get_source_files(stream), source.roles
    counted_by_digest: dict[bytes, list[SourceFile]] = {}
    for file in counted:
        counted_by_digest.setdefault(file.digest, []).append(file)
    prefix_lengths = sorted({file.byte_count for file in counted if file.byte_count >= _MIN_PREFIX_BYTES})
    filter_digest = hashlib.sha256(repr(sorted(roles.filters)).encode()).digest()[:DIGEST_BYTES]
    selection = SourceFile(b"", 0, filter_digest if roles.filters else b"", roles.since, roles.until)
    identities, names_by_digest = [], dict[bytes, str]()
    for input_file in source.files:
        with prefix_errors(input_file.name):
            digests, byte_count = _compute_digests(input_file, source.options, prefix_lengths)
        if any(selection.overlaps(file) for digest in digests for file in counted_by_digest.get(digest, ())):
            raise _build_repetition_error(input_file.name)
        if (name := names_by_digest.setdefault(digests[-1], input_file.name)) != input_file.name:
            print_note(f"warning: {input_file.name} is a copy of {name}, and both are counted")
        identities.append((input_file.name, replace(selection, digest=digests[-1], byte_count=byte_count)))
    return identities


def _compute_digests(
    file: InputFile, options: ReadOptions, prefix_lengths: Sequence[int]
) -> tuple[list[bytes], int]:
    """Return the digests of the content's prefixes of `prefix_lengths` and of all of it, and its size."""
    table = options.array, options.sheet, options.skip, sorted(file.partition.items())
    hasher, digests, byte_count = hashlib.sha256(repr(table).encode()), [], 0
    for chunk in file.read_chunks():
        start, first = 0, bisect_right(prefix_lengths, byte_count)
        for length in prefix_lengths[first : bisect_right(prefix_lengths, byte_count + len(chunk))]:
            hasher.update(chunk[start : length - byte_count])
            digests.append(hasher.digest()[:DIGEST_BYTES])
            start = length - byte_count
        hasher.update(chunk[start:])
        byte_count += len(chunk)
    return [*digests, hasher.digest()[:DIGEST_BYTES]], byte_count


def _build_repetition_error(file_name: str) -> InvalidInput:
    return InvalidInput(f"{file_name}: the summary already holds its rows; give only new files")


def reject_repeated_rows(batches: Iterator[FileBatch], coreset: "Coreset") -> Iterator[FileBatch]:
    """Yield `batches`, but raise InvalidInput for a rewritten file that has rows of `coreset`.

    Such a file has the values of the coreset's rows at the positions that their `FILE:ROW` ids name. Paths
    are compared after resolving them.
    """
    kept_rows: dict[Path, list[tuple[int, int]]] = {}
    for index, row_id in enumerate(coreset.ids.tolist()):
        name, _, row = str(row_id).rpartition(":")
        if name and "\0" not in name and row.isascii() and row.isdigit():
            kept_rows.setdefault(Path(name).resolve(), []).append((int(row), index))
    repeated_count, changed_files = 0, set()
    for batch in batches:
        if (kept := kept_rows.get(Path(batch.file_name).resolve())) and batch.file_name not in changed_files:
            rows, indices = np.array(kept).T
            _, in_batch, in_kept = np.intersect1d(batch.row_indices, rows, return_indices=True)
            if coreset.records is not None and batch.rows.records is not None:
                is_equal = batch.rows.records[in_batch].equals(coreset.records[indices[in_kept]])
            else:
                is_equal = np.array_equal(batch.rows.points[in_batch], coreset.points[indices[in_kept]])
            if not is_equal:
                changed_files.add(batch.file_name)
            elif (repeated_count := repeated_count + len(in_batch)) >= _MIN_REPEATED_ROWS:
                raise _build_repetition_error(batch.file_name)
        yield batch
