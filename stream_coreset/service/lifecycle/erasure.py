"""Erasing rows from every partition of a stored stream."""

import time
from collections.abc import Sequence
from functools import reduce

from stream_coreset.errors import InvalidInput
from stream_coreset.service.ingest.erased_rows import select_topic_tag
from stream_coreset.service.lifecycle.stored_stream import AppliedErasure, StoredPartition, StoredStream
from stream_coreset.storage.erasures import decode_erasures, encode_erasures
from stream_coreset.summary.erasure.matching import RowNaming
from stream_coreset.summary.erasure.registry import ErasureRegistry
from stream_coreset.summary.erasure.streams import ErasureResult, apply_erasures, erase_rows, get_erasures


def erase_from_partitions(
    stored: StoredStream,
    ids: Sequence[str] | None = None,
    group: str | None = None,
    where: Sequence[str] | None = None,
) -> ErasureResult:
    """Erase the rows that exactly one of the arguments selects, and return the total of all partitions."""
    layout, previous_count = stored.require_origin().definition.layout, stored.count
    if group is not None and layout.group_by is None:
        raise InvalidInput(f"stream {stored.name} has no groups: erase by --id or --where")
    # All partitions share one salt, since each salt costs a hash for every ingested row.
    registry, now = collect_erasures(stored) or ErasureRegistry.create(), time.time()
    results = []
    for partition in stored.partitions.values():
        naming = get_row_naming(stored, partition)
        apply_erasures(partition.stream, registry, naming)
        results.append(erase_rows(partition.stream, ids, where, group, naming, now))
    if any(result.ids for result in results) or collect_erasures(stored) != registry:
        results.append(share_erasures(stored))
        record_erasure(stored, AppliedErasure(sum_results(results), group, is_by_id=ids is not None))
    return ErasureResult(sum_results(results).ids, previous_count - stored.count)


def share_erasures(stored: StoredStream) -> ErasureResult:
    """Apply the erasures of each partition, and those from before a reset, to all partitions."""
    if not (registry := collect_erasures(stored)):
        return ErasureResult([], 0)
    stored.erasures = encode_erasures(registry)
    partitions = stored.partitions.values()
    return sum_results(
        [apply_erasures(item.stream, registry, get_row_naming(stored, item)) for item in partitions]
    )


def record_erasure(stored: StoredStream, erasure: AppliedErasure) -> None:
    """Add the event to the history, and keep `erasure` for NAME.models and NAME.alerts."""
    stored.record_event("erase", f"{erasure.result.row_count:,} kept rows")
    stored.applied_erasure = erasure


def collect_erasures(stored: StoredStream) -> ErasureRegistry:
    initial = ErasureRegistry() if stored.erasures is None else decode_erasures(stored.erasures)
    registries = (get_erasures(partition.stream) for partition in stored.partitions.values())
    return reduce(ErasureRegistry.union, registries, initial)


def get_row_naming(stored: StoredStream, partition: StoredPartition) -> RowNaming:
    layout = stored.require_origin().definition.layout
    return RowNaming(layout.columns or None, select_topic_tag(layout, partition.position.topic_id))


def sum_results(results: Sequence[ErasureResult]) -> ErasureResult:
    return ErasureResult(
        [row_id for result in results for row_id in result.ids],
        sum(result.removed_count for result in results),
        [row for result in results for row in result._rows],
    )
