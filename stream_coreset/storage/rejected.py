"""Records of the rejected topic: the position of invalid input, and the reason. Version 1."""

import msgspec

from stream_coreset.formats.messages.blocks import MessageRejection
from stream_coreset.storage.chunks import KeyedRecord

VERSION = 1
# A record over the broker's size limit would fail every retry of its checkpoint.
MAX_ROWS = 100
MAX_DETAIL_LENGTH = 300
MAX_VALUE_BYTES = 1024


def truncate_detail(detail: str) -> str:
    return detail[:MAX_DETAIL_LENGTH].encode(errors="replace").decode()


class RejectionRecord(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    topic: str
    partition: int
    offset: int
    reason: str
    detail: str
    count: int
    rows: list[int]
    value: bytes

    @classmethod
    def from_rejection(
        cls, topic: str, partition: int, offset: int, value: bytes, rejection: MessageRejection
    ) -> "RejectionRecord":
        return cls(
            topic=topic,
            partition=partition,
            offset=offset,
            reason=rejection.reason,
            detail=truncate_detail(rejection.detail),
            count=len(rejection.rows),
            rows=list(rejection.rows[:MAX_ROWS]),
            value=value[:MAX_VALUE_BYTES],
        )

    def to_record(self) -> KeyedRecord:
        return KeyedRecord(None, msgspec.msgpack.encode(self))
