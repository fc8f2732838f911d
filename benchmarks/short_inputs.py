"""One pass over each data set, compared with MiniBatchKMeans.partial_fit and KMeans.fit."""

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from benchmarks.support.datasets import iterate_batches, list_datasets, load_dataset, summarize_batches
from benchmarks.support.options import DataOption, OnlyOption
from benchmarks.support.peers import fit_minibatch
from benchmarks.support.report import publish_table
from benchmarks.support.timing import call_with_cpu_time, measure_cpu_time
from stream_coreset import CoresetKMeans

MIN_ROW_COUNT = 40_000


def measure_dataset(points: np.ndarray, k: int) -> dict:
    batches = list(iterate_batches(points))
    stream_seconds, minibatch_seconds = (
        min(measure_cpu_time(method, batches, k) for _ in range(2))
        for method in (summarize_batches, fit_minibatch)
    )
    CoresetKMeans(k).fit(points[: 200 * k])  # Load the kernels.
    (model, seconds), (peer, peer_seconds) = (
        call_with_cpu_time(estimator(k, random_state=0).fit, points) for estimator in (CoresetKMeans, KMeans)
    )
    return {
        "one pass ÷ MiniBatch": minibatch_seconds / stream_seconds,
        "fit ÷ KMeans": peer_seconds / seconds,
        "cost ÷ KMeans": model.inertia_ / peer.inertia_,
    }


@threadpool_limits.wrap(1)
def main(data: DataOption = None, only: OnlyOption = None) -> None:
    rows = []
    for name in list_datasets(data, only):
        if len(points := load_dataset(data, name)) >= MIN_ROW_COUNT:
            rows += [{"set": name, "k": k} | measure_dataset(points, k) for k in (10, 50)]
    formats = {"one pass ÷ MiniBatch": ".2f", "fit ÷ KMeans": ".2f", "cost ÷ KMeans": ".3f"}
    publish_table("benchmarks.md", "short", rows, formats, add_mean=True, update_docs=not only)
