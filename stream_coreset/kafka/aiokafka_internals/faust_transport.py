"""A faust transport whose Kafka clients come from a `Connection`, like all our others."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import faust
from faust.transport.drivers import aiokafka as driver

from stream_coreset.kafka.aiokafka_internals.rebinding import rebind_globals


def create_faust_transport(
    app: faust.App, create_consumer: Callable[..., Any], create_producer: Callable[..., Any]
) -> driver.Transport:
    """Return a transport that passes faust's client options to the two factories."""

    class ConsumerThread(driver.AIOKafkaConsumerThread):
        _create_worker_consumer = rebind_globals(
            driver.AIOKafkaConsumerThread._create_worker_consumer,
            aiokafka=SimpleNamespace(AIOKafkaConsumer=create_consumer),
        )

    class FaustConsumer(driver.Consumer):
        _new_consumer_thread = rebind_globals(
            driver.Consumer._new_consumer_thread, AIOKafkaConsumerThread=ConsumerThread
        )

    class FaustProducer(driver.Producer):
        _producer_type: Any = staticmethod(create_producer)

    class Transport(driver.Transport):
        Consumer = FaustConsumer
        Producer = FaustProducer

    return Transport(app.conf.broker, app)
