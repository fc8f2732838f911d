import bz2
import csv
import gc
import gzip
import io
import json
import lzma
from pathlib import Path

import cramjam
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files import text
from stream_coreset.formats.files.centers import read_centers
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ReadOptions
from tests.support.files import (
    encode_json_lines,
    encode_npy,
    encode_npz,
    encode_parquet,
    encode_workbook,
    encode_zip,
    read_rows,
    write_file,
)

ROWS = [[1.5, -2.0], [3.0, 4000.25], [5.0, 6.0]]
RECORDS = [{"x": x, "y": y} for x, y in ROWS]
TABLE = pd.DataFrame(RECORDS)
CLEAN = "x,y\n1.5,-2\n3,4000.25\n5,6\n"
BODY = CLEAN[4:]
NAMED = "name,x,y\nCafé,1.5,-2\nb,3,4000.25\nc,5,6\n"
XY = {"columns": ["x", "y"]}
SPARK_VECTORS = [
    {"type": 0, "size": 2, "indices": [0, 1], "values": ROWS[0]},
    *({"type": 1, "size": None, "indices": None, "values": row} for row in ROWS[1:]),
]
FEATURES = [
    {"type": "Feature", "geometry": {"type": "Point", "coordinates": [y, x]}, "properties": None}
    for x, y in ROWS
]

# By file name: the content, the read options, and a part of the expected note.
EQUIVALENT_FILES = {
    "clean.csv": (CLEAN, {}, ""),
    "it's [odd]*.csv": (CLEAN, {}, ""),
    "no-header.data": (BODY, {}, ""),
    "tabs.tsv": (CLEAN.replace(",", "\t"), {}, ""),
    "excel.csv": ("\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"), {}, ""),
    "declared.csv": ("sep=;\n" + CLEAN.replace(",", ";"), {}, "skipped 1 title"),
    "mixed-line-ends.csv": (CLEAN.replace("\n", "\r\n", 2), {}, ""),
    "old-mac.csv": (CLEAN.replace("\n", "\r"), {}, ""),
    "empty-rows.csv": (CLEAN.replace("\n3", "\n\n  \n,\n3"), {}, "skipped 1 empty"),
    "trailing-delimiter.csv": (CLEAN.replace("\n", ",\n"), {}, ""),
    "trailing-delimiter-in-rows.csv": ("x,y\n" + BODY.replace("\n", ",\n"), {}, ""),
    "title.csv": ("Rides\n\n" + CLEAN, {}, "skipped 1 title"),
    "padded-title.csv": ("Rides,\n,\n" + CLEAN, {}, "skipped 2 title"),
    "wide-title.csv": ("Rides,May\n" + CLEAN, XY, "skipped 1 title"),
    "skipped-title.csv": ("7,8\n" + CLEAN, {"skip": 1}, ""),
    "metadata.csv": ("Rows,3,\nUser,Ada,\n" + NAMED, XY, "skipped 2 title"),
    "comments.csv": ("# logger, v2\n#units\n" + CLEAN.replace("\n3", "\n# a, b\n3"), XY, "skipped 2 title"),
    "commented-header.txt": ("# " + CLEAN.replace(",", " "), XY, ""),
    "units.csv": ("x,y\nm,km/h\n" + BODY, XY, "skipped 1 title"),
    "two-row-header.csv": (
        "n,a,b\n,v,v\nr,1.5,-2\ns,3,4000.25\nt,5,6\n",
        {"columns": ["a v", "b v"]},
        "skipped",
    ),
    "years.csv": (NAMED.replace("x,y", "2022,2023"), {"columns": ["2022", "2023"]}, ""),
    "footnote.csv": (CLEAN + "Source: the city\n", {}, "footnotes (data row 4)"),
    "german.csv": (CLEAN.replace(",", ";").replace(".", ","), {}, ""),
    "german-no-header.csv": (BODY.replace(",", ";").replace(".", ","), {}, ""),
    "german-thousands.csv": ("x;y\n1,5;-2\n3;4.000,25\n5;6\n", {}, ""),
    "french-thousands.csv": ("x;y\n1,5;-2\n3;4\u202f000,25\n5;6\n", {}, ""),
    "swiss-thousands.csv": ("x;y\n1.5;-2\n3;4'000.25\n5;6\n", {}, ""),
    "accounting.csv": ('x,y\n1.5%,($2.00)\n3%,"$4,000.25"\n5%,$6.00\n', {}, ""),
    "euros.csv": ("x;y\n1,5 kg;−2,00 €\n3 kg;4.000,25 €\n5 kg;6,00 €\n", {}, ""),
    "spaces.txt": (BODY.replace(",", " "), {}, ""),
    "aligned.txt": (
        "city        x        y\nNew York  1.5       -2\nOslo        3  4000.25\nRome        5        6\n",
        XY,
        "",
    ),
    "r-table.txt": ('"x" "y"\n"1" 1.5 -2\n"2" 3 4000.25\n"3" 5 6\n', {}, "'column0'"),
    "r-row-names.csv": ("x,y\n0,1.5,-2\n1,3,4000.25\n2,5,6\n", {}, "'column0'"),
    "pandas-index.csv": (TABLE.to_csv(), {}, "'column0'"),
    "pandas-numbered.csv": (pd.DataFrame(ROWS).to_csv(), {}, "'column0'"),
    "numbered.csv": ("0,1\n" + BODY, {"header": True}, ""),
    "utf-16.csv": (NAMED.encode("utf-16"), XY, ""),
    "utf-16-no-bom.csv": (NAMED.encode("utf-16-le"), XY, ""),
    "windows.csv": (NAMED.replace("x", "größe").encode("cp1252"), {"columns": ["größe", "y"]}, "1252"),
    "cyrillic.csv": (
        CLEAN.replace("x", "ж").encode("cp1251"),
        {"encoding": "cp1251", "columns": ["ж", "y"]},
        "",
    ),
    "text.csv": ('n,x,d,y\n"a,b",1.5,1.2.2024,-2\nc,3,2.2.2024,4000.25\nd,5,3.2.2024,6\n', {}, "'n', 'd'"),
    "unused-ambiguous.csv": ("x;y;n;d\n1.5;-2;1,234;1/2/24\n3;4000.25;5;1/3/24\n5;6;6;1/4/24\n", XY, ""),
    "selected.csv": ("y,z,x\n-2,0,1.5\n4000.25,,3\n6,0,5\n", XY, ""),
    "capitals.csv": (CLEAN.upper(), XY, ""),
    "words.tsv": (CLEAN.replace("x,", "Unit Price ,"), {"columns": ["unit_price", "y"]}, ""),
    "nul-in-text.csv": (NAMED.replace("é", "\0"), XY, ""),
    "both-cases.csv": ("x,X,y\n0,1.5,-2\n0,3,4000.25\n0,5,6\n", {"columns": ["X", "y"]}, ""),
    "padded.csv": (CLEAN.replace(",", " , ").rstrip(), XY, ""),
    "inches.csv": ('x,n,y\n1.5,5" disk,-2\n3,b,4000.25\n5,c,6\n', {}, "'n'"),
    "line-breaks.csv": ('x,"long\nname",y\n1.5,"a\n# ""b""",-2\n3,b,4000.25\n5,c,6\n', {}, "long"),
    "numbered-rows.csv": ("ID,x,y\n7,1.5,-2\n8,3,4000.25\n9,5,6\n", {}, "'ID'"),
    "a-number-among-words.csv": ("n,x,y\n1984,1.5,-2\nEmma,3,4000.25\nIt,5,6\n", {}, "'n'"),
    "vector-as-text.csv": (
        pd.DataFrame({"n": list("abc"), "v": ROWS}).to_csv(index=False),
        {"columns": ["v"]},
        "",
    ),
    "a.csv.gz": (gzip.compress(CLEAN.encode()), {}, ""),
    "a.csv.bz2": (bz2.compress(CLEAN.encode()), {}, ""),
    "a.csv.xz": (lzma.compress(CLEAN.encode()), {}, ""),
    "a.csv.zst": (bytes(cramjam.zstd.compress(CLEAN.encode())), {}, ""),
    "a.zip": (encode_zip({"a.csv": CLEAN, "README.txt": "text", "__MACOSX/._a.csv": "x"}), {}, ""),
    "parts.zip": (encode_zip({"1.csv": CLEAN[:-4], "2.jsonl": encode_json_lines(RECORDS[2:])}), {}, ""),
    "a.parquet.gz": (gzip.compress(encode_parquet(RECORDS)), {}, ""),
    "book.xlsx": (
        encode_workbook(
            Notes=[["Read me"]], Data=[[], ["", "Rides"], ["", "x", "y"], *(["", *row] for row in ROWS)]
        ),
        XY,
        "'Data'",
    ),
    "sheets.xlsx": (encode_workbook(A=[[0, 0]] * 3, B=ROWS), {"sheet": "B"}, ""),
    "a.feather": (pl.DataFrame(RECORDS).write_ipc(None, compression="zstd").getvalue(), {}, ""),
    "a.arrows": (pl.DataFrame(RECORDS).write_ipc_stream(None).getvalue(), {}, ""),
    "arrays.jsonl": (encode_json_lines(ROWS), {}, ""),
    "nested.jsonl": (encode_json_lines({"at": {"x": x}, "n": "a", "y": y} for x, y in ROWS), {}, "'n'"),
    "key-order.jsonl": ('{"x":1.5,"y":-2}\n{"y":4000.25,"x":3}\n\n{"x":5,"y":6}', {}, ""),
    "quoted.jsonl": (encode_json_lines({"x": str(x), "y": f"${y:,}"} for x, y in ROWS), {}, ""),
    "embedding.jsonl": (encode_json_lines({"id": 7, "v": row} for row in ROWS), {"columns": ["v"]}, ""),
    "items.jsonl": (encode_json_lines({"v": [y, 0, x]} for x, y in ROWS), {"columns": ["v[2]", "v[0]"]}, ""),
    "patterns.jsonl": (encode_json_lines({"*": {"^.*$": x}, "^a$": y, "b": "c"} for x, y in ROWS), {}, "'b'"),
    "spark.json": (encode_json_lines({"v": vector} for vector in SPARK_VECTORS), {}, ""),
    "table.json": (json.dumps(ROWS, indent=2), {}, ""),
    "lines.json": (encode_json_lines(ROWS), {}, ""),
    "wrapped.json": (json.dumps({"count": 3, "result": {"items": RECORDS}}), {}, ""),
    "two-arrays.json": (json.dumps({"a": [{"x": 0}], "b": RECORDS}), {"array": "b"}, "'b'"),
    "lists.json": (json.dumps(TABLE.to_dict("list")), {}, ""),
    **{
        f"pandas-{orient}.json": (TABLE.to_json(orient=orient), XY, "")
        for orient in ("columns", "index", "split")
    },
    "pandas-table.json": (TABLE.to_json(orient="table"), XY, "'data'"),
    "points.geojson": (json.dumps({"type": "FeatureCollection", "features": FEATURES}), {}, ""),
    "features.geojsonl": (encode_json_lines(FEATURES), {}, ""),
    "it's [odd]*.parquet": (encode_parquet([r | {"zip": "1"} for r in RECORDS]), {}, "'zip'"),
    "part-00000": (encode_parquet(RECORDS), {}, ""),
    "lists.parquet": (encode_parquet({"v": ROWS}), {}, ""),
    "arrays.parquet": (encode_parquet({"v": ROWS}, schema={"v": pl.Array(pl.Float32, 2)}), {}, ""),
    "structs.parquet": (encode_parquet({"n": [1, 2, 3], "at": RECORDS}), {"columns": ["at"]}, ""),
    "spark.parquet": (encode_parquet({"v": SPARK_VECTORS}), {}, ""),
    "named.npz": (encode_npz(points=ROWS, columns=["x", "y"]), XY, ""),
    "array.npy": (encode_npy(np.asfortranarray(ROWS, ">f4")), {}, ""),
    "columns.npy": (encode_npy(np.array(ROWS)[:, ::-1]), {"columns": ["column1", "column0"]}, ""),
    "one-table.npz": (encode_npz(points=ROWS, names=["x", "y"]), {}, "left out 'names'"),
    "two-tables.npz": (encode_npz(a=[[0]], b=ROWS), {"array": "b"}, "left out 'a'"),
}

REFUSED_FILES = {
    "stray.csv": (CLEAN.replace("4000.25", "ten"), "row 2 has a value in 'y' that is not a number: 'ten'"),
    "spreadsheet-error.csv": (CLEAN.replace("3,", "#DIV/0!,"), "row 2 has no value in 'x'"),
    "empty-cell.csv": (CLEAN.replace("3,", ","), "row 2 has no value in 'x'"),
    "huge.csv": (CLEAN.replace("3,", "1e200,"), "row 2 has a value beyond"),
    "stray-in-first-row.csv": ("1,x\n3,4\n5,6\n", "--header or --no-header"),
    "numbered.csv": ("0,1\n" + BODY, "--header or --no-header"),
    "thousands-or-decimals.csv": ("x;y\n197;2\n1.234;3\n", "'1.234'.*--decimal-comma or --decimal-point"),
    "two-marks.csv": ("x;y\n1,5;2\n2,5;2\n1.25;3\n", "row 3, column 'x': '1.25' does not use"),
    "long-row.csv": ("x,y\n" + "1,2\n" * 199 + "1,2,3\n", "row 200 has 3 columns, not 2"),
    "short-aligned-row.txt": ("1 2 3\n4 5 6\n7   8\n1 2 3\n", "row 3 has fewer than 3"),
    "open-quote.csv": ("x,n\n" + "1,a\n" * 99 + '1,"a\n2,b\n', "row 100 has an unpaired quote"),
    "words.csv": ("a,b\nc,d\n", "none of its columns holds numbers"),
    "empty.csv": ("", "no rows"),
    "header-only.csv": ("x,y\n", "no rows"),
    "binary.csv": (np.random.default_rng(0).bytes(2000), "neither text nor"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-9], "cannot be decompressed"),
    "short.jsonl": (encode_json_lines([[1, 2], [3]]), "row 2 has no value in 'column1'"),
    "long-late.jsonl": (encode_json_lines([[1, 2]] * 6000 + [[1, 2, 3]]), "row 6,001 has 3 values"),
    "broken.jsonl": ("[1, 2]\n[3, \n", "row 2 is not one JSON value"),
    "two-arrays.json": (json.dumps({"a": RECORDS, "b": RECORDS}), "'a', 'b'; pass --array"),
    "sheets.xlsx": (encode_workbook(A=ROWS, B=ROWS), "pass --sheet"),
    "damaged.xlsx": (b"PK", "cannot be read as a workbook"),
    "cut.parquet": (encode_parquet({"v": ROWS})[:-9], "cannot be read as Parquet"),
    "flat.npy": (encode_npy([1.0, 2.0]), r"shape is \(2,\)"),
    "complex.npy": (encode_npy([[1j]]), "not real numbers"),
    "nan.npy": (encode_npy([[1, 2], [3, np.nan]]), "row 2 has a value that is NaN, in column 'column1'"),
    "pickled.npy": (encode_npy(np.array([[{}]], object)), "cannot be read as a NumPy file"),
    "cut.npy": (encode_npy(ROWS)[:-8], "cannot be read as a NumPy file"),
    "text.npz": (CLEAN, "cannot be read as a NumPy file"),
    "two-tables.npz": (encode_npz(a=ROWS, b=ROWS), "--array"),
    "sparse.npz": (encode_npz(format="csr", shape=[1, 1], data=[1], indices=[0], indptr=[0, 1]), "load_npz"),
    "bfloat16.npy": (encode_npy(np.zeros((2, 2), "V2")), "save them as float16 or float32"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_points_and_report_what_was_left_out(read_file, name):
    content, options, note = EQUIVALENT_FILES[name]
    result = read_file(name, content, **options)
    assert result.points == ROWS
    assert note in result.notes if note else result.notes == ""


@pytest.mark.parametrize("name", REFUSED_FILES)
def test_an_invalid_or_ambiguous_file_is_refused_with_its_name_and_the_cause(read_file, name):
    content, cause = REFUSED_FILES[name]
    with pytest.raises(InvalidInput, match=rf"{name}: .*{cause}"):
        read_file(name, content)


def test_an_unknown_column_error_lists_the_columns(read_file):
    with pytest.raises(InvalidInput, match="no column 'z'; its columns are 'x', 'y'"):
        read_file("a.csv", CLEAN, columns=["z"])


@pytest.mark.parametrize(
    "expression", ["map {'k': 'v'}", "'POINT (1 2)'::GEOMETRY", "'a'::BLOB", "[{'a': 1}]", "[1]::VARIANT"]
)
def test_an_unused_parquet_column_of_any_type_is_ignored(tmp_path, expression):
    path = tmp_path / "a.parquet"
    query = f"SELECT *, {expression} AS other FROM (VALUES (1.5, -2), (3, 4000.25), (5, 6)) AS t(x, y)"
    duckdb.sql(f"COPY ({query}) TO '{path}' (GEOPARQUET_VERSION 'NONE')")
    assert read_rows(path).points == read_rows(path, **XY).points == ROWS


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1252", ["Tromsø", "Bodø", "£5 ½"]),
        ("cp1252", ["Genève", "Zürich", "A Coruña"]),
        ("cp1252", ["£5", "£7", "£9"]),
        ("cp1251", ["Москва", "Казань", "Омск"]),
        ("cp1253", ["Αθήνα", "Πάτρα", "Βόλος"]),
        ("cp932", ["東京", "大阪", "名古屋"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("cp949", ["서울", "부산", "대구"]),
    ],
)
def test_the_code_page_that_excel_used_is_detected(tmp_path, encoding, cities):
    content = "x,city\n" + "".join(f"{row / 7:.4f},{cities[row % 3]}\n" for row in range(300))
    (path := tmp_path / "a.csv").write_bytes(content.encode(encoding))
    blocks = text.TextFile(InputFile(path, "a.csv", tmp_path), None).read_blocks()
    assert b"".join(blocks).decode() == content


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1250", ["Plzeň", "Třebíč", "Děčín"]),
        ("cp1254", ["Muğla", "Eskişehir", "Diyarbakır"]),  # noqa: RUF001
    ],
)
def test_a_latin_code_page_other_than_windows_1252_is_refused_with_the_option_that_reads_it(
    tmp_path, encoding, cities
):
    content = "x,city\n" + "".join(f"{row / 7:.4f},{cities[row % 3]}\n" for row in range(300))
    (path := tmp_path / "a.csv").write_bytes(content.encode(encoding))
    with pytest.raises(InvalidInput, match=f"pass --encoding {encoding} to read '{cities[0]}'"):
        list(text.TextFile(InputFile(path, "a.csv", tmp_path), None).read_blocks())
    blocks = text.TextFile(InputFile(path, "a.csv", tmp_path), encoding).read_blocks()
    assert b"".join(blocks).decode() == content


def test_packed_bits_are_unpacked(read_file):
    bits = np.random.default_rng(0).integers(2, size=(5, 24))
    assert read_file("a.npy", encode_npy(np.packbits(bits, axis=1)), packed_bits=True).points == bits.tolist()


def test_a_json_field_that_first_appears_late_is_a_column(read_file):
    content = encode_json_lines([{"x": 1}] * 6000 + [{"x": 2, "late": {"y": 3}}] * 5)
    assert read_file("a.jsonl", content, columns=["x", "late.y"]).points == [[2, 3]] * 5
    with pytest.raises(InvalidInput, match=r"no value in 'late\.y'"):
        read_file("a.jsonl", content)


def test_a_long_file_keeps_every_digit_in_order_and_its_last_cell_is_checked(read_file):
    points = 1e9 + np.random.default_rng(0).normal(size=(1_000, 8))
    rows = "".join(",".join(map(repr, row)) + ',"two\nlines"\n' for row in points.tolist()) * 60
    result = read_file("long.csv", (rows + "1,2,3,4,5,6,7,x,é\n").encode("cp1252"))
    assert len(rows) > text.BLOCK_BYTES
    assert np.array_equal(result.points, np.tile(points, (60, 1)))
    assert "row 60,001 has a value in 'column7' that is not a number: 'x'" in result.notes


@given(st.lists(st.text('a,"\n é', max_size=5), max_size=30), st.integers(1, 40))
@settings(max_examples=100, derandomize=True, deadline=None)
def test_blocks_end_only_between_rows(tmp_path_factory, cells, size):
    rows = [[str(number), cell] for number, cell in enumerate(cells)]
    with (path := tmp_path_factory.getbasetemp() / "rows.csv").open("w", encoding="utf-16") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    blocks = text.TextFile(InputFile(path, "rows.csv", path.parent), "utf-16").read_blocks(
        size, is_quoted=True
    )
    assert [row for block in blocks for row in csv.reader(io.StringIO(block.decode()), strict=True)] == rows


@pytest.mark.parametrize(
    "name",
    [
        "clean.csv",
        "a.csv.xz",
        "a.zip",
        "arrays.jsonl",
        "wrapped.json",
        "lists.parquet",
        "array.npy",
        "named.npz",
    ],
)
def test_standard_input_takes_every_format(monkeypatch, name):
    content = EQUIVALENT_FILES[name][0]
    piped = io.BytesIO(content.encode() if isinstance(content, str) else content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    assert read_rows(Path("-")).points == ROWS


@pytest.mark.parametrize("name", ["clean.csv", "nested.jsonl", "structs.parquet", "array.npy"])
def test_frames_are_freed_without_the_garbage_collector(read_file, name):
    def count_frames() -> int:
        return sum(type(value) is pl.DataFrame for value in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        initial_count = count_frames()
        read_file(name, EQUIVALENT_FILES[name][0])
        assert count_frames() <= initial_count
    finally:
        gc.enable()


@pytest.mark.parametrize("key", [None, "fields", "columns"])
def test_centres_may_be_a_json_list_or_a_saved_response(tmp_path, key):
    content = {"count": 9, "centers": ROWS, key: ["x", "y"]} if key else ROWS
    centers, columns, _ = read_centers(
        write_file(tmp_path / "centres.json", json.dumps(content)), ReadOptions()
    )
    assert (centers.tolist(), columns) == (ROWS, ["x", "y"] if key else ["column0", "column1"])


def test_no_centre_is_skipped(tmp_path):
    path = write_file(tmp_path / "centres.csv", "x,y\n" + "1,2\n" * 20 + "3,?\n")
    with pytest.raises(InvalidInput, match=r"no centre may be left out.*row 21"):
        read_centers(path, ReadOptions())


def test_a_row_with_a_nul_byte_does_not_stop_delimiter_detection(read_file):
    assert read_file("a.csv", "x;y;note\n1,5;2;a\0\n3,5;4;b\n", **XY).points == [[1.5, 2], [3.5, 4]]
