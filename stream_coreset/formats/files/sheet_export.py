"""A script that exports one sheet of a workbook as CSV, under a memory limit. It prints a JSON result."""

import csv
import json
import resource
import sys
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

# A sheet with fewer cells than this share of the largest sheet holds notes or a summary.
_MIN_TABLE_SHARE = 0.2


def export_sheet(path: Path, sheet_name: str | None, target: Path) -> dict[str, Any]:
    """Write a sheet to `target`, and return either `notes` or an `error`."""
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    notes = []
    if sheet_name is None:
        sizes = {name: _measure_table(workbook.get_sheet_by_name(name)) for name in names}
        tables = [
            name for name in names if sizes[name] and sizes[name] >= _MIN_TABLE_SHARE * max(sizes.values())
        ]
        if len(tables) != 1:
            return {
                "error": f"it has the tables {tables!r:.300}; pass --sheet" if tables else "it has no rows"
            }
        sheet_name, notes = tables[0], [f"read the sheet {tables[0]!r} of {len(names)}"] * (len(names) > 1)
    elif sheet_name not in workbook.sheet_names:
        return {"error": f"it has no sheet {sheet_name!r}, only {workbook.sheet_names!r:.300}"}
    sheet = workbook.get_sheet_by_name(sheet_name)
    with target.open("w", encoding="utf-8", errors="replace", newline="") as output:
        rows = sheet.iter_rows() if sheet.height else ()
        csv.writer(output, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    return {"notes": notes}


def _measure_table(sheet: Any) -> float:
    """Return the number of cells, discounted if the first rows hold no number."""
    if not sheet.height:
        return 0
    has_numbers = any(
        isinstance(cell, int | float) for row in islice(sheet.iter_rows(), 1000) for cell in row
    )
    return float(sheet.height * sheet.width * (1 if has_numbers else 0.1))


def _format_cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, date) else value


def run_script() -> None:
    """Export the sheet that the JSON argument describes."""
    path, sheet_name, target, memory_limit = json.loads(sys.argv[1])
    with suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        result = export_sheet(Path(path), sheet_name, Path(target))
    except CalamineError as error:
        result = {"error": f"it cannot be read as a workbook: {error}"}
    except OSError as error:
        result = {"error": f"its sheet cannot be copied to {target}: {error.strerror or error}"}
    print(json.dumps(result))


if __name__ == "__main__":
    run_script()
