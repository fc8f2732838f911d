"""The start of a tree: an unreduced first leaf, and a rate that rises with each leaf."""

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.summary.stream import get_state
from tests.support import reference


def get_tree(stream):
    (tree,) = get_state(stream).select_sources(None)
    return tree


def test_the_first_leaf_is_reduced_with_the_second_and_the_rate_rises_to_its_limit():
    points, stream = reference.generate_blobs(40_000, 2), sc.CoresetStream(3, seed=0)
    tree = get_tree(stream.update(points))
    first = tree.capacities
    assert [len(bucket.rows) for bucket in tree.buckets] == [first.leaf]
    assert len(tree.leaf.reference.centers) == 32
    for _ in range(70):
        stream.update(points)
    assert max(len(bucket.rows) for bucket in tree.buckets) <= first.bucket
    assert tree.capacities.rate == first.leaf * 3 // 4 == 3 * first.rate
    assert len(tree.leaf.reference.centers) == 3


@pytest.mark.parametrize("row_count", [31_999, 32_000, 32_001, 200_000])
def test_saving_a_young_stream_changes_no_byte(row_count):
    points = reference.generate_blobs(700_000, 2)
    restored = sc.loads(sc.dumps(sc.CoresetStream(3, seed=0).update(points[:row_count])))
    expected = sc.CoresetStream(3, seed=0).update(points)
    assert sc.dumps(restored.update(points[row_count:])) == sc.dumps(expected)


def test_reservoirs_sample_a_dense_cluster_at_a_share_of_the_uniform_rate():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(60_000, 2)) * rng.choice([1, 1, 1, 30], (60_000, 1))
    tree = get_tree(sc.CoresetStream(10, seed=0).update(points))
    # The reference solution's probe estimates the total weight to within a few percent.
    assert tree.leaf.get_rows().weights.max() <= 1.1 * tree.capacities.leaf / (0.4 * tree.capacities.rate)
