"""Options that say where an ingest worker's input is, and how its messages are read."""

import inspect
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import typer

from stream_coreset.cli.feature_options import FeatureArguments, format_feature_flags
from stream_coreset.cli.options import build_connection, create_panel_option, parse_fill, split_names
from stream_coreset.distance_metrics import DEFAULT_METRIC, get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout import KEY_FIELD, OFFSET_FIELD, Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.formats.messages.registry import DEFAULT_FORMAT, MESSAGE_FORMATS
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.schema_registry import SchemaRegistry
from stream_coreset.schema.columns import order_geographic_columns
from stream_coreset.schema.filters import parse_filters
from stream_coreset.settings import Settings

_create_message_option = partial(create_panel_option, "Messages")


def parse_layout_options(
    format: Annotated[
        str | None,
        _create_message_option(
            f"How messages are encoded: {', '.join(MESSAGE_FORMATS)}.",
            show_default=f"detected; {DEFAULT_FORMAT} for arrays on an empty topic",
        ),
    ] = None,
    dimensions: Annotated[
        int | None, _create_message_option("The number of coordinates in an array.", show_default="detected")
    ] = None,
    fields: Annotated[
        str | None,
        _create_message_option(
            "The fields to cluster on, as a,b.c, or one field that holds an array.", show_default="inferred"
        ),
    ] = None,
    fill: Annotated[
        list[str] | None,
        _create_message_option(
            "The number that replaces a missing value. Repeatable.", metavar="FIELD=NUMBER"
        ),
    ] = None,
    weight_field: Annotated[
        str | None, _create_message_option("The field that holds each row's weight.")
    ] = None,
    time_field: Annotated[
        str | None,
        _create_message_option(
            "The field that holds each row's time.", show_default="the record's timestamp"
        ),
    ] = None,
    time_unit: Annotated[
        Literal["s", "ms", "us", "ns"] | None,
        _create_message_option("The unit of a time that is a number.", show_default="from its magnitude"),
    ] = None,
    id_field: Annotated[
        str | None,
        _create_message_option(
            f"The field that holds each row's id; {OFFSET_FIELD} for partition/offset/row.",
            show_default=KEY_FIELD,
        ),
    ] = None,
    group_by: Annotated[
        str | None,
        _create_message_option(
            f"Keep a summary for each value of this field; {KEY_FIELD} for the record's key."
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        _create_message_option(
            "Keep only rows that match, as kind=ride or 'price>10'; = != < <= > >=. Repeatable.",
            metavar="CONDITION",
        ),
    ] = None,
) -> LayoutRequest:
    paths, conditions = tuple(split_names(fields) or ()), sorted(set(parse_filters(where)))
    equalities: dict[str, tuple[str, ...]] = {}
    for column, _, value in (condition for condition in conditions if condition.operator == "="):
        equalities[column] = (*equalities.get(column, ()), value)
    template = Layout(
        dimensions=max(len(paths), 1) if dimensions is None else dimensions,
        format=format or DEFAULT_FORMAT,
        fields=paths,
        fill=parse_fill(fill),
        weight_field=weight_field,
        time_field=time_field,
        time_unit=time_unit,
        id_field=id_field,
        group_by=group_by,
        where=equalities,
        conditions=tuple(str(condition) for condition in conditions if condition.operator != "="),
    )
    if paths:
        template.validate_message_fields()
    return LayoutRequest(template, format, dimensions)


def build_layout_request(
    request: LayoutRequest, feature_arguments: FeatureArguments, settings: Settings | None = None
) -> LayoutRequest:
    """Add the feature options to `request`. Options that are about coordinates imply --raw-units."""
    options, raw_units = feature_arguments
    dimensions, field_count = request.dimensions, len(request.template.fields)
    if settings and settings.scale and dimensions is None:
        dimensions = field_count if field_count > 1 else len(settings.scale)
    if settings and settings.metric != DEFAULT_METRIC and field_count and options is None:
        raw_units = True
    if settings and get_metric(settings.metric).is_geographic and field_count == 2:
        fields = tuple(order_geographic_columns(request.template.fields))
        request = replace(request, template=msgspec.structs.replace(request.template, fields=fields))
    return replace(
        request, dimensions=dimensions, feature_options=options, raw_units=raw_units or dimensions is not None
    )


def format_request_flags(request: LayoutRequest) -> list[str]:
    """Return the command-line words that give `request`, except for its format."""
    template = request.template
    names = "weight_field", "time_field", "time_unit", "id_field", "group_by"
    flags = [(f"--{name.replace('_', '-')}", getattr(template, name)) for name in names]
    flags += [("--fields", ",".join(template.fields)), ("--dimensions", request.dimensions)]
    flags += [("--fill", f"{name}={value!r}") for name, value in template.fill.items()]
    flags += [("--where", condition) for condition in template.filters]
    words = [word for flag, value in flags if value for word in (flag, str(value))]
    words += ["--raw-units"] if request.raw_units and request.dimensions is None else []
    return words + (format_feature_flags(request.feature_options) if request.feature_options else [])


def parse_registry_options(
    schema_registry: Annotated[
        str | None,
        create_panel_option("Schema registry", "The schema registry's address, for Avro and Protobuf."),
    ] = None,
    schema_registry_credentials: Annotated[
        str | None, create_panel_option("Schema registry", "As user:password; best set in the environment.")
    ] = None,
    schema_registry_ca: Annotated[
        Path | None, create_panel_option("Schema registry", "A PEM file of CA certificates to trust.")
    ] = None,
    schema_registry_allow_plaintext: Annotated[
        bool,
        create_panel_option(
            "Schema registry",
            "Allow sending the credentials to other hosts without TLS.",
            "--schema-registry-allow-plaintext",
        ),
    ] = False,
) -> SchemaRegistry | None:
    if schema_registry is None:
        return None
    return SchemaRegistry(
        schema_registry, schema_registry_credentials, schema_registry_ca, schema_registry_allow_plaintext
    )


def parse_input_cluster_options(**values: Any) -> Connection | None:
    """Build a connection from the --input-* options. Neither cluster gets the other's credentials."""
    if values["input_brokers"] is not None:
        return build_connection(**{name.removeprefix("input_"): value for name, value in values.items()})
    if any(values.values()):
        raise InvalidInput("the --input-* options need --input-brokers")
    return None


def _to_input_cluster_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    flag = parameter.name.replace("_", "-")
    option = typer.Option(
        f"--input-{flag}", help=f"As --{flag}.", rich_help_panel="Kafka, if the input is on another cluster"
    )
    kind, default = get_args(parameter.annotation)[0], parameter.default
    if parameter.name == "brokers":
        kind, default = str | None, None
    return parameter.replace(
        name=f"input_{parameter.name}", annotation=Annotated[kind, option], default=default
    )


parse_input_cluster_options.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        _to_input_cluster_parameter(parameter)
        for parameter in inspect.signature(build_connection).parameters.values()
    ]
)
