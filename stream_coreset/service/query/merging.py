"""Merge the sections of many panes and partitions into one coreset of bounded size.

The merge tree depends only on the sections, so every reader gets the same coreset. Each node is cached by
the sections under it: when one section changes, only its ancestors are recomputed.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from stream_coreset.errors import CorruptData
from stream_coreset.queries.work import estimate_row_width
from stream_coreset.service.query.cache import CacheKey, QueryCache
from stream_coreset.service.query.logged_rows import LogSelection, build_logged_coreset, report_damage
from stream_coreset.storage.published_log import Span
from stream_coreset.storage.snapshots import EncodedSection, StreamDefinition

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset

# In multiples of the stream's size: a node larger than the first is reduced to the second.
MAX_NODE_SIZE_FACTOR, REDUCED_NODE_SIZE_FACTOR = 8, 4
MIN_CACHE_BYTES = 256 * 2**20
_MIN_CACHED_NODES = 8
_BRANCHING_FACTOR = 8
_ROW_OVERHEAD_BYTES = 96


class PartitionSection(NamedTuple):
    partition: int
    pane: str | None
    section: EncodedSection
    # Set while the partition's watermark is provisional, so that its few rows cannot decay all others.
    max_as_of: float | None = None

    @property
    def count(self) -> int:  # type: ignore[override]
        with report_damage(self.partition):
            return self.section.count


def build_cache_key(
    sections: Sequence[PartitionSection],
    span: tuple[float, float] | None = None,
    decay_time: float | None = None,
    logged: Sequence[LogSelection] = (),
    group: str | None = None,
) -> CacheKey:
    """Return the key of the coreset that `CoresetMerger.get_coreset` builds from these arguments."""
    sources = [
        *(entry.section for entry in sections),
        *(chunk for entry in logged for chunk, _ in entry.rows),
    ]
    return CacheKey(frozenset(map(weakref.ref, sources)), (span, decay_time, group))


class CoresetMerger:
    """Builds and caches the merged coresets of one stream. Thread-safe."""

    def __init__(self, definition: StreamDefinition) -> None:
        self.definition = definition
        self._row_bytes = 8 * estimate_row_width(definition.layout) + _ROW_OVERHEAD_BYTES
        max_node_bytes = MAX_NODE_SIZE_FACTOR * definition.settings.size * self._row_bytes
        self.cache = QueryCache(max(MIN_CACHE_BYTES, _MIN_CACHED_NODES * max_node_bytes))
        # Set for a finished stream, whose own coreset of a group has other rows than a merge would sample.
        self.build_group_coreset: Callable[[str], Coreset] | None = None

    def get_coreset(
        self, sections: Sequence[PartitionSection], logged: Sequence[LogSelection], key: CacheKey
    ) -> "Coreset":
        """Merge `sections`, which are in time order, and `logged`. `key` comes from `build_cache_key`."""
        span, decay_time, group = cast("tuple[Span | None, float | None, str | None]", key.parameters)

        def build_coreset() -> "Coreset":
            from stream_coreset.summary.coreset import decay_coreset

            if span is None and group is not None and self.build_group_coreset:
                return self.build_group_coreset(group)
            if span is None:
                nodes = [self._merge_sections(sections)]
            else:
                # The last pane keeps changing. As a separate node, it does not make the others reduce again.
                closed = [entry for entry in sections if entry.pane != sections[-1].pane]
                nodes = [self._create_empty_coreset(span)]
                nodes += [self._get_node(run) for run in (closed, sections[len(closed) :]) if run]
            if logged:
                nodes.append(build_logged_coreset(self.definition, logged, span, decay_time))
            merged = _import_coreset_class().union(nodes)
            return merged if decay_time is None else decay_coreset(merged, decay_time)

        return self.cache.get_or_compute(key, lambda: self._name_columns(build_coreset()), self.measure_bytes)

    def measure_bytes(self, coreset: "Coreset") -> int:
        return (len(coreset) + 32) * self._row_bytes

    def _name_columns(self, coreset: "Coreset") -> "Coreset":
        """Add the layout's field names, which filters, `features` and saved solutions refer to."""
        fields = self.definition.layout.fields
        return _replace_scope(coreset, columns=fields) if fields and not coreset.columns else coreset

    def _get_node(self, sections: Sequence[PartitionSection]) -> "Coreset":
        if len(sections) == 1:
            return self._decode_section(sections[0])
        if len(sections) <= MAX_NODE_SIZE_FACTOR:  # needs no reduction, so it is too cheap to cache
            return self._merge_sections(sections)
        return self.cache.get_or_compute(
            build_cache_key(sections), lambda: self._merge_sections(sections), self.measure_bytes
        )

    def _merge_sections(self, sections: Sequence[PartitionSection]) -> "Coreset":
        settings = self.definition.settings
        if not sections:
            return self._create_empty_coreset(None)
        merged = _import_coreset_class().union(map(self._get_node, _split_into_branches(sections)))
        if len(merged) <= MAX_NODE_SIZE_FACTOR * settings.size:
            return merged
        return merged.reduced(REDUCED_NODE_SIZE_FACTOR * settings.size)

    def _create_empty_coreset(self, span: tuple[float, float] | None) -> "Coreset":
        from stream_coreset.summary.coreset import create_empty_coreset

        layout = self.definition.layout
        coreset = create_empty_coreset(
            self.definition.settings, 0 if layout.schema else layout.dimensions, span
        )
        return _replace_scope(coreset, schema=layout.schema) if layout.schema else coreset

    def _decode_section(self, entry: PartitionSection) -> "Coreset":
        from stream_coreset.storage.summary import loads

        with report_damage(entry.partition):
            coreset = loads(entry.section.payload)
            if (
                not isinstance(coreset, _import_coreset_class())
                or coreset.settings != self.definition.settings
            ):
                raise CorruptData("it is not a coreset of this stream")
            if coreset.dimensions not in (None, self.definition.layout.dimensions):
                raise CorruptData(f"it has {coreset.dimensions} dimensions")
        if entry.max_as_of is not None and coreset.as_of is not None and coreset.as_of > entry.max_as_of:
            return _replace_scope(coreset, as_of=entry.max_as_of)
        return coreset


def _split_into_branches(sections: Sequence[PartitionSection]) -> list[list[PartitionSection]]:
    """Split one pane by partition, or several into aligned runs, which are stable as a range slides."""
    if sections[0].pane is None or sections[0].pane == sections[-1].pane:
        return [[entry] for entry in sections]
    pane_positions = [tuple(map(int, str(entry.pane).split("@"))) for entry in sections]
    for level in reversed(range(6)):
        runs: defaultdict[tuple[int, int], list[PartitionSection]] = defaultdict(list)
        for (length, start), entry in zip(pane_positions, sections, strict=True):
            runs[length, start // (length * _BRANCHING_FACTOR**level)].append(entry)
        if len(runs) > 1:
            break
    return list(runs.values())


def _replace_scope(coreset: "Coreset", **changes: Any) -> "Coreset":
    from stream_coreset.summary.coreset import get_sample

    return type(coreset)(coreset.settings, get_sample(coreset), None, replace(coreset.scope, **changes))


def _import_coreset_class() -> type["Coreset"]:
    # Imported late, so that status requests and producers never load numba.
    from stream_coreset.summary.coreset import Coreset

    return Coreset
