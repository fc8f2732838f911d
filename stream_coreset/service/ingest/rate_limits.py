"""Rate limits of an ingest worker."""

import time
from collections.abc import Callable

Clock = Callable[[], float]

PUBLISHING_TIME_FRACTION = 0.2
PUBLISHED_MIB_PER_SECOND = 8.0
REJECTED_PER_SECOND = 100.0
_BURST_SECONDS = 2.0
# A summary of part of a backlog is soon superseded, so its checkpoints get a quarter of the usual time.
_BACKLOG_TIME_FACTOR = 4
# The reserve holds one minute of the budget, and refills in ten.
_RESERVE_FRACTION, _RESERVE_SECONDS = 0.1, 600.0


class TokenBucket:
    """A token bucket that starts full, holds `burst_seconds` of tokens, and can go negative."""

    def __init__(self, tokens_per_second: float, burst_seconds: float, clock: Clock = time.monotonic) -> None:
        self._tokens_per_second = tokens_per_second
        self._capacity = max(tokens_per_second * burst_seconds, 1.0) if tokens_per_second else 0.0
        self._clock = clock
        self._tokens = self._capacity
        self._refilled_at = clock()

    def try_acquire_token(self) -> bool:
        """Consume one token if one is available, and return whether it was."""
        available = self._refill_tokens() >= 1
        self._tokens -= available
        return available

    def consume_tokens(self, tokens: float) -> None:
        self._tokens = self._refill_tokens() - tokens

    def compute_wait_seconds(self) -> float:
        return max(0.0, -self._refill_tokens() / self._tokens_per_second)

    def _refill_tokens(self) -> float:
        now = self._clock()
        self._tokens = min(self._capacity, self._tokens + (now - self._refilled_at) * self._tokens_per_second)
        self._refilled_at = now
        return self._tokens


class _TimeAndByteBuckets:
    def __init__(self, fraction: float, burst_seconds: float, bytes_per_second: float, clock: Clock) -> None:
        self.time = TokenBucket(fraction * PUBLISHING_TIME_FRACTION, burst_seconds, clock)
        self.bytes = TokenBucket(fraction * bytes_per_second, burst_seconds, clock)

    def compute_wait_seconds(self) -> float:
        return max(self.time.compute_wait_seconds(), self.bytes.compute_wait_seconds())


class PublishingBudget:
    """Limits the checkpoints of all of a worker's partitions to a fifth of its time, and to a byte rate.

    A tenth of both is reserved for partitions that have caught up, so the end of a backlog is not delayed.
    """

    def __init__(self, bytes_per_second: float, clock: Clock = time.monotonic) -> None:
        self._current = _TimeAndByteBuckets(1 - _RESERVE_FRACTION, _BURST_SECONDS, bytes_per_second, clock)
        self._reserve = _TimeAndByteBuckets(_RESERVE_FRACTION, _RESERVE_SECONDS, bytes_per_second, clock)

    def record_checkpoint(
        self, seconds: float, byte_count: int, caught_up: bool = False, has_backlog: bool = False
    ) -> None:
        """`has_backlog` is whether more input remains than the partition read since its last checkpoint."""
        buckets = self._select_buckets(caught_up)
        buckets.time.consume_tokens(seconds * (_BACKLOG_TIME_FACTOR if has_backlog else 1))
        buckets.bytes.consume_tokens(byte_count)

    def compute_wait_seconds(self, caught_up: bool = False) -> float:
        return self._select_buckets(caught_up).compute_wait_seconds()

    def _select_buckets(self, caught_up: bool) -> _TimeAndByteBuckets:
        is_reserve_sooner = self._reserve.compute_wait_seconds() < self._current.compute_wait_seconds()
        return self._reserve if caught_up and is_reserve_sooner else self._current
