"""Salted hashes of the ids, rows, group names and filters that a stream has erased."""

import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from stream_coreset.geometry.jit import Indices, Mask
from stream_coreset.schema.filters import Condition
from stream_coreset.schema.ids import Ids, TextSlices, to_integers_or_texts
from stream_coreset.summary.erasure.filters import ErasedFilter, ErasedFilters
from stream_coreset.summary.erasure.hashing import (
    SALT_BYTES,
    FingerprintSet,
    Integers,
    compute_digests,
    compute_fingerprints,
    fold_texts,
)
from stream_coreset.summary.erasure.offset_ids import add_topic_tag, list_offsets

SetName = Literal["ids", "rows", "groups"]


class HashSets(NamedTuple):
    """The hashes under one salt. `rows` covers a row's id and values, for streams with default ids.

    `fingerprints` are those of each id's text, of its integer, and of the offset in a default id.
    """

    ids: frozenset[bytes] = frozenset()
    rows: frozenset[bytes] = frozenset()
    groups: frozenset[bytes] = frozenset()
    fingerprints: frozenset[int] = frozenset()

    def union(self, other: "HashSets") -> "HashSets":
        return HashSets(
            self.ids | other.ids,
            self.rows | other.rows,
            self.groups | other.groups,
            self.fingerprints | other.fingerprints,
        )


@dataclass(frozen=True)
class ErasureRegistry:
    """An immutable set of hashes, by salt. Streams that erased separately bring a salt each to a merge."""

    hashes: Mapping[bytes, HashSets] = field(default_factory=dict)
    filters: ErasedFilters = field(default_factory=dict)

    @classmethod
    def create(cls, salt: bytes | None = None) -> Self:
        """Return a registry that has only a salt, by default a random one."""
        return cls({salt or secrets.token_bytes(SALT_BYTES): HashSets()})

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def has_hashes(self, kind: SetName) -> bool:
        return self.count_hashes(kind) > 0

    def count_hashes(self, kind: SetName) -> int:
        return sum(len(getattr(sets, kind)) for sets in self.hashes.values())

    def union(self, other: "ErasureRegistry") -> "ErasureRegistry":
        merged = {salt: sets.union(self.hashes.get(salt, HashSets())) for salt, sets in other.hashes.items()}
        return ErasureRegistry({**self.hashes, **merged}, {**self.filters, **other.select_new_filters(self)})

    def select_new_filters(self, known: "ErasureRegistry") -> ErasedFilters:
        """Return the filters that `known` lacks, or has with an earlier time."""
        filters = self.filters.items()
        return {erased: until for erased, until in filters if until > known.filters.get(erased, -math.inf)}

    def add_hashes(
        self,
        ids: Sequence[int | str] = (),
        rows: Sequence[str] = (),
        groups: Sequence[str] = (),
        topic_tag: str | None = None,
    ) -> "ErasureRegistry":
        """Return this registry, which must have a salt, with more hashes. The ids 7 and "7" are equal."""
        salt, texts = min(self.hashes), list(map(str, ids))
        tagged = add_topic_tag(texts, topic_tag)
        # A row that was erased by its tagged id arrives again without the tag.
        forms = TextSlices.from_texts([*texts, *tagged, *(text.partition(":")[2] for text in tagged)])
        integers = [fold_texts(forms), select_integer_ids(ids), np.array(list_offsets(texts), np.int64)]
        sets = HashSets(
            frozenset(compute_digests(salt, "ids", tagged)),
            frozenset(compute_digests(salt, "rows", rows)),
            frozenset(compute_digests(salt, "groups", groups)),
            frozenset(compute_fingerprints(salt, np.concatenate(integers)).tolist()),
        )
        return self.union(ErasureRegistry({salt: sets}))

    def add_filter(self, conditions: Iterable[Condition], until: float) -> "ErasureRegistry":
        """Return this registry, which must have a salt, with a filter on the rows up to the time `until`."""
        erased = ErasedFilter.from_conditions(min(self.hashes), conditions)
        return self.union(ErasureRegistry({}, {erased: until}))

    def add_renamed_filters(self, renames: Mapping[str, str]) -> "ErasureRegistry":
        """Return this registry with its filters under the new column names too."""
        renamed = {erased.rename_columns(renames): until for erased, until in self.filters.items()}
        return self.union(replace(self, filters=renamed))

    def match_texts(self, kind: SetName, texts: Sequence[str]) -> Mask:
        """Return which of `texts` have a hash of this `kind`."""
        is_erased = np.zeros(len(texts), np.bool_)
        for salt, sets in self.hashes.items():
            if digests := getattr(sets, kind):
                matches = map(digests.__contains__, compute_digests(salt, kind, texts))
                is_erased |= np.fromiter(matches, np.bool_, len(texts))
        return is_erased

    def match_ids(self, ids: Ids, topic_tag: str | None = None, candidates: Indices | None = None) -> Mask:
        """Return which of `ids` are erased. With `candidates`, only those at these indices are tested."""
        if candidates is None:
            candidates = self.find_candidates(to_integers_or_texts(ids))
        is_erased = np.zeros(len(ids), np.bool_)
        if len(candidates):
            texts = list(map(str, ids.take(candidates).tolist()))
            is_erased[candidates] = self.match_texts("ids", texts)
            if topic_tag:
                is_erased[candidates] |= self.match_texts("ids", add_topic_tag(texts, topic_tag))
        return is_erased

    def find_candidates(self, values: Integers | TextSlices) -> Indices:
        """Return the indices of the `values` that have the fingerprint of an erased id or of its offset."""
        integers = fold_texts(values) if isinstance(values, TextSlices) else values
        candidates = [known.find_candidates(integers) for known in self._fingerprint_sets]
        return np.unique(np.concatenate([np.empty(0, np.int64), *candidates]))

    @cached_property
    def _fingerprint_sets(self) -> list[FingerprintSet]:
        hashes = self.hashes.items()
        return [FingerprintSet(salt, sets.fingerprints) for salt, sets in hashes if sets.fingerprints]

    def __reduce__(self) -> tuple[Any, ...]:
        return ErasureRegistry, (self.hashes, self.filters)


def select_integer_ids(ids: Iterable[int | str]) -> Integers:
    """Return the ids that are integers, or the text of one."""
    integers = []
    for value in ids:
        with suppress(ValueError):
            if str(integer := int(value)) == str(value) and -(2**63) <= integer < 2**63:
                integers.append(integer)
    return np.array(integers, np.int64)
