"""A `GroupedStream` in msgpack: the overall stream with the row log, and each group's entry and trees."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from stream_coreset.storage.envelope import check_integrity, decode_envelope, encode_envelope
from stream_coreset.storage.log_chunks import join_log
from stream_coreset.storage.rows import Count, Time
from stream_coreset.storage.streams import join_stream
from stream_coreset.summary.grouping.overflow import Overflow
from stream_coreset.summary.grouping.store import Group, GroupStore
from stream_coreset.summary.stream import get_state


class StoredMember(msgspec.Struct):
    """A group, or the overall stream.

    Attributes:
        head, pieces: the results of `split_stream`, absent if no row of the group was promoted. The
            `pieces` of the overall stream include the log.
        entry: the result of `encode_entry` or `encode_overflow`; absent in version 1.
    """

    head: bytes = b""
    pieces: dict[str, bytes] = {}
    entry: bytes = b""


class _StoredEntry(msgspec.Struct):
    code: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    missed: Overflow = Overflow()
    late: Count = 0
    expired: tuple[Count, Time | None] = (0, None)


class _StoredOverflow(msgspec.Struct):
    overflow: Overflow


def encode_entry(group: Group) -> bytes:
    """Encode what is stored of a group beside its rows. Adding rows to the log does not change it."""
    optional_fields = {
        "missed": group.missed.count and msgspec.to_builtins(group.missed),
        "late": group.late_count,
        "expired": group.expired_count and (group.expired_count, group.expired_oldest),
    }
    return encode_envelope("group", {"code": group.code} | {k: v for k, v in optional_fields.items() if v})


def encode_overflow(overflow: Overflow) -> bytes:
    return encode_envelope("overflow", {"overflow": msgspec.to_builtins(overflow)})


def join_groups(overall: StoredMember, members: Mapping[str, StoredMember]) -> GroupStore:
    """Rebuild the groups of a stream. Raises `CorruptData` or `NewerFormat`."""
    state, groups = get_state(join_stream(overall.head, overall.pieces)), []
    for position, (name, member) in enumerate(members.items()):
        entry = (
            decode_envelope(member.entry, "group", _StoredEntry) if member.entry else _StoredEntry(position)
        )
        groups.append(group := Group(name, entry.code, None, entry.missed, entry.late, *entry.expired))
        if member.head or not member.entry:
            group.state = get_state(join_stream(member.head, member.pieces))
            is_consistent = (group.state.settings, group.state.dimensions) == (
                state.settings,
                state.dimensions,
            )
            check_integrity(is_consistent, "its groups differ in their settings")
    overflow = decode_envelope(overall.entry, "overflow", _StoredOverflow).overflow if overall.entry else None
    store = GroupStore(state, groups, join_log(overall.pieces, state), overflow)
    check_integrity(len(store.groups_by_code) == len(groups), "two of its groups have the same code")
    codes = store.groups_by_code.keys()
    check_integrity(store.log.count_rows().keys() <= codes, "its log has rows of an unknown group")
    return store
