"""The range of record timestamps that a topic preserves."""

import math
import time

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream_coreset.kafka.connection import Connection

# Kafka's defaults, assumed when DescribeConfigs is not authorized.
_DEFAULT_TOPIC_CONFIG = {"retention.ms": "604800000", "message.timestamp.type": "CreateTime"}


async def fetch_earliest_retained_timestamp(connection: Connection, topic: str) -> float:
    """Return the Unix time before which retention may delete a record; infinity for LogAppendTime."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, dict.fromkeys(_DEFAULT_TOPIC_CONFIG))
    async with connection.open_admin_client() as admin:
        (response,) = await admin.describe_configs([resource])
    config = _DEFAULT_TOPIC_CONFIG | dict(
        entry[:2] for *_, entries in response.resources for entry in entries
    )
    if config["message.timestamp.type"] != "CreateTime":
        return math.inf
    retention = int(config["retention.ms"]) / 1000
    return 0 if retention < 0 else max(0, time.time() - retention)
