"""Run by test_container_broker.py in a pytest process of its own, whose Docker is the stub."""

from confluent_kafka import Producer

from tests.support.ingest import create_topic, read_all_records
from tests.support.processes import TIMEOUT_SECONDS


def test_a_transaction_commits(brokers, topic):
    create_topic(brokers, topic, 1)
    producer = Producer({"bootstrap.servers": brokers, "transactional.id": topic})
    producer.init_transactions(TIMEOUT_SECONDS)
    producer.begin_transaction()
    producer.produce(topic, b"committed")
    producer.commit_transaction(TIMEOUT_SECONDS)
    assert [record.value() for record in read_all_records(brokers, topic)] == [b"committed"]
