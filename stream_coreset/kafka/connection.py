"""Connection settings for a Kafka cluster, and the factory for all of our Kafka clients."""

import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from aiokafka.errors import KafkaConnectionError

from stream_coreset.addresses import is_loopback, is_url_confidential, validate_http_url
from stream_coreset.errors import InvalidInput, Unreachable
from stream_coreset.kafka.aiokafka_internals.clients import (
    AdminClient,
    ChunkConsumer,
    Consumer,
    Producer,
    stop_client,
)
from stream_coreset.kafka.oauth import ClientCredentialsProvider, MskIamProvider, TokenError, TokenProvider
from stream_coreset.settings import validate_choice

__all__ = ["Connection", "stop_client"]

_LOGIN = ("sasl_username", "sasl_password")
# By mechanism, the required settings and the optional ones.
_SASL_SETTINGS = {
    "PLAIN": (_LOGIN, ()),
    "SCRAM-SHA-256": (_LOGIN, ()),
    "SCRAM-SHA-512": (_LOGIN, ()),
    "OAUTHBEARER": ((*_LOGIN, "oauth_token_url"), ("oauth_scope", "oauth_extensions")),
    "AWS_MSK_IAM": (("aws_region",), ()),
}
# These send a reusable secret. SCRAM sends only a proof of the password.
_CLEARTEXT_MECHANISMS = ("PLAIN", "OAUTHBEARER", "AWS_MSK_IAM")


@dataclass(frozen=True)
class Connection:
    """The addresses and credentials of a Kafka cluster. Raises `InvalidInput` if they are inconsistent.

    Args:
        brokers: Bootstrap addresses, as "host:port,host:port".
        tls: Use TLS with the system's certificate authorities. `tls_ca` and `tls_cert` imply TLS.
        tls_ca: A PEM file of certificate authorities to trust instead.
        tls_cert, tls_key, tls_key_password: A client certificate for mutual TLS.
        sasl_mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM.
        sasl_username, sasl_password: The login; for OAUTHBEARER, the client id and client secret.
        sasl_allow_plaintext: Allow sending a password or token off loopback without TLS.
        oauth_token_url, oauth_scope, oauth_extensions: The token endpoint, scope and SASL extensions.
        aws_region: The region of an MSK cluster.
    """

    brokers: str = "localhost:9092"
    tls: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_key_password: str | None = field(default=None, repr=False)
    sasl_mechanism: str | None = None
    sasl_username: str | None = None
    sasl_password: str | None = field(default=None, repr=False)
    sasl_allow_plaintext: bool = False
    oauth_token_url: str | None = None
    oauth_scope: str | None = None
    oauth_extensions: Mapping[str, str] = field(default_factory=dict, hash=False)
    aws_region: str | None = None

    def __post_init__(self) -> None:
        if "@" in self.brokers or "/" in self.brokers:
            # The message omits the value, which may contain a password.
            raise InvalidInput("brokers must be host:port, comma-separated, with no scheme or credentials")
        if self.tls_key and not self.tls_cert:
            raise InvalidInput("tls_key needs tls_cert")
        self._validate_sasl()
        for address in self.addresses:
            host, _, port = address.rpartition(":")
            if not host or not port.isdecimal() or not 0 < int(port) < 65536:
                raise InvalidInput(f"brokers must be host:port, comma-separated, not {address!r}")
            self._require_allowed_host(host.strip("[]"))

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    @property
    def has_credentials(self) -> bool:
        """Whether clients authenticate, by SASL or with a client certificate."""
        return bool(self.sasl_mechanism or self.tls_cert)

    def create_consumer(self, *, chunked: bool = False, **options: Any) -> Consumer:
        """Return an unstarted consumer that reads committed records only and never skips lost offsets.

        With `chunked`, it returns `RecordChunk`s instead of records. `options` go to aiokafka.
        """
        defaults = {
            "isolation_level": "read_committed",
            "auto_offset_reset": "none",
            "enable_auto_commit": False,
        }
        consumer_class = ChunkConsumer if chunked else Consumer
        return cast(Consumer, consumer_class(**defaults | options | self._build_client_options()))

    def create_producer(self, **options: Any) -> Producer:
        """Return an unstarted producer, by default idempotent. `options` go to aiokafka."""
        return cast(
            Producer, Producer(**{"enable_idempotence": True} | options | self._build_client_options())
        )

    @asynccontextmanager
    async def open_admin_client(self) -> AsyncIterator[AdminClient]:
        """Yield a started admin client. Raises `Unreachable` if no broker accepts the connection."""
        admin = AdminClient(
            **self._build_client_options(), request_timeout_ms=15_000, metadata_max_age_ms=10_000
        )
        try:
            try:
                if self._token_provider is not None:
                    await self._token_provider.token()  # Inside `start`, a failure would only be logged.
                await admin.start()
            except TokenError as error:
                raise Unreachable(error.args[0]) from None
            except KafkaConnectionError:
                raise Unreachable(
                    f"cannot connect to Kafka at {self.brokers}: "
                    "check that it is running, and the address, TLS and SASL settings"
                ) from None
            for host in admin.list_broker_hosts():
                self._require_allowed_host(host)
            yield admin
        finally:
            await admin.close()

    def _validate_sasl(self) -> None:
        if self.sasl_mechanism:
            validate_choice("sasl_mechanism", self.sasl_mechanism, tuple(_SASL_SETTINGS))
        required, optional = _SASL_SETTINGS.get(self.sasl_mechanism or "", ((), ()))
        if missing := [name for name in required if not getattr(self, name)]:
            raise InvalidInput(f"sasl_mechanism {self.sasl_mechanism} needs {' and '.join(missing)}")
        for mechanism, (other_required, other_optional) in _SASL_SETTINGS.items():
            for name in (*other_required, *other_optional):
                if getattr(self, name) and name not in (*required, *optional):
                    raise InvalidInput(f"{name} needs a sasl_mechanism that uses it, such as {mechanism}")
        for name, value in self.oauth_extensions.items():
            if not re.fullmatch("[A-Za-z]+=[ -~]+", f"{name}={value}") or name == "auth":
                raise InvalidInput(
                    f"oauth_extensions needs alphabetic names and ASCII values: check {name!r}"
                )
        if self.oauth_token_url:
            validate_http_url("oauth_token_url", self.oauth_token_url)
            if not (self.sasl_allow_plaintext or is_url_confidential(self.oauth_token_url)):
                raise InvalidInput(
                    "oauth_token_url would receive the client secret unencrypted: use https, "
                    "or set sasl_allow_plaintext (--sasl-allow-plaintext) on a trusted network"
                )

    @property
    def _uses_tls(self) -> bool:
        return bool(self.tls or self.tls_ca or self.tls_cert)

    def _is_host_allowed(self, host: str) -> bool:
        is_exposed = self.sasl_mechanism in _CLEARTEXT_MECHANISMS and not self._uses_tls
        return not is_exposed or self.sasl_allow_plaintext or is_loopback(host)

    def _require_allowed_host(self, host: str) -> None:
        if not self._is_host_allowed(host):
            raise InvalidInput(
                f"SASL {self.sasl_mechanism} would send its secret to broker {host} unencrypted: use tls "
                "(--tls), or set sasl_allow_plaintext (--sasl-allow-plaintext) on a trusted network"
            )

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext | None:
        """A context that verifies the broker's certificate and host name; None without TLS."""
        if not self._uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_cert:
                # With password=None, OpenSSL would prompt on the terminal.
                context.load_cert_chain(self.tls_cert, self.tls_key, self.tls_key_password or "")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.tls_ca, self.tls_cert, self.tls_key) if path)
            raise InvalidInput(f"cannot load the TLS files ({files}): {error}") from None
        return context

    @cached_property
    def _token_provider(self) -> TokenProvider | None:
        if self.aws_region:
            return MskIamProvider(self.aws_region)
        if self.oauth_token_url and self.sasl_username and self.sasl_password:
            return ClientCredentialsProvider(
                self.oauth_token_url,
                self.sasl_username,
                self.sasl_password,
                self.oauth_scope,
                self.oauth_extensions,
            )
        return None

    def _build_client_options(self) -> dict[str, Any]:
        transport = "SSL" if self._uses_tls else "PLAINTEXT"
        options: dict[str, Any] = {
            "bootstrap_servers": self.addresses,
            "client_id": "stream-coreset",
            "security_protocol": f"SASL_{transport}" if self.sasl_mechanism else transport,
            "ssl_context": self._ssl_context,
            "is_host_allowed": self._is_host_allowed,
        }
        if self._token_provider is not None:
            options |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": self._token_provider}
        elif self.sasl_mechanism:
            options["sasl_mechanism"] = self.sasl_mechanism
            options["sasl_plain_username"] = self.sasl_username
            options["sasl_plain_password"] = self.sasl_password
        return options
