"""Rate-limited log messages about input that is rejected, filtered out or not used."""

from stream_coreset.schema.columns import format_names
from stream_coreset.service.ingest.partition import IngestCounts, PartitionIngest
from stream_coreset.service.ingest.rate_limits import TokenBucket
from stream_coreset.workers.ingest.context import log


class InputLog:
    """Logs up to five messages in a burst, then one a minute."""

    def __init__(self, topic: str, stream: str) -> None:
        self._stream = stream
        self._hint = f"`stream-coreset inspect {topic}` shows what the topic holds"
        self._accepted_count = 0
        self._rate_limit = TokenBucket(tokens_per_second=1 / 60, burst_seconds=300)

    def log_new_fields(self, paths: list[str]) -> None:
        if paths:
            log.warning(
                "messages have fields that are not features, since the inference sample had no value for "
                "them: %s; add them with `stream-coreset change %s --features ...`",
                format_names(paths),
                self._stream,
            )

    def log_result(self, ingest: PartitionIngest, counts: IngestCounts) -> None:
        self._accepted_count += counts.points
        needs_attention = counts.rejected or (
            counts.filtered and not self._accepted_count and not ingest.count
        )
        if not needs_attention or not self._rate_limit.try_acquire_token():
            return
        if not counts.rejected:
            log.warning("--where has filtered out every message so far; %s", self._hint)
        elif self._accepted_count:
            log.warning(
                "rejecting input of partition %d, such as %r",
                ingest.partition,
                ingest.rejections.last_message,
            )
        else:
            log.error(
                "every row so far was rejected, such as %r; %s", ingest.rejections.last_message, self._hint
            )
