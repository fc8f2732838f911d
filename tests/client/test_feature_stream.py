"""One model from a topic of mixed records to the client, HTTP, the commands and the library."""

import io
import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.client import Record
from stream_coreset.queries.requests import MAX_ROWS
from tests.support.customers import generate_customers
from tests.support.query import Deployment, send_http_request


def test_every_interface_gives_raw_records_the_same_labels(processes, brokers, topic, tmp_path):
    deployment, customers = Deployment(processes, brokers, topic), generate_customers(8_000)
    new_rows = generate_customers(200, seed=1).with_columns(pl.col("plan").replace("basic", "unseen"))
    assert new_rows["age"].null_count()
    with deployment.create_client() as client:
        receipt = client.send([Record(json.dumps(row).encode()) for row in customers.to_dicts()], 8_000)
        deployment.start_ingest_worker("--keep-columns", "churned")
        deployment.start_query_worker()
        solved = client.solve(after=receipt)
        assert adjusted_rand_score(customers["plan"], client.assign(customers, solved).labels) > 0.99
        expected = client.assign(new_rows).labels.tolist()
        for table in (new_rows.to_pandas(), new_rows.to_dicts(), new_rows.to_arrow()):
            assert client.assign(table, solved).labels.tolist() == expected

        many_rows = generate_customers(120_000, seed=2)
        assert len(client.score(many_rows).scores) == len(many_rows) > MAX_ROWS
        scored = client.score(new_rows.to_pandas(), explain=True)
        sent = send_http_request(
            deployment.port, "/v1/score", {"points": new_rows.to_dicts(), "explain": True}
        )
        assert (scored.scores.tolist(), scored.features) == (sent.json["scores"], sent.json["features"])
        assert scored.count == 8_000

        assert len(client.profile(solved).to_profiles().to_pandas()) == 3
        mean = client.estimate_mean("spend", where="churned=yes")
        assert mean.low <= customers.filter(churned="yes")["spend"].mean() <= mean.high
        centers = pl.DataFrame(solved.center_values)
        assert client.cost(centers).value == pytest.approx(solved.cost, rel=0.02)
        tracked = next(client.subscribe(k=2, features=["spend"], where="plan!=free"))
        assert np.sort([center["spend"] for center in tracked.center_values]) == pytest.approx(
            [5_000, 9_000], abs=50
        )
        assert client.coreset().solve(previous=solved.to_solution()).ids.tolist() == solved.ids.tolist()

    response = send_http_request(deployment.port, "/v1/assign", {"points": new_rows.to_dicts()}).json
    assert response["labels"] == expected
    new_rows.write_csv(input_path := tmp_path / "new.csv")
    solution_path = tmp_path / "solution.json"
    for arguments in (
        [topic, input_path, "--save", solution_path],
        [input_path, "--solution", solution_path],
    ):
        command = ["assign", *map(str, arguments), "--brokers", brokers]
        output = CliRunner().invoke(app, command, catch_exceptions=False).stdout
        assert pl.read_csv(io.StringIO(output))["cluster"].to_list() == expected
    assert sc.loads(solution_path.read_bytes()).assign(new_rows)[0].tolist() == expected
