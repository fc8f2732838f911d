import pytest
from sklearn.metrics import adjusted_rand_score

import stream_coreset as sc
from tests.support.segments import DISTRACTIONS, generate_segments


@pytest.mark.parametrize("k", [3, 5])
@pytest.mark.parametrize("distraction", DISTRACTIONS)
def test_default_features_recover_planted_segments(distraction, k):
    table, segments = generate_segments(distraction, seed=k, k=k)
    solution = sc.CoresetStream(k, features="auto", seed=0).update(table).coreset().solve()
    assert adjusted_rand_score(segments, solution.assign(table)[0]) >= 0.9
