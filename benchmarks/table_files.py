"""`summarize` and `assign` on mixed CSV files of several sizes, and first runs, which compile kernels."""

import tempfile
from pathlib import Path

from benchmarks.support.commands import FORMATS, compare_with_script, measure_process, write_input
from benchmarks.support.report import publish_table
from benchmarks.support.timing import build_command

PAGE, K = "benchmarks.md", 8
ROW_COUNTS = (100, 5_000, 500_000, 5_000_000)
FIT_SCRIPT = f"""
import pickle, sys, pandas as pd
from sklearn.cluster import MiniBatchKMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from benchmarks.support.tables import build_preprocessor
frame = pd.read_csv(sys.argv[1])
model = MiniBatchKMeans({K}, compute_labels=False, random_state=0)
pipeline = make_pipeline(build_preprocessor(frame, OneHotEncoder()), model).fit(frame)
pickle.dump(pipeline, open(sys.argv[2], "wb"))
"""
PREDICT_SCRIPT = """
import pickle, sys, pandas as pd
labels = pickle.load(open(sys.argv[2], "rb")).predict(pd.read_csv(sys.argv[1]))
pd.Series(labels, name="cluster").to_csv(sys.argv[3])
"""


def write_table(path: Path, row_count: int) -> None:
    import polars as pl

    from benchmarks.support.tables import generate_table

    pl.from_pandas(generate_table(row_count, K, 8, 4, 0, seed=11)[0]).write_csv(path, float_precision=3)


def build_arguments(path: Path) -> tuple[tuple, tuple]:
    """Return the arguments of `summarize` and of `assign`."""
    solution_path, labels_path = path.with_suffix(".json"), path.with_suffix(".labels.csv")
    return (
        ("summarize", path, "-k", K, "--save", solution_path),
        ("assign", path, "--solution", solution_path, "--labels", labels_path),
    )


def measure_first_runs(path: Path, row_count: int) -> dict:
    row: dict = {"case": f"{row_count:,} rows"}
    with tempfile.TemporaryDirectory() as cache_directory:
        for name, arguments in zip(
            ("`summarize`, s", "then `assign`, s"), build_arguments(path), strict=True
        ):
            row[name] = measure_process(build_command(*arguments), NUMBA_CACHE_DIR=cache_directory)[0]
        if not any(Path(cache_directory).iterdir()):
            raise SystemExit("numba ignored NUMBA_CACHE_DIR, so these were not first runs")
    return row


def compare_commands(path: Path, row_count: int, repeats: int) -> list[dict]:
    (summarize, assign), model_path = build_arguments(path), path.with_suffix(".pickle")
    measure_process(build_command(*summarize))  # fills the kernel cache
    size = f"{row_count:,} rows, {path.stat().st_size / 1e6:,.0f} MB"
    predict = PREDICT_SCRIPT, path, model_path, assign[-1]
    return [
        compare_with_script(f"`summarize`, {size}", summarize, (FIT_SCRIPT, path, model_path), repeats),
        compare_with_script(f"`assign`, {size}", assign, predict, repeats),
    ]


def main(repeats: int = 3, peers: bool = True) -> None:
    rows, first_runs = [], []
    for row_count in ROW_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "table.csv"
            write_input(write_table, path, row_count)
            first_runs.append(measure_first_runs(path, row_count))
            rows += compare_commands(path, row_count, repeats) if peers else []
    publish_table(PAGE, "first-run", first_runs, ".1f")
    if peers:
        rows.sort(key=lambda row: row["case"].startswith("`assign"))
        publish_table(PAGE, "table-files", rows, FORMATS)
