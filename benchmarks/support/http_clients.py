"""HTTP clients for a loopback port. Each sends a GET, or with a body a POST, on one connection."""

import http.client
import socket
from collections.abc import Callable

from requests import Session

SendRequest = Callable[[str, bytes | None], bytes]


def connect_http_client(port: int) -> SendRequest:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def send_request(path: str, body: bytes | None) -> bytes:
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return content

    return send_request


def connect_requests_session(port: int) -> SendRequest:
    session = Session()
    session.trust_env = False

    def send_request(path: str, body: bytes | None) -> bytes:
        response = session.request(
            "GET" if body is None else "POST", f"http://127.0.0.1:{port}{path}", data=body
        )
        response.raise_for_status()
        return response.content

    return send_request


def connect_raw_socket(port: int) -> SendRequest:
    """Return a client with almost no overhead, which gives the worst ratios between the worker's routes."""
    connection = socket.create_connection(("127.0.0.1", port))

    def send_request(path: str, body: bytes | None) -> bytes:
        method, headers = ("GET", "") if body is None else ("POST", f"Content-Length: {len(body)}\r\n")
        connection.sendall(
            f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode() + (body or b"")
        )
        response = connection.recv(65_536)
        while not response.endswith(b"}"):
            response += connection.recv(65_536)
        assert response.startswith(b"HTTP/1.1 200"), response
        return response

    return send_request
