"""A schema registry client that distinguishes a bad schema id from a failing registry."""

from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

from stream_coreset.errors import InvalidInput, NeedsOperator, Unreachable

_SCHEMA_NOT_FOUND = 40403
_MAX_SCHEMA_ID = 2**31 - 1
_BAD_LOOKUP_STATUSES = (400, 404, 422)
_MISCONFIGURATION_STATUSES = (401, 403, 404)


class RegistryClient(SchemaRegistryClient):
    """Schema lookups raise one of three errors.

    - `InvalidInput`: a working registry does not know the schema that the message names.
    - `NeedsOperator`: the URL or credentials have never worked.
    - `Unreachable`: anything else, including a proxy's page in place of the registry's response.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self._url = settings["url"]
        self._has_responded = False

    def get_schema(self, schema_id: int, *arguments: Any, **options: Any) -> Any:
        if schema_id > _MAX_SCHEMA_ID:
            raise InvalidInput(f"the message has the invalid schema id {schema_id - 2**32}")
        return self._look_up_schema(partial(super().get_schema, schema_id, *arguments, **options))

    def get_schema_by_guid(self, *arguments: Any, **options: Any) -> Any:
        return self._look_up_schema(partial(super().get_schema_by_guid, *arguments, **options))

    def get_version(self, *arguments: Any, **options: Any) -> Any:
        return self._look_up_schema(partial(super().get_version, *arguments, **options))

    def _look_up_schema(self, request: Callable[[], Any], is_registry_confirmed: bool = False) -> Any:
        try:
            result = request()
            has_schema = isinstance(getattr(result, "schema", result).schema_str, str)
        except SchemaRegistryError as error:
            status = error.http_status_code
            is_bad_lookup = status in _BAD_LOOKUP_STATUSES
            if error.error_code == _SCHEMA_NOT_FOUND or (is_bad_lookup and is_registry_confirmed):
                self._has_responded = True
                raise InvalidInput("the registry does not know the message's schema") from None
            if is_bad_lookup and self._probe_registry():
                # An outage may have ended between the request and the probe, so the request is repeated.
                return self._look_up_schema(request, is_registry_confirmed=True)
            message = f"the schema registry at {self._url} returned HTTP status {status}"
            if status in _MISCONFIGURATION_STATUSES and not self._has_responded:
                raise NeedsOperator(
                    f"{message}: check its address and --schema-registry-credentials"
                ) from None
            raise Unreachable(message) from None
        except Exception as error:  # A network failure, or a body on which the client's parsing fails.
            raise Unreachable(
                f"no valid response from the schema registry at {self._url} ({type(error).__name__}: {error})"
            ) from None
        if not has_schema:
            self.clear_caches()  # type: ignore[no-untyped-call]
            raise Unreachable(f"the schema registry at {self._url} returned a response without a schema")
        self._has_responded = True
        return result

    def _probe_registry(self) -> bool:
        """Return whether a lookup of an unused id gets the registry's own error code."""
        try:
            super().get_schema(_MAX_SCHEMA_ID)
        except Exception as error:
            return isinstance(error, SchemaRegistryError) and error.error_code == _SCHEMA_NOT_FOUND
        return False
