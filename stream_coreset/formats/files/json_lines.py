"""JSON Lines. A JSON document is first rewritten with one record on each line."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any

import polars as pl

from stream_coreset.formats.files import text
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.json_documents import (
    extract_records,
    flatten_geojson_feature,
    is_geojson_feature,
)
from stream_coreset.formats.files.nested import SPARK_VECTOR_FIELDS, FieldPath, iterate_leaves, select_leaves
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import Block, ColumnRequest, TableReader, UnreadableFileError
from stream_coreset.formats.files.writing import report_write_errors
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT
from stream_coreset.schema.frames import MAX_NESTING_DEPTH, build_frame
from stream_coreset.settings import MAX_DIMENSIONS

_SAMPLE_BYTES = 2 << 20
_MAX_DOCUMENT_BYTES = 256 << 20
_LATE_SAMPLE_ROWS = 500
_SPARK_VECTOR_START = re.compile(rb'\{\s*"type":\s*[01],\s*"(size|values|indices)"')


class JsonLinesReader(TableReader):
    """Reads objects as nested columns, and arrays as `column0`, `column1` and so on."""

    def __init__(self, lines: text.TextFile, notes: list[str]) -> None:
        self._lines, self.notes = lines, notes
        with closing(lines.read_blocks(_SAMPLE_BYTES)) as blocks:
            head = next(blocks, b"")
        self._is_complete = len(head) < _SAMPLE_BYTES // 2 and head.count(b"\n") <= INFERENCE_ROW_COUNT
        values = list(islice(_parse_lines(head, 0), INFERENCE_ROW_COUNT))
        if not values:
            raise UnreadableFileError("it has no rows")
        self._is_array_rows = isinstance(values[0], list)
        self._needs_python = is_geojson_feature(values[0]) or bool(_SPARK_VECTOR_START.search(head))
        self._set_sample(list(map(_to_record, values)))

    def read_sample(self) -> pl.DataFrame:
        return self._sample

    def has_untyped_ids(self, column: str) -> bool:
        return column in self.columns and self._sample[column].dtype.is_numeric()

    def discover_columns(self) -> bool:
        if self._is_complete or self._is_array_rows:
            return False
        self._is_complete = True
        known = {path for record in self._records for path in _iterate_paths(record)}
        late_records: list[dict[str, Any]] = []
        row_count = 0
        for block in self._lines.read_blocks():
            if len(known) <= MAX_DIMENSIONS and not _has_only_paths(block, known):
                records = map(_to_record, _parse_lines(block, row_count))
                novel = [record for record in records if not known.issuperset(_iterate_paths(record))]
                for index, record in enumerate(novel):
                    if index < _LATE_SAMPLE_ROWS or not known.issuperset(_iterate_paths(record)):
                        late_records.append(record)
                        known.update(_iterate_paths(record))
            row_count += block.count(b"\n")
        if late_records := late_records[-INFERENCE_ROW_COUNT // 2 :]:
            self._set_sample(self._records[: INFERENCE_ROW_COUNT - len(late_records)] + late_records)
        return bool(late_records)

    def read_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        dtypes = {name: self._choose_dtype(name, kind) for name, kind in request.types.items()}
        row_count = 0
        for block in self._lines.read_blocks():
            frame = None
            # Polars rejects a whole block for one value of another type, or for the NaN that Python writes.
            with suppress(pl.exceptions.PolarsError):
                frame = None if self._needs_python else self._parse_with_polars(block, dtypes)
            if frame is None:
                frame = self._parse_with_python(block, list(dtypes), row_count)
            row_count += frame.height
            yield Block(frame)

    def _set_sample(self, records: list[dict[str, Any]]) -> None:
        self._records, self._sample = records, build_frame(records, MAX_DIMENSIONS + 1)
        self._paths = {".".join(path): path for record in records for path in _iterate_paths(record)}
        self.columns = self._sample.columns

    def _choose_dtype(self, name: str, kind: str) -> Any:
        sampled = self._sample[name].dtype
        if isinstance(sampled, pl.List | pl.Array):
            return pl.List(pl.Float64)
        return pl.Float64 if kind == "number" and sampled.is_numeric() else pl.String

    def _parse_with_polars(self, block: bytes, dtypes: Mapping[str, Any]) -> pl.DataFrame | None:
        if not self._is_array_rows:
            paths = {name: self._paths[name] for name in dtypes if name in self._paths}
            schema = _build_struct({paths[name]: dtypes[name] for name in paths}).to_schema()
            is_usable = len(paths) == len(dtypes) == len(list(iterate_leaves(schema)))
            return select_leaves(pl.read_ndjson(block, schema=schema), paths) if is_usable else None
        if any(dtype != pl.Float64 for dtype in dtypes.values()):
            return None
        # Polars reads only objects.
        objects = b'{"row":' + block.rstrip().replace(b"\n", b'}\n{"row":') + b"}"
        rows = pl.read_ndjson(objects, schema={"row": pl.List(pl.Float64)}).to_series()
        is_too_long = (rows.list.len() > len(self.columns)).any()
        return None if is_too_long else rows.list.to_struct(fields=self.columns).struct.unnest()

    def _parse_with_python(self, block: bytes, names: list[str], first_row: int) -> pl.DataFrame:
        records = list(map(_to_record, _parse_lines(block, first_row)))
        for index, record in enumerate(records if self._is_array_rows else ()):
            if len(record) > len(self.columns):
                raise UnreadableFileError(
                    f"data row {first_row + index + 1:,} has {len(record):,} values, "
                    f"not {len(self.columns):,}"
                )
        roots = {self._paths.get(name, (name,))[0] for name in names}
        frame = build_frame([{root: record.get(root) for root in roots} for record in records])
        nulls = pl.repeat(None, len(records), dtype=pl.String, eager=True)
        return pl.DataFrame({name: frame.get_column(name, default=nulls) for name in names})


def open_reader(file: InputFile, options: ReadOptions) -> TableReader:
    """Open JSON Lines, or a JSON document of up to 256 MiB."""
    source = text.TextFile(file, options.encoding)
    with closing(source.read_chunks()) as chunks:
        head = next(chunks, b"")
        if not head.strip() or _is_json_lines(head, file.suffix):
            return JsonLinesReader(source, source.notes)
        content = bytearray()
        for chunk in chain([head], chunks):
            content += chunk
            if len(content) > _MAX_DOCUMENT_BYTES:
                raise UnreadableFileError(
                    f"a JSON document is read up to {_MAX_DOCUMENT_BYTES >> 20} MiB; use JSON Lines"
                )
    try:
        document = json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(f"it is not JSON: {error}") from None
    records, notes = extract_records(document, options.array)
    path = file.create_temporary_path(".jsonl")
    with report_write_errors(path), path.open("w") as lines:
        lines.writelines(json.dumps(record) + "\n" for record in records)
    return JsonLinesReader(text.TextFile(file.with_content(path), "utf-8"), source.notes + notes)


def _is_json_lines(head: bytes, suffix: str) -> bool:
    first_line, _, rest = text.normalize_line_ends(head).lstrip().partition(b"\n")
    if not rest.strip():
        return suffix in (".jsonl", ".ndjson") and not re.match(rb"\[\s*[\[{]", first_line)
    try:
        json.loads(first_line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


def _parse_lines(block: bytes, first_row: int) -> Iterator[Any]:
    lines = text.normalize_line_ends(block).decode(errors="replace").split("\n")
    decoder = json.JSONDecoder(
        object_hook=_densify_spark_vector if _SPARK_VECTOR_START.search(block) else None
    )
    for row, line in enumerate(filter(str.strip, lines), first_row + 1):
        try:
            yield decoder.decode(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise UnreadableFileError(
                f"data row {row:,} is not one JSON value on one line: {cause}"
            ) from None


def _densify_spark_vector(value: dict[str, Any]) -> Any:
    match value if value.keys() <= SPARK_VECTOR_FIELDS else None:
        case {"type": 1, "values": [*values]}:
            return values
        case {"type": 0, "size": int(size), "indices": [*indices], "values": [*values]} if (
            size <= MAX_DIMENSIONS
        ):
            if all(isinstance(index, int) for index in indices):
                entries = dict(zip(indices, values, strict=False))
                return [entries.get(index, 0.0) for index in range(size)]
    return value


def _to_record(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {f"column{index}": item for index, item in enumerate(value)}
    return flatten_geojson_feature(value) if isinstance(value, dict) else {"value": value}


def _iterate_paths(record: dict[str, Any], prefix: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of each value that is not null."""
    for key, value in record.items():
        if isinstance(value, dict) and len(prefix) < MAX_NESTING_DEPTH - 1:
            yield from _iterate_paths(value, (*prefix, key))
        elif value is not None:
            yield (*prefix, key)


def _has_only_paths(block: bytes, known: set[FieldPath]) -> bool:
    try:
        schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError:
        return False
    return all(path in known or dtype == pl.Null for path, dtype in iterate_leaves(schema))


def _build_struct(leaves: Mapping[FieldPath, Any]) -> pl.Struct:
    children: dict[str, dict[FieldPath, Any]] = {}
    for path, dtype in leaves.items():
        children.setdefault(path[0], {})[path[1:]] = dtype
    return pl.Struct({name: child.get(()) or _build_struct(child) for name, child in children.items()})
