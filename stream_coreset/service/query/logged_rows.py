"""A group's rows in the row logs of snapshots, and the coreset of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from stream_coreset.errors import InvalidInput, Unavailable
from stream_coreset.storage.published_log import PublishedChunk, Span
from stream_coreset.storage.snapshots import Snapshot, StreamDefinition
from stream_coreset.summary.grouping.chunk_index import Integers

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset


class LogSelection(NamedTuple):
    """Rows of one partition's log: each chunk with the indices of those selected."""

    partition: int
    rows: list[tuple[PublishedChunk, Integers]]

    @property
    def row_count(self) -> int:
        return sum(len(indices) for _, indices in self.rows)


@contextmanager
def report_damage(partition: int) -> Iterator[None]:
    """Raise `Unavailable`, naming `partition`, if the block cannot decode its snapshot."""
    try:
        yield
    except InvalidInput as error:
        raise Unavailable(f"the snapshot of partition {partition} cannot be read: {error}") from None


def find_logged_rows(snapshots: Sequence[Snapshot], group: str, span: Span | None) -> list[LogSelection]:
    """Return the logged rows of `group` in the time range `span`, for each partition that has any."""
    selections = []
    for manifest, _, groups, log in snapshots:
        with report_damage(manifest.partition):
            if group in groups and (rows := list(log.find_rows(groups[group].totals.code, span))):
                selections.append(LogSelection(manifest.partition, rows))
    return selections


def build_logged_coreset(
    definition: StreamDefinition, selections: Sequence[LogSelection], span: Span | None, as_of: float | None
) -> "Coreset":
    """Decode the selected rows, decay them to any `as_of`, and reduce them to the stream's size."""
    # Imported late, so that status requests never load numba.
    from stream_coreset.storage.log_chunks import decode_chunk_rows
    from stream_coreset.summary.coreset import Coreset
    from stream_coreset.summary.grouping.logged_rows import concatenate_logged_rows
    from stream_coreset.summary.scope import CoresetScope
    from stream_coreset.summary.weighted_sample import WeightedSample

    settings, schema = definition.settings, definition.layout.schema
    dimensions, samples = 0 if schema else definition.layout.dimensions, []
    for partition, rows in selections:
        parts = []
        for chunk, indices in rows:
            enclosing = range(indices[0], indices[-1] + 1)
            with report_damage(partition):
                part = decode_chunk_rows(chunk.rows.payload, enclosing, settings, dimensions, schema)
            parts.append(part if len(part) == len(indices) else part[indices - enclosing.start])
        samples.append(concatenate_logged_rows(parts).to_sample(settings.half_life, as_of))
    scope = CoresetScope(span, as_of, None, schema)
    return Coreset(settings, WeightedSample.from_samples(samples), None, scope).reduced()
