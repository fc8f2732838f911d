"""Where a stream finds each row's coordinates or features, weight, time, id and group in a message."""

import math

import msgspec

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.envelopes import MAX_DEPTH
from stream_coreset.formats.messages.registry import DEFAULT_FORMAT, MESSAGE_FORMATS
from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema
from stream_coreset.schema.filters import Condition, parse_filters
from stream_coreset.schema.labels import is_valid_text
from stream_coreset.schema.row_batch import RowSchema
from stream_coreset.schema.timestamps import TIME_UNITS
from stream_coreset.settings import MAX_DIMENSIONS, Settings, validate_choice, validate_integer

# Pseudo-fields: the record's key, and (for ids) the row's partition, offset and index.
KEY_FIELD = "@key"
OFFSET_FIELD = "@offset"


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    """How messages map to rows.

    With `schema`, a message is an object whose features are stored raw, and `dimensions` is their total
    length. With `fields`, it is an object with one coordinate at each dotted path, or all of them in one
    array. With neither, it is an array of points or a packed batch.
    """

    dimensions: int
    format: str = DEFAULT_FORMAT
    fields: tuple[str, ...] = ()
    fill: dict[str, float] = {}  # by field: the value that replaces a missing one
    weight_field: str | None = None
    time_field: str | None = None
    time_unit: str | None = None  # of an epoch number; None takes it from the number's magnitude
    id_field: str | None = None
    group_by: str | None = None
    where: dict[str, tuple[str, ...]] = {}  # a row is kept if each field equals one of its values
    conditions: tuple[str, ...] = ()  # and if it passes these, which use the other operators
    schema: FeatureSchema | None = None
    feature_options: FeatureOptions | None = None  # what `schema` was inferred under
    former_names: dict[str, tuple[str, ...]] = {}  # by field: the names to read where it is absent or null

    def __post_init__(self) -> None:
        validate_integer("dimensions", self.dimensions, 1, MAX_DIMENSIONS)
        validate_choice("format", self.format, tuple(MESSAGE_FORMATS))
        if self.time_unit is not None:
            validate_choice("time_unit", self.time_unit, tuple(TIME_UNITS))
            if self.time_field is None:
                raise InvalidInput("--time-unit needs --time-field")
        if len(self.fields) not in (0, 1, self.dimensions):
            raise InvalidInput(f"{len(self.fields)} fields cannot give {self.dimensions} dimensions")

    def validate_message_fields(self) -> None:
        """Raise InvalidInput unless messages can be read. A file's summary has a layout but reads none."""
        if len(set(self.fields)) < len(self.fields):
            raise InvalidInput("fields must not repeat")
        stored_types = self.schema.stored_types if self.schema else {}
        if {KEY_FIELD, OFFSET_FIELD} & {*self.fields, *stored_types, self.weight_field, self.time_field}:
            raise InvalidInput(f"{KEY_FIELD} and {OFFSET_FIELD} cannot give a feature, a weight or a time")
        if OFFSET_FIELD in (self.group_by, *(condition.column for condition in self.filters)):
            raise InvalidInput(f"{OFFSET_FIELD} can only give ids")
        numeric = {*self.columns, self.weight_field, *(n for n, t in stored_types.items() if t == "number")}
        for field, value in self.fill.items():
            if field not in numeric or not math.isfinite(value):
                raise InvalidInput(
                    f"--fill needs a finite number for a numeric field of the stream, not {field!r}"
                )
        if not self.reads_objects and (self.paths or MESSAGE_FORMATS[self.format].codec is None):
            subject = f"field {self.paths[0]!r}" if self.paths else f"--format {self.format}"
            raise InvalidInput(
                f"{subject} needs messages that are objects: name the coordinates with --fields"
            )
        for path in self.paths:
            if not path or path.count(".") >= MAX_DEPTH or not is_valid_text(path):
                raise InvalidInput(f"field {path!a:.80} must be 1 to {MAX_DEPTH} names joined by dots")

    @property
    def reads_objects(self) -> bool:
        """Whether each message is an object that gives one row."""
        return bool(self.fields) or self.schema is not None

    @property
    def is_embedding(self) -> bool:
        """Whether one array field holds all the coordinates."""
        return len(self.fields) == 1 < self.dimensions

    @property
    def columns(self) -> tuple[str, ...]:
        """The name of each coordinate, if they have names."""
        return () if self.is_embedding else self.fields

    @property
    def filters(self) -> tuple[Condition, ...]:
        """All the conditions of `where` and `conditions`."""
        equalities = (
            Condition(field, "=", value) for field, values in self.where.items() for value in values
        )
        return *equalities, *parse_filters(self.conditions)

    @property
    def keeps_updates(self) -> bool:
        """Whether a filter on a change event's operation replaces the default, which keeps only inserts."""
        return any(condition.column in ("op", "payload.op", "__op") for condition in self.filters)

    @property
    def paths(self) -> tuple[str, ...]:
        """Every field that is read from a message's value."""
        return tuple(self.build_row_schema().list_columns())

    def build_row_schema(self, settings: Settings | None = None) -> RowSchema:
        """Return the rules for the columns of a message's value. Rules on the record's key are omitted."""
        id_field, group_by = (
            None if name in (KEY_FIELD, OFFSET_FIELD) else name for name in (self.id_field, self.group_by)
        )
        return RowSchema(
            coordinates=self.fields,
            dimensions=self.dimensions,
            features=self.schema,
            weight_field=self.weight_field,
            time_field=self.time_field,
            time_unit=self.time_unit,
            time_zone=settings.time_zone if settings else None,
            id_field=id_field,
            group_by=group_by,
            filters=[condition for condition in self.filters if condition.column != KEY_FIELD],
            fill=self.fill,
            metric=settings.metric if settings else RowSchema.metric,
            uses_time=settings is not None and settings.uses_time,
        )
