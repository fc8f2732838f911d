"""Features, filters, records, profiles and estimates, through the request handler."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_coreset as sc
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.service.embedded import EmbeddedIngest, build_stream_view
from stream_coreset.settings import Settings
from stream_coreset.storage.solutions import encode_solution_json
from tests.support.customers import PLANS, generate_customers
from tests.support.query import NOON, count_solves, create_service, generate_blobs, send_query

pytestmark = pytest.mark.anyio

CUSTOMERS = generate_customers(12_000)
NEW_RECORDS = [
    {"plan": "premium", "spend": "9100.5", "age": 60, "unused": [1]},
    {"plan": "unseen plan", "spend": 800, "age": 21.0},
    {"age": None, "spend": 5_000, "plan": "basic"},
    {"plan": "free"},
]


@pytest.fixture(scope="module")
def stream():
    stream = sc.CoresetStream(k=3, features="auto", keep_columns=["churned"], panes=["1m:1h"], seed=0)
    return stream.update(CUSTOMERS, times=NOON + np.arange(12_000) / 100, ids=np.arange(12_000))


@pytest.fixture
def service(stream):
    return create_service(build_stream_view(stream, "customers"))


async def test_a_solve_response_is_a_saved_solution_that_labels_records_like_the_worker(service):
    response = await send_query(service, "solve")
    by_plan = {center["plan"]: center for center in response["center_values"]}
    for plan, rows in CUSTOMERS.partition_by("plan", as_dict=True).items():
        assert by_plan[plan[0]]["spend"] == pytest.approx(rows["spend"].mean(), abs=50)
    assert response["cost_low"] < response["cost"] < response["cost_high"]

    solution = sc.loads(json.dumps(response).encode())
    assert adjusted_rand_score(CUSTOMERS["plan"], solution.assign(CUSTOMERS)[0]) > 0.99
    labels, distances = solution.assign(NEW_RECORDS)
    saved_by_library = json.loads(encode_solution_json(sc.loads(sc.dumps(solution))))
    for clusters in ({"solution": response}, {"solution": saved_by_library}, {}):
        assigned = await send_query(service, "assign", points=NEW_RECORDS, **clusters)
        assert (assigned["labels"], assigned["distances"]) == (labels.tolist(), distances.tolist())
    assert count_solves(service) == 1


async def test_features_and_where_select_the_geometry_and_the_rows_and_are_cached_separately(service):
    options = {"k": 2, "features": ["spend"], "where": "plan!=basic"}
    response = await send_query(service, "solve", **options)
    assert sorted(center["spend"] for center in response["center_values"]) == pytest.approx(
        [900, 9_000], abs=50
    )
    assert sum(response["weights"]) == pytest.approx((CUSTOMERS["plan"] != "basic").sum(), rel=0.05)
    assert (response["where"], response["count"]) == (["plan!=basic"], 12_000)
    cost = await send_query(service, "cost", solution=response)
    assert cost["value"] == pytest.approx(response["cost"], rel=0.01)

    assigned = await send_query(service, "assign", points=[{"spend": 1_000}], **options)
    assert (assigned["solution"]["centers"], count_solves(service)) == (response["centers"], 1)
    unfiltered = await send_query(service, "assign", points=[{"spend": 1_000}], k=2, features=["spend"])
    assert (unfiltered["solution"]["where"], count_solves(service)) == ([], 2)


async def test_a_previous_solution_keeps_its_ids_under_another_encoding(service):
    previous = await send_query(service, "solve", until=NOON + 60) | {"ids": [7, 4, 9], "next_id": 10}
    response = await send_query(service, "solve", since=NOON + 60, until=NOON + 120, previous=previous)
    assert response["encoding"] != previous["encoding"]
    old_ids, new_ids = (
        {
            center["plan"]: cluster
            for center, cluster in zip(solution["center_values"], solution["ids"], strict=True)
        }
        for solution in (previous, response)
    )
    assert new_ids == old_ids


async def test_exemplars_coreset_rows_and_picture_rows_are_the_input_records(service):
    exemplars = await send_query(service, "exemplars", n=2, where="churned=yes")
    coreset = await send_query(service, "coreset", size=50)
    picture = (await send_query(service, "picture", where="churned=yes", n=2))["picture"]
    for rows in (*exemplars["clusters"], coreset, *picture["exemplars"]):
        assert len(rows["ids"]) >= 2
        assert rows["records"] == CUSTOMERS[list(map(int, rows["ids"]))].to_dicts()
    assert set(CUSTOMERS["churned"][list(map(int, picture["dots"]["ids"]))]) == {"yes"}
    for cluster in exemplars["clusters"]:
        assert {(row["plan"], row["churned"]) for row in cluster["records"]} == {
            (cluster["center_values"]["plan"], "yes")
        }


async def test_profiles_give_the_rate_of_a_kept_column(service):
    response = await send_query(service, "profile")
    plans = [center["plan"] for center in response["solution"]["center_values"]]
    for plan, cluster in zip(plans, response["clusters"], strict=True):
        (churned,) = cluster["kept"]
        rate = next(category["share"] for category in churned["categories"] if category["name"] == "yes")
        assert rate == pytest.approx((CUSTOMERS.filter(plan=plan)["churned"] == "yes").mean(), abs=0.06)


async def test_estimates_for_a_range_and_a_filter_are_the_librarys_and_near_the_true_values(service, stream):
    rows, scope = CUSTOMERS[:6_000], {"until": NOON + 60}
    coreset = build_stream_view(stream, "customers").select(**scope).coreset()
    premium_spend = rows.filter(plan="premium")["spend"].to_numpy()
    for name, fields, expected in (
        ("estimate_share", {"where": ["spend>4000", "plan=basic"]}, (rows["plan"] == "basic").mean()),
        ("estimate_mean", {"column": "spend", "where": "plan=premium"}, premium_spend.mean()),
        ("estimate_quantile", {"column": "spend", "q": 0.9}, np.quantile(rows["spend"], 0.9)),
    ):
        estimate = await send_query(service, name, **fields, **scope)
        local = getattr(coreset, name)(**fields)
        assert (estimate["low"], estimate["high"]) == pytest.approx((local.low, local.high))
        assert estimate["value"] == pytest.approx(expected, rel=0.03)
        assert (estimate["count"], estimate["exact"]) == (6_000, False)


async def test_centres_can_be_records_and_a_comparison_takes_a_filter(service):
    centers = [
        {"age": age, "spend": spend, "plan": plan}
        for age, spend, plan in zip([22, 41, 63], [900, 5_000, 9_000], PLANS.tolist(), strict=True)
    ]
    solved = await send_query(service, "solve")
    assert (await send_query(service, "cost", centers=centers))["value"] == pytest.approx(
        solved["cost"], rel=0.1
    )
    assert (await send_query(service, "assign", points=NEW_RECORDS[:3], centers=centers))["labels"] == [
        2,
        0,
        1,
    ]
    lifted = await send_query(service, "lift", centers=centers)
    assert [center["plan"] for center in lifted["center_values"]] == PLANS.tolist()
    comparison = await send_query(
        service, "compare", since=NOON + 60, until=NOON + 120, k=2, where="plan!=free"
    )
    assert {center["plan"] for center in comparison["later"]["center_values"]} == {"basic", "premium"}


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("solve", {"features": ["height"]}, "'height' is not a feature"),
        ("solve", {"where": "height>1"}, "no column 'height'"),
        ("solve", {"where": "spend>>1"}, "spend>>1"),
        ("solve", {"where": "spend>1e9"}, "matches none"),
        ("solve", {"format": "geojson"}, "not haversine"),
        ("estimate_mean", {"column": "plan"}, "plan"),
        ("estimate_share", {}, "where"),
        ("cost", {"centers": [[1, 2, 3]]}, "must be objects with the keys 'age', 'spend', 'plan'"),
        ("assign", {"points": [[1, 2, 3]]}, "must be objects"),
        ("assign", {"points": [{"age": 1}, [1]]}, "only arrays or only objects"),
        ("assign", {"points": [{"age": 1}, {"age": "old"}]}, "row 1 has no valid number in column 'age'"),
        ("assign", {"points": [{"x": 1}]}, "no column 'age'"),
        ("assign", {"points": [{f"key{n}": 1} for n in range(3_000)]}, "3,000 distinct keys"),
        ("profile", {"centers": [{"age": 1}], "features": ["age"]}, "`features` applies to a new solve"),
    ],
)
async def test_an_invalid_request_names_its_cause(service, name, fields, message):
    failure = await send_query(service, name, **fields)
    assert failure["code"] in ("invalid", "too_large")
    assert message in failure["error"]


async def test_an_empty_range_of_a_feature_stream_has_no_rows_and_no_solution(service):
    scope = {"since": NOON - 600, "until": NOON - 540}
    assert (await send_query(service, "coreset", **scope))["records"] == []
    assert "needs points" in (await send_query(service, "solve", **scope))["error"]


async def test_unnamed_points_are_raw_values_if_every_feature_is_a_number():
    table = CUSTOMERS[:600].select("age", "spend")
    service = create_service(
        build_stream_view(sc.CoresetStream(k=3, features="auto").update(table), "numbers")
    )
    by_position = await send_query(service, "assign", points=[[60, 9_000], [None, 800]])
    by_name = await send_query(service, "assign", points=[{"spend": 9_000, "age": 60}, {"spend": 800}])
    assert (by_position["labels"], by_position["distances"]) == (by_name["labels"], by_name["distances"])
    encoded_centers = by_name["solution"]["centers"]
    assert "send the whole solution" in (await send_query(service, "cost", centers=encoded_centers))["error"]


async def test_a_single_location_feature_gives_geojson_and_takes_bare_coordinates():
    locations = generate_blobs(600) / 2
    table = pl.DataFrame({"lon": locations[:, 1], "lat": locations[:, 0]})
    service = create_service(build_stream_view(sc.CoresetStream(k=3, features="auto").update(table), "trips"))
    status = await send_query(service, "status")
    assert (status["metric"], status["fields"]) == ("haversine", ["lat", "lon"])
    collection = await send_query(service, "solve", format="geojson")
    coordinates = sorted(feature["geometry"]["coordinates"] for feature in collection["features"])
    assert coordinates[-1] == pytest.approx([45, 0], abs=0.3)
    assigned = await send_query(service, "assign", points=[[20, 1]], centers=[[0, 0], [20, 0]])
    assert (assigned["labels"], assigned["distances"]) == ([1], pytest.approx([104.5], rel=0.01))


async def test_a_plain_stream_has_named_columns_and_its_solutions_fill_nulls_as_ingest_does():
    layout = Layout(dimensions=2, format="json", fields=("x", "y"), fill={"y": 90.0})
    ingest = EmbeddedIngest("points", layout, Settings.from_arguments(3))
    points = generate_blobs(300)
    ingest.ingest_messages(json.dumps({"x": x, "y": y}).encode() for x, y in points.tolist())
    service = create_service(ingest.publish_view())

    solved = await send_query(service, "solve")
    expected = sc.loads(json.dumps(solved).encode()).assign(pd.DataFrame({"y": [np.nan], "x": [0.0]}))[0]
    assert solved["centers"][solved["ids"].index(expected[0])] == pytest.approx([0, 90], abs=0.5)
    for point in ([0, None], {"x": 0}, {"y": None, "x": 0}):
        assert (await send_query(service, "assign", points=[point]))["labels"] == expected.tolist()
    assert (await send_query(service, "assign", points=[[None, 0]]))["code"] == "invalid"

    subset = await send_query(service, "solve", k=2, features="x", where="y<50")
    assert (subset["fields"], sorted(np.ravel(subset["centers"]))) == (["x"], pytest.approx([0, 40], abs=0.5))
    assert (await send_query(service, "solve", previous=subset, where="y<50"))["ids"] == subset["ids"]
    assert len((await send_query(service, "assign", points=[{"x": 1}], solution=subset))["labels"]) == 1
    mean = await send_query(service, "estimate_mean", column="y")
    assert (mean["value"], mean["exact"]) == (pytest.approx(points[:, 1].mean()), True)


async def test_reordering_a_solutions_columns_reorders_its_scale():
    table = pd.DataFrame(generate_blobs(300), columns=["x", "y"])
    service = create_service(build_stream_view(sc.CoresetStream(k=3).update(table), "points"))
    solution = sc.CoresetStream(k=3, scale=[1.0, 100.0]).update(table[["y", "x"]]).coreset().solve()
    saved = json.loads(encode_solution_json(solution))
    assigned = await send_query(service, "assign", points=table.to_numpy()[:9], solution=saved)
    assert assigned["distances"] == pytest.approx(solution.assign(table[:9])[1], rel=1e-4)
