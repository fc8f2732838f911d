"""Builds the summary of `summarize` from data files and earlier summary files.

The kernels take a second to load, so they are imported only after reading has started.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import structs

from stream_coreset.cli.file_input import track_batches
from stream_coreset.cli.options import DEFAULT_K
from stream_coreset.cli.output import print_note
from stream_coreset.cli.repeated_files import identify_new_files, reject_repeated_rows
from stream_coreset.cli.summary_files import (
    check_feature_options,
    merge_summary_files,
    resume_automatic_features,
)
from stream_coreset.distance_metrics import DEFAULT_METRIC, get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.column_selection import (
    choose_columns,
    list_late_feature_notes,
    match_coordinates,
    resolve_options,
    select_coordinates,
)
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ColumnRoles
from stream_coreset.formats.files.read_report import ReadReport
from stream_coreset.formats.files.source import Coordinates, FileBatch, FileRowIds, FileSource
from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema, get_stored_types
from stream_coreset.schema.row_batch import RowBatch, RowSchema
from stream_coreset.settings import MAX_SCALE, Settings
from stream_coreset.summary.sources import add_source_files

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset
    from stream_coreset.summary.groups import GroupedStream
    from stream_coreset.summary.stream import CoresetStream

    Stream = CoresetStream | GroupedStream

_STARTUP_PREFETCH_COUNT = 32


class SummaryResult(NamedTuple):
    """`coresets` has that of all rows under None, then one for each group that has any weight."""

    coresets: dict[str | None, "Coreset"]
    stream: "Stream | None"
    title: str
    columns: Sequence[str]
    ignored_columns: Sequence[str]
    source: FileSource | None
    row_schema: RowSchema | None
    read_report: ReadReport


@dataclass
class SummaryPlan:
    """The inputs and options of one run. `stream_options` holds only the settings that the user gave."""

    source: FileSource | None
    summary_files: Sequence[InputFile]
    roles: ColumnRoles
    stream_options: dict[str, Any]
    feature_options: FeatureOptions | None
    standardize: bool = field(kw_only=True)
    one_shot_options: dict[str, Any] | None = field(kw_only=True)
    keeps_stream: bool = field(kw_only=True)
    is_saved: bool = field(kw_only=True)
    max_groups: int = field(kw_only=True)
    seed: int = field(kw_only=True)

    def build_summary(self, needs_locations: bool) -> SummaryResult:
        """Merge the summary files, and add the rows of the data files. GeoJSON `needs_locations`."""
        if not self.summary_files:
            assert self.source is not None
            return self._summarize_source(self.source, needs_locations)
        stream = merge_summary_files(self.summary_files)
        overall: Any = getattr(stream, "overall", stream)
        self._check_resumable(stream, overall is not stream)
        if needs_locations:
            _require_locations(stream.settings, stream.schema)
        if self.source is None:
            names = overall.columns or [f"column{index}" for index in range(overall.dimensions or 0)]
            return self._build_result(stream, stream.schema or Coordinates([], list(names)), None)
        if self._has_automatic_features(self.source, stream.settings):
            resume_automatic_features(stream, self.source, self.feature_options or FeatureOptions())
        columns = stream.schema or match_coordinates(
            self.source, overall.columns, overall.dimensions, stream.settings.metric
        )
        schema = self._build_row_schema(self.source, columns, stream.settings)
        batches = track_batches(self.source, self.source.read_batches(schema), "Summarising")
        self._update_stream(stream, reject_repeated_rows(batches, stream.coreset()), columns)
        return self._build_result(stream, columns, schema)

    def _summarize_source(self, source: FileSource, needs_locations: bool) -> SummaryResult:
        options: dict[str, Any] = {"k": DEFAULT_K} | self.stream_options
        settings = Settings.from_arguments(**options)
        if settings.uses_time and not self.roles.time_field:
            raise InvalidInput(f"--{'panes' if 'panes' in options else 'half-life'} needs --time-field")
        if not self.keeps_stream:  # a time range is cut from the rows themselves
            options.pop("panes", None)
        if "panes" in options:
            options["time_zone"] = self.roles.time_zone
        columns, automatic_options = self._choose_columns(source), None
        if isinstance(columns, FeatureSchema) and self._has_automatic_features(source, settings):
            automatic_options = resolve_options(source, self.feature_options or FeatureOptions())
            source.list_file_notes = partial(list_late_feature_notes, schema=columns, excluded=())
        if needs_locations:
            _require_locations(settings, columns)
        schema = self._build_row_schema(source, columns, Settings.from_arguments(**options))
        title = "Measuring" if self.standardize else "Summarising"
        batches = track_batches(source, source.read_batches(schema, _STARTUP_PREFETCH_COUNT), title)

        from stream_coreset.cli.compilation_notice import register_compilation_notice
        from stream_coreset.summary.groups import GroupedStream
        from stream_coreset.summary.stream import CoresetStream

        register_compilation_notice()
        options |= {"seed": self.seed, **({"features": schema.features} if schema.features else {})}
        if self.standardize:
            options["scale"] = _compute_standard_deviations(batch.rows for batch in batches)
            batches = track_batches(source, source.read_batches(schema), "Summarising", print_notes=False)
        if self.one_shot_options is not None:
            coreset = _build_coreset_in_memory(
                map(self._assign_ids, batches), **options, **self.one_shot_options
            )
            return self._build_result(coreset, columns, schema)
        stream = (
            GroupedStream(**options, max_groups=self.max_groups)
            if schema.group_by
            else CoresetStream(**options)
        )
        stream._get_overall_state().feature_options = automatic_options
        self._update_stream(stream, batches, columns)
        return self._build_result(stream, columns, schema)

    def _has_automatic_features(self, source: FileSource, settings: Settings) -> bool:
        """Return whether every usable column is a feature. A metric that is not scalable takes only one."""
        has_names = source.options.columns or (self.feature_options and self.feature_options.features)
        return not has_names and get_metric(settings.metric).is_scalable

    def _choose_columns(self, source: FileSource) -> Coordinates | FeatureSchema:
        metric = self.stream_options.get("metric", DEFAULT_METRIC)
        if self.standardize and not get_metric(metric).is_scalable:
            raise InvalidInput(f"--metric {metric} cannot be used with --standardize")
        if self.feature_options is not None and not self.standardize and self.one_shot_options is None:
            return choose_columns(source, self.feature_options, metric, self.is_saved)
        if self.feature_options not in (None, FeatureOptions()):
            raise InvalidInput(
                "--standardize, --method and --epsilon use no features; choose --columns instead"
            )
        return select_coordinates(source, source.options.columns, metric)

    def _build_row_schema(
        self, source: FileSource, columns: Coordinates | FeatureSchema, settings: Settings
    ) -> RowSchema:
        for note in columns.format_notes() if isinstance(columns, Coordinates) else ():
            print_note(f"{source.name}: {note}")
        time_zone = self.roles.time_zone or settings.time_zone
        return source.build_row_schema(
            columns, metric=settings.metric, uses_time=settings.uses_time, time_zone=time_zone
        )

    def _check_resumable(self, stream: "Stream", is_grouped: bool) -> None:
        """Raise InvalidInput if an option contradicts the summary files, whose rows cannot be read again."""
        name, settings = self.summary_files[0].name, stream.settings
        defaults: dict[str, Any] = {
            "k": settings.k,
            "objective": settings.objective,
            "metric": settings.metric,
        }
        requested = Settings.from_arguments(**defaults | self.stream_options)
        for option in self.stream_options.keys() - {"k"}:
            if getattr(requested, option) != getattr(settings, option):
                raise InvalidInput(
                    f"--{option.replace('_', '-')} differs from {name}, which has {settings.format_options()}"
                )
        has_time_range = np.isfinite([self.roles.since, self.roles.until]).any()
        if (
            settings.panes
            and self.source
            and self.roles.time_zone != settings.time_zone
            and (self.roles.time_zone or has_time_range)
        ):
            raise InvalidInput(f"--time-zone must be that of {name}, which is {settings.time_zone or 'UTC'}")
        if self.one_shot_options is not None or (self.standardize and not settings.scale):
            raise InvalidInput(f"--method, --epsilon and --standardize cannot change the summary {name}")
        options = self.feature_options
        if options is not None and stream.schema and self.source and self.source.options.columns:
            options = structs.replace(options, features=tuple(self.source.options.columns))
        check_feature_options(options, stream.schema, name)
        if self.source is None:
            if self.roles.filters or has_time_range:
                raise InvalidInput(f"to filter a summary, pass --where, --since or --until to `solve {name}`")
        elif is_grouped != bool(self.roles.group_by):
            raise InvalidInput(
                f"{name} has {'groups, so pass' if is_grouped else 'no groups, so omit'} --group-by"
            )
        elif settings.uses_time and not self.roles.time_field:
            raise InvalidInput(f"{name} has panes or decay, so pass --time-field")

    def _update_stream(
        self, stream: "Stream", batches: Iterator[FileBatch], columns: Coordinates | FeatureSchema
    ) -> None:
        from stream_coreset.summary.base_stream import add_prepared_rows

        names = columns.stored_names if isinstance(columns, Coordinates) else None
        assert self.source is not None
        files = identify_new_files(self.source, stream) if self.is_saved or self.summary_files else []
        counted_names = set()
        for batch in batches:
            add_prepared_rows(stream, self._assign_ids(batch), names)
            counted_names.update([batch.file_name] if len(batch.rows) else [])
        add_source_files(stream, (file for name, file in files if name in counted_names))
        if ungrouped_count := getattr(stream, "ungrouped_count", 0):
            print_note(
                f"warning: {ungrouped_count:,} rows are in no group, only in the total: "
                "they have no group name, or are past --max-groups"
            )

    def _assign_ids(self, batch: FileBatch) -> RowBatch:
        """Default to the row's index, with its file's name if the rows may meet those of another file."""
        assert self.source is not None
        if batch.rows.ids is not None:
            return batch.rows
        needs_name = self.is_saved or len(self.source.files) + len(self.summary_files) > 1
        ids = FileRowIds(batch.file_name, batch.row_indices) if needs_name else batch.row_indices
        return replace(batch.rows, ids=ids)

    def _build_result(
        self, summary: "Stream | Coreset", columns: Coordinates | FeatureSchema, schema: RowSchema | None
    ) -> SummaryResult:
        from stream_coreset.summary.coreset import Coreset

        stream: Any = None if isinstance(summary, Coreset) else summary
        coresets: dict[str | None, Coreset] = {
            None: summary if isinstance(summary, Coreset) else summary.coreset()
        }
        for group in getattr(stream, "groups", ()):
            if len(coreset := stream.coreset(group=group)):
                coresets[group] = coreset
        if isinstance(columns, Coordinates):
            names, ignored = columns.names, columns.ignored_columns
        else:
            names, ignored = list(get_stored_types(columns.features)), list(columns.ignored)
        title = PurePath((self.summary_files or self.source.files)[0].name).name  # type: ignore[union-attr]
        report = self.source.report if self.source else ReadReport()
        return SummaryResult(coresets, stream, title, names, ignored, self.source, schema, report)


def _require_locations(settings: Settings, columns: Coordinates | FeatureSchema | None) -> None:
    is_geo_point = isinstance(columns, FeatureSchema) and [f.type for f in columns.features] == ["geo_point"]
    if not is_geo_point and not get_metric(settings.metric).is_geographic:
        raise InvalidInput("--geojson needs a location as the only feature; pass --metric haversine")


def _compute_standard_deviations(batches: Iterable[RowBatch]) -> list[float]:
    """Return each column's weighted standard deviation, or 1 for a constant column."""
    origin, total_weight, mean, squares = None, 0.0, np.zeros(1), np.zeros(1)
    for batch in batches:
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        if not (weight := weights.sum()):
            continue
        # Relative to a row, a constant column is exactly 0, and large values keep their precision.
        origin = batch.points[weights.argmax()].astype(np.float64) if origin is None else origin
        values = batch.points - origin
        values -= (batch_mean := weights @ values / weight)
        shift, total_weight = batch_mean - mean, total_weight + weight
        squares = (
            squares
            + weights @ np.square(values, out=values)
            + shift**2 * weight * (1 - weight / total_weight)
        )
        mean = mean + shift * weight / total_weight
    if origin is None:
        raise InvalidInput("every row has weight 0")
    deviations = np.sqrt(squares / total_weight)
    return list(np.where(deviations > 0, deviations.clip(1 / MAX_SCALE, MAX_SCALE), 1.0).tolist())


def _build_coreset_in_memory(batches: Iterable[RowBatch], **options: Any) -> "Coreset":
    from stream_coreset.summary.build import build_coreset

    parts = [
        (batch.points, batch.weights, batch.times, batch.ids.take(np.arange(len(batch))))
        for batch in batches
        if batch.ids is not None
    ]
    points, weights, times, ids = (
        None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts, strict=True)
    )
    return build_coreset(points, weights=weights, times=times, ids=ids, **options)
