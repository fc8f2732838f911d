"""Run as a script, this writes the samples of a new format version."""

import contextlib
import zlib
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from stream_coreset.storage.envelope import VERSION
from stream_coreset.storage.streams import join_stream, split_stream
from stream_coreset.storage.summary import load_stream
from stream_coreset.summary.solution import restore_solution
from stream_coreset.summary.stream import get_state
from stream_coreset.summary.tree.capacities import TreeCapacities
from stream_coreset.summary.tree.merge_reduce import MergeReduceTree

SAMPLES = Path(__file__).parent / "summary_samples"
POINTS = (np.arange(6000).reshape(-1, 2) * 7919 % 101).astype(float)


def build_small_stream():
    """Use tiny capacities, so that a few kilobytes hold buckets, a reference solution and open reservoirs."""
    stream = sc.CoresetStream(2, 40, seed=1, dimensions=2)
    get_state(stream).timeline.all_time_tree = MergeReduceTree(
        get_state(stream).sampler, (), POINTS, TreeCapacities(60, 120, 150)
    )
    return stream.update(POINTS, times=np.arange(3000), ids=[f"row {row}" for row in range(3000)])


def build_small_groups():
    rows = np.arange(300)
    groups = sc.GroupedStream(2, 10, half_life="10s", panes=["10s:30s", "1m:2m"], seed=1, scale=[1, 2])
    return groups.update(POINTS[:300], np.where(rows % 3, "a", "b"), times=rows)


RECORDS = [
    {
        "price": None if row == 3 else row + 0.5,
        "plan": ["a", "b", None][row % 3],
        "v": [row, 0.1],
        "paid": "yes",
    }
    for row in range(30)
]


def build_feature_stream():
    return sc.CoresetStream(2, features=["price", "plan", "v"], keep_columns=["paid"], seed=1).update(RECORDS)


@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_a_stored_feature_stream_keeps_its_records_and_continues(version):
    stream = sc.loads((SAMPLES / f"features-{version}.msgpack").read_bytes())
    assert stream.update(RECORDS).coreset().records.to_dicts() == RECORDS * 2


def encode_with_checksum(fields):
    body = msgpack.packb(fields)[:-4]
    return body + zlib.crc32(body).to_bytes(4, "big")


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_stored_samples_load_completely_and_the_stream_continues(version):
    stream, coreset = (
        sc.loads((SAMPLES / f"{kind}-{version}.msgpack").read_bytes()) for kind in ("stream", "coreset")
    )
    for summary in (coreset, stream.coreset()):
        assert (summary.count, summary.sums.tolist()) == (3000, POINTS.sum(axis=0).tolist())
        assert summary.weights.sum() == pytest.approx(3000)
        assert summary.ids.tolist() == [f"row {time:.0f}" for time in summary.times]
        np.testing.assert_array_equal(summary.points, POINTS[summary.times.astype(int)])
    assert stream.update(POINTS).coreset().weights.sum() == pytest.approx(6000)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_stored_groups_keep_their_panes_and_decay_and_a_stored_solution_its_ids(version):
    groups, solution = (
        sc.loads((SAMPLES / f"{kind}-{version}.msgpack").read_bytes()) for kind in ("groups", "solution")
    )
    range_coreset = groups.coreset(120, 240, "b")
    assert (range_coreset.count, range_coreset.sums.tolist()) == (40, POINTS[120:240:3].sum(axis=0).tolist())
    assert groups.coreset().weights.sum() == pytest.approx((0.5 ** (np.arange(300) / 10)).sum())
    assert groups.update(POINTS[:5], "b", times=1000).coreset(900, group="b").count == 5
    assert (solution.ids.tolist(), solution.next_id) == ([3, 7], 9)
    assert solution.assign([[0, 0], [90, 90]])[0].tolist() == [3, 7]


def test_a_coreset_is_plain_msgpack_in_the_narrowest_exact_type():
    for points, dtype in ((POINTS[:9], "<f4"), (POINTS[:9] + 0.1, "<f8")):
        fields = msgpack.unpackb(sc.dumps(sc.build_coreset(points, 2)))
        matrix = fields["points"]
        assert (fields["version"], fields["count"], matrix["dtype"]) == (VERSION, 9, dtype)
        np.testing.assert_array_equal(np.frombuffer(matrix["data"], dtype).reshape(matrix["shape"]), points)


@pytest.mark.parametrize("options", [{}, {"panes": ["2s:6s", "10s:20s"]}, {"half_life": 0.3}])
def test_a_named_segment_never_changes(options):
    stream, written, rng = sc.CoresetStream(3, 500, seed=0, **options), {}, np.random.default_rng(0)
    for second in range(40):
        times = second - rng.exponential(size=2500) ** 2
        head, segments = split_stream(stream.update(rng.normal(size=(2500, 20)), times=times))
        for name, encode in segments.items():
            assert written.setdefault(name, encode()) == encode()
    assert sc.dumps(join_stream(head, written)) == sc.dumps(stream)
    with pytest.raises(sc.CorruptData, match="missing"):
        join_stream(head, {})


def test_a_newer_format_raises_newer_format():
    fields = msgpack.unpackb(sc.dumps(build_small_stream())) | {"version": VERSION + 1}
    with pytest.raises(sc.NewerFormat, match="upgrade"):
        sc.loads(encode_with_checksum(fields))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["stream", "coreset"]), st.floats(0, 0.9999), st.integers(1, 255))
def test_a_changed_byte_or_truncation_is_detected(kind, position, xor_mask):
    data = bytearray((SAMPLES / f"{kind}-{VERSION}.msgpack").read_bytes())
    offset = int(position * len(data))
    with pytest.raises(sc.CorruptData):
        sc.loads(bytes(data[:offset]))
    data[offset] ^= xor_mask
    with pytest.raises(sc.CorruptData):
        sc.loads(bytes(data))


@pytest.mark.parametrize("value", [None, -1, 0, 2**40, b"", b"\xff" * 8, "x", [], [2**31] * 3])
def test_a_wrong_header_field_with_a_valid_checksum_is_rejected_or_harmless(value):
    head, segments = split_stream(build_small_stream())
    fields, stored = msgpack.unpackb(head), {name: encode() for name, encode in segments.items()}
    rejected_count = 0
    for name in fields["root"]:
        rejected_count += 1
        with contextlib.suppress(sc.CorruptData):
            stream = join_stream(
                encode_with_checksum(fields | {"root": fields["root"] | {name: value}}), stored
            )
            assert stream.update(POINTS).coreset().count == get_state(stream).timeline.all_time_tree.count
            rejected_count -= 1
    assert rejected_count >= len(fields["root"]) - 3


def test_a_data_file_or_a_solution_given_as_a_summary_gets_the_command_to_use():
    with pytest.raises(sc.CorruptData, match=r"rides\.csv.*run `stream-coreset summarize`"):
        load_stream(b"x,y\n1,2\n3,4\n", "rides.csv")
    solution = sc.CoresetStream(k=1).update([[0, 0]]).coreset().solve()
    with pytest.raises(sc.InvalidInput, match="--solution"):
        load_stream(sc.dumps(solution), "model.bin")


if __name__ == "__main__":
    SAMPLES.mkdir(exist_ok=True)
    (SAMPLES / f"features-{VERSION}.msgpack").write_bytes(sc.dumps(build_feature_stream()))
    (SAMPLES / f"stream-{VERSION}.msgpack").write_bytes(sc.dumps(build_small_stream()))
    (SAMPLES / f"coreset-{VERSION}.msgpack").write_bytes(sc.dumps(build_small_stream().coreset()))
    (SAMPLES / f"groups-{VERSION}.msgpack").write_bytes(sc.dumps(build_small_groups()))
    saved = restore_solution(build_small_stream().settings, [[20, 20], [70, 70]], [3, 7], [30, 30], 9)
    (SAMPLES / f"solution-{VERSION}.msgpack").write_bytes(sc.dumps(saved))
