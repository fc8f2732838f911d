"""The producer and subscriber in docs/reference/wire-formats.md, run as they are printed there."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from stream_coreset.schema.row_errors import ROW_ERRORS
from stream_coreset.storage.chunks import MAX_CHUNK_BYTES
from tests.support.processes import wait_until

PAGE = (Path(__file__).parents[2] / "docs/reference/wire-formats.md").read_text()


def run_example(processes, name: str, *arguments):
    (code,) = re.findall(rf"```python\n(# {name}\n.*?)```", PAGE, re.DOTALL)
    assert "stream_coreset" not in code
    return processes.start_process(*arguments, command=[sys.executable, "-c", code])


def test_the_examples_carry_784_dimensions_at_k_50_through_a_default_broker(
    create_harness, brokers, processes, tmp_path
):
    harness = create_harness(brokers, partitions=1, dimensions=784)
    points = harness.generate_points(12_000) + 1_000
    np.save(tmp_path / "points.npy", points)
    assert (
        run_example(processes, "producer.py", brokers, harness.topic, tmp_path / "points.npy").wait_for_exit()
        == 0
    )
    worker = harness.start_worker(K="50", PUBLISH_BUDGET="200")
    worker.wait_for_output("ready")

    subscriber = run_example(processes, "subscriber.py", brokers, harness.topic)
    subscriber.wait_for_output("12000 points")
    pattern = r"12000 points in a coreset of shape \((\d+), 784\), first column's mean (\S+)\n"
    rows, mean = wait_until(lambda: re.search(pattern, subscriber.output), "the whole line").groups()
    assert 9_000 < int(rows) <= 10_000
    assert float(mean) == pytest.approx(points[:, 0].mean(), rel=0.01)

    # The checkpoint is as large, and must load as well.
    worker.terminate_and_wait()
    harness.expected_points[0].append(points)
    harness.start_worker(K="50").wait_for_output("with 12000 points")
    wait_until(lambda: harness.count_published_points() == 12_000, "the snapshot")
    assert len(harness.assert_exact()[0].overall.sections[None].payload) > 50 * MAX_CHUNK_BYTES


def test_the_page_lists_every_reason_that_the_library_gives():
    assert all(f"| `{reason}` |" in PAGE for reason in ROW_ERRORS)
