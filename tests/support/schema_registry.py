"""A mock of the schema registry calls that confluent-kafka's serializers make."""

import json
import re
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.common.serde import SubjectNameStrategyType
from confluent_kafka.serialization import MessageField, SerializationContext

SERIALIZER_SETTINGS = {"subject.name.strategy.type": SubjectNameStrategyType.TOPIC}


class MockRegistry(ThreadingHTTPServer):
    """Set `status` to make every lookup fail with it."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas: list[dict] = []
        self.status = 200

    def create_client(self) -> SchemaRegistryClient:
        return SchemaRegistryClient({"url": self.url})

    def create_avro_serializer(self, *fields: dict, **settings):
        """Return a function of a record, and of a list that receives its headers."""
        schema = json.dumps({"type": "record", "name": "Ride", "fields": fields})
        serialize = AvroSerializer(self.create_client(), schema, conf=SERIALIZER_SETTINGS | settings)
        return lambda record, headers=None: serialize(
            record, SerializationContext("rides", MessageField.VALUE, headers)
        )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        schema_id = len(self.server.schemas) + 1
        subject = self.path.split("/")[2].partition("?")[0]
        self.server.schemas.append(
            schema
            | {
                "id": schema_id,
                "guid": str(uuid.UUID(int=schema_id)),
                "subject": subject,
                "version": schema_id,
            }
        )
        self.send_json(200, self.server.schemas[-1])

    def do_GET(self) -> None:
        key = re.match(r"/schemas/(?:ids|guids)/([\w-]+)|/subjects/[^/]+/versions/(\d+)|", self.path)
        matches = [s for s in self.server.schemas if (key[1] or key[2]) in (str(s["id"]), s["guid"])]
        if self.server.status != 200:
            self.send_json(self.server.status, {"error_code": self.server.status, "message": "not now"})
        elif matches:
            self.send_json(200, matches[0])
        else:
            self.send_json(404, {"error_code": 40403, "message": "Schema not found"})

    def send_json(self, status: int, body: dict) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: object) -> None:
        pass
