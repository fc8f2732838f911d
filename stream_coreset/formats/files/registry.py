"""The file formats. A new format is a reader module and one entry here."""

from importlib import import_module
from typing import NamedTuple

from stream_coreset.formats.files.compression import ZIP_MAGIC, list_zip_members
from stream_coreset.formats.files.inputs import InputFile, is_workbook_archive
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import TableReader, UnreadableFileError


class FileFormat(NamedTuple):
    """`module` has a function `open_reader(file, options)`. `magic` lists the format's leading bytes."""

    module: str
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()


_WORKBOOK = FileFormat("workbook", (".xlsx", ".xlsm", ".xlsb", ".ods"), (b"\xd0\xcf\x11\xe0",))
_NUMPY = FileFormat("numpy_arrays", (".npy", ".npz"), (b"\x93NUMPY",))
_JSON = FileFormat("json_lines", (".json", ".jsonl", ".ndjson", ".geojson", ".geojsonl"))
_DELIMITED = FileFormat("delimited", (".csv", ".tsv"))
FILE_FORMATS = (
    FileFormat("parquet", (".parquet", ".pq"), (b"PAR1",)),
    FileFormat("arrow_ipc", (".feather", ".arrow", ".arrows", ".ipc"), (b"ARROW1", b"\xff\xff\xff\xff")),
    _WORKBOOK,
    _NUMPY,
    _JSON,
    _DELIMITED,
)


def open_reader(file: InputFile, options: ReadOptions) -> TableReader:
    """Open `file` with the reader that its leading bytes select, or else its extension."""
    file.check_expansion()
    module = import_module(f"{__package__}.{_select_format(file).module}")
    reader: TableReader = module.open_reader(file, options)
    return reader


def _select_format(file: InputFile) -> FileFormat:
    head = file.read_head()
    if head[257:262] == b"ustar":
        raise UnreadableFileError("it is a tar archive; extract it, and pass the directory")
    if head.startswith(ZIP_MAGIC) and not file.is_compressed:
        return _WORKBOOK if is_workbook_archive(list_zip_members(file.path, file.max_expansion)) else _NUMPY
    by_magic = (entry for entry in FILE_FORMATS if head.startswith(entry.magic))
    by_suffix = (entry for entry in FILE_FORMATS if file.suffix in entry.suffixes)
    is_json = head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"{", b"["))
    return next(by_magic, None) or next(by_suffix, _JSON if is_json else _DELIMITED)
