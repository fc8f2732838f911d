"""Summarise and label Spark DataFrames. Needs the `spark` extra, on the driver and on every executor.

Each task summarises its partition and returns the summary as its only output row. Spark keeps the output of
one attempt of each task, so a retried or speculative task is counted once. The summaries are then merged in
a tree, in partition order, so that no process holds more than `_MERGE_FAN_IN` of them.
"""

# pyspark is optional, so it may be absent when types are checked.
# mypy: disable-error-code="import-not-found,import-untyped,unused-ignore"

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

try:
    import pyarrow as pa
    from pyspark import TaskContext
    from pyspark.ml.functions import vector_to_array
    from pyspark.ml.linalg import VectorUDT
    from pyspark.sql import Column, DataFrame, types
    from pyspark.sql import functions as sql
except ImportError as error:
    raise ImportError(f'stream_coreset.spark needs `pip install "stream-coreset[spark]"`: {error}') from error

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT, FeatureOptions, FeatureSchema
from stream_coreset.schema.columns import format_names
from stream_coreset.storage.summary import dumps, loads
from stream_coreset.summary.groups import GroupedStream
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.stream import CoresetStream

if TYPE_CHECKING:
    import polars as pl


Stream = CoresetStream | GroupedStream

_MERGE_FAN_IN = 16
_MIN_UPDATE_BYTES = 16 << 20
_SUMMARY_SCHEMA = "index long, summary binary, error string"
_SUMMARY_ARROW_SCHEMA = pa.schema({"index": pa.int64(), "summary": pa.binary(), "error": pa.string()})
_COLUMN_OPTIONS = ("exclude_columns", "keep_columns", "column_types", "feature_weights")
_SCALAR_TYPES = (
    *(types.NumericType, types.BooleanType, types.StringType, types.CharType, types.VarcharType),
    *(types.DateType, types.TimestampType, types.TimestampNTZType),
)


@dataclass(frozen=True)
class _StreamFactory:
    """The arguments of a stream, and the column that supplies each argument of its `update`."""

    options: dict[str, Any]
    role_columns: dict[str, str]
    seed: int

    def create_stream(self, *key: int) -> Stream:
        """Create an empty stream. Streams with different `key`s sample independently."""
        seed = int(np.random.default_rng([self.seed, *key]).integers(2**63)) if key else self.seed
        stream_class = GroupedStream if "groups" in self.role_columns else CoresetStream
        return stream_class(**self.options, seed=seed)


def summarize_dataframe(
    dataframe: DataFrame,
    k: int = 10,
    *,
    features: Iterable[str] | str | FeatureSchema | None = "auto",
    weight_column: str | None = None,
    time_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    seed: int | None = None,
    **options: Any,
) -> Stream:
    """Summarise `dataframe` in one pass, and return a stream on the driver.

    Args:
        dataframe: a batch DataFrame. A struct's fields are named `parent.field`, and an ML vector or an
            array of numbers is a vector.
        k: the approximate number of centres that queries will use.
        features: "auto" or a list of columns, with types inferred from the first rows; or a `FeatureSchema`.
            None reads every column that has no other role as a plain coordinate.
        weight_column, time_column, id_column: the columns of each row's weight, time and id. By default a
            row's id is its index, in partition order.
        group_column: the column of each row's group. The result is then a `GroupedStream`.
        seed: the same seed, rows and partitioning give the same summary.
        options: any other argument of `CoresetStream` or `GroupedStream`.

    Raises:
        InvalidInput: for an invalid argument or row, or if there are no rows to infer features from.
    """
    columns = _list_columns(dataframe)
    roles = {"weights": weight_column, "times": time_column, "ids": id_column, "groups": group_column}
    role_columns = {argument: name for argument, name in roles.items() if name is not None}
    _get_expressions(columns, list(role_columns.values()))
    options |= {"k": k, "features": features}
    factory = _StreamFactory(options, role_columns, secrets.randbits(63) if seed is None else seed)
    if factory.create_stream().settings.uses_time and time_column is None:
        raise InvalidInput("panes and half_life need time_column")
    schema = _resolve_schema(dataframe, columns, options, role_columns)
    options = {name: value for name, value in options.items() if name not in _COLUMN_OPTIONS}
    factory = replace(factory, options=options | {"features": schema})
    stream = factory.create_stream()
    names = list(dict.fromkeys([*(schema.stored_types if schema else columns), *role_columns.values()]))
    rows = dataframe.select(_get_expressions(columns, names))
    summaries = rows.mapInArrow(partial(_summarize_partition, factory, names), _SUMMARY_SCHEMA)
    return _merge_in_tree(factory, summaries, stream)


def assign_clusters(
    dataframe: DataFrame,
    solution: Solution,
    *,
    cluster_column: str = "cluster",
    distance_column: str = "distance",
) -> DataFrame:
    """Return `dataframe` with each row's cluster id and its distance, as `solution.assign` gives them.

    Columns are read by name, and only those that the solution needs leave the JVM. The result is lazy.

    Raises:
        InvalidInput: if a needed column is missing, or an output column exists already.
    """
    if not isinstance(solution, Solution):
        raise InvalidInput(f"solution must be a Solution, not {type(solution).__name__}")
    columns = _list_columns(dataframe)
    for argument, name in (("cluster_column", cluster_column), ("distance_column", distance_column)):
        if name.casefold() in map(str.casefold, dataframe.columns):
            raise InvalidInput(f"the DataFrame already has a column {name!r}: pass another {argument}")
    names = list(solution.encoding.stored_types if solution.encoding else solution.columns or columns)
    expressions = _get_expressions(columns, names)

    def assign_batch(*arrays: pa.Array) -> pa.Array:
        frame = _convert_table(pa.table(list(arrays), names), names)
        ids, distances = solution.assign(frame if solution.encoding else _to_coordinates(frame))
        return pa.StructArray.from_arrays([ids, distances], ["cluster", "distance"])

    assign = sql.arrow_udf(assign_batch, "cluster long, distance double")  # type: ignore[attr-defined]
    result = assign(*expressions)
    return dataframe.withColumns({cluster_column: result["cluster"], distance_column: result["distance"]})


def _list_columns(dataframe: DataFrame) -> dict[str, Column]:
    """Return the expression of each column that a stream can read, by its dotted name."""
    if not isinstance(dataframe, DataFrame) or dataframe.isStreaming:
        raise InvalidInput(f"dataframe must be a Spark batch DataFrame, not {type(dataframe).__name__}")
    pending = [(field.name, sql.col(_quote_name(field.name)), field.dataType) for field in dataframe.schema]
    columns: dict[str, Column] = {}
    while pending:
        name, column, data_type = pending.pop(0)
        if name in columns:
            raise InvalidInput(f"the DataFrame has two columns named {name!r:.80}")
        if isinstance(data_type, types.StructType):
            pending[:0] = [
                (f"{name}.{field.name}", column[field.name], field.dataType) for field in data_type
            ]
        elif isinstance(data_type, VectorUDT):
            columns[name] = sql.when(column.isNotNull(), vector_to_array(column))
        elif isinstance(getattr(data_type, "elementType", None), types.NumericType) or isinstance(
            data_type, _SCALAR_TYPES
        ):
            columns[name] = column
    return columns


def _quote_name(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _get_expressions(columns: Mapping[str, Column], names: list[str]) -> list[Column]:
    """Return the columns `names`, aliased by position, since `mapInArrow` fails on a name with a dot."""
    if unknown := [name for name in names if name not in columns]:
        raise InvalidInput(
            f"the DataFrame has no readable column {format_names(unknown)}; it has {format_names([*columns])}"
        )
    return [columns[name].alias(f"_{index}") for index, name in enumerate(names)]


def _resolve_schema(
    dataframe: DataFrame, columns: Mapping[str, Column], options: dict[str, Any], role_columns: dict[str, str]
) -> FeatureSchema | None:
    """Infer the schema once, on the driver, so that all tasks store the same columns."""
    from stream_coreset.schema.inference import infer_schema
    from stream_coreset.schema.late_columns import list_empty_text_columns, replace_sample_column

    features, column_options = options["features"], [options.get(name) for name in _COLUMN_OPTIONS]
    if isinstance(features, FeatureSchema) or (features is None and not any(column_options)):
        return features
    feature_options = FeatureOptions.from_arguments(features, *column_options)
    # A column of a type that cannot be read is left out already.
    unreadable = set(dataframe.columns) - set(columns)
    excluded = tuple(name for name in feature_options.exclude_columns if name not in unreadable)
    sample = dataframe.select(_get_expressions(columns, list(columns))).limit(INFERENCE_ROW_COUNT).toArrow()
    if not sample.num_rows:
        raise InvalidInput("the DataFrame has no rows to infer features from")
    feature_options = msgspec.structs.replace(feature_options, exclude_columns=excluded)
    frame = _convert_table(sample, list(columns))
    for name in list_empty_text_columns(frame) if frame.height == INFERENCE_ROW_COUNT else ():
        values = dataframe.select(_get_expressions(columns, [name])).dropna().limit(frame.height).toArrow()
        frame = replace_sample_column(frame, _convert_table(values, [name]).to_series())
    return infer_schema(frame, feature_options, role_columns.values())


def _summarize_partition(
    factory: _StreamFactory, names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context
    # Polars would otherwise start a thread for every core of the machine, in every task.
    os.environ.setdefault("POLARS_MAX_THREADS", str(context.cpus()))
    index = context.partitionId()
    stream = factory.create_stream(0, index)
    try:
        for table in _coalesce_batches(batches):
            frame = _convert_table(table, names)
            arguments = {argument: frame[name] for argument, name in factory.role_columns.items()}
            if factory.options["features"] is None:
                stream.update(_to_coordinates(frame.drop(factory.role_columns.values())), **arguments)
            else:
                stream.update(frame, **arguments)
    except InvalidInput as error:
        # Returned, since Spark would retry a raised error and wrap it in a Java stack trace.
        message = f"partition {index}, in the batch that starts at its row {stream.count:,}: {error}"
        yield from _build_summary_row(index, error=message).to_batches()
        return
    if stream.count:
        yield from _build_summary_row(index, dumps(stream)).to_batches()


def _coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join Spark's small batches, which spreads the fixed cost of an update over more rows."""
    pending, byte_count = [], 0
    for batch in batches:
        pending.append(batch)
        if (byte_count := byte_count + batch.nbytes) >= _MIN_UPDATE_BYTES:
            yield pa.Table.from_batches(pending)
            pending, byte_count = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def _convert_table(table: pa.Table, names: list[str]) -> "pl.DataFrame":
    from stream_coreset.schema.frames import to_frame

    return to_frame(table.rename_columns(names))


def _to_coordinates(frame: "pl.DataFrame") -> Any:
    """Return the points of a stream without features: the table itself, or its lone vector column."""
    if frame.width == 1 and frame.dtypes[0].is_nested():
        from stream_coreset.schema.values import parse_vectors

        column = frame.to_series()
        return parse_vectors(column, column.list.len().max() or 1).values  # type: ignore[arg-type]
    return frame


def _build_summary_row(index: int, summary: bytes | None = None, error: str | None = None) -> pa.Table:
    return pa.table([[index], [summary], [error]], schema=_SUMMARY_ARROW_SCHEMA)


def _merge_in_tree(factory: _StreamFactory, summaries: DataFrame, stream: Stream) -> Stream:
    """Merge the tasks' summaries on the executors until few are left, and those into `stream`."""
    cached = summaries.persist()
    try:
        outcomes = cached.select("index", "error").collect()
        if errors := sorted((index, error) for index, error in outcomes if error):
            raise InvalidInput(errors[0][1])
        indices, level = {index for index, _ in outcomes}, 0
        while len(indices) > _MERGE_FAN_IN:
            indices, level = {index // _MERGE_FAN_IN for index in indices}, level + 1
            parents = summaries.groupBy(sql.floor(sql.col("index") / _MERGE_FAN_IN))
            summaries = parents.applyInArrow(_create_merge_function(factory, level), _SUMMARY_SCHEMA)
        return _merge_summaries(stream, summaries.toArrow())
    finally:
        cached.unpersist()


def _create_merge_function(factory: _StreamFactory, level: int) -> Any:
    def merge_children(children: pa.Table) -> pa.Table:
        index = children["index"][0].as_py() // _MERGE_FAN_IN
        return _build_summary_row(
            index, dumps(_merge_summaries(factory.create_stream(level, index), children))
        )

    return merge_children


def _merge_summaries(stream: Stream, summaries: pa.Table) -> Stream:
    for summary in summaries.sort_by("index")["summary"]:
        stream.merge(loads(summary.as_py()))  # type: ignore[arg-type]
    return stream
