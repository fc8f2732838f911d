"""`serve`, for one topic and for a file of streams, on a real broker."""

import json
import sys
from functools import partial

import pytest

from stream_coreset.cli.app import load_command
from stream_coreset.client import Client
from stream_coreset.errors import InvalidInput
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.ingest import create_topic, delete_topic
from tests.support.labels import send_orders
from tests.support.processes import http_get, wait_until

TOKEN = "0123456789abcdef0123"
FAST_RESTART_COMMAND = (
    sys.executable,
    "-c",
    "import stream_coreset.workers.serve.stream as module; module.RESTART_DELAY_SECONDS = 2; "
    "import runpy; runpy.run_module('stream_coreset', run_name='__main__')",
)


def get_count(port, prefix=""):
    status, body = http_get(port, f"{prefix}/v1/status", TOKEN)
    return json.loads(body)["count"] if status == 200 else None


def test_one_command_infers_the_schema_and_answers_over_http_and_kafka(harness):
    (port,), cluster = find_free_ports(1), ("--brokers", harness.brokers)
    send_orders(harness, 3000)
    server = harness.processes.start_process("serve", harness.topic, *cluster, "--http-port", port)

    wait_until(lambda: get_count(port) == 3000 or server.poll(), "every row to be counted")
    solve = harness.processes.run_process("solve", harness.topic, *cluster, "-k", 3, "--json")
    prices = sorted(center["price"] for center in json.loads(solve.output)["center_values"])
    assert prices == pytest.approx([100, 300, 900], rel=0.1)
    assert [http_get(port, path)[0] for path in ("/", "/readyz")] == [200, 200]
    metrics = http_get(port, "/metrics")[1]
    assert "stream_coreset_ingest_points_total 3000.0" in metrics
    assert "stream_coreset_snapshot_points 3000.0" in metrics
    harness.send_message(0, b'{"price": 100, "discount": 0.1}', None)
    harness.flush_producer()
    server.wait_for_output("had no value for them: 'discount'")
    wait_until(lambda: json.loads(http_get(port, "/v1/status")[1])["new_fields"] == ["discount"], "the field")
    assert server.terminate_and_wait() == 0


def test_a_failing_stream_stops_no_other_and_restarts_behind_one_token(harness, tmp_path):
    (port,), topic = find_free_ports(1), harness.topic
    harness.produce_points(1000)
    create_topic(harness.brokers, f"{topic}-broken.state", 2, {"cleanup.policy": "delete"})
    (tmp_path / "streams.toml").write_text(
        f'brokers = "{harness.brokers}"\nhttp-port = {port}\nk = 3\n'
        f"[streams.{topic}]\n"
        f'[streams.{topic}-fine]\ntopic = "{topic}"\nk = 7\npanes = ["1h:1d"]\nrequests = false\n'
        f'[streams.{topic}-broken]\ntopic = "{topic}"\n'
    )
    server = harness.processes.start_process(
        "serve",
        "--config",
        "streams.toml",
        env={"STREAM_CORESET_HTTP_TOKEN": TOKEN},
        command=FAST_RESTART_COMMAND,
    )
    get = partial(http_get, port, token=TOKEN)

    server.wait_for_output(f"[{topic}-broken] ingest failed")
    harness.produce_points(1000)
    for name, k in ((topic, 3), (f"{topic}-fine", 7)):
        prefix = f"/streams/{name}"
        wait_until(lambda prefix=prefix: get_count(port, prefix) == 4000, f"the rows of {name}")
        assert json.loads(get(f"{prefix}/v1/status")[1])["settings"]["k"] == k
        assert [get(prefix + path)[0] for path in ("/", "/assets/icon.svg")] == [200, 200]

    def list_problems():
        return [stream["problem"] for stream in json.loads(get("/")[1])["streams"]]

    wait_until(lambda: "cleanup.policy" in list_problems()[2], "the failure to be listed")
    assert list_problems()[:2] == [None, None]
    assert get("/readyz")[0] == 200
    metrics = get("/metrics")[1]
    assert f'stream_coreset_ingest_points_total{{stream="{topic}-fine"}} 4000.0' in metrics
    failure_metric = f'stream_coreset_serve_failed_roles{{stream="{topic}-broken"}} 1.0'
    wait_until(lambda: failure_metric in get("/metrics")[1], "the failure to be counted")
    private_paths = (
        "/streams",
        "/metrics",
        *(f"/streams/{topic}{path}" for path in ("/v1/status", "/metrics")),
    )
    assert [http_get(port, path, token)[0] for path in private_paths for token in (None, TOKEN[::-1])] == [
        401
    ] * 8

    delete_topic(harness.brokers, f"{topic}-broken.state")
    wait_until(
        lambda: get_count(port, f"/streams/{topic}-broken") == 4000, "the restarted role to count the rows"
    )
    wait_until(lambda: list_problems() == [None] * 3, "the failure to be cleared")
    assert server.terminate_and_wait() == 0


def test_a_missing_topic_is_awaited_and_its_first_messages_type_the_named_fields(processes, brokers, topic):
    (port,) = find_free_ports(1)
    flags = ("--brokers", brokers, "--http-port", port, "--fields", "price,cut", "--from-end")
    server = processes.start_process("serve", topic, *flags)
    server.wait_for_output(f"waiting for topic {topic} to be created")
    wait_until(lambda: f"topic {topic} to be created" in http_get(port, "/readyz")[1], "the cause")

    create_topic(brokers, topic, 2)
    with Client(brokers, topic, timeout=120) as client:
        wait_until(lambda: client.status().layout, "the provisional layout")
        wait_until(lambda: http_get(port, "/readyz")[0] == 200, "readiness")
        receipt = client.produce([{"price": index * 1.5, "cut": "ab"[index % 2]} for index in range(40)])
        status = client.status(after=receipt)
    assert (status.count, status.layout.schema.stored_types) == (40, {"price": "number", "cut": "text"})


def parse_serve_arguments(monkeypatch, tmp_path, text, *arguments):
    calls = []
    monkeypatch.setattr("stream_coreset.workers.faust_app.configure_logging", lambda *_: None)
    monkeypatch.setattr(
        "stream_coreset.workers.serve.server.run_server", lambda *values, **_: calls.append(values)
    )
    (tmp_path / "streams.toml").write_text(text, "utf-8-sig")
    load_command("serve").main(
        ["--config", str(tmp_path / "streams.toml"), *arguments], standalone_mode=False
    )
    return calls[0]


def test_a_stream_table_overrides_flags_which_override_the_top_level(monkeypatch, tmp_path):
    monkeypatch.setenv("STREAM_CORESET_HTTP_TOKEN", TOKEN)
    text = (
        'k = 3\nsize = 900\n[streams.a]\n[streams."b.c"]\nk = 5\npanes = "1m:2h"\n'
        'fields = ["x", "y"]\nraw-units = true\nfill = {x = 1}\n'
    )
    streams, http = parse_serve_arguments(monkeypatch, tmp_path, text, "-k", "4")

    first, second = (stream.ingest.definition for stream in streams)
    assert [(d.topic, d.settings.k, d.settings.size) for d in (first, second)] == [
        ("a", 4, 900),
        ("b.c", 5, 900),
    ]
    assert (second.layout.fields, second.layout.fill, http.token) == (("x", "y"), {"x": 1.0}, TOKEN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("k = ", "not valid TOML"),
        ("k = 3", r"needs a table \[streams.NAME\]"),
        ("[streams.a]\npane = '1m:2h'", "stream a: 'pane' is not an option.*did you mean panes"),
        ("[streams.a]\nk = 2.5", "stream a: .*--k.*integer"),
        ("[streams.a]\nk = 0", "stream a: k must"),
        ("[streams.a.b]", "quote a stream name"),
        ("[streams.a]\nsasl_mechanism = 'PLAIN'\nsasl_username = 'u'\nsasl_password = 'p'", "HTTP_TOKEN"),
    ],
)
def test_an_invalid_file_is_refused_with_its_cause(monkeypatch, tmp_path, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_serve_arguments(monkeypatch, tmp_path, text)
