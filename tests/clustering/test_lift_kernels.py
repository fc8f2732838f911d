import numpy as np
import pytest

from stream_coreset.clustering.lift_kernels import choose_members, compute_member_means
from stream_coreset.geometry.jit import as_readonly


def select_greedily(offsets: np.ndarray, count: int) -> list[int]:
    members, offset_sum = [], 0
    for _ in range(count):
        members.append(((offset_sum + offsets) ** 2).sum(axis=1).argmin())
        offset_sum = offset_sum + offsets[members[-1]]
    return members


@pytest.mark.parametrize("dimensions", [1, 7, 8, 19])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e9, 1), (0, 1e90), (0, 1e-90)])
def test_kernels_match_numpy_reference(dimensions, origin, unit):
    random = np.random.default_rng(dimensions)
    sizes = [1, 15, 0, 16, 17, 33, 100]  # around the edges of a tile
    points = origin + unit * random.normal(size=(sum(sizes), dimensions))
    weights, rows, ends = random.uniform(1, 9, len(points)), random.permutation(len(points)), np.cumsum(sizes)
    uniforms = random.random((len(sizes), 3, 6))
    drawn = choose_members(as_readonly(points), as_readonly(weights), rows, ends, uniforms, False)
    greedy_members = choose_members(
        as_readonly(points), as_readonly(weights), rows, ends, uniforms[:, :0].copy(), True
    )

    for cluster, cluster_rows in enumerate(np.split(rows, ends[:-1])):
        if not len(cluster_rows):
            assert drawn[cluster, 0] == greedy_members[cluster, 0] == -1
            continue
        offsets = (points[cluster_rows] - origin) / unit
        offsets -= np.average(offsets, axis=0, weights=weights[cluster_rows])
        running = np.cumsum(weights[cluster_rows])
        trials = np.searchsorted(running, uniforms[cluster] * running[-1])
        best = min(trials, key=lambda members: (offsets[members].sum(axis=0) ** 2).sum())
        assert drawn[cluster].tolist() == cluster_rows[best].tolist()
        assert greedy_members[cluster].tolist() == cluster_rows[select_greedily(offsets, 6)].tolist()
    filled = greedy_members[np.flatnonzero(sizes)]
    assert np.allclose(
        compute_member_means(as_readonly(points), filled),
        points[filled].mean(axis=1),
        rtol=1e-15,
        atol=1e-14 * unit,
    )
