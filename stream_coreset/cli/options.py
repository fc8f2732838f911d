"""Options that several commands share."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stream_coreset.distance_metrics import METRICS
from stream_coreset.errors import InvalidInput
from stream_coreset.settings import ALGORITHMS, MAX_MAGNITUDE, OBJECTIVES
from stream_coreset.web.access import HttpAccess

if TYPE_CHECKING:
    from stream_coreset.kafka.connection import Connection

JsonOption = Annotated[
    bool, typer.Option("--json", envvar="STREAM_CORESET_JSON", help="Print JSON, for scripts.")
]
StreamArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The stream's name; by default its topic's.")
]
TimeoutOption = Annotated[float, typer.Option(help="Seconds to wait for an answer.")]
DEFAULT_K = 10
KOption = Annotated[int, typer.Option("-k", "--k", help="The number of clusters to build the summary for.")]
SizeOption = Annotated[
    int | None,
    typer.Option(
        help="The maximum number of rows in the sample. More rows are more accurate.",
        show_default="max(200·k, 2000)",
    ),
]
ObjectiveOption = Annotated[str, typer.Option(help=f"What centres minimise: {', '.join(OBJECTIVES)}.")]
MetricOption = Annotated[str, typer.Option(help=f"How distance is measured: {', '.join(METRICS)}.")]
OutliersOption = Annotated[float, typer.Option(help="The fraction of the rows to leave out as outliers.")]
AlgorithmOption = Annotated[str, typer.Option(help=f"The solver: {', '.join(ALGORITHMS)}.")]
SeedOption = Annotated[int | None, typer.Option(help="The random seed.")]
KRangeOption = Annotated[
    str | None,
    typer.Option("-k", "--k", metavar="K", help="The number of clusters, or a range such as 2..20."),
]
GeoJsonOption = Annotated[
    bool,
    typer.Option(
        "--geojson", envvar="STREAM_CORESET_GEOJSON", help="Print GeoJSON, if the only feature is a location."
    ),
]
SinceOption = Annotated[
    str | None, typer.Option(help="The start of the time range: an ISO time, or an age such as 15m.")
]
UntilOption = Annotated[str | None, typer.Option(help="The exclusive end of the time range.")]
GroupOption = Annotated[str | None, typer.Option(help="Use only this group, a value of --group-by.")]
LogFormatOption = Annotated[Literal["plain", "json"], typer.Option(help="The format of log lines.")]
LogLevelOption = Annotated[
    Literal["debug", "info", "warning", "error"], typer.Option(help="The lowest level to log.")
]

Command = Callable[..., Any]
ScopeArguments = dict[str, Any]  # the keyword arguments since, until and group


def create_panel_option(title: str, description: str, *names: str, **details: Any) -> Any:
    """Return a Typer option that `--help` lists in the panel `title`."""
    return typer.Option(*names, help=description, rich_help_panel=title, **details)


def split_names(text: str | None) -> list[str] | None:
    """Split a comma-separated option into names."""
    return None if text is None else [name.strip() for name in text.split(",")]


def split_pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    """Split the values of a repeatable NAME=VALUE option."""
    pairs = [text.rpartition("=") for text in texts or ()]
    if not all(name for name, _, _ in pairs):
        raise InvalidInput(f"{flag} must be NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in pairs}


def parse_k_values(text: str | None) -> int | range | None:
    """Parse `10`, the inclusive range `2..20`, or `10..100..5` with a step."""
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}(\.\.[0-9]{1,9}(\.\.[1-9][0-9]{0,8})?)?", text):
        raise typer.BadParameter("give a number, or a range such as 2..20 or 10..100..5", param_hint="-k")
    first, *rest = map(int, text.split(".."))
    return range(first, rest[0] + 1, *rest[1:]) if rest else first


def parse_scale(text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError:
        raise InvalidInput(f"--scale needs a number for each column, not {text!r}") from None


def parse_fill(fills: list[str] | None) -> dict[str, float]:
    """Parse the values of `--fill COLUMN=VALUE`."""
    with suppress(ValueError):
        values = {field: float(value) for field, value in split_pairs("--fill", fills).items()}
        if all(abs(value) <= MAX_MAGNITUDE for value in values.values()):
            return values
    raise typer.BadParameter("write it as COLUMN=VALUE, where VALUE is a finite number", param_hint="--fill")


def build_scope_arguments(
    since: SinceOption = None, until: UntilOption = None, group: GroupOption = None
) -> ScopeArguments:
    return {"since": since, "until": until, "group": group}


def expand_option_groups(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Replace each named parameter of a command by the options of the function that builds its value."""

    def decorate(command: Command) -> Command:
        parameters_by_group = {name: inspect.signature(build).parameters for name, build in groups.items()}
        own_parameters = inspect.signature(command).parameters
        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for group in (own_parameters, *parameters_by_group.values())
            for parameter in group.values()
            if not (group is own_parameters and parameter.name in groups)
        ]

        @wraps(command)
        def run_command(**values: Any) -> Any:
            group_values = {
                name: build(**{member: values.pop(member) for member in parameters_by_group[name]})
                for name, build in groups.items()
            }
            return command(**values, **group_values)

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate


_create_kafka_option = partial(create_panel_option, "Kafka")


def build_connection(
    brokers: Annotated[
        str, _create_kafka_option("Bootstrap addresses, as host:port,host:port.")
    ] = "localhost:9092",
    tls: Annotated[
        bool, _create_kafka_option("Use TLS, with the system's CA certificates.", "--tls")
    ] = False,
    tls_ca: Annotated[
        Path | None, _create_kafka_option("Use TLS, with the CA certificates in this PEM file.")
    ] = None,
    tls_cert: Annotated[
        Path | None, _create_kafka_option("A client certificate (PEM), for mutual TLS.")
    ] = None,
    tls_key: Annotated[
        Path | None, _create_kafka_option("The certificate's private key, if it is in another file.")
    ] = None,
    tls_key_password: Annotated[
        str | None, _create_kafka_option("The key's password; best set in the environment.")
    ] = None,
    sasl_mechanism: Annotated[
        str | None, _create_kafka_option("PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM.")
    ] = None,
    sasl_username: Annotated[str | None, _create_kafka_option("The SASL user, or OAuth client id.")] = None,
    sasl_password: Annotated[
        str | None,
        _create_kafka_option("The SASL password or OAuth client secret; best set in the environment."),
    ] = None,
    sasl_allow_plaintext: Annotated[
        bool,
        _create_kafka_option(
            "Allow sending credentials to other hosts without TLS.", "--sasl-allow-plaintext"
        ),
    ] = False,
    oauth_token_url: Annotated[
        str | None, _create_kafka_option("For OAUTHBEARER: the token endpoint.")
    ] = None,
    oauth_scope: Annotated[str | None, _create_kafka_option("For OAUTHBEARER: the scope to request.")] = None,
    oauth_extensions: Annotated[
        str | None, _create_kafka_option("For OAUTHBEARER: SASL extensions, as name=value,name=value.")
    ] = None,
    aws_region: Annotated[str | None, _create_kafka_option("For AWS_MSK_IAM: the cluster's region.")] = None,
) -> "Connection":
    from stream_coreset.kafka.connection import Connection

    return Connection(
        brokers=brokers,
        tls=tls,
        tls_ca=tls_ca,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_key_password=tls_key_password,
        sasl_mechanism=sasl_mechanism,
        sasl_username=sasl_username,
        sasl_password=sasl_password,
        sasl_allow_plaintext=sasl_allow_plaintext,
        oauth_token_url=oauth_token_url,
        oauth_scope=oauth_scope,
        oauth_extensions=dict(
            pair.strip().partition("=")[::2] for pair in (oauth_extensions or "").split(",") if pair
        ),
        aws_region=aws_region,
    )


_create_http_option = partial(create_panel_option, "HTTP")


def build_http_access(
    http_port: Annotated[int, _create_http_option("The port to serve HTTP on.")] = 8080,
    http_host: Annotated[
        str, _create_http_option("The address to listen on. A non-loopback one needs --http-token.")
    ] = "127.0.0.1",
    http_token: Annotated[str | None, _create_http_option("The bearer token that callers must send.")] = None,
) -> HttpAccess:
    return HttpAccess(http_port, http_host, http_token)
