import threading

import pytest

import stream_coreset as sc
from stream_coreset.deadline import Cancelled, cancel_on
from tests.support import reference


@pytest.mark.parametrize("algorithm", ["auto", "kmeans++", "local-search", "local-search++"])
def test_cancellation_stops_a_solve_only_inside_its_block(algorithm):
    coreset, event = sc.build_coreset(reference.generate_blobs(300), 4), threading.Event()
    with cancel_on(event):
        expected = coreset.solve(algorithm=algorithm, seed=0).cost
        event.set()
        with pytest.raises(Cancelled):
            coreset.solve(algorithm=algorithm, seed=0)
    assert coreset.solve(algorithm=algorithm, seed=0).cost == expected
