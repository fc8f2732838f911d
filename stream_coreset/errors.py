"""The package's exceptions. Every deliberate error is a `CoresetError`."""


class CoresetError(Exception):
    """Base class of the package's errors. The message names the cause."""


class InvalidInput(CoresetError, ValueError):
    """Points, settings or a request are invalid. No state was changed."""


class CorruptData(InvalidInput):
    """Stored bytes are damaged, or are not in the expected format."""


class NewerFormat(InvalidInput):
    """Stored bytes have a format version that only a later release can read."""


class TooLarge(InvalidInput):
    """A request or its response exceeds a documented limit."""


class Unavailable(CoresetError):
    """The request cannot be answered at present. A retry may succeed."""


class Overloaded(Unavailable):
    """The worker's request queue is full."""


class TimedOut(Unavailable, TimeoutError):
    """The request's timeout expired."""


class Unreachable(CoresetError):
    """No broker responded. A retry may succeed."""


class NeedsOperator(CoresetError):
    """Continuing could give wrong results, or Kafka denies it. The message says what an operator must do."""
