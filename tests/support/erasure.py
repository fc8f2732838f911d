"""Data and checks for the tests of erasure and conversion."""

import pickle

import numpy as np

import stream_coreset as sc

START = 1_700_006_400  # midnight UTC


def generate_rows(row_count, dimensions=3, seed=0):
    """Return points in five clusters, unique ids, and ascending times over six hours."""
    rng = np.random.default_rng(seed)
    centers = np.random.default_rng(0).normal(0, 6, (5, dimensions))
    points = centers[rng.integers(5, size=row_count)] + rng.normal(size=(row_count, dimensions))
    ids = np.array([f"user-{seed}-{index:07}" for index in range(row_count)])
    return points, ids, START + np.arange(row_count) * (6 * 3600 / row_count)


def serialize_every_way(stream):
    return sc.dumps(stream) + pickle.dumps(stream)


def find_stored_values(data, values):
    """Return the float64 `values` whose bytes occur in `data`, at any alignment."""
    patterns = np.ascontiguousarray(values, "<f8").reshape(-1).view("<u8")
    has_low_bits = np.zeros(2**20, bool)
    has_low_bits[patterns % 2**20] = True
    alignments = (np.frombuffer(data, "<u8", (len(data) - offset) // 8, offset) for offset in range(8))
    candidates = np.concatenate([words[has_low_bits[words & (2**20 - 1)]] for words in alignments])
    return np.intersect1d(patterns, candidates).view("<f8").tolist()


def compute_worst_cost_error(coreset, points, k=5):
    """Return the largest relative error over the coreset's own solution and 10 sets of random rows."""
    rng = np.random.default_rng(1)
    center_sets = [coreset.solve(k).centers, *(points[rng.choice(len(points), k)] for _ in range(10))]

    def compute_costs(rows, centers):
        return np.min([((rows - center) ** 2).sum(axis=1) for center in centers], axis=0)

    return max(
        abs(
            coreset.weights @ compute_costs(coreset.points, centers) / compute_costs(points, centers).sum()
            - 1
        )
        for centers in center_sets
    )
