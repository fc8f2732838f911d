import pytest

from stream_coreset.service.ingest.rate_limits import PublishingBudget, TokenBucket


class Clock:
    now = 0.0

    def __call__(self) -> float:
        return self.now


def test_an_allowance_gives_a_burst_and_then_its_rate():
    clock = Clock()
    token_bucket = TokenBucket(tokens_per_second=2, burst_seconds=5, clock=clock)

    def count_tokens_after(seconds: float) -> int:
        clock.now += seconds
        return sum(token_bucket.try_acquire_token() for _ in range(100))

    assert [count_tokens_after(seconds) for seconds in (0, 0, 1.5, 3600)] == [10, 0, 3, 10]
    assert not TokenBucket(0, 5).try_acquire_token()


@pytest.mark.parametrize(("seconds", "size", "period"), [(0.5, 10, 2.5), (0.01, 31_000_000, 3.875)])
def test_publishing_keeps_to_a_fifth_of_the_time_and_to_the_byte_rate(seconds, size, period):
    clock = Clock()
    budget = PublishingBudget(8_000_000, clock)
    assert budget.compute_wait_seconds() == 0
    for _ in range(10_000):
        clock.now += budget.compute_wait_seconds(caught_up=True) + seconds
        budget.record_checkpoint(seconds, size, caught_up=True)
    assert clock.now / 10_000 == pytest.approx(period, rel=0.01)


def test_checkpoints_take_under_a_twentieth_of_the_time_during_a_backlog():
    clock = Clock()
    budget = PublishingBudget(8_000_000, clock)
    for _ in range(1000):
        clock.now += budget.compute_wait_seconds() + 0.1
        budget.record_checkpoint(0.1, 10, has_backlog=True)
    assert 0.04 < 0.1 * 1000 / clock.now < 0.05


def test_a_backlog_leaves_the_reserve_for_its_last_checkpoint():
    clock = Clock()
    budget = PublishingBudget(8_000_000, clock)
    for _ in range(100):
        clock.now += budget.compute_wait_seconds()
        budget.record_checkpoint(0.01, 31_000_000)
    assert budget.compute_wait_seconds() == pytest.approx(31 / 7.2)
    assert budget.compute_wait_seconds(caught_up=True) == 0
