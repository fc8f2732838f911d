"""A change of a stream's columns, and its effect on the stored rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import Feature, FeatureSchema, get_stored_types, parse_cyclic_name
from stream_coreset.schema.columns import format_names
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import RowSchema
from stream_coreset.summary.erasure.offset_ids import add_topic_tag
from stream_coreset.summary.overflow_ids import OverflowId, detach_groups
from stream_coreset.summary.records import RawRecords, convert_records
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.tables import build_point_frame
from stream_coreset.summary.weighted_sample import WeightedSample


@dataclass(frozen=True)
class ColumnChange:
    """`source` describes the stored columns after `renames`, and `schema` the new ones.

    Both are None for a stream that keeps plain coordinates, whose new names are `columns`. With `dimensions`,
    the stored columns `coordinates` become plain points, and `fill` replaces their nulls. `topic_tag` is
    added to default ids.
    """

    renames: Mapping[str, str]
    source: FeatureSchema | None = None
    schema: FeatureSchema | None = None
    columns: tuple[str, ...] | None = None
    coordinates: tuple[str, ...] = ()
    dimensions: int | None = None
    fill: Mapping[str, float] = field(default_factory=dict)
    topic_tag: str | None = None

    @classmethod
    def from_state(
        cls,
        state: StreamState,
        schema: FeatureSchema | None,
        renames: Mapping[str, str],
        columns: Sequence[str] | None,
    ) -> Self:
        """Validate a change of `state`. Takes the arguments of `rebuild_stream`."""
        source, names = state.sampler.schema, tuple(columns or state.columns or ())
        if source is None and schema is None:
            _validate_renames(names, renames)
            return cls(renames, columns=state.columns and tuple(renames.get(name, name) for name in names))
        if source is None and not state.count:
            return cls({}, schema, schema)
        source = rename_columns(source or build_coordinate_schema(names, state.dimensions), renames)
        _validate_schema(source, schema or source)
        return cls(renames, source, schema or source)

    def convert_sample(self, sample: WeightedSample) -> WeightedSample:
        if self.topic_tag:
            sample = replace(sample, parts=list(map(self._tag_ids, sample.parts)))
        if self.dimensions:
            return self._convert_to_coordinates(sample.copy(), self.dimensions)
        if self.schema is None:
            return sample
        return replace(sample, parts=list(map(self._convert_rows, sample.parts)), sums=np.zeros(0))

    def _tag_ids(self, rows: WeightedRows) -> WeightedRows:
        if rows.ids.dtype != object:
            return rows
        tagged = add_topic_tag(detach_groups(rows).ids.tolist(), self.topic_tag)
        ids = [
            replace(value, row_id=row_id) if isinstance(value, OverflowId) else row_id
            for value, row_id in zip(rows.ids, tagged, strict=True)
        ]
        return replace(rows, ids=np.array(ids, object))

    def _convert_to_coordinates(self, sample: WeightedSample, dimensions: int) -> WeightedSample:
        """A stream with features has no exact sums, so they are estimated from its rows."""
        (rows,) = sample.parts
        points: NDArray[Any] = np.empty((0, dimensions))
        if rows.records is not None and len(rows):
            rules = RowSchema(coordinates=self.coordinates, dimensions=dimensions, fill=self.fill)
            prepared = prepare_rows(rules, rows.records.frame.rename(dict(self.renames), strict=False))
            if prepared.rejections:
                raise InvalidInput(f"a row {prepared.rejections[0].detail}, and coordinates cannot be null")
            points = prepared.batch.points
        counts = rows.weights * (sample.count / (rows.weights.sum() or 1))
        sums = (counts if len(rows) < sample.count else np.ones(len(rows))) @ points
        return replace(sample, parts=[replace(rows, points=points, records=None)], sums=sums)

    def _convert_rows(self, rows: WeightedRows) -> WeightedRows:
        assert self.source and self.schema
        records = None
        if len(rows):
            if rows.records is None:
                frame = build_point_frame(rows.points.astype(np.float64), list(self.source.stored_types))
            else:
                frame = rows.records.frame.rename(dict(self.renames), strict=False)
            stored = FeatureSchema(
                (), {name: self.source.stored_types.get(name, "") for name in frame.columns}
            )
            records = convert_records(RawRecords(stored, frame), self.schema)
        return replace(rows, points=np.empty((len(rows), 0)), records=records)


def build_coordinate_schema(names: Sequence[str], dimensions: int | None) -> FeatureSchema:
    """Return the schema that stores plain coordinates as they are: as one vector."""
    if not dimensions or len(names) not in (1, dimensions):
        raise InvalidInput("columns cannot change: the stream's points have no column names")
    if dimensions == 1:
        return FeatureSchema((Feature(names[0], "numeric", (names[0],)),))
    if len(names) == 1:
        return FeatureSchema((Feature(names[0], "vector", (names[0],), dimensions=dimensions),))
    return FeatureSchema((Feature.from_columns("vector", names),))


def rename_columns(schema: FeatureSchema, renames: Mapping[str, str]) -> FeatureSchema:
    """Return `schema` with stored columns renamed, and with the features that are named after them."""
    _validate_renames(list(schema.stored_types), renames)

    def rename_feature(feature: Feature) -> Feature:
        sources, name = tuple(renames.get(source, source) for source in feature.sources), feature.name
        if feature.type == "cyclic" and (cycle := parse_cyclic_name(name)):
            name = f"{cycle[0]}({sources[0]})"
        elif len(sources) == 1:
            name = renames.get(name, name)
        elif name == Feature.from_columns(feature.type, feature.sources).name:
            name = Feature.from_columns(feature.type, sources).name
        return msgspec.structs.replace(feature, name=name, sources=sources)

    kept = {renames.get(name, name): stored_type for name, stored_type in schema.kept.items()}
    ignored = {name: reason for name, reason in schema.ignored.items() if name not in renames.values()}
    return FeatureSchema(tuple(map(rename_feature, schema.features)), kept, ignored)


def _validate_renames(names: Sequence[str], renames: Mapping[str, str]) -> None:
    if unknown := [name for name in renames if name not in names]:
        raise InvalidInput(f"{format_names(unknown)} cannot be renamed: the stream stores no such column")
    new_names = Counter(renames.get(name, name) for name in names)
    if invalid := [name for name, count in new_names.items() if count > 1 or not name]:
        raise InvalidInput(f"a column cannot be renamed to {invalid[0]!r:.80}: the name is empty or in use")


def _validate_schema(source: FeatureSchema, schema: FeatureSchema) -> None:
    previous_types, types = describe_types(source), describe_types(schema)
    for name, new_type in types.items():
        if previous_types.get(name, new_type) != new_type:
            raise InvalidInput(
                f"column {name!r} cannot change from {previous_types[name]} to {new_type}: the kept rows "
                "store the old type. Drop the column, and then add it again"
            )
    if previous_types.keys().isdisjoint(get_stored_types(schema.features)):
        raise InvalidInput("no feature would read a stored column, so the kept rows would have only nulls")


def describe_types(schema: FeatureSchema) -> dict[str, str]:
    vectors = (feature for feature in schema.features if feature.stored_type == "vector")
    return schema.stored_types | {feature.sources[0]: f"vector[{feature.dimensions}]" for feature in vectors}
