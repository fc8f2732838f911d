"""`summarize` refuses a file whose rows a summary already holds, and reads local times."""

import gzip
import shutil
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.errors import InvalidInput
from tests.support.sales import generate_sales

FLAGS = ("-k", 1, "--columns", "price,mass", "--raw-units", "--id-field", "id", "--time-field", "at")


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(generate_sales(6)).write_csv("old.csv")
    pl.DataFrame(generate_sales(4, first=6)).write_csv("new.csv")


def summarize_files(*arguments, output="total.summary"):
    words = map(str, ("summarize", *arguments, *FLAGS, "--summary", output))
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return sc.loads(Path(output).read_bytes())


def test_a_moved_compressed_or_extended_copy_is_refused():
    summarize_files("old.csv")
    content = Path("old.csv").read_bytes()
    Path("moved.csv").write_bytes(content)
    Path("old.csv.gz").write_bytes(gzip.compress(content))
    Path("longer.csv").write_bytes(content + Path("new.csv").read_bytes().partition(b"\n")[2])
    for name in ("old.csv", "moved.csv", "old.csv.gz", "longer.csv"):
        with pytest.raises(InvalidInput, match=f"{name}: the summary already holds its rows"):
            summarize_files("total.summary", "new.csv", name)
    assert summarize_files("total.summary", "new.csv").count == 10


def test_other_rows_of_the_same_file_are_accepted():
    summarize_files("old.csv", "--until", "2024-01-01T00:00:02Z")
    summarize_files("total.summary", "old.csv", "--since", "2024-01-01T00:00:02Z")
    summarize_files("total.summary", "new.csv", "--where", "city=Oslo")
    assert summarize_files("total.summary", "new.csv", "--where", "city!=Oslo").count == 10
    for arguments in (["new.csv"], ["old.csv", "--since", "2024-01-01T00:00:05Z"]):
        with pytest.raises(InvalidInput, match="already holds"):
            summarize_files("total.summary", *arguments)


def test_summaries_that_share_an_input_are_not_merged():
    summarize_files("old.csv", output="old.summary")
    summarize_files("new.csv", "old.csv", output="both.summary")
    Path("library.summary").write_bytes(sc.dumps(sc.CoresetStream(1).update([[1, 2]])))
    shutil.copy("library.summary", "copy.summary")
    for names in (("old.summary", "both.summary"), ("library.summary", "copy.summary")):
        with pytest.raises(InvalidInput, match="both count the rows of the same file"):
            summarize_files(*names)


def test_a_time_zone_gives_local_days_to_times_that_name_no_zone():
    Path("local.csv").write_text(
        "id,at,price,mass\na,26.10.2024 23:59,1,1\nb,27.10.2024 00:00,2,1\nc,27.10.2024 23:59,3,1\n"
    )
    Path("later.csv").write_text("id,at,price,mass\nd,2024-10-28 00:00,4,1\ne,2024-10-27T22:59Z,5,1\n")
    summarize_files("local.csv", "--panes", "1d:7d", "--time-zone", "Europe/Oslo")
    day = summarize_files("total.summary", "later.csv").coreset("2024-10-27", "2024-10-28")
    assert (sorted(day.ids), day.until - day.since) == (["b", "c", "e"], 25 * 3600)
    with pytest.raises(InvalidInput, match="--time-zone must be that of"):
        summarize_files("total.summary", "new.csv", "--time-zone", "Asia/Tokyo")
