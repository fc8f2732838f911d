"""A stub of the Docker Engine API on a Unix socket, with the calls that testcontainers makes.

Starting a container of the Kafka image runs Kafka from its jars, configured only by the `KAFKA_*` variables
that the container was created with. Starting Ryuk, testcontainers' cleanup container, opens a port that
acknowledges the client. Everything listens on 127.0.0.1.
"""

import json
import re
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import BaseServer, StreamRequestHandler, ThreadingTCPServer, ThreadingUnixStreamServer
from urllib.parse import parse_qs, unquote, urlsplit

from stream_coreset.kafka.jars import build_java_command
from stream_coreset.kafka.local_broker import find_free_ports

_CLUSTER_ID = "ZG9ja2VyLXN0dWItMDAwMQ"
_STDOUT_FRAME = 1


class _RyukHandler(StreamRequestHandler):
    def handle(self) -> None:
        for _ in self.rfile:
            self.wfile.write(b"ACK\n")


@contextmanager
def _serve_in_thread(server: BaseServer) -> Iterator[BaseServer]:
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class StubContainer:
    def __init__(self, container_id: str, config: dict, directory: Path) -> None:
        self.id, self.config, self.is_removed = container_id, config, False
        self.port_bindings = dict(config["HostConfig"].get("PortBindings") or {})
        self._directory, self._log_path = directory, directory / "container.log"
        self._process: subprocess.Popen | None = None
        self._resources = ExitStack()
        directory.mkdir()
        self._log_path.touch()

    def start(self) -> None:
        if self.config["Image"].startswith("apache/kafka:"):
            self._start_kafka()
            return
        server = ThreadingTCPServer(("127.0.0.1", 0), _RyukHandler)
        self._resources.enter_context(_serve_in_thread(server))
        self.port_bindings["8080/tcp"] = [{"HostIp": "127.0.0.1", "HostPort": str(server.server_address[1])}]
        self._log_path.write_text("Started\n")

    def remove(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._resources.close()
        self.is_removed = True

    def read_logs(self) -> bytes:
        log = self._log_path.read_bytes()
        return struct.pack(">BxxxI", _STDOUT_FRAME, len(log)) + log

    def inspect_state(self) -> dict:
        exit_code = self._process and self._process.poll()
        return {
            "Id": self.id,
            "Config": {"Tty": False},
            "State": {"Status": "running" if exit_code is None else "exited", "ExitCode": exit_code or 0},
            "NetworkSettings": {"Ports": self.port_bindings},
        }

    def _start_kafka(self) -> None:
        variables = (variable.split("=", 1) for variable in self.config["Env"])
        properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): value
            for name, value in variables
            if name.startswith("KAFKA_")
        }
        properties["log.dirs"] = str(self._directory / "logs")
        # In place of a network namespace: a published port moves to its host port, any other to a free one.
        container_ports = re.findall(r":(\d+)", properties["listeners"])
        host_ports = dict(zip(container_ports, find_free_ports(len(container_ports)), strict=True))
        for port, (binding,) in self.port_bindings.items():
            host_ports[port.removesuffix("/tcp")] = binding["HostPort"]
        for name in ("listeners", "controller.quorum.voters"):
            properties[name] = re.sub(
                r"[\w.]*:(\d+)", lambda address: f"127.0.0.1:{host_ports[address[1]]}", properties[name]
            )
        path = self._directory / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        with self._log_path.open("ab") as log:
            format_command = [*build_java_command("kafka.tools.StorageTool"), "format", "-t", _CLUSTER_ID]
            subprocess.run([*format_command, "-c", path], stdout=log, stderr=log)
            server_command = build_java_command("kafka.Kafka", "-Xmx1G", "-Dlog4j2.level=INFO")
            self._process = subprocess.Popen([*server_command, path], stdout=log, stderr=log)


class _ApiHandler(BaseHTTPRequestHandler):
    server: "DockerStub"

    def handle_request(self) -> None:
        url = urlsplit(self.path)
        path = re.sub(r"^/v[\d.]+", "", unquote(url.path)).strip("/").split("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, response = self.server.route_request(self.command, path, parse_qs(url.query), body)
        payload = response if isinstance(response, bytes) else json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_DELETE = handle_request

    def log_message(self, *_: object) -> None:
        pass


class DockerStub(ThreadingUnixStreamServer):
    def __init__(self, directory: Path) -> None:
        self.containers: dict[str, StubContainer] = {}
        self.pulled_images: set[str] = set()
        self._directory = directory
        super().__init__(str(directory / "docker.sock"), _ApiHandler)

    def route_request(self, method: str, path: list[str], query: dict, body: bytes) -> tuple[int, object]:
        match method, path:
            case "GET", ["_ping"]:
                return 200, b"OK"
            case "GET", ["version"]:
                return 200, {"ApiVersion": "1.44"}
            case "POST", ["images", "create"]:
                self.pulled_images.add(f"{query['fromImage'][0]}:{query['tag'][0]}")
                return 200, {}
            case "GET", ["images", *name, "json"]:
                is_pulled = "/".join(name) in self.pulled_images
                return (200, {"Id": "sha256:0"}) if is_pulled else (404, {"message": "No such image"})
            case "POST", ["containers", "create"]:
                container_id = f"{len(self.containers):064x}"
                directory = self._directory / f"container-{len(self.containers)}"
                self.containers[container_id] = StubContainer(container_id, json.loads(body), directory)
                return 201, {"Id": container_id}
            case "GET", ["containers", container_id, "json"]:
                return 200, self.containers[container_id].inspect_state()
            case "GET", ["containers", container_id, "logs"]:
                return 200, self.containers[container_id].read_logs() if query["stdout"] == ["1"] else b""
            case "POST", ["containers", container_id, "start"]:
                self.containers[container_id].start()
                return 204, b""
            case "DELETE", ["containers", container_id]:
                self.containers[container_id].remove()
                return 204, b""
        return 501, {"message": f"the stub does not implement {method} /{'/'.join(path)}"}


@contextmanager
def serve_docker_stub(directory: Path) -> Iterator[DockerStub]:
    with _serve_in_thread(stub := DockerStub(directory)):
        try:
            yield stub
        finally:
            for container in stub.containers.values():
                container.remove()
