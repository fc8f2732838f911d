"""The command that labels the rows of files with clusters."""

import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_coreset.cli import report
from stream_coreset.cli.file_anomalies import AnomaliesOption, ScoresOption, print_anomalous_rows
from stream_coreset.cli.file_input import FORMATS_HELP, build_read_options
from stream_coreset.cli.interpreter import tune_interpreter
from stream_coreset.cli.options import (
    ScopeArguments,
    TimeoutOption,
    build_connection,
    build_scope_arguments,
    expand_option_groups,
    split_names,
)
from stream_coreset.cli.output import print_note, show_spinner
from stream_coreset.cli.query_commands import ClusterCountOption, FeaturesOption, WhereOption
from stream_coreset.cli.query_source import open_client
from stream_coreset.cli.solution_files import SaveOption, SolutionOption, fetch_detector, save_solution
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files import writing
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.kafka.connection import Connection
from stream_coreset.storage.envelope import is_envelope_file

if TYPE_CHECKING:
    from stream_coreset.client import Client
    from stream_coreset.queries.types.solve import SolveResponse
    from stream_coreset.summary.solution import Solution


@expand_option_groups(
    scope=build_scope_arguments, connection=build_connection, read_options=build_read_options
)
def assign(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME] INPUT...",
            help=f"A stream or summary file, unless --solution is given. Then: {FORMATS_HELP}",
        ),
    ],
    scope: ScopeArguments,
    connection: Connection,
    read_options: ReadOptions,
    labels: Annotated[
        Path | None,
        typer.Option(help="The .csv or .parquet to write.", show_default="CSV on standard output"),
    ] = None,
    id_field: Annotated[str | None, typer.Option(help="A column to copy beside each label.")] = None,
    k: ClusterCountOption = None,
    features: FeaturesOption = None,
    where: WhereOption = None,
    solution: SolutionOption = None,
    save: SaveOption = None,
    scores: ScoresOption = False,
    anomalies: AnomaliesOption = 0,
    timeout: TimeoutOption = 30,
) -> None:
    """Label each row of a file with its cluster. With --solution, no stream or broker is needed."""
    tune_interpreter()
    from stream_coreset.cli.file_labelling import build_solution_schema, label_rows
    from stream_coreset.formats.files.source import open_source

    scope |= {"features": split_names(features), "where": where or None}
    if solution is not None and (k or save or any(scope.values())):
        raise InvalidInput(
            "-k, --features, --where, --save, --since, --until and --group are for a new solve, "
            "not for --solution"
        )
    if scores and anomalies and labels is None:
        raise InvalidInput("--anomalies prints its list instead of the labels, so --scores needs --labels")
    if solution is None and len(arguments) < 2:
        raise InvalidInput("give a stream or summary file before the input, or a saved --solution")
    name = (
        arguments[0] if solution is None or (len(arguments) > 1 and _is_source_name(arguments[0])) else None
    )
    inputs = list(map(Path, arguments[name is not None :]))
    outputs = {"--labels": (labels, writing.LABEL_SUFFIXES), "--save": (save, ())}
    other_inputs = [Path(path) for path in (name, solution) if path]
    writing.check_outputs([*inputs, *other_inputs], outputs)
    output_paths = [path for path in (labels, save) if path]
    with (
        open_source(inputs, read_options, ColumnRoles(id_field=id_field), output_paths) as source,
        writing.create_temporary_directory() as directory,
    ):
        if name is None:
            assert solution is not None
            model = _load_solution(solution, None)
        else:
            with open_client(name, connection, timeout) as client:
                response: Any = None if solution else _solve_stream(client, k, scope)
                model = _load_solution(solution, client) if solution else response.to_solution()
                if (scores or anomalies or save) and model.detector is None:
                    with show_spinner("Fitting a detector"):
                        detector = fetch_detector(client, model, scope)
                    model = model.with_detector(detector.to_detector())
                    save_solution(save, response, detector)
        if (scores or anomalies) and model.detector is None:
            raise InvalidInput(
                f"{solution} has no detector, which --scores and --anomalies need: name its stream before "
                "the input, or save it again with `solve --save` or `summarize --save`"
            )
        path = labels or (None if anomalies else directory / "labels.csv")
        schema = build_solution_schema(source, model)
        rows = label_rows(path, source, schema, {None: model}, writes_scores=scores, anomaly_count=anomalies)
        if anomalies:
            print_anomalous_rows(rows)
        elif path and labels is None:
            with path.open("rb") as file, writing.report_write_errors("standard output"):
                shutil.copyfileobj(file, sys.stdout.buffer)
                sys.stdout.buffer.flush()


def _is_source_name(argument: str) -> bool:
    """Return whether the first of several arguments is a stream's name or a summary file, not an input."""
    from stream_coreset.formats.files.compression import COMPRESSION_SUFFIXES
    from stream_coreset.formats.files.registry import FILE_FORMATS

    if (path := Path(argument)).is_file():
        return is_envelope_file(path)
    suffixes = {*COMPRESSION_SUFFIXES, *(suffix for entry in FILE_FORMATS for suffix in entry.suffixes)}
    return (
        not path.exists()
        and path.suffix.lower() not in suffixes
        and bool(re.fullmatch(r"\w[\w.-]*", argument))
    )


def _solve_stream(client: "Client", k: int | None, scope: ScopeArguments) -> "SolveResponse":
    with show_spinner("Solving"):
        response: SolveResponse = client.solve(k, **scope)
    report.print_warnings(response)
    print_note(f"{len(response.ids)} clusters, from {report.describe_coverage(response)}")
    return response


def _load_solution(path: Path, client: "Client | None") -> "Solution":
    """Load a saved solution. One that lacks settings, as the first release wrote them, takes the stream's."""
    from stream_coreset.storage.solutions import decode_solution

    data = path.read_bytes()
    try:
        return decode_solution(data)
    except InvalidInput as error:
        if client is None:
            raise InvalidInput(
                f"{path} is not a solution that can be used without a stream: {error}"
            ) from None
    return decode_solution(data, client.status().settings)
