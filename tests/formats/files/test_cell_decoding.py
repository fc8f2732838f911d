from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.options import ColumnRoles
from stream_coreset.schema.filters import parse_filters
from tests.support.files import encode_json_lines, encode_parquet, encode_workbook

NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
TIMES = [NOON + timedelta(hours=6 * index) for index in range(80)]
TIME_ROLE = ColumnRoles(time_field="t")
VALUES = np.random.default_rng(0).uniform(5, 50, (40, 2)).round(2)


def encode_csv(header: str, rows, delimiter: str = ",") -> str:
    lines = [header.split(","), *rows]
    return "".join(
        delimiter.join(f'"{c}"' if delimiter in str(c) else str(c) for c in row) + "\n" for row in lines
    )


@pytest.mark.parametrize("cell", ["", "?", "NA", "nan", "inf", "#N/A", "12kg", "5k", "x"])
@pytest.mark.parametrize("row", [0, 15, 199])
def test_an_invalid_cell_skips_its_row_and_never_its_column(read_file, cell, row):
    result = read_file("a.csv", "x,y\n" + "".join(f"{cell if i == row else i},1\n\n" for i in range(200)))
    assert result.columns == ["x", "y"]
    assert result.indices == [x for x, _ in result.points] == [i for i in range(200) if i != row]
    assert f"skipped 1 row(s); data row {row + 1} " in result.notes


@pytest.mark.parametrize("value", [None, "n/a", float("nan"), {"a": 1}])
def test_an_invalid_json_value_skips_its_row(read_file, value):
    records = [{"at": {"x": value if index == 5_500 else index}, "y": 1} for index in range(6_000)]
    result = read_file("a.jsonl", encode_json_lines(records), columns=["at.x", "y"])
    assert result.indices == [x for x, _ in result.points] == [*range(5_500), *range(5_501, 6_000)]


def test_many_missing_values_need_a_fill_value_or_explicit_columns(read_file):
    content = "x,y\n" + "1,2\n3,4\n5,\n" * 10
    with pytest.raises(InvalidInput, match=r"10 of 30 rows are unusable.*'y'.*--fill"):
        read_file("a.csv", content)
    assert len(read_file("a.csv", content, columns=["x", "y"]).points) == 20
    result = read_file("a.csv", content, roles=ColumnRoles(fill={"Y": 9}))
    assert (result.points[:3], result.report.filled_count) == ([[1, 2], [3, 4], [5, 9]], 10)


def test_columns_with_a_role_are_not_coordinates_and_filtered_rows_are_not_validated(read_file):
    content = "n,w,city,kind,x\n7,2.5, NA,1,10\n8,?,Oslo,2,ten\n9,0,Oslo,3,$30\n"
    roles = ColumnRoles("n", "w", group_by="city", filters=parse_filters(["kind=1", "kind=3"]))
    result = read_file("a.csv", content, roles=roles)
    assert (result.columns, result.report.filtered_count, result.indices) == (["x"], 1, [0, 2])
    assert (result.ids, result.weights, result.groups) == ([7, 9], [2.5, 0], ["NA", "Oslo"])


@pytest.mark.parametrize("ids", [[2**63 - 1, -5], ["007", "a"], ["1e3", str(2**63)]])
def test_ids_keep_their_exact_spelling(read_file, ids):
    roles = ColumnRoles(id_field="n")
    assert read_file("a.csv", encode_csv("n,x", [(i, 1) for i in ids]), roles=roles).ids == ids
    assert read_file("a.jsonl", encode_json_lines({"n": i, "x": 1} for i in ids), roles=roles).ids == ids


@pytest.mark.parametrize(
    ("cells", "delimiter", "options", "expected"),
    [
        (["197", "31.080"], ";", {}, [197, 31_080]),
        (["197", "31,080"], ";", {}, [197, 31_080]),
        (["1,234", "5"], ",", {}, [1_234, 5]),
        (["1,234", "5,678"], ";", {}, [1.234, 5.678]),
        (["1.234", "5.678"], ";", {}, [1.234, 5.678]),
        (["197", "1.234"], ";", {"decimal_comma": True}, [197, 1_234]),
        (["197", "1.234"], ";", {"decimal_comma": False}, [197, 1.234]),
        (["1.234.567", "1.234"], ";", {}, [1_234_567, 1_234]),
        (["1,23,456.5", "7-"], ",", {}, [123_456.5, -7]),
        (["1,5E+03", "２"], "\t", {}, [1_500, 2]),  # noqa: RUF001
        (["10.5°S", "3°N"], ",", {}, [-10.5, 3]),
    ],
)
def test_separators_are_decided_by_the_whole_column(read_file, cells, delimiter, options, expected):
    content = encode_csv("name,x", zip("ab", cells, strict=True), delimiter)
    assert read_file("a.csv", content, **options).points == [[value] for value in expected]


def test_a_single_column_of_decimal_commas_is_one_column(read_file):
    assert read_file("a.csv", "x\n1,5\n7,25\n3\n").points == [[1.5], [7.25], [3]]


def test_a_format_that_first_appears_after_the_sample_is_decoded(read_file):
    assert read_file("a.csv", "x;y\n" + "1;2\n" * 6000 + "1,5;$3\n").points[-1] == [1.5, 3]


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S UTC",
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%y %-I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %-d, %Y %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d/%b/%Y:%H:%M:%S +0000",
    ],
)
def test_date_formats_give_the_same_times(read_file, pattern):
    content = encode_csv("t,x", [(time.strftime(pattern), 1) for time in TIMES])
    assert read_file("a.csv", content, roles=TIME_ROLE).times == [time.timestamp() for time in TIMES]


def test_serials_workbook_dates_epochs_and_timestamps_give_the_same_times(read_file):
    seconds = [time.timestamp() for time in TIMES]
    zoned = pl.Series(TIMES).dt.convert_time_zone("Asia/Tokyo")
    files = {
        "serial.csv": encode_csv("t,x", [(25_569 + value / 86_400, 1) for value in seconds]),
        "micros.csv": encode_csv("t,x", [(int(value) * 10**6, 1) for value in seconds]),
        "a.xlsx": encode_workbook(A=[["t", "x"], *([time.replace(tzinfo=None), 1] for time in TIMES)]),
        "a.parquet": encode_parquet({"t": zoned, "x": [1] * len(TIMES)}),
    }
    for name, content in files.items():
        assert read_file(name, content, roles=TIME_ROLE).times == seconds, name
    with pytest.raises(InvalidInput, match="--time-unit us"):
        read_file("micros.csv", files["micros.csv"], roles=ColumnRoles(time_field="t", time_unit="ms"))


def test_the_order_of_day_and_month_is_never_guessed(read_file):
    content = "t,x\n01/03/2024 12:00,1\n"
    with pytest.raises(InvalidInput, match=r"'01/03/2024 12:00' could .* --day-first or --month-first"):
        read_file("a.csv", content, roles=TIME_ROLE)
    assert read_file("a.csv", content, roles=TIME_ROLE, day_first=True).times == [NOON.timestamp()]
    padded = "t,x,pad\n" + f"03/01/2024 12:00,1,{'a' * 1000}\n" * 9000 + "03/13/2024 12:00,1,a\n"
    assert read_file("a.csv", padded, roles=TIME_ROLE).times[0] == NOON.timestamp()


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([], [("Total", *VALUES.sum(axis=0).round(2))]),
        ([], [("Total", *VALUES.sum(axis=0).round()), ("Average", *VALUES.mean(axis=0).round(2))]),
        ([], [("Mean", *VALUES.mean(axis=0).round(1)), ("Max", *VALUES.max(axis=0)), ("Source: us", "", "")]),
        ([], [("Yhteensä", *VALUES.sum(axis=0).round(2))]),
        ([], [("", *VALUES.sum(axis=0).round(2))]),
        ([("Grand total", *VALUES.sum(axis=0).round(2))], []),
    ],
)
def test_totals_are_left_out_and_reported(read_file, above, below):
    result = read_file("a.csv", encode_csv("name,x,y", [*above, *(("a", *row) for row in VALUES), *below]))
    assert result.points == VALUES.tolist()
    assert f"left out {len(above + below)} row(s) of totals" in result.notes


def test_subtotals_are_left_out(read_file):
    rows = []
    for name, part in zip("ab", np.split(VALUES, 2), strict=True):
        rows += [*((name, *row) for row in part), (f"{name} Total", *part.sum(axis=0).round(2))]
    content = encode_csv("name,x,y", [*rows, ("Grand Total", *VALUES.sum(axis=0).round(2))])
    assert read_file("a.csv", content).points == VALUES.tolist()


@pytest.mark.parametrize("label", ["Total", "Average", "Max"])
def test_a_data_row_that_is_named_like_a_total_stays(read_file, label):
    rows = [(label if index in (0, 20, 39) else "a", *row) for index, row in enumerate(VALUES)]
    assert read_file("a.csv", encode_csv("name,x,y", rows)).points == VALUES.tolist()
