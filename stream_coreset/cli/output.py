"""Terminal output: results go to standard output, and progress and notes to standard error."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from stream_coreset.formats.files.writing import report_write_errors
from stream_coreset.formatting import escape_control_characters


class _ResultConsole(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        with report_write_errors("standard output"):
            super().print(*objects, **options)


# Markup is off because names from users' files and topics pass through here.
console = _ResultConsole(markup=False, highlight=False, emoji=False)
error_console = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def print_note(text: str) -> None:
    error_console.print(escape_control_characters(text))


def print_json(value: object) -> None:
    """Print one line of JSON in UTF-8, whatever the locale, and flush it."""
    from stream_coreset.queries.responses import JSON

    with report_write_errors("standard output"):
        sys.stdout.buffer.write(JSON.encode(value) + b"\n")
        sys.stdout.buffer.flush()


def create_progress_bar() -> Progress:
    """Create a transient bar that counts points. It is shown only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f} points"),
        TimeElapsedColumn(),
        console=error_console,
        transient=True,
        disable=not error_console.is_terminal,
    )


def show_spinner(description: str) -> AbstractContextManager[object]:
    """Show a spinner, only on a terminal."""
    return error_console.status(description) if error_console.is_terminal else nullcontext()
