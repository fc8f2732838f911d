"""Where a worker listens, and who may call it."""

import secrets
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from stream_coreset.addresses import is_loopback
from stream_coreset.errors import InvalidInput
from stream_coreset.settings import validate_integer

MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class HttpAccess:
    """An address to listen on, and its bearer token. Any address but loopback requires a token."""

    port: int
    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        validate_integer("the HTTP port", self.port, 1, 65_535)
        if self.token is None:
            if not is_loopback(self.host):
                raise InvalidInput(
                    f"other machines could reach HTTP on {self.host!r}: "
                    "set STREAM_CORESET_HTTP_TOKEN to a bearer token, or listen on 127.0.0.1"
                )
        elif len(self.token) < MIN_TOKEN_LENGTH or not all(
            "!" <= character <= "~" for character in self.token
        ):
            raise InvalidInput(
                f"the HTTP token must be at least {MIN_TOKEN_LENGTH} ASCII characters without spaces; "
                "`openssl rand -hex 32` generates one"
            )

    def require_token(self, reason: str) -> None:
        """Raise `InvalidInput` if there is no token. `reason` says why loopback alone is not safe."""
        if self.token is None:
            raise InvalidInput(
                f"{reason}, and without a token every user of this machine could read the stream's rows: "
                "set STREAM_CORESET_HTTP_TOKEN (`openssl rand -hex 32` generates one)"
            )

    def ensure_token(self) -> "HttpAccess":
        """Return this address with its token, or with a random one if it has none."""
        return self if self.token else replace(self, token=secrets.token_hex(24))

    @property
    def sign_in_url(self) -> str:
        """The dashboard's URL, including the token."""
        return f"{self.url}/?{urlencode({'token': self.token})}" if self.token else f"{self.url}/"

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"
