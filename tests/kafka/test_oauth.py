import asyncio
import base64
from types import SimpleNamespace

import pytest

from stream_coreset.client import Client
from stream_coreset.errors import Unreachable
from stream_coreset.kafka import oauth
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.platforms import (
    CLIENT_ID,
    CLIENT_SECRET,
    TOKEN_LIFETIME_SECONDS,
    TokenServer,
    create_oauth_connection,
    serve_in_thread,
)


@pytest.fixture
def token_server():
    with serve_in_thread(TokenServer()) as server:
        yield server


def test_a_token_is_cached_then_refreshed_and_serves_through_an_outage_until_it_expires(
    token_server, monkeypatch
):
    provider = oauth.ClientCredentialsProvider(token_server.url, CLIENT_ID, CLIENT_SECRET, "kafka", {})

    def get_token_at(lifetimes: float) -> str:
        monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: lifetimes * TOKEN_LIFETIME_SECONDS))
        return asyncio.run(provider.token())

    first_token = get_token_at(0)
    assert token_server.last_form == {"grant_type": ["client_credentials"], "scope": ["kafka"]}
    assert get_token_at(0.4) == first_token
    assert (second_token := get_token_at(0.6)) != first_token
    token_server.override = 503, b""
    assert get_token_at(1.5) == second_token
    with pytest.raises(oauth.TokenError, match="503"):
        get_token_at(1.7)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        (None, "HTTP status 401"),
        ((200, b"<html>Sign in</html>"), "no valid access_token"),
        ((200, b'{"access_token": "a\\u0001b"}'), "no valid access_token"),
    ],
)
def test_a_failed_token_request_names_the_cause_and_no_secret(token_server, override, cause):
    token_server.override = override
    brokers = f"127.0.0.1:{find_free_ports(1)[0]}"
    connection = create_oauth_connection(brokers, token_server, sasl_password="wrong-secret")
    with Client(connection, "points") as client, pytest.raises(Unreachable, match=cause) as raised:
        client.status()
    assert "wrong-secret" not in str(raised.value)


def test_an_msk_token_is_a_url_signed_for_the_region(monkeypatch):
    # With credentials in the environment, signing makes no network request.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "TESTKEYID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret-key")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    token = asyncio.run(oauth.MskIamProvider("eu-west-1").token())
    url = base64.urlsafe_b64decode(token + "==").decode()
    assert url.startswith("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect")
    assert "TESTKEYID" in url
    assert "test-secret-key" not in url
