"""A query worker's latency, and the delay from producing a point to a response that counts it."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, starmap

import numpy as np

from benchmarks.support.datasets import generate_mixture
from benchmarks.support.http_clients import connect_http_client, connect_raw_socket, connect_requests_session
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.timing import format_milliseconds, measure_wall_time
from benchmarks.support.worker_harness import create_temporary_topic, open_broker, start_worker
from stream_coreset.client import Client
from stream_coreset.kafka.local_broker import find_free_ports

PAGE = "benchmarks-service.md"
HTTP_CLIENTS = {
    "`requests`": connect_requests_session,
    "`http.client`": connect_http_client,
    "raw socket": connect_raw_socket,
}
# A slow request that the default size allows: k is at most a tenth of the kept rows.
SLOW_SOLVE = {"k": {"from": 2, "to": 50}, "time_limit": 3}


def format_latencies(case: str, seconds: list[float]) -> list[str]:
    return [case, *map(format_milliseconds, np.percentile(seconds, [50, 99, 100]))]


def measure_round_trips(port: int, bodies: list[bytes]) -> Iterator[list[str]]:
    for name, connect_client in HTTP_CLIENTS.items():
        send_request = connect_client(port)
        latencies: dict[str, list[float]] = {"/healthz": [], "/v1/cost": [], "/v1/lift": []}
        # The routes are interleaved, so that other load slows them equally.
        for start in range(0, len(bodies), 100):
            for path, seconds in latencies.items():
                for body in bodies[start : start + 100]:
                    seconds.append(
                        measure_wall_time(send_request, path, None if path == "/healthz" else body)
                    )
        medians = [float(np.median(seconds)) for seconds in latencies.values()]
        ratios = (f"{median / medians[0]:.1f}" for median in medians[1:])
        yield [name, *map(format_milliseconds, medians), *ratios]


def measure_costs_during_solve(port: int, bodies: list[bytes]) -> list[float]:
    send_request, seconds = connect_http_client(port), []
    with ThreadPoolExecutor() as executor:
        slow_solve = executor.submit(connect_http_client(port), "/v1/solve", json.dumps(SLOW_SOLVE).encode())
        for body in cycle(bodies):
            if slow_solve.done():
                break
            seconds.append(measure_wall_time(send_request, "/v1/cost", body))
        slow_solve.result()
    return seconds


def measure_freshness(
    client: Client, points: np.ndarray, trial_count: int, background_rate: int
) -> list[float]:
    """At random times, measure the delay from sending a point to the first response that counts it."""
    rng, seconds = np.random.default_rng(0), []

    def run_trials() -> None:
        for _ in range(trial_count):
            time.sleep(rng.uniform(0, 1))
            seconds.append(
                measure_wall_time(lambda: client.cost(points[:10], after=client.produce(points[0])))
            )

    with ThreadPoolExecutor() as executor:
        trials, deadline = executor.submit(run_trials), time.perf_counter()
        while background_rate and not trials.done():
            client.produce(points[: background_rate // 20].astype(np.float32))
            deadline += 1 / 20
            time.sleep(max(0, deadline - time.perf_counter()))
        trials.result()
    return seconds


def main(
    brokers: BrokersOption = None, requests: int = 3_000, trials: int = 30, background_rate: int = 1_000_000
) -> None:
    points, rng = generate_mixture(1_000_000), np.random.default_rng(1)
    center_sets = [points[rng.choice(len(points), 10)] for _ in range(requests)]
    bodies = [json.dumps({"centers": centers.tolist()}).encode() for centers in center_sets]
    (port,) = find_free_ports(1)
    with (
        open_broker(brokers) as address,
        create_temporary_topic(address, 1) as topic,
        start_worker("ingest", topic, address, "-k", 10, "--dimensions", 16),
        start_worker("query", topic, address, "--http-port", port),
        Client(address, topic, timeout=120) as client,
    ):
        client.cost(points[:10], after=client.produce(points))
        round_trips = list(measure_round_trips(port, bodies))
        latencies = {
            "`Client.cost`, over Kafka": [
                measure_wall_time(client.cost, centers) for centers in center_sets[:500]
            ],
            "`/v1/cost` while a solve for k from 2 to 50 runs": measure_costs_during_solve(port, bodies),
            "From `Client.produce` of one point to a response that counts it": measure_freshness(
                client, points, trials, 0
            ),
            f"The same, beside {background_rate:,} points a second": measure_freshness(
                client, points, trials, background_rate
            ),
        }
    headers = [
        "Client",
        "`/healthz`, ms",
        "`/v1/cost`, ms",
        "`/v1/lift`, ms",
        "cost ÷ `/healthz`",
        "lift ÷ `/healthz`",
    ]
    publish_section(PAGE, "round trips", format_cells(round_trips, headers))
    cells = list(starmap(format_latencies, latencies.items()))
    publish_section(PAGE, "latencies", format_cells(cells, ["ms", "Median", "99th percentile", "Maximum"]))
