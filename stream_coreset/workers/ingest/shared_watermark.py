"""The highest watermark of any partition, which expires the panes of idle partitions.

Workers share only their consumer group, so they exchange it as the metadata of the group's offsets.
"""

import time
from contextlib import suppress

import msgspec
from aiokafka.admin import AIOKafkaAdminClient

from stream_coreset.storage.snapshots import SnapshotManifest, Time


class _OffsetMetadata(msgspec.Struct):
    epoch: int
    newest: Time


def encode_offset_metadata(committed: SnapshotManifest) -> str:
    if committed.watermark is None or committed.provisional:
        return ""
    return msgspec.json.encode(_OffsetMetadata(committed.epoch, committed.watermark)).decode()


async def fetch_watermarks_by_epoch(admin: AIOKafkaAdminClient, group: str) -> dict[int, float]:
    """Return the highest watermark of each epoch, since the group's offsets survive a reset."""
    entries = []
    for committed in (await admin.list_consumer_group_offsets(group)).values():
        with suppress(msgspec.DecodeError):
            entries.append(msgspec.json.decode(committed.metadata or "", type=_OffsetMetadata))
    return {
        entry.epoch: min(entry.newest, time.time())
        for entry in sorted(entries, key=lambda entry: entry.newest)
    }
