"""Importing a file that differs from the stream, or repeats its rows."""

import numpy as np
import polars as pl
import pytest

import stream_coreset as sc
from stream_coreset.errors import InvalidInput
from stream_coreset.summary.sources import SourceFile, add_source_files
from tests.support.sales import START, generate_sales, get_points
from tests.support.stored_streams import apply_change, create_stream, summarize_sales

SALES = generate_sales(300, first=1000, start=START - 3000, step=10)


def summarize_table(columns=("price", "mass"), group_by=None, **options):
    table = pl.DataFrame(SALES)
    stream = (sc.GroupedStream if group_by else sc.CoresetStream)(**{"k": 5, "seed": 1} | options)
    groups = [table[group_by]] if group_by else []
    return sc.dumps(stream.update(table.select(columns), *groups, times=table["at"], ids=table["id"]))


@pytest.mark.parametrize("features", [None, ("price", "mass")])
@pytest.mark.parametrize("group_by", [None, "city"])
@pytest.mark.parametrize(
    "file_options",
    [
        {"panes": "1m:2h"},
        {"columns": ("mass", "discount", "price"), "features": "auto", "group_by": "city"},
    ],
)
def test_a_file_is_converted_to_the_streams_settings_columns_and_grouping(features, group_by, file_options):
    stream = create_stream(20, features, group_by, panes="10m:2h", size=400)
    assert stream.import_file(summarize_table(**file_options)).row_count == 300
    view, expected = stream.view, get_points(SALES + generate_sales(20))
    points = view.select().coreset().to_polars().select("price", "mass").to_numpy()
    np.testing.assert_array_equal(np.sort(points, axis=0), np.sort(expected, axis=0))
    assert view.select(START - 600, START + 600).coreset().count == 80
    if group_by:
        assert view.select(group="Oslo").coreset().count == 7 + 100 * ("group_by" in file_options)


def test_the_result_names_each_way_in_which_the_file_is_less_exact():
    stream = create_stream(20, group_by="city", panes="10m:2h")
    data = sc.dumps(sc.CoresetStream(1, 20).update(get_points(SALES)))
    size, panes, groups = stream.import_file(data).notes
    assert "--size 200" in size and "have no times" in panes and "--group-by" in groups
    assert not create_stream(20).import_file(summarize_sales(SALES)).notes


def test_a_file_from_before_a_rename_is_imported():
    stream = create_stream(20, ("price", "mass"), size=400)
    apply_change(stream, renames={"price": "cost"})
    stream.import_file(summarize_table(features="auto"))
    assert stream.view.select().coreset().records["cost"].count() == 320


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "price"}, "lacks the stream's features 'mass'"),
        ({"features": "auto", "column_types": {"mass": "categorical"}}, "stores column 'mass' as text"),
        ({"half_life": "1h"}, "half_life cannot be removed"),
    ],
)
def test_a_file_that_cannot_be_converted_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        create_stream(20, ("price", "mass")).import_file(summarize_table(**options))


def test_another_summary_of_an_imported_data_file_is_refused():
    def summarize_file(seed, digest):
        stream = sc.loads(summarize_sales(SALES, seed=seed))
        add_source_files(stream, [SourceFile(digest, 100)])
        return sc.dumps(stream)

    stream, restored = create_stream(20), create_stream(topic_id="west")
    stream.import_file(summarize_file(1, b"a"))
    restored.import_file(stream.export_file())
    for target in (stream, restored):
        with pytest.raises(InvalidInput, match="imported before"):
            target.import_file(summarize_file(2, b"a"))
        target.import_file(summarize_file(3, b"b"))
        assert target.view.count == 620
