"""The hashes of a stream's erasures in msgpack: for each salt, sorted digests; then the filters."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from stream_coreset.schema.filters import Condition
from stream_coreset.storage.arrays import pack_vector, unpack_vector
from stream_coreset.storage.envelope import check_integrity, decode_envelope, encode_envelope
from stream_coreset.summary.erasure.filters import ErasedFilter
from stream_coreset.summary.erasure.hashing import DIGEST_BYTES, FINGERPRINT_BITS, SALT_BYTES
from stream_coreset.summary.erasure.registry import ErasureRegistry, HashSets

_Salt = Annotated[bytes, msgspec.Meta(min_length=SALT_BYTES, max_length=SALT_BYTES)]
_StoredCondition = tuple[str, Literal["=", "!=", "<", "<=", ">", ">="], str]


class _StoredHashSets(msgspec.Struct, array_like=True):
    salt: _Salt
    ids: bytes
    rows: bytes
    groups: bytes
    fingerprints: bytes  # <u4


class _StoredFilter(msgspec.Struct, array_like=True):
    salt: _Salt
    conditions: Annotated[list[_StoredCondition], msgspec.Meta(min_length=1)]
    until: float


class _StoredErasures(msgspec.Struct):
    hashes: list[_StoredHashSets]
    filters: list[_StoredFilter] = []


def encode_erasures(registry: ErasureRegistry) -> bytes:
    hashes = [
        [
            salt,
            *(b"".join(sorted(digests)) for digests in (sets.ids, sets.rows, sets.groups)),
            pack_vector(np.array(sorted(sets.fingerprints)), "<u4"),
        ]
        for salt, sets in sorted(registry.hashes.items())
    ]
    filters = [[*erased, until] for erased, until in sorted(registry.filters.items())]
    return encode_envelope("erasures", {"hashes": hashes, "filters": filters})


def decode_erasures(data: bytes) -> ErasureRegistry:
    """Decode the result of `encode_erasures`. Raises `CorruptData` or `NewerFormat`."""
    stored = decode_envelope(data, "erasures", _StoredErasures)
    filters = {
        ErasedFilter(item.salt, tuple(map(Condition._make, item.conditions))): item.until
        for item in stored.filters
    }
    return ErasureRegistry({sets.salt: _unpack_hash_sets(sets) for sets in stored.hashes}, filters)


def _unpack_hash_sets(stored: _StoredHashSets) -> HashSets:
    fingerprints = unpack_vector(stored.fingerprints, None, "<u4")
    check_integrity((fingerprints < 2**FINGERPRINT_BITS).all(), "an erased id's fingerprint is out of range")
    ids, rows, groups = (
        frozenset(unpack_vector(data, None, f"V{DIGEST_BYTES}").tolist())
        for data in (stored.ids, stored.rows, stored.groups)
    )
    return HashSets(ids, rows, groups, frozenset(fingerprints.tolist()))
