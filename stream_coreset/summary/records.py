"""The raw columns of a stream that has features, and the geometry that they are measured in.

Such a stream stores no coordinates: its `points` have shape (rows, 0). A tree refits its encoding after
each leaf, and a query fits its own. An encoding used for sampling affects only the variance of an
answer, so streams with different scales and categories merge without conversion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.distance_metrics import DEFAULT_METRIC, get_metric
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Space
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.encoding import FeatureEncoding, fit_encoding
from stream_coreset.settings import Settings

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class RawRecords:
    """Rows whose `frame` has the columns of `schema.stored_types`, as `cast_columns` returns them."""

    schema: FeatureSchema
    frame: "pl.DataFrame"

    def __len__(self) -> int:
        return self.frame.height

    def __getitem__(self, rows: slice | NDArray[Any]) -> "RawRecords":
        """Select rows by a slice, an index array or a boolean mask."""
        if not isinstance(rows, slice) and rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        return RawRecords(self.schema, self.frame[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy text values. A Polars string is a view of a buffer that also holds rows that were not kept."""
        import polars as pl

        texts = (column for column in self.frame.get_columns() if column.dtype == pl.String)
        copies = [pl.Series(column.name, column.to_list(), pl.String) for column in texts]
        return RawRecords, (self.schema, self.frame.with_columns(copies))


class EncodedRecords(NamedTuple):
    encoding: FeatureEncoding
    space: Space
    points: Floats


def concatenate_records(parts: Sequence[RawRecords | None]) -> RawRecords | None:
    """Concatenate records in the first part's column order. None stands for a part without records."""
    present = [part for part in parts if part is not None]
    if len(present) < 2:
        return present[0] if present else None
    import polars as pl

    names = present[0].frame.columns
    frames = [part.frame if part.frame.columns == names else part.frame.select(names) for part in present]
    # Vector columns can be float32 in one part and float64 in another.
    return RawRecords(present[0].schema, pl.concat(frames, how="vertical_relaxed", rechunk=True))


def convert_records(records: RawRecords, schema: FeatureSchema) -> RawRecords:
    """Select the stored columns of `schema`, with nulls for those that `records` does not have."""
    import polars as pl

    from stream_coreset.schema.casting import cast_columns

    nulls, _ = cast_columns(pl.DataFrame(schema=list(schema.stored_types)).clear(len(records)), schema)
    previous_types, columns = records.schema.stored_types, []
    for name, stored_type in schema.stored_types.items():
        if previous_types.get(name) == stored_type:
            columns.append(records.frame[name])
        elif name in previous_types and stored_type != "vector":  # after a provisional type was revised
            columns += cast_columns(records.frame, FeatureSchema((), {name: stored_type}))[0].get_columns()
    return RawRecords(schema, nulls.with_columns(columns))


def encode_records(
    records: RawRecords, weights: Floats, settings: Settings, encoding: FeatureEncoding | None = None
) -> EncodedRecords:
    """Encode `records` under `encoding`, by default one that is fitted to them and their `weights`."""
    encoding = encoding or fit_encoding(records.schema, records.frame, weights)
    return EncodedRecords(
        encoding, build_encoded_space(settings, encoding), encoding.encode_rows(records.frame)
    )


def build_encoded_space(settings: Settings, encoding: FeatureEncoding) -> VectorSpace:
    """Build the space of `encoding`'s points.

    A lone `geo_point` is measured on the globe. A lone vector is measured in `settings.metric`, and so are
    standardised features if that metric is a norm.
    """
    uses_stream_metric = encoding.keeps_units or get_metric(settings.metric).is_scalable
    is_overridden = encoding.metric == DEFAULT_METRIC and uses_stream_metric
    return VectorSpace(settings.metric if is_overridden else encoding.metric, settings.power)
