import json

import numpy as np
import psutil
import pytest

from stream_coreset.cli.demo_data import generate_points
from tests.support.ingest import compute_numpy_cost


def assert_true_costs(process, count: int) -> None:
    assert process.returncode == 0
    report = json.loads(process.output.splitlines()[-1])
    true_cost = compute_numpy_cost(
        generate_points(count, 10, 0).astype(float), 1.0, np.array(report["centers"])
    )
    assert report["count"] == count
    assert report["true_cost"] == pytest.approx(true_cost)
    assert report["cost"] == pytest.approx(true_cost, rel=0.02)


def test_the_embedded_demo_reports_true_costs(processes):
    assert_true_costs(processes.run_process("demo", "--points", 200_000, "--json"), 200_000)


def test_a_second_start_compiles_nothing(processes):
    assert "true cost" in processes.run_process("demo", "--points", 100_000).output
    cache_log = processes.run_process("demo", "--points", 100_000, env={"NUMBA_DEBUG_CACHE": "1"}).output
    assert "[cache] data loaded" in cache_log
    assert "saved" not in cache_log


def test_the_kafka_demo_reports_true_costs_and_cleans_up(processes, local_kafka, tmp_path):
    (temporary_directory := tmp_path / "scratch").mkdir()
    # The user's settings are for their own cluster, and must not reach the demo's workers.
    environment = {"TMPDIR": str(temporary_directory), "STREAM_CORESET_TLS": "true"}
    demo = processes.start_process("demo", "--kafka", "--points", 200_000, "--json", env=environment)
    demo.wait_for_output("Starting an ingest worker")
    children = psutil.Process(demo.pid).children()
    demo.wait_for_exit()
    assert_true_costs(demo, 200_000)
    assert children
    assert not any(child.is_running() for child in children)
    assert not list(temporary_directory.iterdir())
