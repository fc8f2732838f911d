"""Input messages to the JSON records of NAME.labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.blocks import MessageRejection, RowOrigins
from stream_coreset.formats.messages.registry import RegistryParser
from stream_coreset.schema.row_batch import RowBatch
from stream_coreset.service.ingest.erased_rows import ErasedRowFinder
from stream_coreset.service.ingest.row_reader import ExcludedRows, Message, PreparedBlock, RowReader
from stream_coreset.storage.models import StoredModel
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.summary.erasure.registry import ErasureRegistry

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution

_ROW_FIELDS = ("id", "cluster", "distance", "score", "rejected", "detail")
_ERASED = "erased"
_encode_json = msgspec.json.Encoder().encode


class Label(msgspec.Struct, omit_defaults=True, gc=False):
    """One message's record. For a message of several rows, each of `_ROW_FIELDS` is an array."""

    partition: int
    offset: int
    id: Any
    cluster: Any
    distance: Any
    score: Any
    model_version: int
    rejected: Any = None
    detail: Any = None
    skipped: str | None = None
    first_row: int | None = None  # only in the records of a message whose label had to be split


class LoadedModel(NamedTuple):
    version: int
    definition: StreamDefinition
    solution: "Solution"
    erasures: ErasureRegistry | None = None


@dataclass
class LabelRecords:
    """The records to write, in input order, and what they count."""

    keys: list[bytes | None]
    values: list[bytes]
    row_count: int = 0
    rejected_counts: Counter[str] = field(default_factory=Counter)


class _LabelledRows(NamedTuple):
    message_indices: NDArray[Any]
    row_indices: NDArray[Any]
    row_counts: NDArray[Any]
    columns: list[list[Any]]  # ids, clusters, distances and scores


def load_model(stored: StoredModel | None) -> LoadedModel | None:
    """Return the model to label with, or None for a marker."""
    if stored and stored.header.definition and (solution := stored.load_solution()):
        return LoadedModel(stored.header.model_version, stored.header.definition, solution)
    return None


class Labeller:
    """Labels one partition's messages with one model. A record stays within `max_record_bytes`."""

    def __init__(
        self,
        model: LoadedModel,
        partition: int,
        max_record_bytes: int,
        registry_parser: RegistryParser | None = None,
        topic_id: str = "",
    ) -> None:
        self.model = model
        self._partition, self._max_record_bytes = partition, max_record_bytes
        self._topic_id = topic_id
        self._reader = RowReader(model.definition, partition, registry_parser)

    def label_messages(self, messages: Sequence[Message]) -> LabelRecords:
        """Return a record for every message, including those that give no valid row."""
        excluded, row_count = ExcludedRows(), 0
        offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
        values: list[Any] = [None] * len(messages)
        # Messages that are not one valid row are assembled individually, once all rejections are known.
        rows_by_message: dict[int, list[_LabelledRows]] = defaultdict(list)
        erasures, layout = self.model.erasures, self.model.definition.layout
        finder = ErasedRowFinder(erasures, layout, self._topic_id, messages) if erasures else None
        for block in self._reader.read_blocks(messages, excluded):
            batch = _reject_erased_rows(finder, block, excluded) if finder else block.rows.batch
            for rows in self._label_rows(batch, block.origins, excluded):
                row_count += len(rows.message_indices)
                if rows.row_counts.max() > 1:
                    for index, message_rows in _split_by_message(rows):
                        rows_by_message[index].append(message_rows)
                    continue
                row_offsets, versions = offsets[rows.message_indices].tolist(), repeat(self.model.version)
                labels = map(Label, repeat(self._partition), row_offsets, *rows.columns, versions)
                for index, value in zip(
                    rows.message_indices.tolist(), map(_encode_json, labels), strict=True
                ):
                    values[index] = value
        records = LabelRecords(list(map(attrgetter("key"), messages)), values, row_count)
        if None in values:
            self._add_remaining_labels(records, messages, rows_by_message, excluded.rejections, finder)
        return records

    def _label_rows(
        self, batch: RowBatch, origins: RowOrigins, excluded: ExcludedRows
    ) -> Iterator[_LabelledRows]:
        """Yield the labelled rows. Those that the model refuses are found by bisection, and rejected."""
        if not len(batch):
            return
        solution, rows, positions = self.model.solution, self._select_input(batch), np.arange(len(batch))
        assert solution.detector is not None and batch.ids is not None
        try:
            columns = batch.ids.take(positions), *solution.assign(rows), solution.detector.score_rows(rows)
        except InvalidInput as error:
            if len(batch) == 1:
                excluded.rejections += origins.build_rejections(batch.indices, "not_assignable", str(error))
                return
            for half in np.array_split(positions, 2):
                yield from self._label_rows(batch.select_rows(half), origins, excluded)
        else:
            yield _LabelledRows(*origins.locate_rows(batch.indices), [column.tolist() for column in columns])

    def _select_input(self, batch: RowBatch) -> Any:
        if batch.records is not None:
            return batch.records
        solution, columns = self.model.solution, self.model.definition.layout.columns
        if not columns or (solution.encoding is None and solution.columns == columns):
            return batch.points
        import polars as pl

        return pl.DataFrame(batch.points, columns, orient="row")  # a pinned solution picks columns by name

    def _add_remaining_labels(
        self,
        records: LabelRecords,
        messages: Sequence[Message],
        rows_by_message: dict[int, list[_LabelledRows]],
        rejections: list[MessageRejection],
        finder: ErasedRowFinder | None,
    ) -> None:
        rejections_by_message = defaultdict(list)
        for rejection in rejections:
            rejections_by_message[rejection.message_index].append(rejection)
            records.rejected_counts[rejection.reason] += len(rejection.rows)
        keys, values = [], []
        for index, (message, value) in enumerate(zip(messages, records.values, strict=True)):
            parts, key = [value], message.key
            if value is None:
                label = self._build_label(message, rows_by_message[index], rejections_by_message[index])
                parts = _encode_in_parts(label, self._max_record_bytes - len(message.key or b""))
                is_erased = any(rejection.reason == _ERASED for rejection in rejections_by_message[index])
                if finder and (finder.has_erased_key(message) or (is_erased and not rows_by_message[index])):
                    key = None
            keys += [key] * len(parts)
            values += parts
        records.keys, records.values = keys, values

    def _build_label(
        self, message: Message, labelled: list[_LabelledRows], rejections: list[MessageRejection]
    ) -> Label:
        label = Label(self._partition, message.offset, None, None, None, None, self.model.version)
        row_counts = [int(rows.row_counts[0]) for rows in labelled]
        row_count = max(row_counts + [max(rejection.rows) + 1 for rejection in rejections], default=0)
        if not row_count:
            label.skipped = "tombstone" if message.value is None else "no_rows"
            return label
        if len(labelled) == 1 and not rejections:
            columns = labelled[0].columns
        else:
            table = np.full((len(_ROW_FIELDS) if rejections else 4, row_count), None, object)
            for rows in labelled:
                table[:4, rows.row_indices] = np.array(rows.columns, object)
            for rejection in rejections:
                table[4:, rejection.rows] = np.array([[rejection.reason], [rejection.detail]], object)
            columns = table.tolist()
        for name, column in zip(_ROW_FIELDS, columns, strict=False):
            setattr(label, name, column if row_count > 1 else column[0])
        return label


def _reject_erased_rows(finder: ErasedRowFinder, block: PreparedBlock, excluded: ExcludedRows) -> RowBatch:
    """Return the other rows of `block`. An erased row's label has neither its id nor a distance."""
    batch = block.rows.batch
    if not (is_erased := finder.match_rows(block) | finder.match_groups(block)).any():
        return batch
    excluded.rejections += block.origins.build_rejections(
        batch.indices[is_erased], _ERASED, "the row was erased"
    )
    return batch.select_rows(np.flatnonzero(~is_erased))


def _split_by_message(rows: _LabelledRows) -> Iterator[tuple[int, _LabelledRows]]:
    starts = np.flatnonzero(np.diff(rows.message_indices, prepend=-1)).tolist()
    for part in map(slice, starts, [*starts[1:], None]):
        arrays = rows.message_indices[part], rows.row_indices[part], rows.row_counts[part]
        yield int(arrays[0][0]), _LabelledRows(*arrays, [column[part] for column in rows.columns])


def _encode_in_parts(label: Label, max_bytes: int) -> list[bytes]:
    """Encode `label` as one record, or halve its arrays until each record is within `max_bytes`."""
    value = _encode_json(label)
    if len(value) <= max_bytes or not isinstance(label.id, list) or len(label.id) == 1:
        return [value]
    values, middle = [], len(label.id) // 2
    for part in (slice(0, middle), slice(middle, None)):
        arrays = {name: array[part] for name in _ROW_FIELDS if (array := getattr(label, name))}
        half = msgspec.structs.replace(label, first_row=(label.first_row or 0) + part.start, **arrays)
        values += _encode_in_parts(half, max_bytes)
    return values
