"""Work estimates, counted in multiplications, and the limits on them."""

from stream_coreset.errors import TooLarge
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.queries.query_type import Selection, WorkEstimate
from stream_coreset.queries.requests import Request
from stream_coreset.queries.responses import MAX_RESPONSE_NUMBERS
from stream_coreset.queries.solutions import SavedSolution, names_column_subset
from stream_coreset.queries.tables import PackedTable

# A request that would compute for minutes is rejected before it starts.
MAX_WORK = 1e12
MAX_GEOJSON_FEATURES = 200_000
# Encoding one number of a response, or reducing one, takes about as long as this many multiplications.
WORK_PER_OUTPUT_NUMBER = 500
_GEOJSON_WORK_FACTOR = 10
_ENCODED_WIDTHS = {"categorical": 32, "cyclic": 2, "geo_point": 3}


def count_multiplications(request: Request, selection: Selection, estimate: WorkEstimate) -> float:
    """Convert `estimate` to multiplications. Raises `TooLarge` if the work or response exceeds a limit."""
    distance_count, row_count = estimate
    dimensions = estimate_row_width(selection.definition.layout)
    if row_count * dimensions > MAX_RESPONSE_NUMBERS:
        raise TooLarge(
            f"the response would hold {row_count * dimensions:,} numbers, above {MAX_RESPONSE_NUMBERS:,}: "
            "request fewer rows, or read the snapshots, as Client.coreset() does"
        )
    if is_geojson_requested(request):
        if row_count > MAX_GEOJSON_FEATURES:
            raise TooLarge(f"the response would hold {row_count:,} features, above {MAX_GEOJSON_FEATURES:,}")
        row_count *= _GEOJSON_WORK_FACTOR
    check_work_limit("centers", distance_count * dimensions)
    return float(dimensions * (distance_count + row_count * WORK_PER_OUTPUT_NUMBER))


def is_geojson_requested(request: Request) -> bool:
    return getattr(request, "format", None) == "geojson"


def reads_named_columns(request: Request, selection: Selection) -> bool:
    """Return whether the request reads named columns, which takes milliseconds however few the rows."""
    solution = getattr(request, "solution", None)
    return bool(
        selection.definition.layout.schema
        or getattr(request, "where", None)
        or getattr(request, "features", None)
        or (
            solution
            and (
                solution.encoding
                or solution.where
                or names_column_subset(solution, selection.definition.layout.dimensions)
            )
        )
        or any(isinstance(getattr(request, field, None), list) for field in ("centers", "points"))
    )


def estimate_row_width(layout: Layout) -> int:
    """Return an upper estimate of the numbers in one row: its encoded coordinates and its kept columns."""
    if layout.schema is None:
        return layout.dimensions
    widths = (_ENCODED_WIDTHS.get(feature.type, feature.dimensions) for feature in layout.schema.features)
    return sum(widths) + len(layout.schema.kept)


def count_saved_clusters(field: str, saved: SavedSolution, selection: Selection) -> int:
    """Return the number of clusters in `saved`. Raises `TooLarge` if its geometry is far wider than a row."""
    assert isinstance(saved.centers, PackedTable)
    cluster_count, width = saved.centers.shape
    row_width = estimate_row_width(selection.definition.layout)
    if saved.encoding and width > 2 * row_width and width * selection.max_row_count > MAX_RESPONSE_NUMBERS:
        raise TooLarge(f"`{field}` has {width:,} dimensions, and the stream's rows have about {row_width:,}")
    return cluster_count


def check_work_limit(field: str, multiplications: float) -> None:
    if multiplications > MAX_WORK:
        raise TooLarge(
            f"`{field}` needs too much work: points × centres × dimensions is {multiplications:.2g}, "
            f"and the limit is {MAX_WORK:g}"
        )
