"""Format results, and write them to docs/ between `<!-- SECTION -->` and `<!-- end -->` markers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from tabulate import tabulate

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
_LABEL_COLUMNS = ("set", "k", "case", "reached")


def format_cells(cells: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    """Return a Markdown table of cells that are already formatted."""
    return tabulate(cells, headers, "github", disable_numparse=True)


def format_table(rows: list[dict], formats: Mapping[str, str] | str, add_mean: bool = False) -> str:
    """Return a Markdown table of the label columns of `rows`, followed by the columns in `formats`.

    `formats` is a format specification by column, or one for all columns. `add_mean` appends each
    column's geometric mean over the rows that have a value.
    """
    if isinstance(formats, str):
        formats = {name: formats for name in rows[0] if name not in _LABEL_COLUMNS}
    if add_mean:
        columns = {name: [row[name] for row in rows if row.get(name) is not None] for name in formats}
        means = {
            name: geometric_mean(values) for name, values in columns.items() if min(values, default=0) > 0
        }
        rows = [*rows, {next(iter(rows[0])): "**geometric mean**", **means}]
    headers = [*(name for name in rows[0] if name not in formats and name in _LABEL_COLUMNS), *formats]
    cells = [
        ["–" if row.get(name) is None else format(row[name], formats.get(name, "")) for name in headers]
        for row in rows
    ]
    return format_cells(cells, headers)


def publish_section(page: str, section: str, text: str, update_docs: bool = True) -> None:
    """Print `text`, and with `update_docs` replace that section of docs/`page` with it."""
    print(f"\n{section}\n{text}", flush=True)
    if update_docs:
        path, pattern = DOCS / page, rf"(<!-- {section} -->\n).*?(<!-- end -->)"
        updated, match_count = re.subn(
            pattern, lambda match: f"{match[1]}{text}\n{match[2]}", path.read_text("utf-8"), flags=re.S
        )
        if match_count != 1:
            raise SystemExit(f"{page} must have one section marked {section!r}, but has {match_count}")
        path.write_text(updated, "utf-8")


def publish_table(
    page: str,
    section: str,
    rows: list[dict],
    formats: Mapping[str, str] | str,
    *,
    add_mean: bool = False,
    update_docs: bool = True,
) -> None:
    publish_section(page, section, format_table(rows, formats, add_mean), update_docs)


def publish_columns(
    page: str, section: str, columns: Mapping[str, Mapping[str, str]], update_docs: bool = True
) -> None:
    """Publish a table of milliseconds from its formatted cells, by column title and then row name."""
    names = next(iter(columns.values()), ())
    cells = [[name, *(column[name] for column in columns.values())] for name in names]
    publish_section(page, section, format_cells(cells, ["ms", *columns]), update_docs)


def save_figure(figure: Any, name: str) -> None:
    (DOCS / "plots").mkdir(exist_ok=True)
    figure.savefig(DOCS / "plots" / f"{name}.png", dpi=80, bbox_inches="tight")
