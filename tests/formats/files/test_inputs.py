import gzip
import io
import lzma

import pytest
import xlsxwriter

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.compression import UNLIMITED_EXPANSION_BYTES
from stream_coreset.formats.files.options import ColumnRoles
from stream_coreset.schema.filters import parse_filters
from tests.support.files import encode_parquet, encode_zip, read_rows, write_file


@pytest.fixture
def lake(tmp_path):
    for index, city in enumerate(["Oslo", "S%C3%A3o Paulo", "__HIVE_DEFAULT_PARTITION__"]):
        for part in range(2):
            path = tmp_path / "lake" / f"year={2020 + index}" / f"city={city}" / f"part-{part}.parquet"
            write_file(path, encode_parquet({"x": [2 * index + part], "y": [0.5]}))
    write_file(tmp_path / "lake" / "_SUCCESS", "")
    write_file(tmp_path / "lake" / ".part-0.parquet.crc", "x")
    return tmp_path / "lake"


def test_partition_keys_are_columns(lake):
    assert read_rows(lake, columns=["x", "year"]).points == [[x, 2020 + x // 2] for x in range(6)]
    result = read_rows(lake, roles=ColumnRoles(group_by="city", filters=parse_filters("year<2022")))
    assert result.groups == ["Oslo", "Oslo", "São Paulo", "São Paulo"]


def test_a_file_that_several_arguments_name_is_read_once(lake):
    result = read_rows(lake / "**" / "part-1.parquet", lake, columns=["x"])
    assert result.points == [[1], [3], [5], [0], [2], [4]]


def test_files_may_differ_in_format_column_order_and_case_and_may_be_empty(tmp_path):
    paths = [
        write_file(tmp_path / "0.csv", "x,y\n"),
        write_file(tmp_path / "1.csv", "x,y\n1,2\n"),
        write_file(tmp_path / "2.csv", "Y;extra;X\n4,5;a;3\n"),
        write_file(tmp_path / "3.parquet", encode_parquet({"y": [6], "x": [5]})),
    ]
    assert read_rows(*paths).points == [[1, 2], [3, 4.5], [5, 6]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"PAR1 damaged", "cannot be read as Parquet"), (encode_parquet({"z": [1]}), "no column 'x'")],
)
def test_a_bad_file_is_named(lake, content, cause):
    write_file(lake / "year=2021" / "bad.parquet", content)
    with pytest.raises(InvalidInput, match=rf"year=2021/bad\.parquet: .*{cause}"):
        read_rows(lake, columns=["x"])


def test_a_table_format_with_superseded_files_is_refused(lake):
    write_file(lake / "_delta_log" / "0.json", "{}")
    with pytest.raises(InvalidInput, match="superseded rows"):
        read_rows(lake)


@pytest.fixture(scope="module")
def repetitive_csv():
    return b"1,2\n" * (UNLIMITED_EXPANSION_BYTES // 4 + 1000)


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        lambda content: lzma.compress(content, preset=0),
        lambda content: encode_zip({"a.csv": content}),
        lambda content: encode_zip({"xl/workbook.xml": content}),
        lambda content: encode_zip({"a.csv.gz": gzip.compress(content)}),
    ],
    ids=["gzip", "xz", "zip", "xlsx", "gzip in zip"],
)
def test_a_decompression_bomb_is_refused_before_parsing(read_file, repetitive_csv, compress, monkeypatch):
    monkeypatch.setattr("polars.read_csv", None)
    with pytest.raises(InvalidInput, match=r"over 64 MiB and over 200 times.*--max-expansion"):
        read_file("bomb", compress(repetitive_csv))


def test_a_sheet_with_a_huge_bounding_box_is_refused(read_file):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("CA1000000", 1)
    with pytest.raises(InvalidInput, match="MiB of memory"):
        read_file("sparse.xlsx", file.getvalue())
