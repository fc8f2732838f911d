"""The same records give the same rows and rejections through every entry point.

Each cell is drawn from a table of (value, expected result) that is written independently of the pipeline.
"""

import csv
import json
import math
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stream_coreset as sc
from stream_coreset.client.table_encoding import encode_table
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.read_report import ReadReport
from stream_coreset.formats.files.source import open_source
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.schema.column_types import Feature, FeatureSchema
from stream_coreset.schema.frames import to_frame
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import RowSchema
from tests.support.partition import read_records


class Rejected(str):
    """The reason code that a cell must give its row."""


MARCH_1 = datetime(2024, 3, 1, tzinfo=UTC).timestamp()
FIELD, MISSING, FILTERED = Rejected("field"), None, Rejected("filtered")
NUMBERS = [("1.5", 1.5), (" 2 ", 2), (True, 1), (False, 0), (-3, -3), ("12 kg", FIELD)]
NULLS = [(value, MISSING) for value in (None, math.nan, "?", "", "NA")]
# In the order in which the pipeline applies its rules. The first cell of each column is the common one.
CELLS = {
    "f": [(1, 1), (1.0, 1), ("1", 1), (True, 1), (0, FILTERED), ("yes", FILTERED), (None, FILTERED)],
    "at": [
        *((value, MARCH_1) for value in ("2024-03-01T00:00:00Z", "20240301", 20240301, int(MARCH_1) * 1000)),
        ("2024-03-01T01:00:00+01:00[Europe/Oslo]", MARCH_1),
        ("soon", Rejected("bad_time")),
        (None, FIELD),
    ],
    "x": [(0.25, 0.25), *NUMBERS, *NULLS],
    "y": [(4.5, 4.5), *NUMBERS, *NULLS],
    "city": [
        *(
            ("Oslo", "Oslo"),
            (" Oslo", "Oslo"),
            (7, "7"),
            (7.0, "7"),
            ("007", "007"),
            (True, "true"),
            ("NA", "NA"),
        ),
        *((None, MISSING), ("", MISSING), ("x" * 257, Rejected("bad_group"))),
    ],
    "w": [(1, 1), ("2.5", 2.5), (0, 0), (-1, Rejected("negative_weight")), (1e60, Rejected("bad_weight"))],
}
FILL = {"y": -1.0}
ROLES = {
    "id_field": "id",
    "time_field": "at",
    "group_by": "city",
    "weight_field": "w",
    "where": {"f": ("1",)},
}
SCHEMA = FeatureSchema((Feature("x", "numeric", ("x",)), Feature("y", "numeric", ("y",))))
LAYOUTS = {"coordinates": {"fields": ("x", "y")}, "features": {"fields": (), "schema": SCHEMA}}


def generate_records(seed, allows_null_x):
    """Return the records, the expected rows, and the expected count of each other outcome."""
    random = np.random.default_rng(seed)
    # Some columns stay clean, so that typed and mixed columns are both covered.
    noise = {name: random.choice([0, 0.25]) for name in CELLS}
    records, rows, outcomes = [], [], Counter()
    for index in range(150):
        cells = {
            name: choices[random.integers(len(choices)) if random.random() < noise[name] else 0]
            for name, choices in CELLS.items()
        }
        records.append({"id": 1000 + index} | {name: value for name, (value, _) in cells.items()})
        expected = {name: result for name, (_, result) in cells.items()}
        expected["y"] = FILL["y"] if expected["y"] is MISSING else expected["y"]
        expected["x"] = FIELD if expected["x"] is MISSING and not allows_null_x else expected["x"]
        if reason := next((result for result in expected.values() if isinstance(result, Rejected)), None):
            outcomes[str(reason)] += 1
        else:
            rows.append((1000 + index, *(expected[name] for name in ("x", "y", "at", "city", "w"))))
    return records, rows, outcomes


def list_rows(batch):
    values = batch.points.tolist() if batch.records is None else batch.records.rows()
    ids = batch.ids.take(np.arange(len(batch))).tolist()
    columns = ids, values, batch.times.tolist(), batch.groups, batch.weights.tolist()
    return [(row_id, *point, *rest) for row_id, point, *rest in zip(*columns, strict=True)]


def read_messages(records, layout, format):
    prepared, rejections, excluded = read_records(records, format, dimensions=2, fill=FILL, **ROLES, **layout)
    outcomes = Counter(text.partition(":")[0] for text in rejections.values())
    return list_rows(prepared.batch), outcomes + Counter(filtered=excluded.filtered_count)


def read_table(table, schema):
    prepared = prepare_rows(schema, to_frame(table))
    outcomes = Counter(filtered=prepared.filtered_count)
    for rejection in prepared.rejections:
        outcomes[rejection.reason] += len(rejection.rows)
    return list_rows(prepared.batch), +outcomes


def read_file(path, schema):
    with open_source([path], ReadOptions()) as source:
        rows = [
            row for batch in source.read_batches(schema, is_strict=False) for row in list_rows(batch.rows)
        ]
        return rows, source.report.rejected + Counter(filtered=source.report.filtered_count)


def write_files(records, directory):
    with (directory / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(records)
    (directory / "rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    columns = {name: [record[name] for record in records] for name in records[0]}
    for name, values in columns.items():  # Parquet needs one type for each column
        if len(set(map(type, values)) - {type(None)}) > 1:
            columns[name] = [None if value is None else str(value) for value in values]
    pl.DataFrame(columns).write_parquet(directory / "rows.parquet")
    return sorted(directory.glob("rows.*"))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", LAYOUTS)
def test_every_entry_point_gives_the_expected_rows_and_rejections(kind, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(ReadReport, "check_totals", lambda *_: None)  # a file may have few invalid rows
    records, *expected = generate_records(seed, allows_null_x=kind == "features")
    layout = Layout(dimensions=2, format="json", fill=FILL, **ROLES, **LAYOUTS[kind])
    schema, table = layout.build_row_schema(), pd.DataFrame(records)
    produced = [record.value for record in encode_table(table[table.columns[::-1]], layout).records]
    results = {
        "JSON messages": read_messages(records, LAYOUTS[kind], "json"),
        "msgpack messages": read_messages(records, LAYOUTS[kind], "msgpack"),
        "client": read_messages(produced, LAYOUTS[kind], "json"),
        "DataFrame": read_table(table, schema),
        "list of dicts": read_table(records, schema),
        **{path.suffix: read_file(path, schema) for path in write_files(records, tmp_path)},
    }
    for name, result in results.items():
        assert list(result) == expected, name


def test_the_library_stores_the_same_values():
    records = [{"x": value, "y": index} for index, (value, _) in enumerate(NUMBERS[:-1])]
    expected = [[result, index] for index, (_, result) in enumerate(NUMBERS[:-1])]
    assert sc.CoresetStream(1).update(pd.DataFrame(records)).coreset().points.tolist() == expected
    assert (
        sc.CoresetStream(1, features=SCHEMA).update(records).coreset().records.to_numpy().tolist() == expected
    )


def test_valid_points_are_not_copied_and_each_invalid_row_is_rejected_once():
    points = np.ones((4, 2), np.float32)
    assert prepare_rows(RowSchema(), points=points).batch.points is points
    points[1, 0], points[2, 1] = np.nan, np.inf
    prepared = prepare_rows(RowSchema(), points=points, weights=np.array([1.0, -1, 1, -1]))
    reasons = {rejection.reason: rejection.rows.tolist() for rejection in prepared.rejections}
    assert (reasons, prepared.batch.indices.tolist()) == (
        {"nan": [1], "infinite": [2], "negative_weight": [3]},
        [0],
    )
