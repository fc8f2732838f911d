"""Other clustering libraries, each called as its documentation advises."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import faiss
import numpy as np
from river.cluster import STREAMKMeans
from sklearn.cluster import MiniBatchKMeans

BICO_PYTHON = os.environ.get("BICO_PYTHON", ".venv-bico/bin/python")


def fit_minibatch(batches: Iterable[np.ndarray], k: int, seed: int = 0) -> np.ndarray:
    model = MiniBatchKMeans(k, compute_labels=False, random_state=seed)
    for batch in batches:
        model.partial_fit(batch)
    return model.cluster_centers_


def fit_faiss(points: np.ndarray, k: int, seed: int = 0) -> np.ndarray:
    """Return faiss's centres. It needs all points in memory, and by default trains on 256·k of them."""
    faiss.omp_set_num_threads(1)
    model = faiss.Kmeans(points.shape[1], k, seed=seed)
    model.train(points.astype(np.float32))
    return model.centroids


def fit_river(points: np.ndarray, k: int, time_limit: float) -> tuple[np.ndarray, int, float]:
    """Return river's centres, the number of rows that it read, and its CPU seconds."""
    model, start, row_count = STREAMKMeans(10 * k, k, seed=0), time.process_time(), 0
    while row_count < len(points) and time.process_time() - start < time_limit:
        for row in points[row_count : row_count + 10 * k].tolist():
            model.learn_one(dict(enumerate(row)))
            row_count += 1
    centers = [[center[column] for column in range(points.shape[1])] for center in model.centers.values()]
    return np.array(centers), row_count, time.process_time() - start


def run_bico(points: np.ndarray, k: int, row_count: int, time_limit: int) -> dict | None:
    """Return the arrays that bico_peer.py saves, or None if BICO hangs, as it does on many equal rows."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "points.npy"), points)
        script, size = Path(__file__).with_name("bico_peer.py"), max(200 * k, 2000)
        command = [BICO_PYTHON, *map(str, (script, directory, k, size, row_count, time_limit))]
        try:
            subprocess.run(
                command, check=True, timeout=2 * time_limit + 30, env=os.environ | {"OMP_NUM_THREADS": "1"}
            )
        except subprocess.TimeoutExpired:
            return None
        return dict(np.load(Path(directory, "result.npz")))
