"""The records for the rejected topic, buffered until a partition's next checkpoint."""

from collections import Counter
from collections.abc import Callable, Sequence

from stream_coreset.formats.messages.blocks import MessageRejection
from stream_coreset.service.ingest.rate_limits import TokenBucket
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.storage.chunks import KeyedRecord
from stream_coreset.storage.rejected import RejectionRecord, truncate_detail
from stream_coreset.storage.snapshots import StreamDefinition

_BURST_SECONDS = 10
_MAX_PENDING_RECORDS = 10_000


class RejectionBuffer:
    """Counts every rejected row, and builds at most `per_second` records a second."""

    def __init__(self, definition: StreamDefinition, partition: int, per_second: float) -> None:
        self.last_message: str | None = None
        self._definition = definition
        self._partition = partition
        self._rate_limiter = TokenBucket(per_second, _BURST_SECONDS)
        self._pending_records: list[KeyedRecord] = []

    def add_rejections(
        self,
        rejections: list[MessageRejection],
        messages: Sequence[Message],
        quote_message: Callable[[Message, str], bytes],
    ) -> Counter[str]:
        """Buffer the records, and return the number of rejected rows by reason."""
        row_counts, definition = Counter[str](), self._definition
        ordered = sorted(rejections, key=lambda rejection: (rejection.message_index, rejection.reason))
        for rejection in ordered:
            row_counts[rejection.reason] += len(rejection.rows)
            if len(self._pending_records) < _MAX_PENDING_RECORDS and self._rate_limiter.try_acquire_token():
                message = messages[rejection.message_index]
                # The rejected topic keeps its records for a week, which may be longer than the panes.
                value = quote_message(message, rejection.reason) if definition.settings.all_time else b""
                position = definition.topic, self._partition, message.offset
                self._pending_records.append(
                    RejectionRecord.from_rejection(*position, value, rejection).to_record()
                )
        if ordered:
            self.last_message = f"{ordered[-1].reason}: {truncate_detail(ordered[-1].detail)}"
        return row_counts

    def drain_records(self) -> list[KeyedRecord]:
        """Return the buffered records, and empty the buffer."""
        records, self._pending_records = self._pending_records, []
        return records
