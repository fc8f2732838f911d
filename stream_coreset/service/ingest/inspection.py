"""A report on a sample of messages: their fields, and the options of `ingest` that suit them."""

import time
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.arrays import ArrayDecoder
from stream_coreset.formats.messages.blocks import DecodedBlock
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.formats.messages.registry import RegistryParser
from stream_coreset.periods import MAX_SECONDS_AHEAD
from stream_coreset.schema.classification import ColumnClass, classify_column, has_id_name
from stream_coreset.schema.values import parse_labels, parse_timestamps
from stream_coreset.service.ingest.layout_inference import ParsedSample, infer_layout, parse_sample
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import MAX_ID_LENGTH, MAX_MAGNITUDE, MAX_SCALE

_MAX_SCALED_DIMENSIONS = 64
_MIN_DISTINCT_ID_SHARE = 0.9
_MAX_EXAMPLE_LENGTH = 32
_DEFAULT_REQUEST = LayoutRequest(Layout(dimensions=1))


class FieldReport(msgspec.Struct):
    """One field of the sampled messages, or one position of their arrays."""

    name: str
    kind: str  # number, time, text, boolean, array of N, or other
    present: float  # the share of rows in which it has a value
    example: str
    use: str = ""
    median: float | None = None
    scale: float | None = None


class TopicReport(msgspec.Struct):
    """The result of `inspect_messages`. If `options` is empty, `problem` says why."""

    messages: int
    unreadable: int
    format: str
    fields: list[FieldReport]
    options: list[str]  # for `ingest`, in addition to those of the request
    skipped: int = 0  # change events that add no row
    problem: str | None = None


def inspect_messages(
    messages: Sequence[Message],
    registry_parser: RegistryParser | None = None,
    request: LayoutRequest = _DEFAULT_REQUEST,
) -> TopicReport:
    """Describe the messages as `ingest` would read them. Raises InvalidInput if none can be parsed."""
    sample = parse_sample(messages, request.format, registry_parser)
    skipped_count = 0 if request.template.keeps_updates else sum(not r.is_insert for r in sample.records)
    unreadable_count = sample.message_count - len(sample.items)
    report = TopicReport(sample.message_count, unreadable_count, sample.format, [], [], skipped_count)
    try:
        if sample.holds_objects:
            options = _inspect_objects(sample, request, report)
        else:
            options = _inspect_arrays(sample, messages, report) if request.dimensions is None else []
        report.options = ["--format", sample.format, *options]
    except InvalidInput as error:
        report.problem = str(error)
    return report


def estimate_robust_scale(numbers: NDArray[np.float64]) -> float:
    """Return the standard deviation of a normal distribution with the same middle 80%; 0 for a constant.

    If that middle is one value, as in a rare flag, a wider range is used.
    """
    for tail in (0.1, 0.01, 0):
        low, high = np.quantile(numbers, [tail, 1 - tail], method="nearest")
        if high > low:
            return float(f"{np.clip((high - low) / 2.563, 1 / MAX_SCALE, MAX_SCALE):.3g}")
    return 0.0


def _inspect_arrays(sample: ParsedSample, messages: Sequence[Message], report: TopicReport) -> list[str]:
    dimensions, blocks = sample.find_array_dimensions(), []
    if dimensions is not None:
        layout = _DEFAULT_REQUEST.build_raw_layout(sample.format, dimensions)
        results = ArrayDecoder(layout).decode([message.value for message in messages])
        blocks = [np.asarray(result.points) for result in results if isinstance(result, DecodedBlock)]
    if not blocks or not len(points := np.concatenate(blocks)):
        raise InvalidInput("the messages hold no numbers to cluster")
    options = ["--dimensions", str(dimensions)]
    if points.shape[1] > _MAX_SCALED_DIMENSIONS:
        example = _format_example(points[0].tolist())
        report.fields = [FieldReport("(message)", f"array of {dimensions}", 1.0, example, "used")]
        return options
    for index, column in enumerate(points.T.astype(np.float64)):
        field = FieldReport(
            str(index), "number", float(np.isfinite(column).mean()), _format_example(column[0]), "used"
        )
        report.fields.append(_add_statistics(field, column))
    scales = [field.scale or 1.0 for field in report.fields]
    # Coordinates with similar spreads probably share a unit, and scaling would distort their distances.
    needs_scale = max(scales) > 10 * min(scales)
    return options + (["--scale", ",".join(f"{scale:g}" for scale in scales)] if needs_scale else [])


def _inspect_objects(sample: ParsedSample, request: LayoutRequest, report: TopicReport) -> list[str]:
    frame = sample.build_frame(request)
    classes = {column.name: classify_column(column) for column in frame}
    report.fields = [_describe_column(column, classes[column.name]) for column in frame]
    proposed = {
        "id_field": _propose_id_field(frame, classes),
        "time_field": _propose_time_field(frame, classes),
    }
    proposed = {role: name for role, name in proposed.items() if name and not getattr(request.template, role)}
    template = msgspec.structs.replace(request.template, **proposed)
    layout = infer_layout(replace(request, template=template), sample)
    if layout is None:
        raise InvalidInput("no sampled message gives a row with those fields and filters")
    uses = _describe_uses(layout)
    for field in report.fields:
        field.use = uses.get(field.name, "left out")
    options = [word for role, name in proposed.items() for word in (f"--{role.replace('_', '-')}", str(name))]
    if layout.schema and request.feature_options is None and not template.fields:
        first, *others = layout.schema.features
        # A lone embedding keeps its units either way, and is faster as raw coordinates.
        if (
            first.stored_type == "vector"
            and not others
            and first.name == first.name.strip()
            and "," not in first.name
        ):
            return ["--fields", first.name, "--dimensions", str(first.dimensions), *options]
    return options


def _describe_column(column: pl.Series, column_class: ColumnClass) -> FieldReport:
    present = column.drop_nulls()
    kinds = {
        "number": "number",
        "time": "time",
        "text": "text",
        "vector": f"array of {column_class.dimensions}",
    }
    kind = "boolean" if column.dtype == pl.Boolean else kinds.get(column_class.stored_type, "other")
    kind = "number" if kind == "text" and column.dtype.is_numeric() else kind
    example = _format_example(present.head(1).to_list()[0]) if len(present) else ""
    field = FieldReport(column.name, kind, len(present) / max(len(column), 1), example)
    has_statistics = column_class.type == "numeric" and column_class.numbers is not None
    return _add_statistics(field, np.asarray(column_class.numbers)) if has_statistics else field


def _add_statistics(field: FieldReport, numbers: NDArray[np.float64]) -> FieldReport:
    if len(numbers := numbers[np.abs(numbers.astype(np.float64)) <= MAX_MAGNITUDE]):
        field.median, field.scale = float(np.median(numbers)), estimate_robust_scale(numbers)
    return field


def _describe_uses(layout: Layout) -> dict[str, str]:
    uses = dict.fromkeys(layout.fields, "used")
    if schema := layout.schema:
        uses |= {name: f"left out: {reason}" for name, reason in schema.ignored.items()}
        uses |= dict.fromkeys(schema.kept, "kept")
        uses |= {name: f"used: {feature.type}" for feature in schema.features for name in feature.sources}
    roles = {"--id-field": layout.id_field, "--time-field": layout.time_field}
    roles |= {"--weight-field": layout.weight_field, "--group-by": layout.group_by}
    for flag, name in (*roles.items(), *(("--where", name) for name in layout.where)):
        if name is not None and not uses.get(name, "").startswith("used"):
            uses[name] = flag
    return uses


def _propose_id_field(frame: pl.DataFrame, classes: dict[str, ColumnClass]) -> str | None:
    """Return the most distinct id-named field that every row has, since a row without it is rejected."""
    counts = {}
    for name, column_class in classes.items():
        if has_id_name(name) and column_class.type in ("id", "row number", "free text or id"):
            labels = parse_labels(frame.get_column(name))
            if not labels.has_nulls() and (labels.str.len_chars() <= MAX_ID_LENGTH).all():
                counts[name] = labels.n_unique()
    best = max(counts, key=counts.__getitem__, default=None)
    return best if best and counts[best] >= _MIN_DISTINCT_ID_SHARE * frame.height else None


def _propose_time_field(frame: pl.DataFrame, classes: dict[str, ColumnClass]) -> str | None:
    """Return the most recent timestamp field that every row has. One in the future is no event time."""
    medians, now = {}, time.time()
    for name, column_class in classes.items():
        if column_class.type == "timestamp":
            seconds = parse_timestamps(frame.get_column(name)).values
            if (seconds <= now + MAX_SECONDS_AHEAD).all():
                medians[name] = float(np.median(seconds))
    return max(medians, key=medians.__getitem__, default=None)


def _format_example(value: object) -> str:
    text = str(value)
    return text if len(text) <= _MAX_EXAMPLE_LENGTH else f"{text[: _MAX_EXAMPLE_LENGTH - 1]}…"
