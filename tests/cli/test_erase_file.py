import io
import zlib

import msgpack
import pytest
import typer

import stream_coreset as sc
from stream_coreset.cli.erase_file import erase_summary_file


@pytest.fixture
def path(tmp_path):
    stream = sc.GroupedStream(1).update([[1], [2], [3]], ["Oslo", "Oslo", "Rome"], ids=[7, "order-8", 9])
    (tmp_path / "orders.summary").write_bytes(sc.dumps(stream))
    return tmp_path / "orders.summary"


@pytest.mark.parametrize(
    ("selection", "expected_ids"),
    [((["7", "order-8"], None, None), [9]), ((None, "Oslo", None), [9]), ((None, None, ["x0>1"]), [7])],
)
def test_rows_are_erased_from_the_file(path, capsys, selection, expected_ids):
    erase_summary_file(path, *selection, yes=True)
    assert "2 kept row(s) match" in capsys.readouterr().out
    assert sc.loads(path.read_bytes()).coreset().ids.tolist() == expected_ids
    assert b"order-8" not in path.read_bytes()
    assert list(path.parent.iterdir()) == [path]


def test_a_declined_erasure_changes_nothing(path, capsys, monkeypatch):
    data = path.read_bytes()
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    with pytest.raises(typer.Abort):
        erase_summary_file(path, ["order-8"], None, None, yes=False)
    assert "(ids order-8)" in capsys.readouterr().out
    assert path.read_bytes() == data


def test_a_file_that_is_replaced_during_the_prompt_is_not_overwritten(path, monkeypatch):
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: path.write_bytes(b"newer"))
    with pytest.raises(sc.InvalidInput, match="changed while"):
        erase_summary_file(path, ["7"], None, None, yes=False)
    assert path.read_bytes() == b"newer"


def raise_format_version(data):
    body = msgpack.packb(msgpack.unpackb(data) | {"version": 99})[:-4]
    return body + zlib.crc32(body).to_bytes(4, "big")


@pytest.mark.parametrize(
    ("alter_data", "message"),
    [
        (lambda data: data[:-9], "checksum does not match"),
        (raise_format_version, "format version 99"),
        (lambda data: sc.dumps(sc.loads(data).coreset()), "holds a Coreset"),
    ],
)
def test_an_unusable_file_is_refused_and_unchanged(path, alter_data, message):
    path.write_bytes(data := alter_data(path.read_bytes()))
    with pytest.raises(sc.InvalidInput, match=f"orders.summary.*{message}"):
        erase_summary_file(path, ["7"], None, None, yes=True)
    assert path.read_bytes() == data
