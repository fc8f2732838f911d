"""Real workers, started as in the manifests, serve what the probes, alerts, dashboard and scaler read."""

import json
import re
from collections import defaultdict

import msgpack
import promql_parser
import yaml
from prometheus_client.parser import text_string_to_metric_families

from stream_coreset.client.producing import Record
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.processes import http_get, wait_until
from tests.support.query import Deployment, send_http_request
from tests.support.tools import ROOT

TOKEN = "a-token-for-these-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ADDED_BY_PROMETHEUS = {"job", "instance"}


def list_expressions(manifests: list[dict]) -> list[str]:
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]
    panels = json.loads((ROOT / "deploy/grafana/stream-coreset.json").read_text())["panels"]
    (scaler,) = (manifest for manifest in manifests if manifest["kind"] == "ScaledObject")
    return [
        *(rule["expr"] for rule in rules),
        *(
            target["expr"].replace("$__rate_interval", "1m")
            for panel in panels
            for target in panel["targets"]
        ),
        scaler["spec"]["triggers"][0]["metadata"]["query"],
    ]


def find_unserved_names(expression: str, served: dict[str, set[str]]) -> set[str]:
    """Return the metrics and labels in `expression` that no worker exports."""
    metrics, labels = set(), set()

    def collect_names(node: object) -> None:
        selector = getattr(node, "vector_selector", node)
        if isinstance(selector, promql_parser.VectorSelector):
            metrics.add(selector.name)
            labels.update(matcher.name for matcher in selector.matchers.matchers)
        elif isinstance(node, promql_parser.AggregateExpr) and node.modifier:
            labels.update(node.modifier.labels)

    promql_parser.walk(promql_parser.parse(expression), collect_names)
    known = ADDED_BY_PROMETHEUS.union(*(served.get(metric, ()) for metric in metrics))
    return (metrics - {"up", *served}) | (labels - known)


def test_the_check_notices_a_wrong_metric_or_label():
    wrong = 'sum by (shard) (rate(lag{part="0"}[1m])) / rate(lags[1m])'
    assert find_unserved_names(wrong, {"lag": {"partition"}}) == {"shard", "part", "lags"}


def test_the_workers_export_every_metric_and_label_that_the_deployment_files_use(
    manifests, processes, brokers, topic
):
    deployment = Deployment(processes, brokers, topic)
    (settings,) = (manifest["data"] for manifest in manifests if manifest["kind"] == "ConfigMap")
    overrides = {"NAME": topic, "BROKERS": brokers, "HTTP_HOST": "127.0.0.1", "HTTP_TOKEN": TOKEN}
    # So that the metrics of groups and of time have samples.
    overrides |= {"GROUP_BY": "@key", "HALF_LIFE": "1h"}
    environment = (
        settings | {"TOPIC": topic} | {f"STREAM_CORESET_{name}": text for name, text in overrides.items()}
    )
    pods = [
        manifest["spec"]["template"]["spec"] for manifest in manifests if manifest["kind"] == "Deployment"
    ]
    workers = dict(zip(find_free_ports(len(pods)), (pod["containers"][0] for pod in pods), strict=True))
    for port, worker in workers.items():
        arguments = [
            re.sub(r"\$\((\w+)\)", lambda name: environment[name[1]], text) for text in worker["args"]
        ]
        processes.start_process(*arguments, env=environment | {"STREAM_CORESET_HTTP_PORT": str(port)})
    with deployment.create_client() as client:
        client.send([Record(msgpack.packb([0] * 8), b"north"), Record(b"not a point", b"north")], 2)

    for port, worker in workers.items():
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            path = worker[probe]["httpGet"]["path"]
            wait_until(lambda: http_get(port, path)[0] == 200, probe)  # noqa: B023
    (query_port,) = (port for port, worker in workers.items() if worker["args"][0] == "query")
    assert send_http_request(query_port, "/v1/status", headers=BEARER).json["count"] == 1

    def find_missing_names() -> set[str]:
        served = defaultdict(set)
        for port in workers:
            for family in text_string_to_metric_families(
                send_http_request(port, "/metrics", headers=BEARER).text
            ):
                for sample in family.samples:
                    served[sample.name] |= set(sample.labels)
        names = {
            name
            for expression in list_expressions(manifests)
            for name in find_unserved_names(expression, served)
        }
        print("not served yet:", names)
        return names

    wait_until(lambda: not find_missing_names(), "every metric and label")
