"""The deployment files, checked with their own tools and the commands' parsers."""

import json
import re
import tomllib
from importlib import import_module
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from stream_coreset.cli.app import load_command
from tests.support.tools import ROOT, run_program

ALERTS = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]


def test_the_manifests_fit_the_schemas_of_kubernetes(manifests):
    # The schemas of the two operators' kinds do not ship in any package.
    built_in = [manifest for manifest in manifests if manifest["kind"] not in ("PodMonitor", "ScaledObject")]
    assert len(built_in) == 6
    for manifest in built_in:
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)


def test_the_manifests_reference_each_other_correctly(manifests):
    by_kind = {manifest["kind"]: manifest for manifest in manifests}
    pods = {
        manifest["metadata"]["name"]: manifest["spec"]["template"]
        for manifest in manifests
        if manifest["kind"] == "Deployment"
    }

    def select_pods(labels: dict) -> set[str]:
        return {name for name, pod in pods.items() if labels.items() <= pod["metadata"]["labels"].items()}

    monitor, scaler = by_kind["PodMonitor"]["spec"], by_kind["ScaledObject"]["spec"]
    assert select_pods(by_kind["Service"]["spec"]["selector"]) == {"stream-coreset-query"}
    assert select_pods(by_kind["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]) == {
        "stream-coreset-query"
    }
    assert select_pods(monitor["selector"]["matchLabels"]) == set(pods)
    job = pods[scaler["scaleTargetRef"]["name"]]["metadata"]["labels"][monitor["jobLabel"]]
    assert job.startswith("stream-coreset")
    assert f'job="{job}"' in scaler["triggers"][0]["metadata"]["query"]
    (endpoint,) = monitor["podMetricsEndpoints"]
    for pod in pods.values():
        (worker,) = pod["spec"]["containers"]
        port = int(by_kind["ConfigMap"]["data"]["STREAM_CORESET_HTTP_PORT"])
        assert worker["ports"] == [{"name": endpoint["port"], "containerPort": port}]
        assert {"secretRef": {"name": endpoint["authorization"]["credentials"]["name"]}} in worker["envFrom"]
        assert worker["image"] == f"stream-coreset:{version('stream-coreset')}"


def test_the_pod_monitor_has_the_label_that_kube_prometheus_stack_selects(manifests):
    (monitor,) = (manifest for manifest in manifests if manifest["kind"] == "PodMonitor")
    assert monitor["metadata"]["labels"]["release"] == "kube-prometheus-stack"


def test_the_image_installs_every_extra_that_a_worker_can_need_and_runs_importable_code():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (installed,) = re.findall(r'pip install .*"\.\[(.*)\]"', dockerfile)
    assert set(installed.split(",")) == extras.keys() - {"bench", "dev", "sklearn", "spark", "sparse"}
    ((module, function),) = re.findall(r'python -c "from (\S+) import (\w+);', dockerfile)
    assert callable(getattr(import_module(module), function))


def test_every_variable_in_the_files_and_their_page_is_an_option_of_a_worker():
    options = {
        option.name.upper() for name in ("ingest", "query", "label") for option in load_command(name).params
    }
    files = [*ROOT.glob("deploy/**/*.y*ml"), ROOT / "docker-compose.yml", ROOT / "docs/how-to/deployment.md"]
    used = {name for file in files for name in re.findall(r"STREAM_CORESET_(\w+)", file.read_text())}
    assert {"BROKERS", "HTTP_TOKEN"} <= used <= options


@pytest.mark.parametrize(
    "variables", [{}, {"TOPIC": "rides", "INGEST": "-k 5 --format json --fields lat,lon"}]
)
def test_compose_accepts_its_file_and_the_workers_accept_their_arguments(variables):
    token = {"STREAM_CORESET_HTTP_TOKEN": "a-token-for-these-tests"}
    services = json.loads(run_program("docker-compose", "config", "--format", "json", **token, **variables))[
        "services"
    ]
    for worker in ("ingest", "query", "label"):
        name, *arguments = services[worker]["command"]
        parsed = load_command(name).make_context(name, arguments).params
        assert variables.get("TOPIC", "points") in parsed.values()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_the_alerts_fire_on_faults_and_only_then():
    run_program("promtool", "check", "rules", "deploy/prometheus/alerts.yml")
    run_program("promtool", "test", "rules", "deploy/prometheus/alerts.test.yml")
    for file in ("deploy/prometheus/alerts.test.yml", "docs/reference/monitoring.md"):
        assert set(re.findall(r"StreamCoreset\w+", (ROOT / file).read_text())) == {
            rule["alert"] for rule in ALERTS
        }


def test_the_workflow_is_valid():
    run_program("actionlint", "-shellcheck=", "-pyflakes=", ".github/workflows/test.yml")
