"""Checks on host names and URLs, which decide where credentials may be sent."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from stream_coreset.errors import InvalidInput


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address. Names are not resolved."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def validate_http_url(description: str, url: str) -> None:
    """Raise `InvalidInput` unless `url` is an http or https URL without credentials."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and "@" not in url
    except ValueError:
        is_valid = False
    if not is_valid:
        # The message omits the value, which may contain a password.
        raise InvalidInput(f"{description} must be an http or https address with no credentials in it")


def is_url_confidential(url: str) -> bool:
    """Return whether a request to `url` is encrypted or stays on this machine."""
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")
