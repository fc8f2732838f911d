"""A given integer id never equals a default id of the same stream."""

import pytest

import stream_coreset as sc

POINTS = [[1.0], [2.0], [3.0]]


@pytest.mark.parametrize("options", [{}, {"features": "auto"}])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_given_ids_that_overlap_default_ids_are_refused(options, is_grouped):
    stream = (sc.GroupedStream if is_grouped else sc.CoresetStream)(1, **options)
    rows = [{"x": 1.5}, {"x": 2.5}, {"x": 3.5}] if options else POINTS
    arguments = (rows, "north") if is_grouped else (rows,)
    stream = sc.loads(sc.dumps(stream.update(*arguments)))
    with pytest.raises(sc.InvalidInput, match="the ids 2 to 9 overlap the default ids 0 to 2"):
        stream.update(*arguments, ids=[2, "a", 9])
    stream = sc.loads(sc.dumps(stream.update(*arguments, ids=[10, "a", 11]).update(*arguments)))
    with pytest.raises(sc.InvalidInput, match="the ids 10 to 11 overlap the default ids 6 to 11"):
        stream.update(*arguments)
    assert stream.coreset().ids.tolist() == [0, 1, 2, 10, "a", 11, 6, 7, 8]


def test_single_points_stop_before_their_default_id_reaches_a_given_one():
    stream = sc.CoresetStream(1).update([0.5], ids=3).update([1.5]).update([2.5])
    with pytest.raises(sc.InvalidInput, match="overlap"):
        stream.update([3.5])
    assert stream.coreset().ids.tolist() == [3, 1, 2]


def test_a_merge_is_refused_only_if_the_ids_can_collide():
    def create_stream(ids=None):
        return sc.CoresetStream(1).update(POINTS, ids=ids)

    for first, second in ((None, [2, 3, 4]), ([2, 3, 4], None)):
        with pytest.raises(sc.InvalidInput, match="overlap"):
            create_stream(first).merge(create_stream(second))
    assert create_stream().merge(create_stream([7, 8, 9])).coreset().ids.tolist() == [0, 1, 2, 7, 8, 9]
    assert create_stream([0, 1, 2]).merge(create_stream()).coreset().ids.tolist() == list(range(6))
