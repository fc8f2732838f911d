from pathlib import Path

import msgpack
import numpy as np
import polars as pl
import pytest

import stream_coreset as sc
from tests.storage.upgrade_cases import CASES
from tests.support.customers import generate_customers
from tests.support.erasure import START, compute_worst_cost_error, find_stored_values, generate_rows

POINTS, IDS, TIMES = generate_rows(24_000)
END = START + 6 * 3600


def build_stream(**options):
    return sc.CoresetStream(5, 1000, seed=1, **options).update(POINTS, times=TIMES, ids=IDS)


def convert_and_reload(stream, **changes):
    data = sc.dumps(stream)
    converted = sc.convert_stream(stream, **changes)
    assert sc.dumps(stream) == data
    return sc.loads(sc.dumps(converted))


def test_k_size_and_scale_change_and_the_stream_continues():
    stream = convert_and_reload(build_stream(), k=8, size=3000, scale=[1, 2, 1])
    later_points = generate_rows(20_000, seed=1)[0]
    coreset = stream.update(later_points).coreset()
    assert (coreset.count, len(coreset), len(coreset.solve().ids)) == (44_000, 3000, 8)
    assert compute_worst_cost_error(coreset, np.vstack([POINTS, later_points])) < 0.02
    assert stream.merge(sc.CoresetStream(8, 3000, scale=[1, 2, 1]).update(POINTS[:5])).count == 44_005


def test_unchanged_and_longer_panes_have_exact_counts():
    stream = build_stream(panes="10m:1h,1h:1d")
    for changes in ({"size": 300}, {"panes": "1h:2d,3h:30d"}, {"panes": "2h:1d", "all_time": False}):
        converted = convert_and_reload(stream, **changes).update(POINTS[:10], times=END - 1)
        assert converted.coreset(START, END).count == 24_010
        assert converted.coreset(START + 7200, START + 4 * 3600).count == 8000


@pytest.mark.parametrize("panes", [None, "1h:1d", "30m:1h,3h:1d"])
def test_shorter_panes_are_estimated_from_the_times_of_kept_rows(panes):
    stream = convert_and_reload(build_stream(panes=panes), panes="30m:1d")
    counts = [stream.coreset(start, start + 1800).count for start in range(START, END, 1800)]
    assert sum(counts) == stream.coreset().count == 24_000
    assert counts == pytest.approx([2000] * 12, rel=0.25)
    assert stream.update(POINTS[:10], times=END + 1).coreset(START, END + 1800).count == 24_010


def test_a_time_zone_moves_the_pane_boundaries():
    stream = convert_and_reload(build_stream(panes="1h:1d,1d:7d"), time_zone="America/New_York")
    assert stream.coreset(START - 19 * 3600, START + 5 * 3600).count == 20_000


def test_panes_can_be_removed():
    stream = convert_and_reload(build_stream(panes="1h:1d"), panes=None)
    assert stream.update(POINTS[:10]).coreset().weights.sum() == pytest.approx(24_010)


def test_a_new_half_life_applies_from_the_watermark():
    stream = build_stream(half_life="1h")
    weight = stream.coreset().weights.sum()
    converted = convert_and_reload(stream, half_life="10m")
    assert converted.coreset().weights.sum() == pytest.approx(weight)
    converted.update(np.zeros((300, 3)), weights=0, times=TIMES[-1] + 600)
    assert converted.coreset().weights.sum() == pytest.approx(weight / 2)


def test_added_decay_uses_the_times_of_old_rows_or_starts_now():
    stream = convert_and_reload(build_stream(), half_life="2h")
    expected = np.exp2((TIMES - TIMES[-1]) / 7200).sum()
    assert stream.coreset().weights.sum() == pytest.approx(expected, rel=0.03)
    stream = convert_and_reload(sc.CoresetStream(5, 500).update(POINTS), half_life="1h", panes="1h:1d")
    assert stream.coreset().weights.sum() == pytest.approx(24_000)
    stream.update(POINTS[:300], times=START).update(POINTS[:300], weights=0, times=START + 3600)
    assert sc.loads(sc.dumps(stream)).coreset().weights.sum() == pytest.approx(24_300 / 2)


def test_columns_are_added_dropped_and_renamed():
    table = generate_customers(20_000).with_columns(note=pl.lit("confidential"))
    stream = sc.CoresetStream(3, 500, features=["age", "spend", "plan"], keep_columns="note", panes="1h:1d")
    stream.update(table, times=TIMES[:20_000])
    converted = convert_and_reload(
        stream,
        add_features={"visits": "numeric", "hour(at)": "cyclic"},
        add_kept_columns={"churned": "categorical"},
        drop_columns=["note", "age"],
        rename_columns={"spend": "revenue"},
    )
    assert b"confidential" not in sc.dumps(converted)
    assert [feature.name for feature in converted.schema.features] == [
        "revenue",
        "plan",
        "visits",
        "hour(at)",
    ]
    assert len(converted.coreset().solve().ids) == 3
    later = table.rename({"spend": "revenue"}).with_columns(visits=np.arange(20_000) % 9, at=TIMES[:20_000])
    coreset = converted.update(later, times=END).coreset()
    assert coreset.estimate_share("visits=null").value == pytest.approx(0.5, abs=0.04)
    assert coreset.estimate_mean("revenue").value == pytest.approx(table["spend"].mean(), rel=0.01)


def test_named_coordinates_become_features():
    table = pl.DataFrame(POINTS, ["a", "b", "c"])
    stream = sc.CoresetStream(5, 500).update(table)
    assert convert_and_reload(stream, rename_columns={"a": "x"}).columns == ("x", "b", "c")
    converted = convert_and_reload(stream, drop_columns="c", add_features={"plan": "categorical"})
    assert find_stored_values(sc.dumps(converted), POINTS[:, 2]) == []
    coreset = converted.update([{"a": 1, "b": 2, "plan": "free"}]).coreset()
    assert coreset.records.columns == ["a", "b", "plan"]
    assert coreset.estimate_mean("a").value == pytest.approx(POINTS[:, 0].mean(), abs=0.1)


def test_added_grouping_keeps_history_and_erasures_when_a_group_is_erased():
    stream = build_stream(panes="1h:1d")
    stream.erase_rows(IDS[-1])
    grouped = convert_and_reload(stream, grouped=True)
    grouped.update(POINTS[-3:], ["Oslo", "Rome", "Rome"], times=END - 1, ids=IDS[-3:])
    grouped = convert_and_reload(grouped, size=2000)
    grouped.erase_rows(group="Oslo")
    assert (grouped.coreset(START, END).count, grouped.coreset(group="Rome").count) == (24_000, 1)
    assert compute_worst_cost_error(grouped.coreset(), POINTS) < 0.02


@pytest.mark.parametrize("case", CASES)
def test_a_stream_that_version_1_stored_can_be_converted(case):
    path = Path(__file__).parents[1] / f"storage/upgrade_samples/{case}.msgpack"
    stream = sc.loads(msgpack.unpackb(path.read_bytes())["stream"])
    converted = convert_and_reload(stream, k=3, size=100, panes="1m:1h", grouped=True)
    assert converted.count == stream.count
    assert converted.coreset().count == stream.coreset().count


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({}, {"metric": "manhattan"}, "metric cannot change"),
        ({}, {"objective": "kmedian"}, "objective cannot change"),
        ({}, {"outliers": 0.1}, "outliers cannot change"),
        ({}, {"colour": 1}, "colour"),
        ({}, {"scale": [1, 2, 3, 4]}, "scale"),
        ({"half_life": "1h"}, {"half_life": None}, "half_life cannot be removed"),
        ({"panes": "1h:1d", "all_time": False}, {"all_time": True}, "all_time cannot be turned on"),
        ({}, {"add_features": {"age": "categorical"}}, "already a feature"),
        ({}, {"add_features": {"churned": "numeric"}}, "cannot change from text to number"),
        ({}, {"add_features": {"n": "numeric"}, "drop_columns": ["age", "plan"]}, "only nulls"),
        ({}, {"drop_columns": ["height"]}, "height"),
        ({}, {"rename_columns": {"age": "plan"}}, "in use"),
        ({}, {"rename_columns": {"height": "size"}}, "no such column"),
    ],
)
def test_an_unsupported_change_is_refused_with_the_reason(options, changes, message):
    stream = sc.CoresetStream(2, features=["age", "plan"], keep_columns="churned", **options)
    with pytest.raises(sc.InvalidInput, match=message):
        sc.convert_stream(stream.update(generate_customers(50)), **changes)
