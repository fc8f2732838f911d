import asyncio
import threading
import time

import msgpack
import numpy as np
import pytest

from stream_coreset.deadline import Cancelled
from stream_coreset.queries.requests import MAX_REQUEST_BYTES
from stream_coreset.queries.types import solve as solve_query
from stream_coreset.service.query.handler import (
    JSON,
    MAX_IN_FLIGHT_REQUEST_BYTES,
    MAX_IN_FLIGHT_REQUESTS,
    MAX_IN_FLIGHT_RESPONSE_BYTES,
    MAX_SLOW_JOBS,
    QueryService,
)
from stream_coreset.service.query.kafka_handler import KafkaRequestHandler
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.summary.coreset import Coreset
from tests.support.ingest import compute_numpy_cost
from tests.support.processes import TIMEOUT_SECONDS
from tests.support.query import (
    CENTERS,
    collect_replies,
    count_solves,
    create_service_with_points,
    generate_blobs,
    send_query,
)

pytestmark = pytest.mark.anyio


UNREACHED_OFFSETS = [{"partition": 0, "offset": 10**9}]
WIDE_SOLUTION = {"centers": [[1, 2, 3]], "ids": [0], "radii": [1], "next_id": 1}


@pytest.fixture
def solver_release(monkeypatch):
    """Solves block until the returned event is set."""
    release, solve = threading.Event(), solve_query.solve_selection
    monkeypatch.setattr(
        solve_query, "solve_selection", lambda *arguments: release.wait(TIMEOUT_SECONDS) and solve(*arguments)
    )
    yield release
    release.set()


async def start_tasks(*coroutines) -> list[asyncio.Task]:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    for _ in range(5):
        await asyncio.sleep(0)
    return tasks


async def test_responses_agree_with_numpy_on_all_the_points():
    points = generate_blobs(50_000)
    service, _ = create_service_with_points(points)
    best = compute_numpy_cost(points, 1.0, CENTERS)
    cost = await send_query(service, "cost", centers=CENTERS + 1)
    assert cost["value"] == pytest.approx(compute_numpy_cost(points, 1.0, CENTERS + 1), rel=0.02)
    assert cost["low"] < cost["value"] < cost["high"]
    for response in (
        await send_query(service, "solve"),
        await send_query(service, "lift", centers=CENTERS + 1),
    ):
        assert response["count"] == 50_000
        assert sum(response["weights"]) == pytest.approx(50_000, rel=0.01)
        assert compute_numpy_cost(points, 1.0, np.array(response["centers"])) <= 1.03 * best


async def test_a_lifted_centre_is_the_mean_of_the_rows_that_it_names():
    service, _ = create_service_with_points(generate_blobs(10_000))
    coreset, lifted = await send_query(service, "coreset"), await send_query(service, "lift", centers=CENTERS)
    rows = dict(zip(coreset["ids"], coreset["points"], strict=True))
    means = [np.mean([rows[name] for name in members], axis=0) for members in lifted["members"]]
    assert np.allclose(means, lifted["centers"])


async def test_assign_uses_the_centres_given_or_else_the_pinned_solve():
    service, _ = create_service_with_points(generate_blobs(1_000))
    arguments = await send_query(service, "assign", points=[[43, 4], [0, 89]], centers=CENTERS)
    assert (arguments["labels"], arguments["distances"]) == ([1, 2], pytest.approx([5, 1]))
    solved = await send_query(service, "solve", k=3)
    assigned = await send_query(service, "assign", points=solved["centers"])
    assert (assigned["labels"], count_solves(service)) == (solved["ids"], 1)
    assert assigned["solution"]["centers"] == solved["centers"]


async def test_no_response_before_the_snapshots_are_read_or_while_there_are_none():
    service = QueryService()
    assert "not read" in service.get_not_ready_reason()
    assert (await send_query(service, "status"))["code"] == "unavailable"
    service.set_view(ViewBuilder("t").build_view())
    assert service.get_not_ready_reason() is None
    assert (await send_query(service, "status"))["settings"] is None
    assert "t has no snapshot" in (await send_query(service, "cost", centers=CENTERS))["error"]


async def test_a_stream_of_no_points_costs_nothing_and_cannot_be_solved():
    service, _ = create_service_with_points(None)
    assert (await send_query(service, "cost", centers=CENTERS))["value"] == 0
    assert (await send_query(service, "coreset"))["points"] == []
    assert "needs points" in (await send_query(service, "solve"))["error"]


@pytest.mark.parametrize(
    ("operation", "fields", "message"),
    [
        ("cost", {"centers": [[1, 2, 3]]}, "`centers` has 3 dimensions, and the stream has 2"),
        ("assign", {"points": [[1]]}, "`points` has 1 dimensions"),
        ("solve", {"algorithm": "magic", "timeout": 1e-300}, "`algorithm` must be one of"),
        ("solve", {"previous": WIDE_SOLUTION}, "`previous` has 3 dimensions"),
        ("exemplars", {"solution": WIDE_SOLUTION}, "`solution` has 3 dimensions"),
        ("cost", {"centers": CENTERS, "since": "15m"}, "--panes"),
        ("compare", {"since": "15m"}, "--panes"),
        ("status", {"group": "a"}, "--group-by"),
        ("solve", {"format": "geojson"}, "not haversine"),
        ("divine", {}, "`type` must be one of"),
    ],
)
async def test_a_request_that_does_not_fit_the_stream_names_the_field(operation, fields, message):
    failure = await send_query(create_service_with_points(generate_blobs(10))[0], operation, **fields)
    assert failure["code"] == "invalid"
    assert message in failure["error"]


async def test_work_above_the_limits_is_rejected_before_it_starts():
    service, _ = create_service_with_points(np.zeros((10, 1_000)), dimensions=1_000)
    failure = await send_query(service, "lift", centers=np.zeros((30, 1_000)), epsilon=0.001)
    assert failure["code"] == "too_large"
    assert "`epsilon`" in failure["error"]


async def test_a_range_of_k_is_limited_by_the_work_in_all_of_it():
    service, _ = create_service_with_points(np.zeros((2_000, 2_000)), dimensions=2_000)
    failure = await send_query(service, "solve", k={"from": 3_997, "to": 4_096})
    assert (failure["code"], "`k`" in failure["error"], count_solves(service)) == ("too_large", True, 0)


async def test_a_repeated_solve_is_computed_once_until_the_points_change():
    service, publisher = create_service_with_points(generate_blobs(5_000))
    concurrent_responses = await asyncio.gather(*(send_query(service, "solve") for _ in range(20)))
    service.set_view(publisher.publish_snapshot())
    again = await send_query(service, "solve", k=3)
    assert count_solves(service) == 1
    assert all(response["centers"] == again["centers"] for response in concurrent_responses)
    assert len((await send_query(service, "solve", k=2))["centers"]) == 2
    service.set_view(publisher.publish_snapshot(generate_blobs(1)))
    assert ((await send_query(service, "solve"))["count"], count_solves(service)) == (5_001, 3)


async def test_a_solve_past_its_time_limit_returns_its_best_solution_and_reports_the_limit():
    service, _ = create_service_with_points(generate_blobs(5_000))
    time_limited = await send_query(service, "solve", k=50, time_limit=1e-9)
    assert (time_limited["time_limited"], len(time_limited["centers"])) == (True, 50)
    assert not (await send_query(service, "solve", time_limit=60, timeout=TIMEOUT_SECONDS))["time_limited"]


async def test_a_slow_solve_delays_no_cost_request(solver_release):
    points = np.random.default_rng(0).normal(size=(2_000, 400))
    service, _ = create_service_with_points(points, dimensions=400)
    (solve_task,) = await start_tasks(send_query(service, "solve", timeout=TIMEOUT_SECONDS))
    for centers in (points[:20], points[:2], points[:1_300]):  # a quick job, one done at once, a slow job
        assert (await send_query(service, "cost", centers=centers))["value"] > 0
    assert not solve_task.done()
    solver_release.set()
    assert len((await solve_task)["centers"]) == 3


async def test_solves_past_the_queue_are_rejected_and_those_abandoned_never_run(solver_release):
    service, _ = create_service_with_points(generate_blobs(100))
    first, *queued = await start_tasks(
        *(send_query(service, "solve", seed=seed) for seed in range(MAX_SLOW_JOBS))
    )
    assert (await send_query(service, "solve", k=2))["code"] == "overloaded"
    for task in queued:
        task.cancel()
    await start_tasks()
    assert (await send_query(service, "solve", k=2, timeout=0.01))["code"] == "timeout"
    await start_tasks()
    solver_release.set()
    await first
    assert len((await send_query(service, "solve", k=2))["centers"]) == 2
    assert count_solves(service) == 2


async def test_a_running_solve_is_cancelled_once_its_request_times_out(monkeypatch):
    service, _ = create_service_with_points(generate_blobs(5_000))
    solve_selection, errors, is_running = solve_query.solve_selection, [], threading.Event()

    def solve_until_cancelled(request, selection):
        stop_time = time.monotonic() + TIMEOUT_SECONDS
        try:
            while request.k == 50 and time.monotonic() < stop_time:
                is_running.set()
                solve_selection(request, selection)
        except Cancelled as error:
            errors.append(error)
            raise
        return solve_selection(request, selection)

    monkeypatch.setattr(solve_query, "solve_selection", solve_until_cancelled)
    while not is_running.is_set():
        assert (await send_query(service, "solve", k=50, timeout=0.1))["code"] == "timeout"
    assert len((await send_query(service, "solve", k=2))["centers"]) == 2
    assert len(errors) == 1


async def test_a_shared_solve_outlives_its_first_caller(solver_release):
    service, _ = create_service_with_points(generate_blobs(100))
    first, second = await start_tasks(send_query(service, "solve"), send_query(service, "solve"))
    first.cancel()
    await start_tasks()
    solver_release.set()
    assert (await second)["count"] == 100


async def test_after_waits_for_its_points_and_blocks_no_other_request():
    service, publisher = create_service_with_points(generate_blobs(10))
    (waiting,) = await start_tasks(send_query(service, "status", after=[{"partition": 0, "offset": 3}]))
    service.set_view(publisher.publish_snapshot(generate_blobs(10)))
    assert (await send_query(service, "status"))["count"] == 20
    await start_tasks()
    assert not waiting.done()
    service.set_view(publisher.publish_snapshot(generate_blobs(10)))
    assert (await waiting)["count"] == 30


async def test_after_times_out_saying_how_far_the_count_got():
    failure = await send_query(
        create_service_with_points(generate_blobs(10))[0], "solve", after=UNREACHED_OFFSETS, timeout=0.01
    )
    assert failure["code"] == "timeout"
    assert "offset 1 of 1,000,000,000" in failure["error"]


async def test_too_many_requests_in_flight_are_rejected_until_some_finish():
    service, _ = create_service_with_points(generate_blobs(10))
    waiting = await start_tasks(
        *(send_query(service, "status", after=UNREACHED_OFFSETS) for _ in range(MAX_IN_FLIGHT_REQUESTS))
    )
    assert (await send_query(service, "status"))["code"] == "overloaded"
    waiting.pop().cancel()
    await start_tasks()
    assert (await send_query(service, "status"))["count"] == 10


async def test_a_body_is_not_read_unless_its_bytes_are_reserved():
    service, _ = create_service_with_points(generate_blobs(10))
    reads = []

    def read():
        reads.append(asyncio.Future())
        return reads[-1]

    admitted_count = MAX_IN_FLIGHT_REQUEST_BYTES // MAX_REQUEST_BYTES
    tasks = await start_tasks(
        *(service.handle_request("cost", MAX_REQUEST_BYTES, read, JSON) for _ in range(admitted_count + 1))
    )
    assert (len(reads), tasks[-1].result().code) == (admitted_count, "overloaded")
    assert (await send_query(service, "status"))["count"] == 10


async def test_an_unexpected_error_is_logged_and_not_shown(monkeypatch, caplog):
    monkeypatch.setattr(Coreset, "cost", lambda *_, **__: {}["inner detail"])
    failure = await send_query(create_service_with_points(generate_blobs(10))[0], "cost", centers=CENTERS)
    assert failure["code"] == "internal"
    assert "inner detail" in caplog.text
    assert "inner detail" not in failure["error"]


def pack_envelope(seconds_left: float, **fields: object) -> bytes:
    return msgpack.packb({"version": 1, "type": "solve", "deadline": time.time() + seconds_left} | fields)


@pytest.mark.parametrize("seconds_left", [-1, float("nan")])
async def test_a_kafka_request_past_its_deadline_is_dropped(seconds_left):
    service, _ = create_service_with_points(generate_blobs(10))
    assert await collect_replies(KafkaRequestHandler(service), pack_envelope(seconds_left)) == []
    assert count_solves(service) == 0
    assert service.metrics.registry.get_sample_value("stream_coreset_requests_expired_total") == 1


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (pack_envelope(1e6, request={"k": "3"}), "$.k"),
        (pack_envelope(1e6, reply_to="elsewhere"), "reply_to"),
        (msgpack.packb({"version": 1, "type": "solve"}), "deadline"),
    ],
    ids=["field", "unknown", "absent"],
)
async def test_a_bad_kafka_request_gets_a_reply_that_names_the_field(value, named):
    (reply,) = await collect_replies(
        KafkaRequestHandler(create_service_with_points(generate_blobs(10))[0]), value
    )
    assert named in reply["failure"]["error"]


async def test_a_large_kafka_reply_is_rejected_while_others_fill_the_response_limit():
    service, _ = create_service_with_points(generate_blobs(5_000))
    request = pack_envelope(1e6, type="assign", request={"points": generate_blobs(10_000).tolist()})
    with service.response_limit.reserve(MAX_IN_FLIGHT_RESPONSE_BYTES):
        assert (await collect_replies(KafkaRequestHandler(service), request))[0]["failure"][
            "code"
        ] == "overloaded"
    assert (
        len((await collect_replies(KafkaRequestHandler(service), request))[0]["answer"]["labels"]) == 10_000
    )


async def test_a_duplicate_kafka_request_is_ignored_while_the_first_is_in_flight():
    service, publisher = create_service_with_points(generate_blobs(10))
    kafka_handler, request = (
        KafkaRequestHandler(service),
        pack_envelope(1e6, request={"after": [{"partition": 0, "offset": 2}]}),
    )
    first = asyncio.create_task(collect_replies(kafka_handler, request))
    await asyncio.sleep(0)
    assert await collect_replies(kafka_handler, request) == []
    service.set_view(publisher.publish_snapshot(generate_blobs(10)))
    assert [
        reply["answer"]["count"] for reply in await first + await collect_replies(kafka_handler, request)
    ] == [
        20,
        20,
    ]
