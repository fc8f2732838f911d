"""Run BICO on DIRECTORY/points.npy, in its own environment because it is GPL and needs numpy 1.

Usage: bico_peer.py DIRECTORY K SIZE MAX_ROW_COUNT TIME_LIMIT
"""

import sys
import time
from pathlib import Path

import numpy as np
from bico import BICO


def main(directory: Path, k: int, size: int, max_row_count: int, time_limit: int) -> None:
    points, model = np.load(directory / "points.npy"), BICO(k, summary_size=size, random_state=0)
    start, row_count = time.process_time(), 0
    while row_count < max_row_count and time.process_time() - start < time_limit:
        batch = points[row_count % len(points) :][:10_000]
        model.partial_fit(batch)
        row_count += len(batch)
    seconds = time.process_time() - start
    model.partial_fit()
    np.savez(
        directory / "result.npz",
        points=model.coreset_points_,
        weights=model.coreset_weights_,
        row_count=row_count,
        seconds=seconds,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
