"""Run as a script, this writes the sample of a new format version."""

from pathlib import Path

import pytest

import stream_coreset as sc
from stream_coreset.storage.envelope import VERSION, encode_envelope
from stream_coreset.storage.erasures import decode_erasures

SAMPLES = Path(__file__).parent / "summary_samples"
POINTS, GROUPS = [[0], [1], [2], [3], [4]], ["a", "a", "a", "b", None]


def build_erased_stream():
    stream = sc.GroupedStream(1, seed=1).update(POINTS, GROUPS, ids=[10, "k", 12, 13, 14])
    stream.erase_rows([10, "k"])
    stream.erase_rows(group="b")
    stream.erase_rows(where="x0=7")
    return stream


@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_stored_hashes_still_block_their_rows(version):
    stream = sc.loads((SAMPLES / f"erased-{version}.msgpack").read_bytes())
    stream.update(POINTS, GROUPS, ids=[10, 21, 22, 23, 24]).update([[5], [7]], "a", ids=["k", 30])
    assert sorted(stream.coreset().ids.tolist()) == [12, 14, 21, 22, 24]
    stream.erase_rows(group="a")
    assert stream.coreset().ids.tolist() == [14, 24]


@pytest.mark.parametrize(
    "hashes",
    [
        [b"short", b"", b"", b"", b""],
        [bytes(16), b"odd", b"", b"", b""],
        [bytes(16), b"", b"", b"", b"\xff" * 4],
    ],
)
def test_damaged_hashes_are_refused(hashes):
    with pytest.raises(sc.CorruptData):
        decode_erasures(encode_envelope("erasures", {"hashes": [hashes]}))


if __name__ == "__main__":
    (SAMPLES / f"erased-{VERSION}.msgpack").write_bytes(sc.dumps(build_erased_stream()))
