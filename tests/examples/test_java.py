"""examples/java, by the commands in its README."""

import re
import shutil

import numpy as np
import pytest

from stream_coreset.storage.chunks import MAX_CHUNK_BYTES
from tests.support.processes import wait_until
from tests.support.query import Deployment
from tests.support.tools import ROOT, require_program, run_program

COUNT, DIMENSIONS = 20_000, 48


def test_what_java_produces_is_counted_and_java_reads_its_coreset(processes, brokers, topic, tmp_path):
    require_program("javac"), require_program("mvn")
    shutil.copytree(ROOT / "examples" / "java", tmp_path, dirs_exist_ok=True)
    shown = (tmp_path / "README.md").read_text().replace("localhost:9092 points", f"{brokers} {topic}")
    fetch, produce, subscribe = re.findall(r"^\$ (.*)", shown, re.MULTILINE)
    points = np.random.default_rng(0).normal(100, 10, size=(COUNT, DIMENSIONS))
    np.savetxt(tmp_path / "points.csv", points, delimiter=",")

    deployment = Deployment(processes, brokers, topic)
    worker = deployment.start_ingest_worker("--dimensions", DIMENSIONS)
    run_program("sh", "-c", f"{fetch} && {produce}", cwd=tmp_path)
    worker.wait_for_output("ready")
    subscriber = processes.start_process(command=["sh", "-c", subscribe])
    subscriber.wait_for_output(f"{COUNT} points")
    pattern = rf"{COUNT} points in (\d+) rows, first column's mean (\S+)\n"
    rows, mean = wait_until(lambda: re.search(pattern, subscriber.output), "the whole line").groups()

    with deployment.create_client() as client:
        coreset = next(update for update in client.subscribe() if update.count == COUNT)
    assert {row.tobytes() for row in coreset.points} <= {row.tobytes() for row in points}
    assert int(rows) == len(coreset)
    assert float(mean) == pytest.approx(np.average(coreset.points[:, 0], weights=coreset.weights), rel=1e-9)
    assert 2_000 * points[0].nbytes > MAX_CHUNK_BYTES, "a coreset should take several parts"
