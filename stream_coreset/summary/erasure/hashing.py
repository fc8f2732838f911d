"""The salted hashes of erased values.

A digest is 64 bits of BLAKE2b, and decides a match. A fingerprint has 24 bits and is computed for a whole
batch at once, so that only the few ids with a known fingerprint need a digest.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stream_coreset.geometry.jit import Indices, as_readonly, kernel
from stream_coreset.schema.ids import TextSlices

SALT_BYTES, DIGEST_BYTES, FINGERPRINT_BITS = 16, 8, 24
# The first-level table of a `FingerprintSet` fits the CPU cache.
_TABLE_BITS = 18
_FNV_PRIME = 0x100000001B3

HashKind = Literal["ids", "rows", "groups", "values"]
Integers = NDArray[np.int64]


class FingerprintSet:
    """The non-empty set of `fingerprints` under `salt`."""

    def __init__(self, salt: bytes, fingerprints: Iterable[int]) -> None:
        self._salt, self._known = salt, np.array(sorted(fingerprints))
        self._table = np.zeros(2**_TABLE_BITS, np.bool_)
        self._table[self._known >> (FINGERPRINT_BITS - _TABLE_BITS)] = True

    def find_candidates(self, integers: Integers) -> Indices:
        """Return the indices of the `integers` whose fingerprints are in the set."""
        fingerprints = compute_fingerprints(self._salt, integers)
        rows = np.flatnonzero(self._table.take(fingerprints >> (FINGERPRINT_BITS - _TABLE_BITS)))
        nearest = self._known.take(self._known.searchsorted(fingerprints[rows]), mode="clip")
        return np.asarray(rows[nearest == fingerprints[rows]])


def compute_digests(salt: bytes, kind: HashKind, texts: Iterable[str]) -> list[bytes]:
    create_hash = hashlib.blake2b(digest_size=DIGEST_BYTES, salt=salt, person=kind.encode()).copy
    digests = []
    for text in texts:
        (hasher := create_hash()).update(text.encode())
        digests.append(hasher.digest())
    return digests


def compute_fingerprints(salt: bytes, integers: Integers) -> Integers:
    """Multiply-shift hashing: the leading bits of (integer xor a) · b, for an odd b."""
    mask, multiplier = np.frombuffer(hashlib.blake2b(salt, digest_size=16).digest(), "<u8")
    hashes = integers.view(np.uint64) ^ mask
    hashes *= multiplier | np.uint64(1)
    hashes >>= np.uint64(64 - FINGERPRINT_BITS)
    return np.asarray(hashes.view(np.int64))


def fold_texts(texts: TextSlices) -> Integers:
    """Return an integer for each text, as the input of its fingerprint."""
    code_points = np.frombuffer(texts.text.encode("utf-32-le"), np.uint32)
    folded = np.empty(len(texts.starts), np.int64)
    _fold_slices(code_points, as_readonly(texts.starts), as_readonly(texts.stops), folded)
    return folded


@kernel
def _fold_slices(code_points: NDArray[Any], starts: Indices, stops: Indices, folded: Integers) -> None:
    """FNV-1a over each slice of `code_points`."""
    for row in range(len(starts)):
        value = np.uint64(_FNV_PRIME)
        for code_point in code_points[starts[row] : stops[row]]:
            value = (value ^ np.uint64(code_point)) * np.uint64(_FNV_PRIME)
        folded[row] = value
