"""The command that changes the settings of a live stream."""

import asyncio
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec.structs import replace

from stream_coreset.cli.feature_options import FeatureArguments, build_feature_options
from stream_coreset.cli.ingest_options import parse_input_cluster_options, parse_registry_options
from stream_coreset.cli.options import build_connection, expand_option_groups, parse_scale, split_pairs
from stream_coreset.cli.transfer import StreamNameArgument
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.formatting import escape_control_characters
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.schema_registry import SchemaRegistry
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema
from stream_coreset.storage.snapshots import StreamDefinition

if TYPE_CHECKING:
    from stream_coreset.service.ingest.layout_inference import ParsedSample

_REMOVE = "none"


def _declare_fixed_option() -> Any:
    """These are accepted only so that the error can give the reason."""
    return typer.Option(hidden=True)


@expand_option_groups(
    feature_arguments=build_feature_options,
    registry=parse_registry_options,
    connection=build_connection,
    source=parse_input_cluster_options,
)
def change(
    name: StreamNameArgument,
    feature_arguments: FeatureArguments,
    registry: SchemaRegistry | None,
    connection: Connection,
    source: Connection | None,
    k: Annotated[
        int | None, typer.Option("-k", "--k", help="The number of clusters to build the summary for.")
    ] = None,
    size: Annotated[int | None, typer.Option(help="The maximum number of rows in the sample.")] = None,
    scale: Annotated[str | None, typer.Option(help=f"A divisor for each column, or {_REMOVE}.")] = None,
    panes: Annotated[
        list[str] | None, typer.Option(help=f"The new panes, as 1m:2h,1h:30d, or {_REMOVE}.")
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(help=f"The zone that aligns the panes, or {_REMOVE}.")
    ] = None,
    half_life: Annotated[
        str | None, typer.Option(help="The age at which a row's weight halves, as 1h.")
    ] = None,
    group_by: Annotated[
        str | None, typer.Option(help="Start to keep a summary for each value of this field.")
    ] = None,
    time_field: Annotated[str | None, typer.Option(help="The field that holds each new row's time.")] = None,
    id_field: Annotated[str | None, typer.Option(help="The field that holds each new row's id.")] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Rename a field. Messages may have either name. Repeatable."),
    ] = None,
    objective: Annotated[str | None, _declare_fixed_option()] = None,
    metric: Annotated[str | None, _declare_fixed_option()] = None,
    outliers: Annotated[float | None, _declare_fixed_option()] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Change a stream's settings or columns, and keep its history. Give only the options that change."""
    from stream_coreset.kafka.operations import StreamOperation
    from stream_coreset.service.lifecycle.change import ChangeRequest, change_stream

    if feature_arguments.raw_units:
        raise InvalidInput("a stream cannot change to --raw-units: its features are not plain coordinates")
    settings = {
        "k": k,
        "size": size,
        "scale": scale if scale == _REMOVE else parse_scale(scale),
        "panes": ",".join(panes or ()) or None,
        "time_zone": time_zone,
        "half_life": half_life,
        "objective": objective,
        "metric": metric,
        "outliers": outliers,
    }
    fields = {"group_by": group_by, "time_field": time_field, "id_field": id_field}
    request = ChangeRequest(
        {key: None if value == _REMOVE else value for key, value in settings.items() if value is not None},
        {key: value for key, value in fields.items() if value is not None},
        split_pairs("--rename", rename),
        feature_arguments.options,
    )
    if request == ChangeRequest():
        raise InvalidInput("give at least one option to change; see `stream-coreset change --help`")
    sampler = _TopicSampler(source or connection, registry)
    operation = StreamOperation(
        connection,
        StreamNames(name),
        partial(change_stream, request=request, infer_columns=sampler.infer_columns),
    )
    differences = asyncio.run(operation.run_dry())
    if not operation.has_changes:
        print(f"{name} already has these settings; nothing changed.")
        return
    print("\n".join(f"  {escape_control_characters(difference)}" for difference in differences))
    if not yes:
        typer.confirm(f"Change {name} on {connection.brokers}? What it drops cannot be restored", abort=True)
    asyncio.run(operation.apply_changes())
    print(f"Changed {name}. Its workers follow, and need no restart or new options.")


class _TopicSampler:
    """Infers column types from one sample, so that the dry run and the change agree."""

    def __init__(self, source: Connection, registry: SchemaRegistry | None) -> None:
        self._source, self._registry = source, registry
        self._get_sample = cache(self._fetch_sample)

    def infer_columns(self, definition: StreamDefinition, options: FeatureOptions) -> FeatureSchema:
        from stream_coreset.service.ingest.layout_inference import infer_layout

        template = replace(definition.layout, fields=(), fill={}, schema=None, feature_options=None)
        request = LayoutRequest(template, template.format, feature_options=options)
        layout = infer_layout(request, self._get_sample(definition.topic, template.format))
        if layout is None or layout.schema is None:
            raise InvalidInput(
                f"topic {definition.topic} has no message to infer the new columns' types from"
            )
        return layout.schema

    def _fetch_sample(self, topic: str, format_name: str) -> "ParsedSample":
        from stream_coreset.kafka.sample import SAMPLE_MESSAGE_COUNT, sample_topic
        from stream_coreset.service.ingest.layout_inference import parse_sample

        # An operation runs in a thread, which has no event loop.
        messages = asyncio.run(sample_topic(self._source, topic, SAMPLE_MESSAGE_COUNT)) or []
        return parse_sample(
            messages, format_name, self._registry.create_parser(topic) if self._registry else None
        )
