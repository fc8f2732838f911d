"""Loads the commands on demand, and reports an error as one line."""

import io
import logging
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from stream_coreset.cli.help_layout import arrange_help, sort_commands
from stream_coreset.errors import CoresetError, Unreachable
from stream_coreset.formatting import escape_control_characters
from stream_coreset.parallel import set_default_threads

# Each command, and its module, or module:function if the names differ.
# The query registry generates the others.
COMMANDS = {
    "demo": "demo",
    "summarize": "summarize",
    "broker": "broker",
    "serve": "serve",
    "inspect": "inspect",
    "ingest": "ingest",
    "query": "query",
    "label": "label",
    "produce": "produce",
    "watch": "status_commands",
    "status": "status_commands",
    "assign": "assign",
    "export": "transfer:export_stream",
    "import": "transfer:import_stream",
    "erase": "erase",
    "change": "change",
    "reset": "admin",
    "topics": "admin",
}


def list_command_names() -> list[str]:
    from stream_coreset.cli.query_commands import list_query_commands

    return sort_commands([*COMMANDS, *list_query_commands()])


def load_command(name: str) -> Any:
    if name in COMMANDS:
        module, _, function_name = COMMANDS[name].partition(":")
        function = getattr(import_module(f"{__package__}.{module}"), function_name or name)
    else:
        from stream_coreset.cli.query_commands import create_query_command

        function = create_query_command(name)
    command_app = typer.Typer(add_completion=False)
    # Set on each command, so that one variable serves them all instead of carrying the command's name.
    command_app.command(name, context_settings={"auto_envvar_prefix": "STREAM_CORESET"})(function)
    command = typer.main.get_command(command_app)
    arrange_help(command)
    return command


class _LazyCommandGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list_command_names()

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return load_command(cmd_name) if cmd_name in COMMANDS or cmd_name in list_command_names() else None


app = typer.Typer(
    cls=_LazyCommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("stream-coreset"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find and explain the clusters in files or a Kafka topic, from a small weighted sample of the rows.

    For a file:   stream-coreset summarize data.csv -k 5 --serve

    For a topic:  stream-coreset serve TOPIC -k 5 --brokers HOST:PORT
    """


class _LastErrorHandler(logging.Handler):
    """Keeps the last error that aiokafka logged, since its exceptions omit why a connection failed."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()


def main() -> None:
    # By default, each idle BLAS thread of numpy and scipy spins for 0.1 s when the library loads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    set_default_threads()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for text that the locale cannot encode
    last_error = _LastErrorHandler(logging.ERROR)
    logging.getLogger("aiokafka").addHandler(last_error)
    try:
        app(prog_name="stream-coreset")
    except Exception as error:
        from aiokafka.errors import KafkaError

        if not isinstance(error, CoresetError | KafkaError | OSError):
            raise
        cause = (
            f"{error} ({last_error.text})"
            if isinstance(error, Unreachable) and last_error.text
            else str(error)
        )
        sys.exit(f"error: {escape_control_characters(' '.join(cause.split()))}")
