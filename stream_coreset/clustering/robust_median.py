"""The exact robust median on a line: the inliers are a window of the sorted points."""

import numpy as np

from stream_coreset.geometry.jit import Floats


def compute_robust_median(values: Floats, weights: Floats, outlier_weight: float) -> float:
    """Return the centre with the least sum of distances after trimming `outlier_weight`. `values` ascend."""
    cumulative_weights = np.concatenate([[0], np.cumsum(weights)])
    inlier_weight = cumulative_weights[-1] - outlier_weight
    # Moments are summed outward from the median, so that far outliers cost the inliers no precision.
    middle = min(int(np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)), len(values) - 1)
    terms = weights * (values - values[middle])
    moments = np.concatenate([-np.cumsum(terms[:middle][::-1])[::-1], [0], np.cumsum(terms[middle:])])

    def interpolate_moment(mass: Floats) -> Floats:
        interpolated: Floats = np.interp(mass, cumulative_weights, moments)
        return interpolated

    # A window's cost is linear in its start, until an end or its middle reaches another point.
    starts = np.concatenate(
        [cumulative_weights, cumulative_weights - inlier_weight / 2, cumulative_weights - inlier_weight]
    )
    starts = starts[(starts >= -1e-12 * inlier_weight) & (starts <= outlier_weight + 1e-12 * inlier_weight)]
    start = starts[
        (
            interpolate_moment(starts + inlier_weight)
            - 2 * interpolate_moment(starts + inlier_weight / 2)
            + interpolate_moment(starts)
        ).argmin()
    ]
    return float(
        values[
            np.clip(np.searchsorted(cumulative_weights, start + inlier_weight / 2) - 1, 0, len(values) - 1)
        ]
    )
