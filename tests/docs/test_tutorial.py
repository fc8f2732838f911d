"""Runs each step of the tutorials."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.processes import TIMEOUT_SECONDS, http_get, wait_until
from tests.support.query import send_http_request
from tests.support.tools import ROOT, require_program

RIDE_COUNT, NEW_LOCATION = 54_000, [48.924, 2.360]


def test_the_table_tutorial_runs_on_a_generated_file_with_the_same_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(list("abc"), 300) for name in ("job", "marital", "education")}
    columns |= {name: rng.integers(20, 90, 300) for name in ("age", "duration")}
    table = pd.DataFrame(columns | {"y": ["yes"] * 30 + ["no"] * 270})
    table.to_csv("bank-additional.csv", sep=";", index=False)
    commands = re.findall(
        r"^\$ stream-coreset (.*)", (ROOT / "docs/tutorials/table.md").read_text(), re.MULTILINE
    )
    results = [CliRunner().invoke(app, shlex.split(command), catch_exceptions=False) for command in commands]
    assert [result.exit_code for result in results] == [0] * 5
    assert (results[1].stdout.count("Cluster "), results[2].stdout.split()[0]) == (3, "0.1")
    assert pd.read_csv("labels.csv")["cluster"].nunique() == 4


def test_the_topic_tutorial_does_what_the_page_says(processes, brokers, topic, tmp_path):
    require_program("curl")
    (port,) = find_free_ports(1)
    page = (ROOT / "docs/tutorials/topic.md").read_text().replace("\\\n", "")
    page = re.sub(r'(?<=[ "])rides(?=[ "\n]|\.labels)', topic, page).replace(
        "localhost:8080", f"127.0.0.1:{port}"
    )
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    steps = iter(re.findall(r"^\$ (.*)", page, re.MULTILINE))
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "STREAM_CORESET_BROKERS": brokers,
        "STREAM_CORESET_HTTP_PORT": str(port),
        "STREAM_CORESET_TIMEOUT": str(TIMEOUT_SECONDS),
        "NO_PROXY": "127.0.0.1",
    }

    def start_step(word: str):
        step = next(steps)
        assert word in step
        return processes.start_process(command=["sh", "-c", f"exec {step}"], env=environment)

    def run_step(word: str) -> str:
        process = start_step(word)
        assert process.wait_for_exit() == 0
        return process.output

    run_step("make_rides.py")
    summarize = start_step("summarize")
    summarize.wait_for_output("The dashboard is at")
    assert re.search(r"^ *5 .*suggested", summarize.output, re.MULTILINE)
    assert "ride-" in summarize.output
    (token,) = re.findall(r"\?token=(\w+)", summarize.output)
    headers = {"Authorization": f"Bearer {token}"}
    assert send_http_request(port, "/v1/picture", {"k": 5}, headers=headers).json["count"] == RIDE_COUNT
    assert summarize.terminate_and_wait() == 0

    assert next(steps) == "stream-coreset broker"
    run_step("send_rides.py")
    assert "stream-coreset serve" in run_step("inspect")
    start_step("serve")
    wait_until(lambda: http_get(port, "/readyz")[0] == 200, "the service")
    wait_until(
        lambda: send_http_request(port, "/v1/status").json["count"] == RIDE_COUNT, "the rides to be counted"
    )
    assert "<title>stream-coreset" in http_get(port, "/")[1]

    run_step("solve")
    early = np.array(json.loads((tmp_path / "early.json").read_text())["centers"])
    assert len(early) == 4 and early[:, 0].max() < 48.9
    assert "ride-" in run_step("exemplars")
    (appeared,) = re.findall(r"appeared.*(48\.\d+)\s+(2\.\d+)", run_step("compare"))
    assert np.allclose(np.array(appeared, float), NEW_LOCATION, atol=0.002)
    assert json.loads(run_step("curl"))["group"] == "taxi"
    assert re.search(r'"id": ?"ride-\d+", ?"cluster": ?\d+,.*"score"', run_step("read_labels.py"))
    assert next(steps, None) is None
