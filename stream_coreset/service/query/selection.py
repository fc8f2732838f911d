"""The points of one time range and group in a view."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from stream_coreset.errors import Unavailable
from stream_coreset.periods import (
    PaneCover,
)
from stream_coreset.queries.responses import compute_age
from stream_coreset.service.query.cache import CacheKey, T
from stream_coreset.service.query.logged_rows import find_logged_rows
from stream_coreset.service.query.merging import (
    MAX_NODE_SIZE_FACTOR,
    PartitionSection,
    build_cache_key,
)
from stream_coreset.storage.snapshots import EMPTY_SUMMARY

if TYPE_CHECKING:
    from stream_coreset.service.query.view import View
    from stream_coreset.summary.coreset import Coreset


class Selection:
    """The points of one time range and group. No snapshot is decoded until `coreset` is called."""

    def __init__(self, view: "View", covered: PaneCover | None, group: str | None) -> None:
        self.definition = view.require_definition()
        assert view.merger is not None
        self._merger, self.cache, self._published = view.merger, view.merger.cache, view.published
        span = covered and (covered.since, covered.until)
        summaries = {
            snapshot.manifest.partition: snapshot.overall
            if group is None
            else snapshot.groups.get(group, EMPTY_SUMMARY)
            for snapshot in view.snapshots
        }
        decay_time = view.decay_time
        provisional = {manifest.partition for manifest in view.manifests if manifest.provisional}
        self._sections = [
            PartitionSection(partition, pane, section, decay_time if partition in provisional else None)
            for pane in (covered.panes if covered else [None])
            for partition, summary in summaries.items()
            if (section := summary.sections.get(pane)) is not None
        ]
        self._logged = [] if group is None else find_logged_rows(view.snapshots, group, span)
        self.cache_key = build_cache_key(
            self._sections, span, None if covered else decay_time, self._logged, group
        )
        counts: Counter[int] = Counter()
        if covered is None:
            counts.update({partition: summary.totals.count for partition, summary in summaries.items()})
        else:
            for entry in self._sections:
                counts[entry.partition] += entry.count
        for logged in self._logged:
            counts[logged.partition] += logged.row_count
        self.count, size = counts.total(), self.definition.settings.size
        # Upper bounds: the rows in the snapshots, and in their merged coreset.
        self.max_published_row_count = min(
            self.count, len(self._sections) * size + sum(logged.row_count for logged in self._logged)
        )
        self.max_row_count = min(
            self.max_published_row_count,
            min(len(self._sections), 2 * MAX_NODE_SIZE_FACTOR) * size + (size if self._logged else 0),
        )
        self._coverage = view.build_coverage(counts, covered, group)

    @property
    def is_merged(self) -> bool:
        return self.cache_key in self.cache

    def coreset(self) -> "Coreset":
        coreset = self._merger.get_coreset(self._sections, self._logged, self.cache_key)
        if coreset.count != self.count:
            raise Unavailable(f"the snapshots contain {coreset.count:,} points, and claim {self.count:,}")
        return coreset

    def create_empty_coreset(self) -> "Coreset":
        """Return an empty coreset with the stream's settings."""
        return self._merger.get_coreset([], [], build_cache_key([]))

    def get_or_compute(self, key: Hashable, compute_value: Callable[[], T], byte_count: int) -> T:
        return self.cache.get_or_compute(CacheKey(frozenset(), key), compute_value, lambda _: byte_count)

    def get_coverage(self) -> dict[str, Any]:
        """Return the values of the fields that `Response` declares."""
        return self._coverage | {"age": compute_age(self._published)}
