"""The connection to a schema registry."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_coreset.addresses import is_url_confidential, validate_http_url
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.registry import RegistryParser

_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class SchemaRegistry:
    """Connection settings for a Confluent-compatible schema registry."""

    url: str  # or several, comma-separated
    credentials: str | None = field(default=None, repr=False)  # as user:password
    ca_file: Path | None = None
    allow_plaintext: bool = False

    def __post_init__(self) -> None:
        for url in map(str.strip, self.url.split(",")):
            validate_http_url("the schema registry", url)
            if self.credentials and not (self.allow_plaintext or is_url_confidential(url)):
                raise InvalidInput(
                    f"the schema registry at {url} would receive its password unencrypted: use https, "
                    "or pass --schema-registry-allow-plaintext on a trusted network"
                )

    def create_parser(self, topic: str) -> RegistryParser:
        """Return the parser of `topic`'s messages. For registry failures, see `RegistryClient`."""
        try:
            from stream_coreset.kafka.registry_parser import TopicParser
        except ImportError:
            raise InvalidInput(
                'a schema registry needs an extra: pip install ".[avro]" or ".[protobuf]"'
            ) from None

        settings: dict[str, Any] = {"url": self.url, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        optional = {"basic.auth.user.info": self.credentials, "ssl.ca.location": self.ca_file}
        settings |= {name: str(value) for name, value in optional.items() if value}
        try:
            return TopicParser(settings, topic)
        except (ValueError, OSError) as error:
            raise InvalidInput(f"the schema registry's settings are invalid: {error}") from None
