"""A real Apache Kafka on loopback, run from its jars: for trying the service out, and for tests."""

import base64
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.jars import build_java_command

HOST = "127.0.0.1"
_START_TIMEOUT_SECONDS = 180


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _generate_cluster_id() -> str:
    # Hexadecimal digits never encode to a leading "-", which the storage tool would take for an option.
    return base64.urlsafe_b64encode(uuid.uuid4().hex[:16].encode()).decode().rstrip("=")


class LocalBroker:
    """One node that is both broker and controller. Its data outlives `stop`.

    `properties` override the server's settings. `listeners` adds listeners to the plain one on
    `port`, as name: (security protocol, port). `format_options` go to Kafka's storage tool, as
    `--add-scram` does. `controllers` gives the controller port of each node of a cluster, by node id.
    `version` and `class_path` are as for `build_java_command`.
    """

    def __init__(
        self,
        data_dir: Path,
        port: int | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, tuple[str, int]] | None = None,
        format_options: Sequence[str] = (),
        node_id: int = 0,
        controllers: Sequence[int] = (),
        cluster_id: str | None = None,
        version: str | None = None,
        class_path: Sequence[Path] = (),
    ) -> None:
        default_port, default_controller_port = find_free_ports(2)
        self.data_dir = data_dir.resolve()
        self.port = port or default_port
        self.node_id = node_id
        self._build_command = partial(build_java_command, version=version, class_path=class_path)
        self._cluster_id = cluster_id or _generate_cluster_id()
        self._controllers = controllers or [default_controller_port]
        self._listeners = {"PLAINTEXT": ("PLAINTEXT", self.port), **(listeners or {})}
        self._overrides = properties or {}
        self._format_options = format_options
        self._process: subprocess.Popen[bytes] | None = None

    @classmethod
    def create_cluster(cls, data_dir: Path, nodes: int = 3, **options: Any) -> list[Self]:
        """Return the unstarted nodes of one cluster. Call `launch_process` on all before waiting for any."""
        ports = find_free_ports(2 * nodes)
        options["cluster_id"] = _generate_cluster_id()
        return [
            cls(data_dir / f"node-{node}", ports[node], node_id=node, controllers=ports[nodes:], **options)
            for node in range(nodes)
        ]

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def log_file(self) -> Path:
        return self.data_dir / "broker.log"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        try:
            self.launch_process()
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def launch_process(self) -> None:
        """Start the process, first formatting the storage if it is new."""
        server = self._build_command("kafka.Kafka", "-Xmx1G", "-Dlog4j2.level=WARN")
        if self._is_listening():
            raise NeedsOperator(f"port {self.port} is in use: stop what listens there, or choose another")
        self.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        settings = self.data_dir / "server.properties"
        lines = (
            f"{key}={_escape_property_value(str(value))}\n" for key, value in self._build_properties().items()
        )
        settings.write_text("".join(lines))
        with self.log_file.open("wb") as log:
            if not (self.data_dir / "logs" / "meta.properties").exists():
                tool = [*self._build_command("kafka.tools.StorageTool"), "format", "-t", self._cluster_id]
                command = [*tool, "-c", str(settings), *self._format_options]
                if subprocess.run(command, stdout=log, stderr=log).returncode:
                    raise self._build_error("could not format its storage")
            self._process = subprocess.Popen(
                [*server, str(settings)], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_until_ready(self) -> None:
        """Block until the port is open, which Kafka does only once it can serve requests."""
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self._is_listening():
            if self._process is None or self._process.poll() is not None:
                raise self._build_error("stopped while starting")
            if time.monotonic() > deadline:
                raise self._build_error(f"did not start in {_START_TIMEOUT_SECONDS} seconds")
            time.sleep(0.05)

    def wait_for_exit(self) -> None:
        """Block until the broker exits."""
        if self._process is not None and self._process.wait() not in (0, 130, 143):  # SIGINT, SIGTERM
            raise self._build_error("stopped")

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            try:
                self._process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _build_error(self, event: str) -> NeedsOperator:
        lines = self.log_file.read_text(errors="replace").splitlines()
        last = [line for line in lines if line.strip() and not line.startswith("\t")][-1:]
        return NeedsOperator(f"Kafka {event}: {''.join(last)[:400]} (more in {self.log_file})")

    def _build_properties(self) -> dict[str, object]:
        listeners = self._listeners | {"CONTROLLER": ("PLAINTEXT", self._controllers[self.node_id])}
        addresses = ",".join(f"{name}://{HOST}:{port}" for name, (_, port) in listeners.items())
        replica_count = min(3, len(self._controllers))
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "controller.quorum.voters": ",".join(
                f"{node}@{HOST}:{port}" for node, port in enumerate(self._controllers)
            ),
            "listeners": addresses,
            "advertised.listeners": addresses,
            "listener.security.protocol.map": ",".join(
                f"{name}:{protocol}" for name, (protocol, _) in listeners.items()
            ),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "log.dirs": self.data_dir / "logs",
            "offsets.topic.replication.factor": replica_count,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": replica_count,
            "transaction.state.log.min.isr": replica_count // 2 + 1,
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            **self._overrides,
        }


def _escape_property_value(text: str) -> str:
    """Escape `text` for a Java properties file, which is Latin-1 with backslash escapes."""
    return "".join(
        character if " " <= character <= "~" and character != "\\" else _escape_utf16_character(character)
        for character in text
    )


def _escape_utf16_character(character: str) -> str:
    return "".join(f"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())
