"""The input columns that a solution's plot shows."""

from typing import TYPE_CHECKING

from stream_coreset.distance_metrics import get_metric
from stream_coreset.summary.plot_axes import find_location_axes
from stream_coreset.summary.tables import name_coordinates

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution


def list_axis_columns(solution: "Solution") -> list[str]:
    """Return the solution's source columns if they are one or two numbers; otherwise none."""
    if (encoding := solution.encoding) is None:
        names = list(name_coordinates(solution.centers, solution.columns))
    elif set(encoding.stored_types.values()) == {"number"}:
        names = list(encoding.stored_types)
    else:
        return []
    return names if len(names) <= 2 else []


def get_map_axes(solution: "Solution") -> tuple[str, str] | None:
    """Return the (longitude, latitude) columns if the solution clusters on those alone."""
    names = list_axis_columns(solution)
    if names and get_metric(solution.settings.metric).is_geographic:
        return names[1], names[0]
    return find_location_axes(names)


def get_feature_slices(solution: "Solution", width: int) -> dict[str, slice]:
    """Return each feature's slice of the `width` embedded coordinates."""
    encoding = solution.encoding
    if encoding and not encoding.keeps_units:
        return encoding.slices
    names = name_coordinates(solution.centers, encoding.features[0].sources if encoding else solution.columns)
    if len(names) != width:  # latitude and longitude are embedded in three coordinates
        return {"/".join(names): slice(None)}
    return {name: slice(index, index + 1) for index, name in enumerate(names)}
