"""The reduction step and the random number generators, shared by all the trees of a stream."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Indices
from stream_coreset.geometry.space import Points, Space
from stream_coreset.parallel import SerialExecutor
from stream_coreset.sampling.stratified import draw_stratified_sample
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import Settings
from stream_coreset.summary.batch import get_dimensions
from stream_coreset.summary.column_calibration import calibrate_columns
from stream_coreset.summary.records import convert_records, encode_records
from stream_coreset.summary.rows import RowChain, WeightedRows
from stream_coreset.summary.weighted_sample import WeightedSample

TreeKey = tuple[int, ...]


class RandomPurpose(IntEnum):
    """Each purpose has its own generator, so a query does not affect later sampling."""

    LEAF = 0
    BUCKET = 1
    REFERENCE = 2
    REDUCTION = 3
    ERASURE = 4


@dataclass(eq=False)
class Sampler:
    """Reduces weighted rows. With `threads` above 1, trees run their reductions on `reducer`.

    `schema` is set if the stream has features.
    """

    space: Space
    settings: Settings
    seed: int
    threads: int = 1
    schema: FeatureSchema | None = None

    def __post_init__(self) -> None:
        if self.threads > 1:
            self.space = self.space.with_threads(self.threads)

    @cached_property
    def reducer(self) -> SerialExecutor:
        return SerialExecutor()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "reducer"}

    def count_row_values(self, template: Points) -> int:
        """Return how many values a stored row has: the width of `template`, or that of the schema."""
        if self.schema is None:
            return get_dimensions(template)
        return len(self.schema.kept) + sum(feature.dimensions for feature in self.schema.features)

    def convert_rows(self, rows: WeightedRows) -> WeightedRows:
        """Convert raw records that were stored under another schema, before a merge, to `schema`."""
        if self.schema is None or rows.records is None or rows.records.schema == self.schema:
            return rows
        return replace(rows, records=convert_records(rows.records, self.schema))

    def create_generator(self, purpose: RandomPurpose, *key: int) -> np.random.Generator:
        """Create the generator that `seed`, `purpose` and `key` determine."""
        spawn_key = (int(purpose), *(part % 2**64 for part in key))
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=spawn_key))

    def sample_rows(
        self,
        parts: Sequence[WeightedRows],
        size: int,
        rng: np.random.Generator,
        encoding: FeatureEncoding | None = None,
    ) -> tuple[WeightedRows, Indices]:
        """Draw at most `size` rows that represent all of `parts`. Returns the rows and their strata.

        Raw records are measured under `encoding`, by default one fitted to them.
        """
        chain = RowChain(parts, self.space.thread_count)
        space, points, encoded = self.space, chain.points, None
        if chain.records is not None and len(points) > size:
            encoded = encode_records(chain.records, chain.weights, self.settings, encoding)
            space, points = encoded.space, ChunkedPoints([encoded.points])
        sample = draw_stratified_sample(space, points, chain.weights, self.settings, size, rng)
        if chain.records is not None and encoded is not None:
            sample = calibrate_columns(sample, chain.records, encoded, chain.weights)
        return chain.take_sample(sample), sample.strata

    def reduce_samples(self, samples: Sequence[WeightedSample], size: int, *key: int) -> WeightedSample:
        """Combine `samples` into one newly allocated part of at most `size` rows. `key` seeds the draw."""
        combined = WeightedSample.from_samples(samples)
        combined = replace(combined, parts=list(map(self.convert_rows, combined.parts)))
        if combined.size <= size:
            return combined.copy()
        rows, strata = self.sample_rows(
            combined.parts, size, self.create_generator(RandomPurpose.REDUCTION, *key)
        )
        return replace(combined, parts=[rows], strata=strata)
