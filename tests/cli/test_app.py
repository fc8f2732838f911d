import subprocess
import sys

import pytest
import typer
from rich.text import Text
from typer.testing import CliRunner

from stream_coreset.cli import report
from stream_coreset.cli.app import app, list_command_names, load_command
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.storage.snapshots import IngestProgress
from tests.support.query import SnapshotPublisher

COMMANDS = list_command_names()


def test_help_imports_neither_numba_nor_faust():
    script = (
        "import sys\n"
        "from stream_coreset.cli.app import app\n"
        f"for command in {[[], *([name] for name in COMMANDS)]}:\n"
        "    app([*command, '--help'], standalone_mode=False)\n"
        "sys.exit(sorted({'numba', 'faust', 'polars'} & set(sys.modules)) or 0)\n"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout.count("Usage:") == len(COMMANDS) + 1


def test_help_starts_with_the_common_tasks_and_ends_with_the_expert_ones():
    def assert_order(arguments, *texts):
        output = CliRunner().invoke(app, [*arguments, "--help"]).output
        positions = [Text.from_ansi(output).plain.index(text) for text in texts]
        assert positions == sorted(positions)

    assert_order([], "Start here", " assign ", " solve ", " estimate-mean ", " ingest ", "Expert", " lift ")
    assert_order(["summarize"], " --k ", " --save ", " --features ", " --size ", "Expert", " --epsilon ")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_also_a_variable_named_after_it(name, monkeypatch):
    command = load_command(name)
    context = typer.Context(command, **command.context_settings)
    for option in command.params:
        if flags := [flag for flag in option.opts if flag.startswith("--")]:
            monkeypatch.setenv("STREAM_CORESET_" + flags[0][2:].upper().replace("-", "_"), flags[0])
            assert option.resolve_envvar_value(context) == flags[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status", "points"], "cannot connect to Kafka at 127.0.0.1"),
        (["solve", "points", "-k", "0"], "$.k"),
        (["cost", "points", "absent\x1b[2J.csv"], r"absent\x1b[2J.csv: no such file"),
        (["watch", "no/slash"], "letters, digits"),
        # The broker is absent too, so a worker that failed to refuse would still stop before it listened.
        (["query", "points", "--http-host", "0.0.0.0"], "set STREAM_CORESET_HTTP_TOKEN"),
    ],
)
def test_an_error_is_one_line_with_its_cause(processes, arguments, cause):
    ended = processes.run_process(*arguments, "--brokers", f"127.0.0.1:{find_free_ports(1)[0]}")
    (line,) = ended.output.splitlines()
    assert (ended.returncode, line[:7]) == (1, "error: ")
    assert cause in line


def test_what_an_answer_lacks_is_warned_of(capsys):
    status = (
        SnapshotPublisher(ViewBuilder("t"), partitions=2, progress=IngestProgress(offset=9, missed=9))
        .publish_snapshot()
        .status()
    )
    status.problems = ["the ingest worker has stopped"]
    report.print_warnings(status)
    warnings = capsys.readouterr().err
    assert all(text in warnings for text in ("of partition 1", "lost 9 messages", "has stopped"))


def test_centres_far_from_the_origin_are_told_apart_and_names_stay_text(capsys):
    report.print_rows({"share": ["75.0%", "25.0%"]}, [[1e9 + 0.25, 0], [1e9 + 1.5, 0]], ["[red]x", "y\x07"])
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("1000000000.25", "1000000001.5", "75.0%", "[red]x", r"y\x07"))
