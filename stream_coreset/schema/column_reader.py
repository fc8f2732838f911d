"""The steps of `prepare_rows` that read a frame: one method for each part of a row."""

import math
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.distance_metrics import Domain, get_metric
from stream_coreset.schema.casting import cast_columns
from stream_coreset.schema.column_types import FeatureSchema, get_stored_types
from stream_coreset.schema.columns import format_names, match_columns
from stream_coreset.schema.encoding import find_null_rows
from stream_coreset.schema.row_batch import RowSchema
from stream_coreset.schema.row_errors import ROW_ERRORS, find_point_errors
from stream_coreset.schema.row_status import RowStatus
from stream_coreset.schema.timestamps import TIME_UNITS, infer_time_unit, localize_times
from stream_coreset.schema.values import (
    ColumnIds,
    Mask,
    find_zoneless_times,
    parse_labels,
    parse_numbers,
    parse_timestamps,
    parse_vectors,
)
from stream_coreset.settings import MAX_GROUP_LENGTH, MAX_ID_LENGTH, MAX_MAGNITUDE


class ColumnReader:
    """Converts the columns that `schema` names, and records each row's outcome in `status`."""

    def __init__(self, schema: RowSchema, frame: pl.DataFrame, status: RowStatus) -> None:
        self._schema, self._frame, self._status = schema, frame, status
        self._available = frame.columns

    def read_points(self) -> NDArray[Any]:
        """Return the coordinates as a C-ordered matrix, float32 only if every column is."""
        schema = self._schema
        if schema.has_vector_column:
            assert schema.dimensions is not None
            return np.ascontiguousarray(self._read_vectors(schema.coordinates[0], schema.dimensions))
        names = match_columns(schema.coordinates, self._available)
        selected = self._frame if names == self._available else self._frame[names]
        if set(selected.dtypes) in ({pl.Float64()}, {pl.Float32()}):
            points = selected.to_numpy(order="c")
            if not points.size or not np.isnan(points.min()):
                return np.ascontiguousarray(points)
        columns = list(map(self._read_numbers, schema.coordinates, selected.get_columns()))
        return np.column_stack(columns)

    def read_records(self, features: FeatureSchema) -> pl.DataFrame:
        """Return the stored columns in their stored types. Without a fill, a null stays null."""
        records, failures = cast_columns(self._frame, features)
        status, fill = self._status, self._schema.fill
        lengths = {feature.sources[0]: feature.dimensions for feature in features.features}
        # An invalid value in a kept column counts as missing, since it does not affect the row's cluster.
        for name in features.kept.keys() & failures:
            status.mark_missing(name, failures[name])
        for name, stored_type in get_stored_types(features.features).items():
            expected = f"list of {lengths[name]:,} numbers" if stored_type == "vector" else stored_type
            detail = f"has a value in {name!r:.80} that is not a {expected}"
            status.reject_rows(failures.get(name), "field", detail, name)
            column = records.get_column(name)
            if stored_type != "text":
                self._reject_large_values(name, column)
            if column.has_nulls():
                status.mark_missing(name, column.is_null().to_numpy())
                if name in fill:
                    records = records.with_columns(column.fill_null(fill[name]))
        if numbers := [name for name, stored_type in features.kept.items() if stored_type != "text"]:
            columns = map(pl.col, numbers)
            records = records.with_columns(pl.when(col.abs() <= MAX_MAGNITUDE).then(col) for col in columns)
        if not self._schema.accepts_null_rows:
            names = format_names([feature.name for feature in features.features], 4)
            status.reject_rows(
                find_null_rows(features.features, records), "field", f"has no value in {names}"
            )
        if get_metric(self._schema.metric).domain == Domain.NONZERO:
            vectors = np.column_stack([records[name].to_numpy() for name in features.features[0].sources])
            for reason, mask in find_point_errors(vectors, Domain.NONZERO):
                status.reject_rows(mask if reason == "zero_vector" else None, reason, ROW_ERRORS[reason])
        return records

    def read_weights(self, name: str) -> NDArray[np.float64]:
        """Return the weights in column `name`."""
        return self._read_numbers(name, self._get_column(name)).astype(np.float64, copy=False)

    def read_times(self, name: str) -> NDArray[np.float64]:
        """Return the Unix seconds in column `name`, and skip the rows outside `since` to `until`."""
        schema, column = self._schema, self._get_column(name)
        seconds, invalid = parse_timestamps(column, schema.time_unit)
        if invalid is not None:
            self._reject_invalid_times(name, column, invalid)
        self._reject_missing(name, np.isnan(seconds))
        if schema.time_zone is not None:
            seconds = localize_times(seconds, find_zoneless_times(column, schema.time_unit), schema.time_zone)
        if schema.since > -math.inf or schema.until < math.inf:
            self._status.skip_rows((seconds < schema.since) | (seconds >= schema.until))
        return seconds

    def read_ids(self, name: str) -> ColumnIds:
        """Return the ids in column `name`."""
        ids = ColumnIds(self._get_column(name), self._schema.untyped_ids)
        if ids.cells.has_nulls():
            self._reject_missing(name, ids.cells.is_null().to_numpy())
        self._reject_long_labels(name, ids.cells, "bad_id", MAX_ID_LENGTH)
        return ids

    def read_groups(self, name: str) -> pl.Series:
        """Return the group names in column `name`. A row with a null is accepted, and is in no group."""
        groups = parse_labels(self._get_column(name))
        if groups.has_nulls():
            self._status.mark_missing(name, groups.is_null().to_numpy())
        self._reject_long_labels(name, groups, "bad_group", MAX_GROUP_LENGTH)
        return groups

    def _get_column(self, name: str) -> pl.Series:
        return self._frame.get_column(*match_columns([name], self._available))

    def _read_numbers(self, name: str, column: pl.Series) -> NDArray[Any]:
        values, invalid = parse_numbers(column)
        self._status.reject_rows(invalid, "field", f"has a value in {name!r:.80} that is not a number", name)
        if not (missing := np.isnan(values)).any():
            return values
        if name not in self._schema.fill:
            self._reject_missing(name, missing)
            return values
        self._status.mark_missing(name, missing)
        return np.where(missing, self._schema.fill[name], values.astype(np.float64))

    def _read_vectors(self, name: str, dimensions: int) -> NDArray[Any]:
        values, invalid = parse_vectors(self._get_column(name), dimensions)
        detail = f"has a value in {name!r:.80} that is not a list of {dimensions:,} numbers"
        self._status.reject_rows(invalid, "field", detail, name)
        self._reject_missing(name, np.isnan(values[:, 0]))
        return values

    def _reject_large_values(self, name: str, column: pl.Series) -> None:
        has_null_numbers = column.has_nulls() and column.dtype == pl.Float64
        values = (column.fill_null(0.0) if has_null_numbers else column).to_numpy()
        for reason, mask in find_point_errors(values[:, None] if values.ndim == 1 else values):
            if reason != "nan":  # a null vector
                self._status.reject_rows(mask, reason, f"{ROW_ERRORS[reason]}, in column {name!r:.80}", name)

    def _reject_missing(self, name: str, missing: Mask) -> None:
        self._status.reject_rows(missing, "field", f"has no value in {name!r:.80}", name)

    def _reject_invalid_times(self, name: str, column: pl.Series, invalid: Mask) -> None:
        prefix, stated_unit = f"has a value in {name!r:.80} that", self._schema.time_unit
        numbers = parse_numbers(column).values
        if stated_unit is not None:
            units = np.full(len(numbers), None)
            units[invalid] = list(map(infer_time_unit, numbers[invalid].tolist()))
            for unit in TIME_UNITS:
                detail = f"{prefix} is an epoch time in {unit}, not {stated_unit}; use --time-unit {unit}"
                self._status.reject_rows(units == unit, "bad_time", detail, name)
        else:
            detail = f"{prefix} is a number whose unit is not clear from its size; give --time-unit"
            self._status.reject_rows(invalid & np.isfinite(numbers), "bad_time", detail, name)
        detail = f"{prefix} is neither an ISO time, such as 2026-03-01T12:00Z, nor an epoch number"
        self._status.reject_rows(invalid, "bad_time", detail, name)

    def _reject_long_labels(self, name: str, labels: pl.Series, reason: str, max_length: int) -> None:
        if labels.dtype == pl.String and len(labels):
            lengths = labels.str.len_chars().to_numpy()
            detail = f"has a value in {name!r:.80} that is longer than {max_length} characters"
            self._status.reject_rows(lengths > max_length, reason, detail, name)
