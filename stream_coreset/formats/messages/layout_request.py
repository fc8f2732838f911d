"""What the user said about a topic's messages. The rest comes from the stored stream or from a sample."""

from dataclasses import dataclass

from msgspec.structs import replace

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.registry import DEFAULT_FORMAT
from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema
from stream_coreset.settings import MAX_DIMENSIONS


@dataclass(frozen=True)
class LayoutRequest:
    """The options of `ingest` that decide its `Layout`.

    Attributes:
        template: the fields, roles, filters and fill values. Its format and dimensions are placeholders.
        format, dimensions: None if not given.
        feature_options: None if no feature option was given.
        raw_units: whether coordinates are used as they are, with no feature schema.
    """

    template: Layout
    format: str | None = None
    dimensions: int | None = None
    feature_options: FeatureOptions | None = None
    raw_units: bool = False

    def __post_init__(self) -> None:
        options = self.feature_options
        if options is not None and self.raw_units:
            raise InvalidInput(
                "--raw-units, --scale and --dimensions use the coordinates as they are, so they cannot be "
                "combined with --features or the other feature options"
            )
        if options is not None and options.features and self.template.fields:
            raise InvalidInput("give either --fields or --features, not both")

    @property
    def inference_options(self) -> FeatureOptions:
        """The options for schema inference, in which `--fields` are the features."""
        options = self.feature_options or FeatureOptions()
        return replace(options, features=options.features or self.template.fields)

    def resolve_without_topic(self) -> Layout | None:
        """Return the layout if the options decide all of it but perhaps its format, by default msgpack."""
        fields = self.template.fields
        is_scalar_fields = len(fields) > 1 or any(field in self.template.fill for field in fields)
        if not self.raw_units or not (self.dimensions or is_scalar_fields):
            return None
        return self.build_raw_layout(self.format or DEFAULT_FORMAT, self.dimensions or len(fields))

    def resolve_from_stream(self, stored: Layout) -> Layout:
        """Return the layout for an existing stream, which keeps its units. It may differ from `stored`."""
        format_name = self.format or stored.format
        if stored.schema is not None and not self.raw_units:
            return self.build_feature_layout(format_name, stored.schema)
        field_count = len(self.template.fields)
        dimensions = self.dimensions or (field_count if field_count > 1 else stored.dimensions)
        return replace(
            self.template, format=format_name, dimensions=dimensions, feature_options=self.feature_options
        )

    def build_raw_layout(self, format_name: str, dimensions: int) -> Layout:
        """Return a validated layout of raw coordinates."""
        layout = replace(self.template, format=format_name, dimensions=dimensions)
        layout.validate_message_fields()
        return layout

    def build_feature_layout(self, format_name: str, schema: FeatureSchema) -> Layout:
        """Return a validated layout with the features of `schema`."""
        layout = replace(
            self.template,
            format=format_name,
            dimensions=min(MAX_DIMENSIONS, sum(feature.dimensions for feature in schema.features)),
            fields=(),
            schema=schema,
            feature_options=self.inference_options,
        )
        layout.validate_message_fields()
        return layout
