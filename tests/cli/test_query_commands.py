"""The query commands, the client and two query workers, on one stream of rides in named cities."""

import csv
import io
import json
import uuid
from datetime import UTC, datetime
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.client.producing import Record
from stream_coreset.errors import InvalidInput
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support import reference
from tests.support.processes import ProcessManager, wait_until
from tests.support.query import NOON, Deployment, read_metric, send_http_request

LOCATIONS = np.array([[40.0, -74.0], [-33.0, 151.0], [50.0, 14.0]])
SPECIAL_NAMES = [
    "\x1b[2J[bold]red",
    "a&group=b#c %20+",
    "=1+1",
    "<script>",
    "nul\0",
    "東京",
    "../x",
    "__proto__",
]
STEADY_ROW_COUNT = 600


def generate_rides() -> list[dict]:
    """Two minutes at two locations. In the second, a third appears, and the oddly named cities."""
    rng = np.random.default_rng(0)
    rows = [(n % 2, "main", n % 120) for n in range(STEADY_ROW_COUNT)] + [(2, "main", 61)] * 30
    rows += [(0, name, 70) for count, name in enumerate(SPECIAL_NAMES, 1) for _ in range(count)]
    return [
        {"ride": f"r{n}", "city": city, "at": NOON + second}
        | dict(zip(("lat", "lon"), (LOCATIONS[location] + rng.normal(size=2) / 10).tolist(), strict=True))
        for n, (location, city, second) in enumerate(rows)
    ]


RIDES = generate_rides()


@pytest.fixture(scope="module")
def stream(brokers, tmp_path_factory):
    """Its ingest worker has counted every ride, and has stopped."""
    with ProcessManager(tmp_path_factory.mktemp("workers")) as processes:
        deployment = Deployment(processes, brokers, f"rides-{uuid.uuid4().hex[:10]}")
        layout = ("--format", "json", "--fields", "lat,lon", "--id-field", "ride", "--group-by", "city")
        timing = ("--time-field", "at", "--time-unit", "s", "--panes", "1m:1h")
        ingest = deployment.start_ingest_worker(
            *layout, *timing, "--metric", "haversine", "--objective", "kmedian"
        )
        deployment.start_query_worker()
        deployment.ports = deployment.port, *find_free_ports(1)
        deployment.start_command(
            "query", "--no-requests", "--http-port", deployment.ports[1]
        ).wait_for_output("ready")
        with deployment.create_client() as client:
            receipt = client.send([Record(json.dumps(ride).encode()) for ride in RIDES], len(RIDES))
            client.coreset(after=receipt)
            client.cost(LOCATIONS, after=receipt)
        after = [{"partition": index.partition, "offset": index.offset} for index in receipt.positions]
        assert send_http_request(deployment.ports[1], "/v1/solve", {"after": after, "timeout": 120}).json[
            "count"
        ] == len(RIDES)
        ingest.terminate_and_wait()
        yield deployment


@pytest.fixture
def run(stream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(name: str, *arguments: object) -> str:
        line = [name, stream.topic, *map(str, arguments), "--brokers", stream.brokers]
        return CliRunner().invoke(app, line, catch_exceptions=False).stdout

    return run_command


def test_a_groups_name_stays_text_through_every_interface(stream, run):
    with stream.create_client() as client:
        for count, name in enumerate(SPECIAL_NAMES, 1):
            assert (
                send_http_request(stream.port, f"/v1/coreset?{urlencode({'group': name})}").json["count"]
                == count
            )
            assert send_http_request(stream.port, "/v1/solve", {"group": name}).json["group"] == name
            assert client.cost(LOCATIONS, group=name).count == client.coreset(group=name).count == count
        assert {group.name for group in client.status().groups} == {"main", *SPECIAL_NAMES}
    output = run("status") + run("solve", "--group", SPECIAL_NAMES[0])
    assert output.count("\\x1b[2J[bold]red") == 2
    assert "\x1b[2J" not in output
    assert "\0" not in output


def test_a_saved_solution_gives_the_same_ids_on_every_worker_and_in_every_interface(stream, run, tmp_path):
    assert "90% within" in run("solve", "-k", 2, "--until", NOON + 60, "--save", "first.json")
    first = json.loads((tmp_path / "first.json").read_text())
    responses = [
        send_http_request(port, "/v1/solve", {"k": 3, "previous": first}).json for port in stream.ports
    ]
    responses.append(json.loads(run("solve", "-k", 3, "--previous", "first.json", "--json")))
    responses.append(json.loads(run("watch", "-k", 3, "--previous", "first.json", "--updates", 1, "--json")))
    for response in responses:
        nearest = reference.compute_distances(
            [*first["centers"], LOCATIONS[2]], response["centers"], "haversine"
        ).argmin(axis=1)
        assert [response["ids"][index] for index in nearest] == [*first["ids"], 2]
        assert (response["fields"], response["centers"]) == (["lat", "lon"], responses[0]["centers"])


def test_a_range_takes_datetimes_and_reports_the_covered_range(stream, run):
    with stream.create_client() as client:
        status = client.status(since=np.datetime64("2020-09-14T12:00:30"), until=NOON + 31, group="main")
        assert (
            client.lift(LOCATIONS, until=datetime(2020, 9, 14, 12, 1, tzinfo=UTC)).count
            == STEADY_ROW_COUNT // 2
        )
        assert next(client.subscribe(since=NOON + 60, group="=1+1")).count == 3
    assert (status.count, status.since, status.until) == (300, "2020-09-14T12:00:00Z", "2020-09-14T12:01:00Z")
    assert "300 points from 2020-09-14T12:00:00Z until 2020-09-14T12:01:00Z" in run(
        "status", "--until", NOON + 1
    )


def test_compare_names_the_cluster_that_appeared(run):
    ranges = ("--since", NOON + 60, "--until", NOON + 120, "--group", "main")
    assert "appeared" in run("compare", *ranges, "--offset", "1m")
    features = json.loads(run("compare", *ranges, "--geojson"))["features"]
    (new,) = [feature for feature in features if "appeared" in feature["properties"]["changes"]]
    assert new["geometry"]["coordinates"] == pytest.approx(LOCATIONS[2, ::-1], abs=0.2)


def test_a_range_of_k_shows_its_curve(run):
    (suggested,) = [line for line in run("solve", "-k", "1..6").splitlines() if "suggested" in line]
    assert suggested.split()[0] == "3"


def test_exemplars_are_rides(run):
    by_name = {ride["ride"]: [ride["lat"], ride["lon"]] for ride in RIDES}
    clusters = json.loads(run("exemplars", "-n", 2, "--json"))["clusters"]
    assert [cluster["rows"] for cluster in clusters] == [list(map(by_name.get, c["ids"])) for c in clusters]
    assert clusters[2]["ids"][1] in run("exemplars", "-n", 2).split()


def test_assign_labels_a_file_by_the_streams_columns(run, tmp_path):
    (tmp_path / "trips.csv").write_text("trip,lon,fare,lat\na,151,9,-33\nb,,9,0\nc,14,9,51\n")
    rows = list(
        csv.DictReader(io.StringIO(run("assign", "trips.csv", "--id-field", "trip", "--save", "s.json")))
    )
    solved = json.loads((tmp_path / "s.json").read_text())
    distances = reference.compute_distances([[-33, 151], [51, 14]], solved["centers"], "haversine")
    expected = [str(solved["ids"][index]) for index in distances.argmin(axis=1)]
    assert [(row["id"], row["cluster"]) for row in rows] == [("a", expected[0]), ("", ""), ("c", expected[1])]
    assert float(rows[2]["distance"]) == pytest.approx(distances[1].min(), rel=1e-3)

    reordered = solved | {"centers": [center[::-1] for center in solved["centers"]], "fields": ["lon", "lat"]}
    (tmp_path / "turned.json").write_text(json.dumps(reordered))
    again = csv.DictReader(io.StringIO(run("assign", "trips.csv", "--solution", "turned.json")))
    assert [row["cluster"] for row in again] == [row["cluster"] for row in rows]
    (tmp_path / "far.csv").write_text("lat,lon\n1,\n2,2\n91,3\n")
    with pytest.raises(InvalidInput, match=r"far\.csv: .*data row 3 is not a latitude"):
        run("assign", "far.csv")

    np.save(tmp_path / "many.npy", np.tile(LOCATIONS[1], (100_001, 1)))
    run("assign", "many.npy", "--solution", "s.json", "--labels", "labels.csv")
    labels = np.loadtxt(tmp_path / "labels.csv", delimiter=",", skiprows=1, usecols=1)
    assert labels.tolist() == [int(expected[0])] * 100_001


def test_columns_are_matched_to_the_streams_by_name(stream, run, tmp_path):
    rows = "".join(f"{lon},{n},{lat}\n" for n, (lat, lon) in enumerate(LOCATIONS))
    (tmp_path / "turned.csv").write_text(f"Lon,cluster,Lat\n{rows}")
    (tmp_path / "other.csv").write_text(f"x,cluster,y\n{rows}")
    reordered = pd.DataFrame(LOCATIONS[:, ::-1], columns=["lon", "lat"])
    with stream.create_client() as client:
        value, solved = client.cost(LOCATIONS).value, client.solve()
        labels = client.assign(LOCATIONS, solved).labels.tolist()
        saved = {"ids": solved.ids, "radii": solved.radii, "next_id": 3}
        saved |= {"centers": solved.centers[:, ::-1], "columns": ["lon", "lat"]}
        assert client.cost(reordered).value == value
        for copies in (1, 10_000):
            assert client.assign(pd.concat([reordered] * copies), saved).labels.tolist() == labels * copies
        assert next(client.subscribe(previous=saved)).ids.tolist() == solved.ids.tolist()
    for given in (["turned.csv"], ["other.csv", "--columns", "y,x"]):
        assert json.loads(run("cost", *given, "--json"))["value"] == value
    with pytest.raises(InvalidInput, match=r"has the columns \['x', 'cluster', 'y'\].*\['lat', 'lon'\]"):
        run("cost", "other.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_solution_that_a_windows_shell_saved_is_read(run, tmp_path, encoding):
    solved = json.loads(run("solve", "--json")) | {"ids": [4, 5, 6], "next_id": 7}
    (tmp_path / "saved.json").write_text(json.dumps(solved), encoding)
    assert json.loads(run("solve", "--previous", "saved.json", "--json"))["ids"] == [4, 5, 6]


def test_a_file_that_is_no_solution_is_named(run, tmp_path):
    (tmp_path / "centres.json").write_text("[[1, 2]]")
    with pytest.raises(InvalidInput, match=r"centres\.json is not a solution"):
        run("solve", "--previous", "centres.json")


def test_lag_grows_while_no_ingest_worker_runs(stream, run):
    with stream.create_client() as client:
        client.send([Record(b"{}")] * 7, 7)
        wait_until(lambda: client.status().lag == 7, "the client to see the lag")
    wait_until(
        lambda: read_metric(stream.port, "stream_coreset_snapshot_lag_messages") == 7, "the worker to see it"
    )
    assert "7 messages behind" in run("status")
