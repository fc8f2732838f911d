"""The common schema of two streams that are about to be merged."""

from typing import TypeVar

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import FeatureSchema, get_stored_types
from stream_coreset.summary.base_stream import BaseStream
from stream_coreset.summary.feature_arguments import check_same_schema, has_same_columns
from stream_coreset.summary.provisional_schema import MIN_RELIABLE_ROW_COUNT, REVISABLE_REASONS

_Stream = TypeVar("_Stream", bound=BaseStream)
_Source = TypeVar("_Source", bound=BaseStream)


def align_schemas(target: _Stream, source: _Source) -> tuple[_Stream, _Source]:
    """Return both streams, or converted copies of them, with the same stored columns.

    Raises `InvalidInput` if that would lose a feature or its values.
    """
    schemas, logs = (target.schema, source.schema), (target._inference, source._inference)
    if bool(schemas[0] or logs[0]) != bool(schemas[1] or logs[1]):
        raise InvalidInput("these summaries cannot be combined: only one of them has features")
    if not (schemas[0] and schemas[1]):
        schema = schemas[0] or schemas[1]
    elif logs[0] and logs[1] and logs[0].has_all_rows and logs[1].has_all_rows:
        schema = logs[0].infer_schema(logs[1].updates)
    elif logs[0] and (not logs[1] or target.count < source.count):
        schema = _add_features_for_empty_columns(schemas[1], schemas[0])
    else:
        schema = _add_features_for_empty_columns(schemas[0], schemas[1])
    if schema is None:
        return target, source
    return _adopt_schema(target, schema), _adopt_schema(source, schema)


def _adopt_schema(stream: _Stream, schema: FeatureSchema) -> _Stream:
    current, log = stream._get_schema(), stream._inference
    if current is not None:
        if has_same_columns(current, schema):
            return stream
        is_reliable = not log or stream.count >= MIN_RELIABLE_ROW_COUNT
        _check_schema_adoption(current, schema, is_reliable, bool(log and log.has_all_rows))
        if not (log and log.updates):
            return stream._convert_schema(schema)
    assert log
    if log.has_all_rows:
        log.validate_columns(schema)
    return stream._replay_log(log, schema)


def _add_features_for_empty_columns(schema: FeatureSchema, other: FeatureSchema) -> FeatureSchema:
    """Return `schema` with those features of `other` whose columns it ignored for having no value."""
    added = [f for f in other.features if all(schema.ignored.get(name) == "empty" for name in f.sources)]
    sources = get_stored_types(added)
    ignored = {name: reason for name, reason in schema.ignored.items() if name not in sources}
    return FeatureSchema((*schema.features, *added), schema.kept, ignored)


def _check_schema_adoption(
    current: FeatureSchema, schema: FeatureSchema, is_reliable: bool, has_raw_rows: bool
) -> None:
    """Raise `InvalidInput` if a stream would lose a feature or its values by taking `schema` in a merge.

    Args:
        is_reliable: whether `current` was inferred from enough rows that another type is a real conflict.
        has_raw_rows: whether the stream still has the values of its ignored columns.
    """
    lost = [name for name in current.stored_types if name not in schema.stored_types]
    gained = [name for name in schema.stored_types if name not in current.stored_types]
    is_lossy = any(is_reliable or schema.ignored.get(name, "empty") == "empty" for name in lost)
    is_unknown = any(current.ignored.get(name) not in REVISABLE_REASONS for name in gained)
    if is_lossy or (not has_raw_rows and (is_reliable or is_unknown)):
        check_same_schema(schema, _add_features_for_empty_columns(current, schema))
