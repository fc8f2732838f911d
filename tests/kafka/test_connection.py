import asyncio

import pytest

from stream_coreset.errors import InvalidInput, Unreachable
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.local_broker import find_free_ports

SASL = {"sasl_mechanism": "PLAIN", "sasl_username": "user", "sasl_password": "s3cret"}
OAUTH = SASL | {"sasl_mechanism": "OAUTHBEARER", "oauth_token_url": "http://127.0.0.1:1/token"}


@pytest.mark.parametrize(
    ("settings", "protocol"),
    [({}, "PLAINTEXT"), ({"tls": True}, "SSL"), (SASL, "SASL_PLAINTEXT"), (SASL | {"tls": True}, "SASL_SSL")],
)
def test_the_protocol_follows_from_the_settings(settings, protocol):
    connection = Connection("localhost:1, 127.0.0.1:2", **settings)
    assert connection._build_client_options()["security_protocol"] == protocol
    assert connection.addresses == ["localhost:1", "127.0.0.1:2"]
    assert "s3cret" not in repr(connection)


@pytest.mark.parametrize(
    "settings",
    [
        {"brokers": "user:s3cret@host:9092"},
        {"brokers": "host:port"},
        {"brokers": ""},
        {"sasl_password": "s3cret"},
        SASL | {"sasl_mechanism": "GSSAPI"},
        {"tls_key": "key.pem"},
        SASL | {"sasl_mechanism": "OAUTHBEARER"},
        SASL | {"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"},
        SASL | {"oauth_scope": "kafka"},
        OAUTH | {"oauth_token_url": "https://user:s3cret@localhost/token"},
        OAUTH | {"oauth_extensions": {"a": "\x01b"}},
    ],
)
def test_unusable_settings_are_refused_without_showing_a_secret(settings):
    with pytest.raises(InvalidInput) as raised:
        Connection(**settings)
    assert "s3cret" not in str(raised.value)


def test_no_broker_is_an_error_that_names_the_address():
    address = f"127.0.0.1:{find_free_ports(1)[0]}"

    async def open_connection():
        async with Connection(address).open_admin_client():
            pass

    with pytest.raises(Unreachable, match=address):
        asyncio.run(open_connection())


@pytest.mark.parametrize(
    "settings",
    [
        SASL | {"brokers": "localhost:1,kafka.invalid:9092"},
        OAUTH | {"brokers": "kafka.invalid:9092"},
        OAUTH | {"tls": True, "oauth_token_url": "http://login.invalid/token"},
        {"brokers": "kafka.invalid:9098", "sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"},
    ],
)
def test_a_secret_leaves_loopback_unencrypted_only_on_request(settings):
    with pytest.raises(InvalidInput, match="--sasl-allow-plaintext"):
        Connection(**settings)
    assert Connection(**settings, sasl_allow_plaintext=True).has_credentials


@pytest.mark.parametrize("settings", [SASL | {"tls": True}, SASL | {"sasl_mechanism": "SCRAM-SHA-512"}])
def test_tls_or_scram_needs_no_permission(settings):
    assert Connection("kafka.invalid:9092", **settings).has_credentials
