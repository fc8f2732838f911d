import numpy as np
import pytest

from tests.support.query import NOON, count_solves, create_service_with_points, generate_blobs, send_query

pytestmark = pytest.mark.anyio

DISTANT_POINTS = np.array([[900.0, 0.0], [0.0, 300.0]])


async def test_scores_and_pages_share_one_detector():
    points = np.vstack([DISTANT_POINTS, generate_blobs(1_500)])
    service, _ = create_service_with_points(points)
    scored = await send_query(service, "score", points=points, explain=True)
    assert min(scored["scores"][:2]) > 0.998 and np.mean(scored["scores"]) == pytest.approx(0.5, abs=0.05)
    assert [next(iter(features)) for features in scored["features"][:2]] == ["x0", "x1"]
    pages = [await send_query(service, "anomalies", limit=3, offset=offset) for offset in (0, 3)]
    rows = [row for page in pages for row in page["rows"]]
    assert [row["score"] for row in rows] == sorted(scored["scores"], reverse=True)[:6]
    assert (rows[0]["record"], pages[0]["total"]) == ({"x0": 900, "x1": 0}, len(points))
    assert (await send_query(service, "anomalies", offset=10**6))["rows"] == []
    assert (await send_query(service, "score", points=[]))["scores"] == []
    assert count_solves(service) == 1
    filtered = await send_query(service, "anomalies", where="x0<500", features=["x1"], limit=1)
    assert (filtered["total"], filtered["rows"][0]["record"]["x1"]) == (len(points) - 1, 300)
    assert "dimensions" in (await send_query(service, "score", points=[[1, 2, 3]]))["error"]


async def test_alerts_evaluate_a_window_or_report_why_they_cannot():
    new_group = np.random.default_rng(0).normal([500, 0], 1, (40, 2))
    times = np.append(NOON + np.arange(3_000) / 5, [NOON + 599] * 40)
    service, _ = create_service_with_points(
        np.vstack([generate_blobs(3_000), new_group]), times, panes=["1m:1h"]
    )
    response = await send_query(service, "alerts", since=NOON + 540)
    (alert,) = response["alerts"]
    assert (alert["kind"], response["history_count"], response["count"]) == ("appeared", 9, 340)
    assert alert["center_values"]["x0"] == pytest.approx(500, abs=1)
    assert (await send_query(service, "alerts", since=NOON + 480, until=NOON + 540))["alerts"] == []
    early = await send_query(service, "alerts", since=NOON + 120, until=NOON + 180)
    assert not early["has_enough_history"] and "there are 2" in early["skip_reason"]
    assert "since" in (await send_query(service, "alerts"))["error"]
