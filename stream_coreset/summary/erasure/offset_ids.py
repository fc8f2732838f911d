"""Default ids of the form `partition/offset/row`, which recur in every topic.

In a stream, such an id refers to the topic that the stream now reads. The rows of any other topic have ids of
the form `TAG:partition/offset/row`, and an erased id is always recorded in that form.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

_OFFSET_ID = re.compile(r"([0-9a-f]{8}:)?[0-9]{1,10}/([0-9]{1,18})/[0-9]{1,10}")


def derive_topic_tag(topic_id: str) -> str:
    return hashlib.sha256(topic_id.encode()).hexdigest()[:8]


def add_topic_tag(ids: Iterable[Any], tag: str | None) -> list[Any]:
    """Return `ids`, with `tag` before each default id that has no tag."""

    def is_untagged(row_id: Any) -> bool:
        return (
            isinstance(row_id, str) and (match := _OFFSET_ID.fullmatch(row_id)) is not None and not match[1]
        )

    return [f"{tag}:{row_id}" if tag and is_untagged(row_id) else row_id for row_id in ids]


def list_offsets(ids: Iterable[str]) -> list[int]:
    """Return the offset in each of `ids` that is a default id."""
    return [int(match[2]) for match in map(_OFFSET_ID.fullmatch, ids) if match]
