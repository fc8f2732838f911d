"""The sizes of a tree's buckets and leaves, and the rate at which it samples its input.

A young tree keeps a large share of its rows, so reductions take most of its time. It therefore starts at a
low rate, and makes up for that with finer strata: more reference centres. The rate rises with each leaf.
Once few rows are kept, the distances to the centres take most of the time, and only k centres are used.
"""

from dataclasses import dataclass, replace

from stream_coreset.settings import Settings

# A large sample of wide rows has little error even without oversampling, so its tree minimises memory.
_LARGE_DIMENSIONS, _LARGE_SIZE, _LARGE_VALUES = 64, 20_000, 2**23
# Wider rows get smaller buckets and leaves. Their costs vary less within a reservoir, so little is lost.
_MAX_NARROW_DIMENSIONS = 32
# A young tree has up to this many reference centres, with up to this many coordinates in total.
_MAX_YOUNG_CENTERS, _MAX_YOUNG_CENTER_VALUES = 32, 880


@dataclass(frozen=True)
class TreeCapacities:
    """The rows in a `bucket` and in a `leaf`. The n-th input row is kept with probability about `rate`/n."""

    bucket: int
    leaf: int
    rate: int

    @classmethod
    def from_settings(
        cls, settings: Settings, dimensions: int, has_features: bool = False
    ) -> "TreeCapacities":
        """Return the capacities of a new tree."""
        size = settings.size
        is_large = dimensions >= _LARGE_DIMENSIONS and size >= max(_LARGE_SIZE, _LARGE_VALUES // dimensions)
        if is_large and not settings.outliers:
            return cls(size, size, size * 3 // 4)
        oversampling = min(max(_MAX_NARROW_DIMENSIONS / max(dimensions, 1), 0.25), 1)
        bucket = size + int(oversampling * (size // 2 + 2000))
        # Each reduction has a fixed cost, so larger leaves are cheaper for each row.
        leaf = 2 * bucket + int(oversampling * (5 * size // 2 + 17_000))
        # Finer strata do not replace rows in a column's tails, and a table's time goes mostly to encoding.
        return cls(bucket, leaf, max(leaf * 3 // 4 if has_features else leaf // 4, 2 * size))

    @property
    def has_single_bucket(self) -> bool:
        """Whether a leaf is so small that it is always merged with all earlier rows."""
        return self.leaf == self.bucket

    def raise_rate(self) -> "TreeCapacities":
        """Return the capacities of the next leaf. The rate grows by half, up to 3/4 of a leaf."""
        return replace(self, rate=max(self.rate, min(self.rate * 3 // 2, self.leaf * 3 // 4)))

    def count_reference_centers(self, k: int, dimensions: int) -> int:
        """Return how many centres stratify the rows of the open leaf. `dimensions` is 0 for items."""
        is_young = 2 * self.rate < self.leaf
        return (
            max(k, min(_MAX_YOUNG_CENTERS, _MAX_YOUNG_CENTER_VALUES // dimensions))
            if is_young and dimensions
            else k
        )
