"""Whole commands, including start-up, each compared with a script that does all or part of its work."""

import compileall
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import stream_coreset
from benchmarks.support.commands import FORMATS, compare_with_script, measure_process, write_input
from benchmarks.support.options import OnlyOption
from benchmarks.support.report import publish_table
from benchmarks.support.timing import build_command
from stream_coreset.kafka.local_broker import LocalBroker

PAGE, K = "benchmarks.md", 10
ROWS_PER_FILE = 6_600
# Fragments of the peers' scripts. A reader defines `chunks`, and a loop follows it.
PREAMBLE = "import sys, numpy as np; path, chunk_size = sys.argv[1], int(sys.argv[2])"
CSV_READER = (
    "import pandas as pd; chunks = (part.to_numpy() for part in pd.read_csv(path, chunksize=chunk_size))"
)
ARROW_CHUNKS = "chunks = (part.to_tensor().to_numpy() for part in parts)"
ARRAY_CHUNKS = "chunks = (array[start : start + chunk_size] for start in range(0, len(array), chunk_size))"
READERS = {
    ".csv": CSV_READER,
    ".gz": CSV_READER,
    ".jsonl": CSV_READER.replace("read_csv(path", "read_json(path, lines=True"),
    ".parquet": "import pyarrow.parquet as pq; "
    f"parts = pq.ParquetFile(path).iter_batches(chunk_size); {ARROW_CHUNKS}",
    ".directory": f"import pyarrow.dataset as ds; parts = ds.dataset(path).to_batches(); {ARROW_CHUNKS}",
    ".npy": f"array = np.load(path, 'r'); {ARRAY_CHUNKS}",
    ".npz": f"array = np.load(path)['arr_0']; {ARRAY_CHUNKS}",
}
MINIBATCH_LOOP = f"""
from sklearn.cluster import MiniBatchKMeans
model = MiniBatchKMeans({K}, random_state=0)
for chunk in chunks:
    model.partial_fit(chunk)
"""
PRODUCE_LOOP = """
from confluent_kafka import Producer
producer = Producer({"bootstrap.servers": sys.argv[3], "enable.idempotence": True})
for chunk in chunks:
    for start in range(0, len(chunk), 4_000):
        producer.produce("rows", chunk[start : start + 4_000].tobytes())
sys.exit(producer.flush())
"""
DEMO_SCRIPT = f"""
from sklearn.cluster import MiniBatchKMeans
from stream_coreset.cli.demo_data import generate_points
MiniBatchKMeans({K}, random_state=0).fit(generate_points(5_000_000, {K}, 0))
"""
FILE_SHAPES = {
    "large.csv": (6_600_000, 16),
    "medium.csv": (660_000, 16),
    "tiny.csv": (100, 16),
    "wide.csv": (3_000, 3_072),
    "medium.csv.gz": (660_000, 16),
    "medium.jsonl": (660_000, 16),
    "large.parquet": (6_600_000, 16),
    "100-files.directory": (660_000, 16),
    "1000-files.directory": (6_600_000, 16),
    "large.npy": (6_600_000, 16),
    "large.npz": (6_600_000, 16),
}


def write_directory(path: Path, frame: pl.DataFrame) -> None:
    path.mkdir()
    for index, part in enumerate(frame.iter_slices(ROWS_PER_FILE)):
        part.write_parquet(path / f"part-{index:04}.parquet")


def write_points(path: Path, row_count: int, column_count: int) -> None:
    rng = np.random.default_rng(0)
    points = rng.normal(size=(row_count, column_count))
    points += 5 * rng.normal(size=(K, column_count))[rng.integers(K, size=row_count)]
    frame = pl.DataFrame(points.round(6, out=points))
    {
        ".csv": lambda: frame.write_csv(path),
        ".gz": lambda: frame.write_csv(path, compression="gzip", compression_level=1),
        ".jsonl": lambda: frame.write_ndjson(path),
        ".parquet": lambda: frame.write_parquet(path),
        ".directory": lambda: write_directory(path, frame),
        ".npy": lambda: np.save(path, points),
        ".npz": lambda: np.savez(path, points),
    }[path.suffix]()


def create_input(directory: Path, name: str) -> Path:
    write_input(write_points, directory / name, *FILE_SHAPES[name])
    return directory / name


def measure_summarize(path: Path, repeats: int) -> dict:
    row_count, column_count = FILE_SHAPES[path.name]
    files = list(path.iterdir()) if path.is_dir() else [path]
    description = f"{len(files):,} parquet files" if path.is_dir() else path.name.partition(".")[2]
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    case = f"{description}, {row_count:,} × {column_count:,}, {megabytes:,.0f} MB"
    script = f"{PREAMBLE}; {READERS[path.suffix]}{MINIBATCH_LOOP}", path, 1_600_000 // column_count
    row = compare_with_script(case, ("summarize", path), script, repeats)
    for file in files:
        file.unlink()
    return row


def measure_other_commands(directory: Path, repeats: int) -> list[dict]:
    path = create_input(directory, "medium.csv")
    with LocalBroker(directory / "kafka") as broker:
        arguments = "produce", "rows", path, "--brokers", broker.address
        measure_process(build_command(*arguments, "--partitions", 1))  # Create the topic.
        script = f"{PREAMBLE}; {CSV_READER}{PRODUCE_LOOP}", path, 100_000, broker.address
        rows = [compare_with_script("`produce`, 100 MB of CSV", arguments, script, repeats)]
    rows.append(compare_with_script("`demo`", ("demo",), (DEMO_SCRIPT,), repeats))
    help_script = "import typer; typer.run(lambda: 0)", "--help"
    rows.append(compare_with_script("`--help`", ("--help",), help_script, repeats))
    return rows


def main(only: OnlyOption = None, repeats: int = 3, formats: bool = True, commands: bool = True) -> None:
    compileall.compile_dir(Path(stream_coreset.__file__).parent, quiet=1)  # Installing the package does this.
    measure_process(build_command("demo", "--points", 100_000))  # Compile the kernels.
    with tempfile.TemporaryDirectory() as directory:
        if formats:
            rows = [
                measure_summarize(create_input(Path(directory), name), repeats)
                for name in only or FILE_SHAPES
            ]
            publish_table(PAGE, "summarize", rows, FORMATS, update_docs=not only)
        if commands and not only:
            publish_table(PAGE, "commands", measure_other_commands(Path(directory), repeats), FORMATS)
