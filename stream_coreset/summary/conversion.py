"""Conversion of a stream to other settings, columns or grouping, which keeps its history."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT, FeatureOptions, FeatureSchema
from stream_coreset.schema.row_errors import get_max_timestamp
from stream_coreset.settings import DEFAULT_MAX_GROUPS, Settings
from stream_coreset.summary.batch import validate_dimensions
from stream_coreset.summary.column_changes import ColumnChange
from stream_coreset.summary.erasure.registry import ErasureRegistry
from stream_coreset.summary.feature_arguments import parse_feature_arguments
from stream_coreset.summary.grouping.conversion import convert_groups
from stream_coreset.summary.grouping.store import GroupStore
from stream_coreset.summary.groups import (
    GroupedStream,
    assemble_grouped_stream,
    get_group_store,
    get_overall_stream,
)
from stream_coreset.summary.spaces import build_vector_space
from stream_coreset.summary.stream import CoresetStream, get_state, wrap_state
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.windows.retiering import fill_panes, list_samples
from stream_coreset.summary.windows.watermark import Watermark, compute_tolerance

FIXED_SETTINGS = {
    "metric": "the metric defines what the stored values mean",
    "objective": "the kept rows were sampled for the present objective",
    "outliers": "the kept rows were sampled for the present fraction; pass outliers to a query instead",
}


def rebuild_stream(
    stream: CoresetStream | GroupedStream,
    settings: Settings,
    schema: FeatureSchema | None = None,
    renames: Mapping[str, str] | None = None,
    grouped: bool = False,
    columns: Sequence[str] | None = None,
    max_groups: int = DEFAULT_MAX_GROUPS,
) -> CoresetStream | GroupedStream:
    """Return a new stream with the history of `stream`, which does not change.

    Args:
        schema: the new columns, after `renames`; by default unchanged. Old rows get nulls for new ones.
        renames: by present column name, the new name.
        grouped: whether a `CoresetStream` becomes a `GroupedStream` of up to `max_groups` groups. Its old
            rows are in no group.
        columns: the names of plain coordinates, if the stream does not have them. One name is a vector.

    Raises:
        InvalidInput: naming the reason, for a change that the stored rows do not support.
    """
    stream._refresh_schema()
    state = stream._get_overall_state()
    if stream._inference and not state.sampler.schema and not schema:
        raise InvalidInput("the stream has no rows and so no columns yet: create a new stream instead")
    change = ColumnChange.from_state(state, schema, renames or {}, columns)
    return apply_conversion(stream, settings, change, grouped, max_groups)


def tag_offset_ids(stream: CoresetStream | GroupedStream, topic_tag: str) -> CoresetStream | GroupedStream:
    """Return a copy of `stream` whose default ids of the form `partition/offset/row` name their topic."""
    change = ColumnChange.from_state(stream._get_overall_state(), None, {}, None)
    return apply_conversion(stream, stream.settings, replace(change, topic_tag=topic_tag))


def apply_conversion(
    stream: CoresetStream | GroupedStream,
    settings: Settings,
    change: ColumnChange,
    grouped: bool = False,
    max_groups: int = DEFAULT_MAX_GROUPS,
) -> CoresetStream | GroupedStream:
    """Implement `rebuild_stream`, given the validated `change` of the rows."""
    store = get_group_store(stream) if isinstance(stream, GroupedStream) else None
    state = get_state(get_overall_stream(stream))
    _validate_settings(state.settings, settings)
    if change.schema:
        parse_feature_arguments(settings, None, change.schema)
    elif (dimensions := change.dimensions or state.dimensions) and settings.scale:
        validate_dimensions(dimensions, settings)

    timing = _build_timing(state, settings)
    overall = _convert_state(state, settings, change, timing)
    overall.id_bounds, overall.feature_options = state.id_bounds, _convert_feature_options(state, change)
    if isinstance(stream, CoresetStream):
        if not grouped:
            return wrap_state(overall)
        if overall.count:
            overall.ungrouped, overall.ungrouped_count = (
                _convert_state(state, settings, change, timing),
                state.count,
            )
            overall.ungrouped.erasures, overall.ungrouped.source_files = ErasureRegistry(), ()
        return assemble_grouped_stream(GroupStore(overall), max_groups)
    assert store
    convert_state = partial(_convert_state, settings=settings, change=change, timing=timing)
    overall.ungrouped = state.ungrouped and convert_state(state.ungrouped)
    converted = convert_groups(store, overall, convert_state, change.convert_sample)
    return assemble_grouped_stream(converted, stream.max_groups)


def _validate_settings(previous: Settings, settings: Settings) -> None:
    for name, reason in FIXED_SETTINGS.items():
        if (value := getattr(previous, name)) != (new_value := getattr(settings, name)):
            raise InvalidInput(f"{name} cannot change from {value!r} to {new_value!r}: {reason}")
    if previous.half_life and not settings.half_life and settings.all_time:
        raise InvalidInput("half_life cannot be removed: the weights before decay are no longer stored")
    if settings.all_time and not previous.all_time:
        raise InvalidInput("all_time cannot be turned on: the rows of expired panes are no longer stored")


def _convert_feature_options(state: StreamState, change: ColumnChange) -> FeatureOptions | None:
    """Return the options that columns are still inferred under. Inference must not undo `change`."""
    options, schema = state.feature_options, state.sampler.schema
    if options is None or schema is None or change.schema is None:
        return None
    if change.schema == schema:
        return options
    if state.next_id < INFERENCE_ROW_COUNT:
        return None
    removed = (name for name in schema.stored_types if name not in change.schema.stored_types)
    return structs.replace(options, exclude_columns=(*options.exclude_columns, *removed))


def _build_timing(state: StreamState, settings: Settings) -> tuple[Watermark, float | None]:
    """Return the overall watermark under `settings`, and the time that the old decayed weights refer to."""
    if state.settings.uses_time or not settings.uses_time:
        return state.watermark if settings.uses_time else Watermark(), state.decay_time
    times = _collect_times(state)
    if not len(times):
        return Watermark(), None
    return Watermark().observe_times(times, compute_tolerance(settings))[0], None


def _collect_times(state: StreamState) -> Floats:
    """Return the sorted times of the kept rows of a stream without panes or decay, if it was given any."""
    times = [rows.times for sample in list_samples(state.select_sources(None)) for rows in sample.parts]
    all_times = np.concatenate([np.empty(0), *times])
    return np.sort(all_times[all_times <= get_max_timestamp(True)])


def _convert_state(
    state: StreamState, settings: Settings, change: ColumnChange, timing: tuple[Watermark, float | None]
) -> StreamState:
    previous, space = state.settings, state.space
    space = build_vector_space(settings) if isinstance(space, VectorSpace) else space
    sampler = replace(state.sampler, space=space, settings=settings, schema=change.schema)
    dimensions = change.dimensions or state.dimensions or len(settings.scale or ()) or None
    target = StreamState(sampler, None if change.schema else dimensions)
    target.count, target.erased_count, target.has_given_ids = (
        state.count,
        state.erased_count,
        state.has_given_ids,
    )
    target.late_count, target.ungrouped_count = state.late_count, state.ungrouped_count
    target.erasures, target.source_files = (
        state.erasures.add_renamed_filters(change.renames),
        state.source_files,
    )
    target.generation, target.columns = state.generation + 1, change.columns
    watermark, as_of = timing
    if previous.uses_time and settings.uses_time:
        target.watermark, target.oldest, target.newest = state.watermark, state.oldest, state.newest
    elif settings.uses_time and len(times := _collect_times(state)):
        target.watermark, target.oldest, target.newest = watermark, float(times[0]), float(times[-1])
    target.timeline.advance_watermark(watermark.time)

    def get_layout(values: Settings) -> tuple[object, ...]:
        return values.panes, values.time_zone, values.all_time and not values.half_life

    if get_layout(previous) == get_layout(settings):
        target.timeline.add_stores([state.timeline], change.convert_sample)
    else:
        fill_panes(target.timeline, state.timeline, change.convert_sample)
    if target.decayed_tree and state.decayed_tree:
        target.decayed_tree.add_trees(state.decayed_tree, change.convert_sample, as_of)
    elif target.decayed_tree:
        for sample in list_samples(state.select_sources(None)):
            target.decayed_tree.add_undecayed_sample(change.convert_sample(sample))
    return target
