"""Inference of a stream's schema while it has fewer than `INFERENCE_ROW_COUNT` rows.

Such a stream logs its calls, and replays them if more rows change the schema. The log has the values of
ignored columns, so saving, erasing and merging discard it. The stream as it is then becomes the `base` of a
new log, and its rows get nulls for a column that turns out to be a feature.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import (
    INFERENCE_ROW_COUNT,
    FeatureOptions,
    FeatureSchema,
    get_stored_types,
)
from stream_coreset.schema.columns import fold_column_name
from stream_coreset.summary.stream_state import StreamState

if TYPE_CHECKING:
    import polars as pl

    from stream_coreset.summary.base_stream import BaseStream

# Fewer rows can show an id as a number, or an e-mail address as a category.
MIN_RELIABLE_ROW_COUNT = 50
# More rows can disprove these reasons to ignore a column.
REVISABLE_REASONS = ("free text or id", "id", "constant", "empty")


class TableUpdate(NamedTuple):
    frame: "pl.DataFrame"
    arguments: dict[str, Any]  # weights, times, ids and, for a GroupedStream, groups

    @property
    def role_columns(self) -> list[str]:
        """The columns that are passed as `ids=table["id"]`, or likewise. They are not automatic features."""
        names = (getattr(value, "name", None) for value in self.arguments.values())
        return [name for name in names if isinstance(name, str)]


@dataclass
class InferenceLog:
    """The calls since `base`, or since the start: updates, and the times passed to `advance`."""

    options: FeatureOptions
    calls: list[TableUpdate | float] = field(default_factory=list)
    is_schema_stale: bool = False
    base: "BaseStream | None" = None

    @property
    def updates(self) -> list[TableUpdate]:
        return [call for call in self.calls if isinstance(call, TableUpdate)]

    @property
    def has_all_rows(self) -> bool:
        """Whether the log has every column of every row of its stream."""
        return bool(self.updates) and self.base is None

    def infer_schema(self, more_updates: Sequence[TableUpdate] = ()) -> FeatureSchema:
        """Infer the schema of the logged rows, followed by those of `more_updates`."""
        from stream_coreset.schema.inference import infer_schema

        updates = [*self.updates, *more_updates]
        sample = _concatenate_frames([update.frame.head(INFERENCE_ROW_COUNT) for update in updates])
        if self.base is None:
            return infer_schema(sample, self.options, updates[0].role_columns)
        return revise_schema(self.base._get_overall_state(), sample, self.options, updates[0].role_columns)

    def validate_columns(self, schema: FeatureSchema) -> None:
        """Raise `InvalidInput` unless the logged rows have every column of `schema`, with its type."""
        from stream_coreset.schema.casting import cast_columns

        _, failures = cast_columns(_concatenate_frames([update.frame for update in self.updates]), schema)
        if failures:
            raise InvalidInput(
                "these summaries cannot be combined: "
                f"column {min(failures)!r:.80} has values of different types"
            )


def start_inference_log(state: StreamState) -> InferenceLog | None:
    """Return an empty log, or None if the schema of `state` is final."""
    is_provisional = state.next_id < INFERENCE_ROW_COUNT
    return InferenceLog(state.feature_options) if state.feature_options and is_provisional else None


def revise_schema(
    state: StreamState, sample: "pl.DataFrame", options: FeatureOptions, reserved: Iterable[str]
) -> FeatureSchema:
    """Infer a schema from the stored rows of `state` and from `sample`, the rows that follow them."""
    import polars as pl

    from stream_coreset.schema.inference import infer_schema

    previous, records = state.sampler.schema, state.build_coreset(state.resolve_range()).records
    assert previous and records is not None
    spellings = {fold_column_name(name): name for name in (*previous.ignored, *previous.stored_types)}
    spellings = {key: name for key, name in spellings.items() if name not in sample.columns}
    sample = sample.head(INFERENCE_ROW_COUNT - state.next_id).rename(
        lambda name: spellings.pop(fold_column_name(name), name)
    )

    # The earlier values of an ignored column are gone, so only more values than those can change its type.
    ignored = {
        name: reason
        for name, reason in previous.ignored.items()
        if name not in sample.columns
        or reason not in REVISABLE_REASONS
        or (reason != "empty" and sample[name].count() <= max(state.count, 1))
    }
    # The stored values of times and vectors show their types, and may not concatenate with raw ones.
    times = [name for name, stored_type in previous.stored_types.items() if stored_type == "time"]
    vectors = [name for name, stored_type in previous.stored_types.items() if stored_type == "vector"]
    frames = [
        records.with_columns(pl.col(times).cast(pl.Int64).cast(pl.Datetime)),
        pl.DataFrame(schema=list(previous.ignored)),
        sample.drop(*ignored, *times, *vectors, strict=False),
    ]
    inferred = infer_schema(_concatenate_frames(frames), options, reserved)
    features, kept = inferred.features, inferred.kept
    if not 0 < len(records) == state.count < MIN_RELIABLE_ROW_COUNT:
        added = (feature for feature in features if previous.stored_types.keys().isdisjoint(feature.sources))
        features, kept = (*previous.features, *added), previous.kept
    stored_types = get_stored_types(features) | kept
    ignored = {
        name: ignored.get(name, reason)
        for name, reason in inferred.ignored.items()
        if name not in stored_types
    }
    return FeatureSchema(features, kept, ignored)


def _concatenate_frames(frames: list["pl.DataFrame"]) -> "pl.DataFrame":
    """Concatenate uncast frames by column name, with nulls for absent columns."""
    import polars as pl

    # Polars cannot concatenate times of different zones, and a zone does not affect a column's type.
    frames = [
        frame.with_columns(pl.col(pl.Datetime("us", "*")).dt.replace_time_zone(None))
        if pl.Datetime in frame.dtypes
        else frame
        for frame in frames
    ]
    try:
        return pl.concat(frames, how="diagonal_relaxed", rechunk=True)
    except pl.exceptions.PolarsError as error:
        raise InvalidInput(f"points: a column's type differs from that in earlier rows: {error}") from None
