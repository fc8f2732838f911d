"""The OpenAPI document, generated from the query registry."""

import inspect
from importlib.metadata import version
from typing import Any

import msgspec

from stream_coreset.queries.failures import Failure
from stream_coreset.queries.registry import QUERY_TYPES

_FAILURE_DESCRIPTIONS = {
    "400": "The request is invalid; the message names the field.",
    "401": "The bearer token is absent or wrong.",
    "403": "The request came from another origin, or under another host name.",
    "413": "The request or its response exceeds a limit.",
    "429": "The worker is overloaded.",
    "503": "There is no summary yet.",
    "504": "The request's timeout expired.",
}

_GEOJSON_SCHEMA = {
    "description": 'With `format` "geojson".',
    "type": "object",
    "required": ["type", "features"],
    "properties": {"type": {"const": "FeatureCollection"}, "features": {"type": "array"}},
}


def build_openapi_document(needs_token: bool) -> dict[str, Any]:
    struct_types: list[Any] = [Failure]
    for query_type in QUERY_TYPES.values():
        struct_types += [query_type.request_type, query_type.response_type]
    references, schemas = msgspec.json.schema_components(
        struct_types, ref_template="#/components/schemas/{name}"
    )
    content = {
        struct_type: {"content": {"application/json": {"schema": reference}}}
        for struct_type, reference in zip(struct_types, references, strict=True)
    }
    failures = {
        status: {"description": text, **content[Failure]} for status, text in _FAILURE_DESCRIPTIONS.items()
    }

    paths: dict[str, Any] = {}
    for name, query_type in QUERY_TYPES.items():
        method, request_type, response_type = (
            query_type.http_method,
            query_type.request_type,
            query_type.response_type,
        )
        success_content = content[response_type]
        if "format" in request_type.__struct_fields__:
            alternatives = [success_content["content"]["application/json"]["schema"], _GEOJSON_SCHEMA]
            success_content = {"content": {"application/json": {"schema": {"anyOf": alternatives}}}}
        route: dict[str, Any] = {
            "operationId": name,
            "summary": inspect.getdoc(request_type).partition("\n")[0],  # type: ignore[union-attr]
            "description": inspect.getdoc(request_type),
            "responses": {"200": {"description": response_type.__doc__, **success_content}, **failures},
        }
        if method == "GET":
            fields = schemas.pop(request_type.__name__)["properties"]
            route["parameters"] = [
                {"name": field, "in": "query", "schema": schema}
                for field, schema in fields.items()
                if field != "after"
            ]
        else:
            # An empty body means an empty object.
            required = any(field.required for field in msgspec.structs.fields(request_type))
            route["requestBody"] = {"required": required, **content[request_type]}
        paths[f"/v1/{name}"] = {method.lower(): route}

    probe_responses = {"200": {"description": "Yes."}, "403": failures["403"]}
    paths["/healthz"] = {
        "get": {"summary": "Is the worker alive?", "security": [], "responses": probe_responses}
    }
    paths["/readyz"] = {
        "get": {
            "summary": "Is the worker ready?",
            "security": [],
            "responses": probe_responses | {"503": failures["503"]},
        }
    }
    metrics_responses = {
        "200": {"description": "Prometheus text."},
        "401": failures["401"],
        "403": failures["403"],
    }
    paths["/metrics"] = {"get": {"summary": "The worker's metrics.", "responses": metrics_responses}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "stream-coreset", "version": version("stream-coreset")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if needs_token else [],
    }
