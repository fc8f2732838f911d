"""docs/reference/api.md: its examples run as they are printed, and it names what is really served."""

import ast
import asyncio
import json
import re
import sys
import time

import numpy as np

from stream_coreset.queries.failures import FAILURES
from stream_coreset.queries.registry import QUERY_TYPES
from stream_coreset.service.query.metrics import QueryMetrics
from tests.support.query import Deployment, create_service_with_points, generate_blobs, send_query
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/reference/api.md").read_text()


def test_the_client_and_the_plain_kafka_caller_work(processes, brokers, topic):
    deployment = Deployment(processes, brokers, topic)
    deployment.start_ingest_worker()
    deployment.start_query_worker()

    def run_example(name: str) -> str:
        (code,) = re.findall(rf"```python\n(# {name}\n.*?)```", PAGE, re.DOTALL)
        example = processes.start_process(brokers, topic, command=[sys.executable, "-c", code])
        assert example.wait_for_exit() == 0
        return example.output.splitlines()[-1]

    assert run_example("client.py").startswith("100000 points cost")
    answer = ast.literal_eval(run_example("caller.py"))["answer"]
    assert (answer["count"], len(answer["centers"])) == (100_000, 3)


def test_the_posted_examples_are_answered():
    times = time.time() - np.linspace(0, 100_000, 5_000)
    service, _ = create_service_with_points(generate_blobs(5_000), times, panes=["1h:7d"])
    posted = re.findall(r"curl -s localhost:8080/v1/(\w+) -d '(.*)'", PAGE)

    async def query_counts() -> list[int]:
        return [(await send_query(service, route, **json.loads(body)))["count"] for route, body in posted]

    assert min(asyncio.run(query_counts())) > 0


def test_the_reference_names_every_field_code_and_metric():
    shapes = [
        shape
        for operation in QUERY_TYPES.values()
        for shape in (operation.request_type, operation.response_type)
    ]
    fields = {field for shape in shapes for field in shape.__struct_fields__}
    assert [name for name in {*fields, *FAILURES} if f"`{name}`" not in PAGE] == []
    metrics = [metric.name.partition("stream_coreset_")[2] for metric in QueryMetrics().registry.collect()]
    monitoring_page = (ROOT / "docs/reference/monitoring.md").read_text()
    assert [name for name in metrics if f"`{name}" not in monitoring_page] == []
