"""`erase` on a summary file."""

from collections.abc import Sequence
from pathlib import Path

import typer

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.writing import write_atomically
from stream_coreset.formatting import escape_control_characters

_MAX_SHOWN_IDS = 10


def erase_summary_file(
    path: Path, ids: Sequence[int | str] | None, group: str | None, where: Sequence[str] | None, yes: bool
) -> None:
    """Show what would be erased from `path`, ask unless `yes`, and replace the file atomically."""
    from stream_coreset.service.lifecycle.file_erasure import erase_from_file

    data = _read_file(path)
    content, result, count = erase_from_file(data, str(path), ids or None, group, where or None)
    print(
        f"{path}: {result.row_count:,} kept row(s) match{format_id_preview(result.ids)}. "
        f"The count goes from {count + result.removed_count:,} to {count:,}."
    )
    if not yes:
        typer.confirm(f"Erase them from {path}? This cannot be undone", abort=True)
    if _read_file(path) != data:
        raise InvalidInput(f"{path} changed while the command ran, so nothing was erased: run it again")
    write_atomically(path, content)
    print(f"Erased from {path}. Copies of the file, and solutions saved from it, are not changed.")


def format_id_preview(ids: Sequence[int | str]) -> str:
    """Return the first ids in parentheses, or nothing if there are none."""
    shown = [escape_control_characters(str(value)) for value in ids[:_MAX_SHOWN_IDS]]
    return f" (ids {', '.join(shown)}{', ...' if len(ids) > len(shown) else ''})" if ids else ""


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
