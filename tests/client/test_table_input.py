"""`Client.produce` with named columns, against a real broker and ingest worker."""

import asyncio
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from stream_coreset.client import Client
from stream_coreset.client.column_order import negotiate_column_order
from stream_coreset.errors import InvalidInput


def test_tables_reach_a_stream_with_inferred_features_by_name(create_harness, brokers):
    harness = create_harness(brokers, partitions=1)
    table = pd.DataFrame({"price": np.arange(40) % 2 * 100.5, "cut": ["ideal", "fair"] * 20})
    with Client(brokers, harness.topic, timeout=120) as client:
        receipt = client.produce(table)  # as JSON, since there is no stream yet
        harness.processes.start_process("ingest", harness.topic, "--brokers", brokers, "-k", 2)
        assert list(client.status(after=receipt).layout.schema.stored_types) == ["price", "cut"]
    with Client(brokers, harness.topic, timeout=120) as client:
        receipt = client.produce(table[["cut", "price"]].assign(email="x"), ids=range(40))
        receipt += client.produce([{"cut": "new"}])
        with pytest.raises(InvalidInput, match="no column 'price'"):
            client.produce(table[["cut"]])
        with pytest.raises(InvalidInput, match="--weight-field"):
            client.produce(table, weights=2)
        status, rows = client.status(after=receipt), client.coreset(after=receipt).to_pandas()
    assert (status.count, status.rejected, status.filled_by_column) == (81, 0, {"price": 1})
    weights = rows.fillna(-1).groupby(["cut", "price"])["weight"].sum()
    assert weights.to_dict() == pytest.approx({("ideal", 0): 40, ("fair", 100.5): 40, ("new", -1): 1})


def test_packed_tables_of_every_producer_keep_the_column_order_of_the_first(
    create_harness, brokers, tmp_path
):
    harness = create_harness(brokers, partitions=1)
    with Client(brokers, harness.topic, timeout=120) as client:
        client.produce(pd.DataFrame({"x": [1], "y": [2]}))
        client.produce(pd.DataFrame({"y": [4], "x": [3], "note": ["a"]}))
        client.produce(pd.Series({"y": 6, "x": 5}))
        with pytest.raises(InvalidInput, match="masked"):
            client.produce(np.ma.masked_equal([[1, -999]], -999))
    with Client(brokers, harness.topic, timeout=120) as other_client:
        other_client.produce(pd.DataFrame({"Y": [8], "x": [7]}))
        (tmp_path / "reversed.csv").write_text("y,x\n10.5,9.5\n")
        harness.processes.run_process(
            "produce", harness.topic, tmp_path / "reversed.csv", "--brokers", brokers
        )
        receipt = other_client.produce([[11, 12]])
        harness.processes.start_process("ingest", harness.topic, "--brokers", brokers, "-k", 2)
        points = other_client.coreset(after=receipt).points.tolist()
    assert points == [[1, 2], [3, 4], [5, 6], [7, 8], [9.5, 10.5], [11, 12]]


def test_concurrent_producers_of_an_empty_topic_agree_on_one_column_order(connection, brokers, topic):
    with Client(brokers, topic, timeout=120) as client:
        client.create_topic(3)

    async def negotiate_concurrently():
        orders = permutations("xyz")
        return await asyncio.gather(
            *(negotiate_column_order(connection, topic, order, 120) for order in orders)
        )

    (agreed_order,) = set(asyncio.run(negotiate_concurrently()))
    assert sorted(agreed_order) == ["x", "y", "z"]
