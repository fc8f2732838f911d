"""Chooses the columns of a source that are coordinates, or infers its features."""

import re
from collections.abc import Sequence

import polars as pl
from msgspec.structs import replace

from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.decoded_file import DecodedFile
from stream_coreset.formats.files.dialect import DELIMITER_HINT
from stream_coreset.formats.files.reader import UnreadableFileError, prefix_errors
from stream_coreset.formats.files.source import Coordinates, FileSource
from stream_coreset.schema.column_groups import MIN_EMBEDDING_DIMENSIONS
from stream_coreset.schema.column_types import (
    INFERENCE_ROW_COUNT,
    FeatureOptions,
    FeatureSchema,
    parse_cyclic_name,
)
from stream_coreset.schema.columns import (
    fold_column_name,
    format_names,
    is_positional_name,
    order_geographic_columns,
)
from stream_coreset.schema.inference import infer_schema
from stream_coreset.schema.late_columns import (
    classify_late_columns,
    describe_late_features,
    list_late_columns,
)
from stream_coreset.schema.values import parse_numbers
from stream_coreset.settings import MAX_DIMENSIONS

_ROW_NUMBER_NAME = re.compile(r"id|unnamed: 0", re.IGNORECASE)
_MAX_FULLY_SAMPLED_BYTES = 1 << 20


def select_coordinates(
    source: FileSource, names: Sequence[str] | None, metric: str = "euclidean"
) -> Coordinates:
    """Resolve `names` to coordinates in the file's units. By default they are all the numeric columns."""
    ignored_columns = []
    with prefix_errors(source.name):
        if names:
            columns = expand_names(source, names)
        else:
            columns = _find_numeric_columns(source)
            used = {fold_column_name(name) for name in (*columns, *source.roles.reserved_columns)}
            ignored_columns = [
                name for name in source.first_file.columns if fold_column_name(name) not in used
            ]
        if len(set(columns)) < len(columns):
            raise UnreadableFileError("--columns names a column twice")
        if get_metric(metric).is_geographic:
            columns = order_geographic_columns(columns)
        expanded = [item for name in columns for item in _list_items(source, name)]
        if len(expanded) > MAX_DIMENSIONS:
            raise UnreadableFileError(
                f"it has {len(expanded):,} coordinates; the limit is {MAX_DIMENSIONS:,}"
            )
    is_one_vector = len(columns) == 1 < len(expanded)
    stored_names = None if is_one_vector or all(map(is_positional_name, expanded)) else tuple(expanded)
    return Coordinates(columns if is_one_vector else expanded, expanded, ignored_columns, stored_names)


def match_coordinates(
    source: FileSource, names: Sequence[str] | None, dimensions: int | None, metric: str
) -> Coordinates:
    """Find the coordinates of an existing stream or solution, whose columns have these `names`, if any.

    Columns go by name. They go by position if either side has no names, or if the user lists them.
    """
    has_names = not all(map(is_positional_name, source.first_file.reader.columns))
    selected = source.options.columns or (
        names if has_names and not all(map(is_positional_name, names or ())) else None
    )
    coordinates = select_coordinates(source, selected, metric)
    if dimensions not in (None, len(coordinates.names)):
        raise InvalidInput(
            f"{source.name}: it has the {len(coordinates.names):,} coordinates "
            f"{format_names(coordinates.names)}, but {dimensions:,} are needed; choose them with --columns"
        )
    return coordinates._replace(stored_names=tuple(names) if names else None)


def choose_columns(
    source: FileSource, options: FeatureOptions, metric_name: str, is_saved: bool
) -> Coordinates | FeatureSchema:
    """Return the features of `source`, or plain coordinates where features would add nothing.

    With `is_saved`, more rows may follow, and the summary must merge with others that have features.
    """
    names, metric = source.options.columns, get_metric(metric_name)
    if names and options.features:
        raise InvalidInput("--columns and --features both choose the columns; give one of them")
    is_automatic = options == FeatureOptions()
    has_items = any(name.endswith("]") and name not in source.first_file.columns for name in names or ())
    if is_automatic and (source.first_file.reader.is_array or has_items):
        return select_coordinates(source, names, metric_name)
    options = replace(options, features=tuple(names or options.features))
    schema = infer_features(source, options, is_saved)
    first = schema.features[0]
    if not metric.is_scalable:
        # Such a metric measures one feature: the location, or else all the numbers as a vector.
        required_type = "geo_point" if metric.is_geographic else "vector"
        matching = [feature for feature in schema.features if feature.type == required_type]
        if (
            len(matching) == 1
            and (metric.is_geographic or len(schema.features) == 1)
            and not options.features
        ):
            return infer_features(source, replace(options, features=matching[0].sources), is_saved)
        if schema.features != tuple(matching[:1]):
            numeric = [name for f in schema.features if f.type != "categorical" for name in f.sources]
            columns = options.features or tuple(numeric)
            metric.validate_dimensions(len(columns))
            types = options.column_types | dict.fromkeys(columns, required_type)
            return infer_features(source, replace(options, features=columns, column_types=types), is_saved)
    # Many complete number columns that form the only feature are summarised fastest as plain points.
    is_matrix = (
        len(schema.features) == 1
        and first.type == "vector"
        and len(first.sources) >= MIN_EMBEDDING_DIMENSIONS
    )
    if (
        is_automatic
        and is_matrix
        and not is_saved
        and _are_complete_numbers(source.sample[list(first.sources)])
    ):
        return select_coordinates(source, first.sources, metric_name)._replace(
            ignored_columns=list(schema.ignored)
        )
    return schema


def infer_features(source: FileSource, options: FeatureOptions, may_grow: bool = False) -> FeatureSchema:
    """Infer the features of `source`. With `may_grow`, more rows may follow it, so constants are kept."""
    with prefix_errors(source.name):
        options = resolve_options(source, options)
        reserved = source.first_file.resolve_columns(source.roles.reserved_columns)
        if source.sample.is_empty():
            raise UnreadableFileError("it has no rows")
        candidates = {*(options.features or source.sample.columns), *options.keep_columns}
        source.sample_empty_columns(candidates.difference(options.exclude_columns))
        sample = source.sample
    requested = {*options.features, *options.column_types, *options.keep_columns}
    index_columns = [name for name in source.first_file.reader.index_columns if name not in requested]
    is_small = len(source.files) == 1 and not source.files[0].is_compressed
    is_small = is_small and source.files[0].path.stat().st_size < _MAX_FULLY_SAMPLED_BYTES
    is_complete = is_small and not may_grow and sample.height < INFERENCE_ROW_COUNT
    try:
        schema = infer_schema(sample, options, [*reserved, *index_columns], is_complete)
    except InvalidInput as error:
        hint = f"; {DELIMITER_HINT}" if sample.width == 1 and source.first_file.reader.delimiter else ""
        raise InvalidInput(f"{source.name}: {error}{hint}") from None
    reasons = {name: "row number" for name in index_columns if name in schema.ignored}
    return replace(schema, ignored=schema.ignored | reasons)


def list_late_feature_notes(file: DecodedFile, schema: FeatureSchema, excluded: Sequence[str]) -> list[str]:
    """Describe the columns of `file` that could be features of `schema`, had inference seen their values."""
    file.discover_columns()
    options = FeatureOptions(exclude_columns=(*excluded, *file.reader.index_columns))
    if not (names := list_late_columns(file.reader.columns, schema, options)):
        return []
    file.sample_empty_columns(names)
    note = describe_late_features(classify_late_columns(file.read_sample(), names))
    return [note] if note else []


def expand_names(source: FileSource, names: Sequence[str]) -> list[str]:
    """Return the file's spelling of each name. The name of a struct stands for all of its fields."""
    available = source.first_file.columns
    exact = set(available)
    expanded = []
    for name in names:
        fields = [] if name in exact else [column for column in available if column.startswith(f"{name}.")]
        expanded += fields or [name]
    return source.first_file.resolve_columns(expanded)


def resolve_options(source: FileSource, options: FeatureOptions) -> FeatureOptions:
    """Return `options` with the file's spelling of each column."""
    columns = set(source.first_file.columns)
    cyclic = [name for name in options.features if name not in columns and parse_cyclic_name(name)]
    typed_columns = source.first_file.resolve_columns(list(options.column_types))
    return replace(
        options,
        features=(*expand_names(source, [name for name in options.features if name not in cyclic]), *cyclic),
        exclude_columns=tuple(expand_names(source, options.exclude_columns)),
        keep_columns=tuple(expand_names(source, options.keep_columns)),
        column_types=dict(zip(typed_columns, options.column_types.values(), strict=True)),
    )


def _find_numeric_columns(source: FileSource) -> list[str]:
    file, roles = source.first_file, source.roles
    filtered = [condition.column for condition in roles.filters if condition.operator == "="]
    excluded = file.resolve_columns([*roles.reserved_columns, *roles.passthrough_columns, *filtered])
    if file.reader.is_array:
        return [name for name in file.reader.columns if name not in excluded]
    if (sample := source.sample).is_empty():
        raise UnreadableFileError("it has no rows")
    excluded += [*file.reader.index_columns, *filter(_ROW_NUMBER_NAME.fullmatch, sample.columns)]
    columns = [
        name
        for name in file.reader.columns
        if name not in excluded and name in sample.columns and _is_numeric(source, sample[name])
    ]
    if not columns:
        hint = f"; {DELIMITER_HINT}" if sample.width == 1 else ""
        raise UnreadableFileError(f"none of its columns holds numbers: {format_names(sample.columns)}{hint}")
    return columns


def _is_numeric(source: FileSource, column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.List | pl.Array):
        return bool(column.dtype.inner.is_numeric())
    if column.dtype == pl.String and not source.first_file.reader.has_column_types:
        values = parse_numbers(column.filter(column.str.contains(r"\d"))).values
        return bool(2 * (values == values).sum() >= len(column))
    return column.dtype.is_numeric()


def _list_items(source: FileSource, name: str) -> list[str]:
    """Return `name[0]`, `name[1]` and so on for a list column, or else `name` alone."""
    column = None if source.first_file.reader.is_array else source.sample.get_column(name, default=None)
    if column is None or not column.count():
        return [name]
    if isinstance(column.dtype, pl.List | pl.Array):
        lengths = column.list.len() if isinstance(column.dtype, pl.List) else column.arr.len()
    elif column.dtype == pl.String and column.drop_nulls()[0].lstrip().startswith("["):
        lengths = column.head(100).str.count_matches(r"[^\s,\[\]]+")
    else:
        return [name]
    return [f"{name}[{index}]" for index in range(lengths.drop_nulls().mode().min() or 0)]


def _are_complete_numbers(sample: pl.DataFrame) -> bool:
    return all(column.dtype.is_numeric() and not column.has_nulls() for column in sample.get_columns())
