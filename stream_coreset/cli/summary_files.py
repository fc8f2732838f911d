"""Summary files as inputs of `summarize`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.column_selection import list_late_feature_notes
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.reader import prefix_errors
from stream_coreset.formats.files.source import FileSource
from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema
from stream_coreset.schema.columns import fold_column_name
from stream_coreset.storage.envelope import has_envelope_prefix
from stream_coreset.summary.sources import count_repeated_sources, get_source_files, record_own_file

if TYPE_CHECKING:
    from stream_coreset.summary.groups import GroupedStream
    from stream_coreset.summary.stream import CoresetStream


def split_summary_files(files: Sequence[InputFile]) -> tuple[list[InputFile], list[InputFile]]:
    """Return the summary files and the data files."""
    summary_files: list[InputFile] = []
    data_files: list[InputFile] = []
    for file in files:
        with prefix_errors(file.name):
            (summary_files if has_envelope_prefix(file.read_head()) else data_files).append(file)
    return summary_files, data_files


def merge_summary_files(files: Sequence[InputFile]) -> "CoresetStream | GroupedStream":
    """Load the streams in `files`, and merge them into the first. Raises if two count the same input."""
    from stream_coreset.storage.exports import read_export_metadata
    from stream_coreset.storage.history import Provenance
    from stream_coreset.storage.summary import load_stream

    merged: Any = None
    counted = Provenance()
    for file in files:
        with prefix_errors(file.name):
            stream = load_stream(data := b"".join(file.read_chunks()), file.name)
        record_own_file(stream, data)
        provenance = metadata.provenance if (metadata := read_export_metadata(data)) else Provenance()
        overlap, counted = counted.describe_overlap(provenance), counted.merge(provenance)
        if merged is not None and count_repeated_sources(get_source_files(merged), get_source_files(stream)):
            overlap = overlap or "the rows of the same file"
        if overlap:
            raise InvalidInput(
                f"{file.name} and an earlier summary both count {overlap}; give only one of them"
            )
        try:
            merged = stream if merged is None else merged.merge(stream)
        except InvalidInput as error:
            raise InvalidInput(f"{file.name} cannot be merged with {files[0].name}: {error}") from None
    return merged  # type: ignore[no-any-return]


def resume_automatic_features(
    stream: "CoresetStream | GroupedStream", source: FileSource, options: FeatureOptions
) -> None:
    """If `stream` inferred its features, revise them while provisional, and report later new ones."""
    from stream_coreset.summary.base_stream import revise_provisional_schema

    stored_options = stream._get_overall_state().feature_options
    if stored_options is None or stored_options.features or stream.schema is None:
        return
    file, names = source.first_file, set(map(fold_column_name, options.exclude_columns))
    with prefix_errors(source.name):
        reserved = [*file.resolve_columns(source.roles.reserved_columns), *file.reader.index_columns]
    # Only names that the sample has, since a repeated command may exclude a column that is gone.
    excluded = [
        column
        for column in source.sample.columns
        if not names.isdisjoint(map(fold_column_name, (column, column.partition(".")[0])))
    ]
    revise_provisional_schema(stream, source.sample, excluded, reserved)
    ignored = [*options.exclude_columns, *excluded, *reserved]
    source.list_file_notes = partial(list_late_feature_notes, schema=stream.schema, excluded=ignored)


def check_feature_options(options: FeatureOptions | None, schema: FeatureSchema | None, name: str) -> None:
    """Accept only feature options that agree with the summary, so that a command can be repeated."""
    if options is None or schema is None:
        is_consistent = schema is None and options in (None, FeatureOptions())
    else:
        stored = {fold_column_name(column) for column in schema.stored_types}
        stored |= {column.partition(".")[0] for column in stored} | {
            fold_column_name(f.name) for f in schema.features
        }
        types = {source: feature.type for feature in schema.features for source in feature.sources}
        weights = {feature.name: feature.weight for feature in schema.features}
        is_consistent = (
            all(fold_column_name(column) in stored for column in (*options.features, *options.keep_columns))
            and types.keys().isdisjoint(options.exclude_columns)
            and all(types.get(column, kind) == kind for column, kind in options.column_types.items())
            and options.feature_weights.items() <= weights.items()
        )
    if not is_consistent:
        raise InvalidInput(
            f"the feature options differ from those of {name}, which cannot be changed; omit them"
        )
