import asyncio

import pytest
from aiokafka import TopicPartition

from stream_coreset.client import Client
from stream_coreset.errors import InvalidInput, NeedsOperator
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topics
from stream_coreset.kafka.assigned_consumer import open_assigned_consumer
from stream_coreset.kafka.topic_creation import ensure_topics
from stream_coreset.kafka.topics import StreamNames
from tests.support.ingest import count_partitions, create_topic, delete_topic


def run_with_admin(connection, request):
    async def open_and_request():
        async with connection.open_admin_client() as admin:
            return await request(admin)

    return asyncio.run(open_and_request())


def test_describing_creates_nothing_and_detects_a_recreated_topic(connection, brokers, topic):
    def describe_topic():
        return run_with_admin(connection, lambda admin: describe_topics(admin, [topic]))

    assert describe_topic() == {}
    create_topic(brokers, topic, 3)
    first = describe_topic()[topic]
    assert (first.partition_count, describe_topic()[topic]) == (3, first)
    delete_topic(brokers, topic)
    create_topic(brokers, topic, 3)
    assert describe_topic()[topic].id != first.id


def test_workers_may_race_to_create_and_grow_the_topics(connection, brokers, topic):
    names = StreamNames(topic)
    for partitions in (2, 5):
        specs = names.list_ingest_topics(partitions)
        run_with_admin(
            connection, lambda admin, s=specs: asyncio.gather(*(ensure_topics(admin, s) for _ in range(3)))
        )
        assert [count_partitions(brokers, spec.name) for spec in specs] == [partitions, partitions, 1]


def test_more_replicas_than_brokers_is_an_error_that_names_the_topic(connection, topic):
    with pytest.raises(NeedsOperator, match=rf"{topic}\.\w+ does not exist and cannot be created"):
        run_with_admin(
            connection,
            lambda admin: ensure_topics(admin, StreamNames(topic).list_ingest_topics(1), replication=99),
        )


def test_no_streams_transactional_prefix_covers_another_stream():
    assert (
        not StreamNames("a.ingest.1")
        .format_transactional_id(0)
        .startswith(StreamNames("a").transactional_prefix)
    )


@pytest.mark.parametrize("name", ["", "..", "a b", "a:b", "é", "a\n", "x" * 201])
def test_a_name_that_kafka_would_refuse_is_refused(name):
    with pytest.raises(InvalidInput, match="name must be"):
        StreamNames(name)


def test_producing_to_a_mistyped_topic_fails_and_creates_nothing(brokers, topic):
    with Client(brokers, topic) as client, pytest.raises(InvalidInput, match=f"topic {topic} does not exist"):
        client.produce([[1.0]])
    assert count_partitions(brokers, topic) == 0


def test_clients_request_metadata_of_their_own_topics_only(connection, brokers, topic):
    create_topic(brokers, topic, 1)
    create_topic(brokers, f"{topic}-unrelated", 1)

    async def list_known_topics(admin) -> list[set[str]]:
        async with open_assigned_consumer(connection, [TopicPartition(topic, 0)], "latest") as consumer:
            networks = [admin.network, consumer.network]
            await asyncio.gather(*(network.force_metadata_update() for network in networks))
            return [network.cluster.topics() for network in networks]

    assert run_with_admin(connection, list_known_topics) == [set(), {topic}]
