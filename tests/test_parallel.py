import multiprocessing

import pytest

import stream_coreset as sc
from tests.support import reference


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threaded_stream_continues_in_a_forked_child():
    points = reference.generate_blobs(120_000)
    stream = sc.CoresetStream(3, seed=0, threads=2).update(points)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(
        target=lambda: sender.send(sc.dumps(stream.update(points).coreset())), daemon=True
    )
    child.start()
    try:
        assert receiver.poll(120)
        assert receiver.recv() == sc.dumps(stream.update(points).coreset())
    finally:
        child.kill()
