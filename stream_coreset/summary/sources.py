"""The data files whose rows a summary holds, so that no file is counted twice."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from stream_coreset.summary.base_stream import BaseStream

DIGEST_BYTES = 12


class SourceFile(msgspec.Struct, frozen=True, array_like=True):
    """The rows of one file that passed a filter, from `since` to just before `until`. It stores no name."""

    digest: bytes  # of the content, and of which table in it was read
    byte_count: int
    filter_digest: bytes = b""  # empty without a filter
    since: float = -math.inf
    until: float = math.inf

    def overlaps(self, other: "SourceFile") -> bool:
        """Return whether two selections from one file share rows. Different filters are taken not to."""
        has_same_rows = len({self.filter_digest, other.filter_digest} - {b""}) < 2
        return has_same_rows and max(self.since, other.since) < min(self.until, other.until)


def get_source_files(stream: "BaseStream") -> tuple[SourceFile, ...]:
    return stream._get_overall_state().source_files


def add_source_files(stream: "BaseStream", files: Iterable[SourceFile]) -> None:
    stream._get_overall_state().source_files += tuple(files)


def record_own_file(stream: "BaseStream", data: bytes) -> None:
    """Identify a loaded stream that records no data files, as one from the library, by its file `data`."""
    if stream.count and not get_source_files(stream):
        add_source_files(stream, [SourceFile(hashlib.sha256(data).digest()[:DIGEST_BYTES], 0)])


def count_repeated_sources(counted: Iterable[SourceFile], added: Iterable[SourceFile]) -> int:
    """Return how many of the `added` files share rows with one of the `counted` files."""
    by_digest = defaultdict(list)
    for source in counted:
        by_digest[source.digest].append(source)
    return sum(any(map(source.overlaps, by_digest[source.digest])) for source in added)
