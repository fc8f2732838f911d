"""Excel and OpenDocument workbooks. One sheet is exported as CSV, and read as such."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from stream_coreset.formats.files import compression
from stream_coreset.formats.files.delimited import DelimitedReader
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import DEFAULT_MAX_EXPANSION, ReadOptions
from stream_coreset.formats.files.reader import TableReader, UnreadableFileError

_MIN_MEMORY_BYTES = 1 << 30


def open_reader(file: InputFile, options: ReadOptions) -> TableReader:
    """Open the sheet that `options` names, or else the only sheet that holds a table."""
    path = file.extract_content()
    with path.open("rb") as stream:
        if stream.read(len(compression.ZIP_MAGIC)) == compression.ZIP_MAGIC:
            compression.list_zip_members(path, options.max_expansion)
    # calamine allocates a sheet's whole bounding box and aborts if it cannot, so it runs in a child process.
    memory_limit = max(_MIN_MEMORY_BYTES * options.max_expansion // DEFAULT_MAX_EXPANSION, _MIN_MEMORY_BYTES)
    memory_limit += 50 * path.stat().st_size
    target, script = file.create_temporary_path(".csv"), Path(__file__).with_name("sheet_export.py")
    arguments = json.dumps([str(path), options.sheet, str(target), memory_limit])
    process = subprocess.run([sys.executable, "-P", script, arguments], capture_output=True, check=False)
    if process.returncode:
        raise UnreadableFileError(
            f"the workbook needs more than the limit of {memory_limit >> 20:,} MiB of memory; save its sheet "
            "as CSV, or raise --max-expansion if you trust the file"
        )
    result = json.loads(process.stdout)
    if "error" in result:
        raise UnreadableFileError(result["error"])
    reader = DelimitedReader(file.with_content(target), replace(options, delimiter=",", encoding="utf-8"))
    reader.layout_notes += result["notes"]
    return reader
