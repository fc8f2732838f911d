"""Stable cluster ids, exemplars, comparisons and GeoJSON."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from stream_coreset.service.query import context
from stream_coreset.service.query.view_builder import ViewBuilder
from tests.support import reference
from tests.support.query import (
    CENTERS,
    NOON,
    SnapshotPublisher,
    count_solves,
    create_service,
    create_service_with_points,
    generate_blobs,
    send_query,
)

pytestmark = pytest.mark.anyio

NEW_CENTER = np.array([300.0, 300.0])
LOCATIONS = np.array([[40.0, -74.0], [-33.0, 151.0], [50.0, 14.0]])


def generate_cluster(center, count: int) -> np.ndarray:
    return center + np.random.default_rng(7).normal(size=(count, 2))


def get_nearest_ids(solution: dict, locations) -> list[int]:
    return [
        solution["ids"][index]
        for index in reference.compute_distances(locations, solution["centers"]).argmin(axis=1)
    ]


async def test_each_cluster_has_its_share_cost_and_radius():
    points = generate_blobs(30_000)
    solved = await send_query(create_service_with_points(points)[0], "solve")
    distances = reference.compute_distances(points, solved["centers"])
    for index in range(3):
        cluster_values = distances[distances.argmin(axis=1) == index, index]
        assert solved["shares"][index] == pytest.approx(len(cluster_values) / len(points), rel=0.02)
        assert solved["costs"][index] == pytest.approx((cluster_values**2).sum(), rel=0.03)
        assert solved["radii"][index] == pytest.approx(np.quantile(cluster_values, 0.9), rel=0.05)


async def test_a_whole_response_sent_back_keeps_its_ids_and_a_new_cluster_gets_a_new_one():
    service, publisher = create_service_with_points(generate_blobs(3_000))
    before = await send_query(service, "solve") | {"ids": [7, 4, 9], "next_id": 12}
    view = publisher.publish_snapshot(generate_cluster(NEW_CENTER, 5_000))
    first, second = [await send_query(create_service(view), "solve", k=4, previous=before) for _ in range(2)]
    assert get_nearest_ids(first, [*before["centers"], NEW_CENTER]) == [7, 4, 9, 12]
    assert (first["centers"], first["ids"], first["next_id"]) == (second["centers"], second["ids"], 13)


async def test_equal_requests_share_a_solve_and_another_previous_does_not():
    service, _ = create_service_with_points(generate_blobs(1_000))
    before = await send_query(service, "solve")
    for ids in ([0, 1, 2], [2, 1, 0], [0, 1, 2]):
        again = await send_query(service, "solve", previous=before | {"ids": ids})
        assert get_nearest_ids(again, before["centers"]) == ids
    assert count_solves(service) == 3


async def test_a_range_of_k_gives_the_curve_and_the_centres_at_the_suggested_k():
    points = generate_blobs(20_000)
    response = await send_query(create_service_with_points(points)[0], "solve", k={"from": 1, "to": 8})
    curve = response["curve"]
    assert (curve["ks"], curve["suggested"], len(response["centers"])) == (list(range(1, 9)), 3, 3)
    assert curve["lows"][2] <= reference.compute_cost(points, response["centers"]) <= curve["highs"][2]


async def test_labels_stay_as_they_were_while_the_stream_advances():
    service, publisher = create_service_with_points(generate_blobs(3_000))
    probes = np.vstack([CENTERS, NEW_CENTER])
    first = await send_query(service, "assign", points=probes)
    service.set_view(publisher.publish_snapshot(generate_cluster(NEW_CENTER, 9_000)))
    await send_query(service, "solve")
    later = await send_query(service, "assign", points=probes)
    other_response = await send_query(
        create_service(publisher.publish_snapshot()), "assign", points=probes, solution=first["solution"]
    )
    for response in (later, other_response):
        assert (response["labels"], response["distances"]) == (
            first["labels"],
            pytest.approx(first["distances"]),
        )
    assert (later["count"], count_solves(service)) == (3_000, 2)

    renewed = await send_query(service, "assign", points=probes, after=[{"partition": 0, "offset": 2}])
    assert (renewed["count"], renewed["labels"][2:]) == (12_000, [first["labels"][2], 3])


async def test_a_solve_that_is_idle_is_unpinned(monkeypatch):
    monkeypatch.setattr(context, "PINNED_IDLE_SECONDS", 0)
    service, publisher = create_service_with_points(generate_blobs(100))
    await send_query(service, "assign", points=CENTERS)
    service.set_view(publisher.publish_snapshot(generate_blobs(100)))
    assert (await send_query(service, "assign", points=CENTERS))["count"] == 200


async def test_a_reset_unpins_the_solution():
    assembly = ViewBuilder("t")
    service = create_service(SnapshotPublisher(assembly).publish_snapshot(generate_blobs(100)))
    await send_query(service, "assign", points=CENTERS)
    service.set_view(SnapshotPublisher(assembly, epoch=1).publish_snapshot(generate_blobs(40)))
    assert (await send_query(service, "assign", points=CENTERS))["count"] == 40


async def test_exemplars_are_the_input_rows_that_their_ids_name_and_outliers_come_farthest_first():
    points = generate_blobs(20_000)
    points[:100] = np.random.default_rng(0).uniform(1e4, 1e5, (100, 2))
    view = SnapshotPublisher(ViewBuilder("t"), outliers=0.01).publish_snapshot(
        points, ids=list(range(len(points)))
    )
    service = create_service(view)
    solved = await send_query(service, "solve") | {"ids": [5, 6, 8], "next_id": 9}
    response = await send_query(service, "exemplars", solution=solved, n=4)
    assert [cluster["cluster"] for cluster in response["clusters"]] == [5, 6, 8]
    for result in (*response["clusters"], response["outliers"]):
        assert (len(result["ids"]), result["rows"]) == (4, points[result["ids"]].tolist())
        nearest = reference.compute_distances(result["rows"], solved["centers"]).min(axis=1)
        assert result["distances"] == pytest.approx(nearest, rel=1e-3, abs=1e-3)
        assert result["distances"] == sorted(result["distances"], reverse=result is response["outliers"])
    assert max(response["outliers"]["ids"]) < 100


async def test_compare_reports_a_planted_cluster_and_is_computed_once():
    service, publisher = create_service_with_points(generate_blobs(20_000), NOON, k=4, panes=["1m:1h"])
    later = np.vstack([generate_blobs(19_800, seed=1), generate_cluster(NEW_CENTER, 200)])
    service.set_view(publisher.publish_snapshot(later, NOON + 60))
    ranges = {"since": NOON + 60, "until": NOON + 120}
    response = await send_query(service, "compare", **ranges, offset="1m")
    again = await send_query(service, "compare", **ranges, earlier_since=NOON, earlier_until=NOON + 60)
    assert (again["changes"], count_solves(service)) == (response["changes"], 1)

    (appeared,) = [change for change in response["changes"] if change["kind"] == "appeared"]
    assert appeared["center"] == pytest.approx(NEW_CENTER, abs=0.5)
    assert appeared["share_after"] == pytest.approx(0.01, rel=0.1)
    assert appeared["id"] not in response["earlier"]["ids"]
    cluster_values = KMeans(4, n_init=3, random_state=0).fit(later).inertia_
    exact = reference.compute_cost(later, response["earlier"]["centers"]) / cluster_values
    assert response["ratio"]["value"] == pytest.approx(exact, rel=0.03)
    assert (response["earlier"]["until"], response["since"]) == ("2020-09-14T12:01:00Z",) * 2


async def test_geojson_puts_longitude_first_and_can_be_sent_back():
    points = np.vstack([generate_cluster(location, 500) for location in LOCATIONS])
    service, publisher = create_service_with_points(points, NOON, metric="haversine", panes=["1m:1h"])
    service.set_view(publisher.publish_snapshot(points, NOON + 60))

    async def fetch_coordinates(query_name: str, kind: str, **fields: object) -> np.ndarray:
        collection = await send_query(service, query_name, format="geojson", **fields)
        assert (collection["type"], collection["count"] > 0) == ("FeatureCollection", True)
        features = [feature for feature in collection["features"] if feature["properties"]["kind"] == kind]
        return np.array([feature["geometry"]["coordinates"] for feature in features])[:, ::-1]

    for locations, count in (
        (await fetch_coordinates("solve", "center"), 3),
        (await fetch_coordinates("lift", "center", centers=LOCATIONS), 3),
        (await fetch_coordinates("exemplars", "exemplar", n=2), 6),
        (await fetch_coordinates("compare", "center", since=NOON + 60, until=NOON + 120), 6),
        (await fetch_coordinates("coreset", "point", until=NOON + 60), 1_500),
    ):
        assert len(locations) == count
        assert reference.compute_distances(locations, LOCATIONS).min(axis=1).max() < 6
    collection = await send_query(service, "solve", format="geojson") | {"ids": [3, 4, 5], "next_id": 6}
    assert sorted((await send_query(service, "solve", previous=collection))["ids"]) == [3, 4, 5]


async def test_a_solve_of_the_first_point_does_not_fix_k_at_one():
    service, publisher = create_service_with_points(generate_blobs(1))
    first = await send_query(service, "solve")
    service.set_view(publisher.publish_snapshot(generate_blobs(300)))
    result = [await send_query(service, "solve", previous=first, **k) for k in ({"k": 1}, {})]
    assert [len(response["ids"]) for response in result] == [1, 3]
