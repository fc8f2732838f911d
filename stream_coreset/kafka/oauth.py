"""Token providers for SASL OAUTHBEARER: OAuth 2.0 client credentials, and AWS MSK IAM."""

import asyncio
import base64
import time
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from stream_coreset.errors import InvalidInput

_REQUEST_TIMEOUT_SECONDS = 10
# Below the fraction of a session after which a connection is renewed, so that a renewal gets a new token.
_REFRESH_FRACTION = 0.5


class TokenError(KafkaConnectionError):  # type: ignore[misc]
    """No token could be obtained. aiokafka retries it like any failed connection attempt."""


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    expires_in: float = 60.0


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Caches a token for the first half of its lifetime. All clients of a `Connection` share one."""

    def __init__(self, extensions: Mapping[str, str]) -> None:
        self._extensions = dict(extensions)
        self._token = ""
        self._refresh_at = self._expires_at = 0.0

    async def token(self) -> str:
        if (now := time.time()) >= self._refresh_at:
            try:
                self._token, lifetime_seconds = await self._request_token()
            except TokenError:
                if time.time() >= self._expires_at:
                    raise
            else:
                self._refresh_at = now + _REFRESH_FRACTION * lifetime_seconds
                self._expires_at = now + lifetime_seconds
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    @abstractmethod
    async def _request_token(self) -> tuple[str, float]:
        """Return a new token and its lifetime in seconds, or raise `TokenError`."""


class ClientCredentialsProvider(TokenProvider):
    """Obtains tokens with the client credentials grant (RFC 6749, section 4.4)."""

    def __init__(
        self, url: str, client_id: str, client_secret: str, scope: str | None, extensions: Mapping[str, str]
    ) -> None:
        super().__init__(extensions)
        self._url = url
        credentials = f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()
        self._headers = {"Authorization": f"Basic {base64.b64encode(credentials).decode()}"}
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})

    async def _request_token(self) -> tuple[str, float]:
        import aiohttp  # Imported here because it is slow to load, and most connections do not need it.

        timeout = aiohttp.ClientTimeout(_REQUEST_TIMEOUT_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(headers=self._headers, timeout=timeout) as session,
                session.post(self._url, data=self._form, allow_redirects=False) as response,
            ):
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "timeout"
            raise TokenError(f"no response from the token endpoint {self._url}: {cause}") from None
        if response.status != 200:
            raise TokenError(
                f"the token endpoint {self._url} returned HTTP status {response.status}: "
                "check oauth_token_url, oauth_scope, sasl_username and sasl_password"
            )
        try:
            granted = msgspec.json.decode(body, type=_TokenResponse, strict=False)
        except msgspec.DecodeError:
            raise TokenError(f"the token endpoint {self._url} returned no valid access_token") from None
        return granted.access_token, granted.expires_in


class MskIamProvider(TokenProvider):
    """Signs tokens with the credentials that the AWS SDK finds in its usual locations."""

    def __init__(self, region: str) -> None:
        super().__init__({})
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise InvalidInput('AWS_MSK_IAM needs the extra: pip install ".[msk]"') from None
        self._generate_token = MSKAuthTokenProvider.generate_auth_token
        self._region = region

    async def _request_token(self) -> tuple[str, float]:
        try:
            token, expiry_ms = await asyncio.to_thread(self._generate_token, self._region)
        except Exception as error:  # The signer has no error type; missing credentials are an AttributeError.
            raise TokenError(f"cannot sign an MSK IAM token; check the AWS credentials ({error})") from None
        return token, expiry_ms / 1000 - time.time()
