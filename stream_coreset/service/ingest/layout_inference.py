"""Inference of a new stream's layout from a sample of its topic."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.envelopes import UnwrappedRecord, unwrap_record, unwrap_unions
from stream_coreset.formats.messages.layout import KEY_FIELD, OFFSET_FIELD, Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.formats.messages.packed import MAX_PACKED_BYTES
from stream_coreset.formats.messages.registry import DEFAULT_FORMAT, MESSAGE_FORMATS, RegistryParser
from stream_coreset.schema.column_types import parse_cyclic_name
from stream_coreset.schema.filters import evaluate_filters
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import MAX_DIMENSIONS
from stream_coreset.storage.versions import DECODE_ERRORS

if TYPE_CHECKING:
    import polars as pl

# Bounds the frame of a topic that uses data, such as a user's name, as keys.
_MAX_COLUMNS = 2_000
MAX_IGNORED_COLUMNS = 200
_SCHEMA_ID_HEADER = "__value_schema_id"


@dataclass(frozen=True)
class ParsedSample:
    """The messages of a sample that parse, in `format`, to an array or an object."""

    format: str
    message_count: int
    items: list[Any]

    @cached_property
    def holds_objects(self) -> bool:
        """Whether most messages are objects, not arrays or packed batches."""
        return 2 * sum(map(_is_object, self.items)) > len(self.items)

    @cached_property
    def records(self) -> list[UnwrappedRecord]:
        """The objects, without their envelopes. Updates and deletes are included."""
        return [unwrap_record(item) for item in self.items if _is_object(item)]

    def find_array_dimensions(self) -> int | None:
        """Return the most common row length among arrays and packed batches."""
        counts = Counter[int]()
        for item in self.items:
            with suppress(LookupError, TypeError):
                row = item[0] if isinstance(item, list) and isinstance(item[0], list) else item
                if isinstance(item, dict):
                    counts[item["shape"][1]] += 1
                elif any(type(value) in (int, float) for value in row):
                    counts[len(row)] += 1
        return next((n for n, _ in counts.most_common() if type(n) is int and 1 <= n <= MAX_DIMENSIONS), None)

    def build_frame(self, request: LayoutRequest) -> "pl.DataFrame":
        """Return the rows that the request's filters keep, with every field and those that it names."""
        import polars as pl

        from stream_coreset.schema.frames import build_column, build_frame

        template, options = request.template, request.inference_options
        records = [
            record for record in self.records if record.is_insert or (template.keeps_updates and record.row)
        ]
        if filters := template.build_row_schema().filters:
            names = dict.fromkeys(condition.column for condition in filters)
            columns = [build_column(name, [record.get_field(name) for record in records]) for name in names]
            matches = evaluate_filters(filters, pl.DataFrame(columns))
            records = [record for record, match in zip(records, matches, strict=True) if match]
        frame = build_frame([unwrap_unions(record.row) for record in records], _MAX_COLUMNS)
        by_name = {
            c.name: c
            for c in frame.get_columns()[:_MAX_COLUMNS]
            if c.name not in ("", KEY_FIELD, OFFSET_FIELD)
        }
        cyclic_sources = [cycle[1] for name in options.features if (cycle := parse_cyclic_name(name))]
        for name in (*template.paths, *options.features, *cyclic_sources, *options.keep_columns):
            column = by_name.get(name)
            if column is None:  # perhaps a field of the envelope, such as after.price
                column = build_column(name, [record.get_field(name) for record in records])
            if column.null_count() < len(column):
                by_name[name] = column
            elif name in template.paths:  # --fields are numbers until a message shows otherwise
                by_name[name] = column.cast(pl.Float64)
        return pl.DataFrame(list(by_name.values()))


def parse_sample(
    messages: Sequence[Message], format_name: str | None = None, registry_parser: RegistryParser | None = None
) -> ParsedSample:
    """Parse the messages in `format_name`, or else in the format that most of them have.

    Raises InvalidInput if none parses.
    """
    # In time order, since inference recognises counters and timestamps by their rising values.
    messages = sorted((m for m in messages if m.value is not None), key=attrgetter("timestamp"))
    if not messages:
        return ParsedSample(format_name or DEFAULT_FORMAT, 0, [])
    items: dict[str, list[Any]] = {name: [] for name in MESSAGE_FORMATS if format_name in (None, name)}
    for message in messages:
        value = message.value or b""
        for name, parsed in items.items():
            message_format = MESSAGE_FORMATS[name]
            with suppress(*DECODE_ERRORS):
                if len(value) <= MAX_PACKED_BYTES and (
                    not message_format.needs_registry
                    or (registry_parser and registry_parser.detect_format(value, message.headers) == name)
                ):
                    item = message_format.get_parser(registry_parser)(value, message.headers)
                    parsed += [item] if isinstance(item, dict | list) else []
    best = max(items, key=lambda name: len(items[name]))
    if registry_parser is None and sum(map(_has_schema_id, messages)) > 2 * len(items[best]):
        raise InvalidInput("the messages carry a schema id: give --schema-registry to read Avro or Protobuf")
    if not items[best]:
        raise InvalidInput(
            f"none of {len(messages):,} messages is an array or an object in {' or '.join(items)}"
        )
    return ParsedSample(best, len(messages), items[best])


def infer_layout(request: LayoutRequest, sample: ParsedSample) -> Layout | None:
    """Return the layout for a new stream, or None if the sample has no message that could decide it.

    Raises InvalidInput if the request does not fit the messages, such as by naming an unknown field.
    """
    template = request.template
    if not (template.fields or request.feature_options or sample.holds_objects):
        dimensions = sample.find_array_dimensions()
        return None if dimensions is None else request.build_raw_layout(sample.format, dimensions)
    if request.raw_units and not template.fields:
        raise InvalidInput("the messages are objects, so --raw-units needs --fields")

    from stream_coreset.schema.inference import infer_schema

    frame = sample.build_frame(request)
    if len(template.fields) == 1 and template.fields[0] not in template.fill:
        column = frame.get_column(template.fields[0])
        if column.null_count() == len(column):
            return None
    elif not frame.height and (not template.fields or request.inference_options.keep_columns):
        return None
    roles = template.weight_field, template.time_field, template.id_field, template.group_by, *template.where
    schema = infer_schema(frame, request.inference_options, filter(None, roles))
    first, *others = schema.features
    is_embedding = len(template.fields) == 1 and first.type == "vector" and not others
    if request.raw_units or (is_embedding and request.feature_options is None):
        layout = request.build_raw_layout(sample.format, first.dimensions)
    else:
        ignored = dict(list(schema.ignored.items())[:MAX_IGNORED_COLUMNS])  # every manifest holds them
        layout = request.build_feature_layout(sample.format, replace(schema, ignored=ignored))
    _validate_time_field(layout, frame)
    return layout


def _validate_time_field(layout: Layout, frame: "pl.DataFrame") -> None:
    """Raise InvalidInput if the time field rejects every sampled row, as a wrong --time-unit does."""
    if layout.time_field is None or not frame.height:
        return
    for rejection in prepare_rows(
        replace(layout, where={}, conditions=()).build_row_schema(), frame
    ).rejections:
        if rejection.reason == "bad_time" and len(rejection.rows) == frame.height:
            raise InvalidInput(f"every sampled message {rejection.detail}")


def _is_object(item: Any) -> bool:
    is_packed = isinstance(item, dict) and "shape" in item and isinstance(item.get("data"), bytes)
    return isinstance(item, dict) and not is_packed


def _has_schema_id(message: Message) -> bool:
    return (message.value or b"")[:1] == b"\0" or any(
        name == _SCHEMA_ID_HEADER for name, _ in message.headers
    )
