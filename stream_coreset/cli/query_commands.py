"""Generate a command for each query type in the registry, with an option for each field of its request."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec.inspect
import typer

from stream_coreset.cli import report
from stream_coreset.cli.center_files import load_centers
from stream_coreset.cli.file_input import build_read_options
from stream_coreset.cli.options import (
    Command,
    GeoJsonOption,
    GroupOption,
    JsonOption,
    KRangeOption,
    SinceOption,
    TimeoutOption,
    UntilOption,
    build_connection,
    expand_option_groups,
    parse_k_values,
    split_names,
)
from stream_coreset.cli.output import show_spinner
from stream_coreset.cli.query_printers import print_response
from stream_coreset.cli.query_source import SourceArgument, open_client
from stream_coreset.cli.solution_files import (
    PreviousOption,
    SaveOption,
    SolutionOption,
    fetch_detector,
    load_solution,
    save_solution,
)
from stream_coreset.queries.query_type import CHANGES_EXIT_CODE, QueryType
from stream_coreset.queries.registry import QUERY_TYPES
from stream_coreset.queries.requests import DEFAULT_TIMEOUT, Request

CentersArgument = Annotated[
    Path, typer.Argument(help="A table or array with one centre per row, or a saved solution.")
]
ClusterCountOption = Annotated[
    int | None, typer.Option("-k", "--k", help="The number of clusters.", show_default="the stream's")
]
FeaturesOption = Annotated[
    str | None, typer.Option(help="The features to measure distance on, as a,b.", show_default="all")
]
WhereOption = Annotated[
    list[str] | None, typer.Option(help="Only rows that pass a condition such as 'price>1000'. Repeatable.")
]
ExitCodeOption = Annotated[
    bool, typer.Option("--exit-code", help=f"Exit with status {CHANGES_EXIT_CODE} if anything is reported.")
]

_REQUIRED = inspect.Parameter.empty
_PYTHON_TYPES: dict[type, Any] = {
    msgspec.inspect.ListType: list[str],
    msgspec.inspect.StrType: str,
    msgspec.inspect.LiteralType: str,
    msgspec.inspect.IntType: int,
    msgspec.inspect.FloatType: float,
    msgspec.inspect.BoolType: bool,
}


class _Parameter(NamedTuple):
    """A command-line parameter, and the function that converts its value to a client argument."""

    annotation: Any
    default: Any = None
    convert_value: Callable[[Any], Any] = lambda value: value


# Fields whose command-line form does not follow from their type.
_CUSTOM_PARAMETERS = {
    "since": _Parameter(SinceOption),
    "until": _Parameter(UntilOption),
    "group": _Parameter(GroupOption),
    "features": _Parameter(FeaturesOption, convert_value=split_names),
    "where": _Parameter(WhereOption, convert_value=lambda conditions: conditions or None),
    "previous": _Parameter(PreviousOption, convert_value=load_solution),
    "solution": _Parameter(SolutionOption, convert_value=load_solution),
}


def list_query_commands() -> list[str]:
    return [
        name.replace("_", "-") for name, query_type in QUERY_TYPES.items() if query_type.generates_command
    ]


def create_query_command(name: str) -> Command:
    query_type = QUERY_TYPES[name.replace("-", "_")]
    field_parameters = dict(_iterate_field_parameters(query_type))
    reads_centers = "centers" in field_parameters

    def run_command(stream: str, connection: Any, timeout: float, as_json: bool, **values: Any) -> None:
        arguments = {
            field: parameter.convert_value(values[field]) for field, parameter in field_parameters.items()
        }
        with open_client(stream, connection, timeout) as client, show_spinner(f"Running {name}"):
            if reads_centers:
                arguments["centers"] = load_centers(values["centers"], values["reading"], client)
            response = getattr(client, query_type.name)(**arguments)
            if query_type.get_solution is not None and values["save"] is not None:
                saved: Any = query_type.get_solution(response)
                solution = saved.to_solution()
                detector = None if solution.detector else fetch_detector(client, solution, arguments)
                save_solution(values["save"], saved, detector)
        if not report.print_machine_output(response, as_json, values.get("geojson", False)):
            print_response(response)
        if query_type.get_exit_code is not None and values["exit_code"]:
            raise typer.Exit(query_type.get_exit_code(response))

    parameters = {"stream": _Parameter(SourceArgument, _REQUIRED), **field_parameters}
    if query_type.get_solution is not None:
        parameters["save"] = _Parameter(SaveOption)
    if query_type.get_exit_code is not None:
        parameters["exit_code"] = _Parameter(ExitCodeOption, False)
    parameters["timeout"] = _Parameter(TimeoutOption, DEFAULT_TIMEOUT)
    parameters["as_json"] = _Parameter(JsonOption, False)
    if "format" in query_type.request_type.__struct_fields__:
        parameters["geojson"] = _Parameter(GeoJsonOption, False)
    run_command.__name__, run_command.__doc__ = query_type.name, _format_help(query_type)
    run_command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            for key, (annotation, default, _) in parameters.items()
        ]
    )
    groups = {"connection": build_connection} | ({"reading": build_read_options} if reads_centers else {})
    return expand_option_groups(**groups)(run_command)


def _format_help(query_type: QueryType[Any, Any]) -> str:
    return str(inspect.getdoc(query_type.request_type)).partition("\n\n")[0]


def _iterate_field_parameters(query_type: QueryType[Any, Any]) -> Iterator[tuple[str, _Parameter]]:
    struct_type = msgspec.inspect.type_info(query_type.request_type)
    assert isinstance(struct_type, msgspec.inspect.StructType)
    # A query that can solve takes its clusters from --solution; any other takes them from a file argument.
    can_solve = "k" in query_type.request_type.__struct_fields__
    skipped_fields = ("after", "timeout", "format", "centers" if can_solve else "solution")
    order = {name: index for index, name in enumerate(query_type.positional_fields)}
    for field in sorted(
        struct_type.fields,
        key=lambda field: (field.name in Request.__struct_fields__, order.get(field.name, len(order))),
    ):
        if field.name in skipped_fields:
            continue
        if field.name == "centers":
            yield field.name, _Parameter(CentersArgument, _REQUIRED)
        elif (custom := _CUSTOM_PARAMETERS.get(field.name)) is not None:
            yield field.name, custom._replace(default=_REQUIRED) if field.required else custom
        else:
            yield field.name, _derive_parameter(field)


def _derive_parameter(field: msgspec.inspect.Field) -> _Parameter:
    """Make a required field an argument, and any other an option that defaults to the request's default."""
    types = list(_flatten_type(field.type))
    if field.name == "k" and any(isinstance(member, msgspec.inspect.StructType) for member in types):
        return _Parameter(KRangeOption, convert_value=parse_k_values)
    schemas = (
        member.extra_json_schema or {} for member in types if isinstance(member, msgspec.inspect.Metadata)
    )
    description = next((schema["description"] for schema in schemas if "description" in schema), None)
    python_type = next(
        python_type
        for kind, python_type in _PYTHON_TYPES.items()
        if any(isinstance(member, kind) for member in types)
    )
    if field.required:
        return _Parameter(Annotated[python_type, typer.Argument(help=description)], _REQUIRED)
    flags = [f"-{field.name}", f"--{field.name}"] if len(field.name) == 1 else []
    default = None if field.default is msgspec.NODEFAULT else field.default
    return _Parameter(Annotated[python_type | None, typer.Option(*flags, help=description)], default)


def _flatten_type(type_info: msgspec.inspect.Type) -> Iterator[msgspec.inspect.Type]:
    """Yield a type, the members of a union, and the type that metadata wraps, recursively."""
    yield type_info
    if isinstance(type_info, msgspec.inspect.Metadata):
        yield from _flatten_type(type_info.type)
    elif isinstance(type_info, msgspec.inspect.UnionType):
        for member in type_info.types:
            yield from _flatten_type(member)
