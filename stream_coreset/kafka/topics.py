"""The names and settings of a stream's topics, consumer groups and transactional ids."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from stream_coreset.errors import InvalidInput

_MINUTE_MS = 60_000
_HOUR_MS = 60 * _MINUTE_MS
DAY_MS = 24 * _HOUR_MS
MAX_COMPACTION_LAG_KEY = "max.compaction.lag.ms"

# From the most to the least demanding. Topic creation tries them in this order.
ConfigProfile = Literal["preferred", "confluent-dedicated", "confluent-cloud", "essential"]
CONFIG_PROFILES: tuple[ConfigProfile, ...] = get_args(ConfigProfile)
_CONFLUENT_DEDICATED_MINIMUMS = {
    "segment.bytes": 50 * 2**20,
    "segment.ms": 4 * _HOUR_MS,
    MAX_COMPACTION_LAG_KEY: 6 * _HOUR_MS,
}
_MINIMUMS_BY_PROFILE = {
    "confluent-dedicated": _CONFLUENT_DEDICATED_MINIMUMS,
    # Confluent Cloud's Basic, Standard and Enterprise clusters.
    "confluent-cloud": _CONFLUENT_DEDICATED_MINIMUMS | {MAX_COMPACTION_LAG_KEY: 7 * DAY_MS},
}
# MSK Serverless accepts only these of our settings.
_ESSENTIAL_KEYS = ("cleanup.policy", "retention.ms", "retention.bytes")

# A cold start reads every uncompacted record, and the active segment is never compacted. So segments are
# as small as managed clusters allow. Without a deadline, a low-traffic topic may never be compacted, and
# erased rows would stay on disk.
COMPACTED_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(_CONFLUENT_DEDICATED_MINIMUMS["segment.bytes"]),
    "segment.ms": str(_CONFLUENT_DEDICATED_MINIMUMS["segment.ms"]),
    "min.compaction.lag.ms": str(_MINUTE_MS),
    MAX_COMPACTION_LAG_KEY: str(_CONFLUENT_DEDICATED_MINIMUMS[MAX_COMPACTION_LAG_KEY]),
    "delete.retention.ms": str(DAY_MS),
}
# For a stream that promises to keep no row longer than its panes.
BOUNDED_COMPACTION_CONFIG = COMPACTED_CONFIG | {
    "segment.ms": str(10 * _MINUTE_MS),
    MAX_COMPACTION_LAG_KEY: str(30 * _MINUTE_MS),
}
# A segment expires with its newest record, so its duration adds to the time that an erased row stays.
WEEK_RETENTION_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(7 * DAY_MS),
    "segment.ms": COMPACTED_CONFIG["segment.ms"],
    "retention.bytes": str(2**30),
    "segment.bytes": str(128 * 2**20),
}
# The label of a packed message is several times the size of the message.
LABELS_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(7 * DAY_MS),
    "segment.ms": COMPACTED_CONFIG["segment.ms"],
    "max.message.bytes": str(8 * 2**20),
}
SHORT_RETENTION_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(10 * _MINUTE_MS),
    "segment.ms": str(10 * _MINUTE_MS),
}


def restrict_config(config: Mapping[str, str], profile: ConfigProfile) -> dict[str, str]:
    """Return the settings closest to `config` that `profile` allows."""
    if profile == "essential":
        return {key: value for key, value in config.items() if key in _ESSENTIAL_KEYS}
    minimums = _MINIMUMS_BY_PROFILE.get(profile, {})
    return {
        key: str(max(int(value), minimums[key])) if key in minimums else value
        for key, value in config.items()
    }


class TopicSpec(NamedTuple):
    name: str
    partitions: int  # the minimum
    config: Mapping[str, str]

    @property
    def requires_deadline(self) -> bool:
        """Whether the topic is unusable without a compaction deadline, and not only slower to clean."""
        return self.config.get(MAX_COMPACTION_LAG_KEY) == BOUNDED_COMPACTION_CONFIG[MAX_COMPACTION_LAG_KEY]


def validate_topic_name(description: str, name: str, max_length: int = 249) -> str:
    if not re.fullmatch(rf"[A-Za-z0-9._-]{{1,{max_length}}}", name) or name in (".", ".."):
        raise InvalidInput(
            f"{description} must be 1 to {max_length} letters, digits, '.', '_' or '-', not {name!r}"
        )
    return name


@dataclass(frozen=True)
class StreamNames:
    """The names of all Kafka resources of the stream called `stream`."""

    stream: str

    def __post_init__(self) -> None:
        validate_topic_name("the stream's name", self.stream, max_length=200)

    @property
    def snapshots(self) -> str:
        return f"{self.stream}.snapshots"

    @property
    def state(self) -> str:
        return f"{self.stream}.state"

    @property
    def rejected(self) -> str:
        return f"{self.stream}.rejected"

    @property
    def queries(self) -> str:
        return f"{self.stream}.queries"

    @property
    def replies(self) -> str:
        return f"{self.stream}.replies"

    @property
    def labels(self) -> str:
        return f"{self.stream}.labels"

    @property
    def models(self) -> str:
        return f"{self.stream}.models"

    @property
    def alerts(self) -> str:
        return f"{self.stream}.alerts"

    @property
    def label_group(self) -> str:
        return f"{self.stream}.label"

    @property
    def label_prefix(self) -> str:
        """The prefix of the label workers' transactional ids, and of their groups on another cluster."""
        return f"{self.label_group}:"

    @property
    def ingest_group(self) -> str:
        return f"{self.stream}.ingest"

    @property
    def query_group(self) -> str:
        return f"{self.stream}.query"

    @property
    def transactional_prefix(self) -> str:
        # Stream names contain no colon, so a prefixed ACL covers this stream's ids and no other's.
        return f"{self.stream}.ingest:"

    def format_cross_cluster_group(self, deployment_id: str) -> str:
        """Return the ingest group of one deployment that reads its input from another cluster."""
        return f"{self.ingest_group}:{deployment_id}"

    def format_transactional_id(self, partition: int | str) -> str:
        return f"{self.transactional_prefix}{partition}"

    def list_ingest_topics(
        self, partitions: int, rejected: bool = True, all_time: bool = True
    ) -> list[TopicSpec]:
        config = COMPACTED_CONFIG if all_time else BOUNDED_COMPACTION_CONFIG
        specs = [TopicSpec(name, partitions, config) for name in (self.snapshots, self.state)]
        return [*specs, TopicSpec(self.rejected, 1, WEEK_RETENTION_CONFIG)] if rejected else specs

    def to_label_group(self, ingest_group: str) -> str:
        """Return the label group of the deployment whose ingest workers are in `ingest_group`."""
        return self.label_group + ingest_group.removeprefix(self.ingest_group)

    def list_model_topics(self) -> list[TopicSpec]:
        return [TopicSpec(self.models, 1, COMPACTED_CONFIG)]

    def list_label_topics(self, partitions: int) -> list[TopicSpec]:
        return [
            TopicSpec(self.labels, partitions, LABELS_CONFIG),
            *self.list_model_topics(),
            TopicSpec(self.alerts, 1, COMPACTED_CONFIG),
        ]

    def list_topic_names(self) -> list[str]:
        """Return every topic that the stream can have, except its input."""
        specs = *self.list_ingest_topics(1), *self.list_label_topics(1), *self.list_request_topics()
        return [spec.name for spec in specs]

    def list_request_topics(self) -> list[TopicSpec]:
        return [
            TopicSpec(self.queries, 4, SHORT_RETENTION_CONFIG),
            TopicSpec(self.replies, 1, SHORT_RETENTION_CONFIG),
        ]
