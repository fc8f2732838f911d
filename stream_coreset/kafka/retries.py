"""Retry policies for Kafka requests."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from aiokafka.errors import KafkaError
from tenacity import AsyncRetrying, retry, retry_if_exception, retry_if_result, stop_after_delay, wait_fixed

T = TypeVar("T")


def _is_retriable(error: BaseException) -> bool:
    return isinstance(error, KafkaError) and bool(error.retriable)


# Each admin request goes to a random broker, which may be one that is down.
retry_on_another_broker = retry(
    retry=retry_if_exception(_is_retriable), wait=wait_fixed(0.1), stop=stop_after_delay(15), reraise=True
)


async def poll_until(condition: Callable[[], Awaitable[T | None]], interval_seconds: float) -> T:
    """Call the coroutine function `condition` until its result is truthy, and return that result."""
    retrying = AsyncRetrying(
        retry=retry_if_result(lambda result: not result), wait=wait_fixed(interval_seconds)
    )
    return cast(T, await retrying(condition))
