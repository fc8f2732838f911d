"""Resolve a query command's NAME argument to a running stream or to a summary file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_coreset.errors import InvalidInput
from stream_coreset.storage.envelope import is_envelope_file

if TYPE_CHECKING:
    from stream_coreset.client import Client
    from stream_coreset.kafka.connection import Connection

SourceArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The stream's name, by default its topic's; or a summary file.")
]


def is_summary_file(name: str) -> bool:
    """Return whether `name` means a file rather than a stream.

    A stream's name has no path separator. An unrelated file with no suffix does not shadow a stream.
    """
    path = Path(name)
    if os.sep in name or (os.altsep and os.altsep in name):
        return True
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it accepts any string
        return False
    return is_envelope_file(path) or bool(path.suffix)


def open_client(name: str, connection: "Connection", timeout: float = 30) -> "Client":
    """Return a client for the stream or the summary file `name`. A file needs no broker."""
    if not is_summary_file(name):
        from stream_coreset.client import Client

        return Client(connection, name, timeout=timeout)
    if not Path(name).exists():
        raise InvalidInput(f"{name}: no such summary file; a stream's name has only letters, digits and ._-")

    from stream_coreset.cli.compilation_notice import register_compilation_notice
    from stream_coreset.client.summary_file import SummaryFileClient

    register_compilation_notice()
    return SummaryFileClient(Path(name))
