"""The error response of a failed request."""

import msgspec

from stream_coreset.errors import CoresetError, InvalidInput, Overloaded, TimedOut, TooLarge, Unavailable

# Code: (exception, HTTP status), the most specific first.
FAILURES: dict[str, tuple[type[CoresetError], int]] = {
    "too_large": (TooLarge, 413),
    "invalid": (InvalidInput, 400),
    "overloaded": (Overloaded, 429),
    "timeout": (TimedOut, 504),
    "unavailable": (Unavailable, 503),
    "internal": (CoresetError, 500),
}


class Failure(msgspec.Struct, frozen=True):
    """Why a request failed: a message for people, and a code for programs."""

    error: str
    code: str

    @classmethod
    def from_error(cls, error: CoresetError) -> "Failure":
        code = next(code for code, (error_type, _) in FAILURES.items() if isinstance(error, error_type))
        return cls(str(error), code)

    def to_exception(self) -> CoresetError:
        return FAILURES.get(self.code, FAILURES["internal"])[0](self.error)
