"""Generate a client method for each query type in the registry."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from msgspec.structs import fields

from stream_coreset.queries.query_type import QueryType
from stream_coreset.queries.registry import QUERY_TYPES

ClientT = TypeVar("ClientT", bound=type)

# The client sets `timeout`, and a response's `geojson` method replaces `format`.
_HIDDEN_FIELDS = ("timeout", "format")


def add_query_methods(client_class: ClientT) -> ClientT:
    """Give the class a method for each query type that it does not implement itself."""
    for name, query_type in QUERY_TYPES.items():
        if not hasattr(client_class, name):
            setattr(client_class, name, _create_query_method(query_type))
    return client_class


def _create_query_method(query_type: QueryType[Any, Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    signature = _build_signature(query_type)

    async def send_query(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        positional = dict(zip(query_type.positional_fields, args, strict=False))
        if len(positional) < len(args) or positional.keys() & kwargs.keys():
            signature.bind(self, *args, **kwargs)  # raises Python's usual TypeError
        return await self._send_query(query_type, positional | kwargs)

    request_help, response_help = map(inspect.getdoc, (query_type.request_type, query_type.response_type))
    send_query.__name__ = send_query.__qualname__ = query_type.name
    send_query.__doc__ = f"{request_help}\n\nReturns `{query_type.response_type.__name__}`: {response_help}"
    send_query.__signature__ = signature  # type: ignore[attr-defined]
    return send_query


def _build_signature(query_type: QueryType[Any, Any]) -> inspect.Signature:
    parameter = inspect.Parameter
    defaults = {
        field.name: parameter.empty if field.required else None if field.name == "after" else field.default
        for field in fields(query_type.request_type)
        if field.name not in _HIDDEN_FIELDS
    }
    parameters = [parameter("self", parameter.POSITIONAL_ONLY)]
    for name in query_type.positional_fields:
        parameters.append(parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=defaults.pop(name)))
    parameters += [parameter(name, parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    return inspect.Signature(parameters, return_annotation=query_type.response_type)
