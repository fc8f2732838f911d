"""The records of NAME.models: numbered versions of a solution with its detector, as JSON.

A version is one record under its number, holding the keys of `ModelHeader` and of a saved solution. A larger
one is preceded by parts, under `VERSION/INDEX`, and its own record then holds only the header.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from stream_coreset.errors import CorruptData, InvalidInput, NewerFormat
from stream_coreset.storage.chunks import KeyedRecord
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.storage.solutions import decode_solution, encode_solution_json

if TYPE_CHECKING:
    from stream_coreset.summary.erasure.solutions import ErasedContent
    from stream_coreset.summary.solution import Solution

FORMAT_VERSION = 1
RETAINED_VERSION_COUNT = 100
_MAX_RECORD_BYTES = 900_000
_PART_CHARACTERS = _MAX_RECORD_BYTES // 4  # a character takes up to 4 bytes in a JSON string
_CLEARED_KEY = b"cleared"


class ModelHeader(msgspec.Struct, frozen=True, kw_only=True):
    """A version's number, and the state of the stream that it was fitted to.

    Without a `definition` the record is the marker of a reset or an erasure. It labels nothing, and keeps
    the last version's number, and possibly its solution, for the next one.
    """

    format_version: int = FORMAT_VERSION
    model_version: int
    pinned: bool = False
    created: float = 0.0  # Unix seconds
    definition: StreamDefinition | None = None
    epoch: int = 0
    erasure_time: float | None = None
    count: int = 0  # of the stream's rows
    fitted_mean_cost: float = 0.0
    fitted_shares: list[float] = []
    part_count: int = 0
    earlier_part_counts: dict[int, int] = {}  # by retained version, so that its records can be deleted


class _Part(msgspec.Struct):
    model_version: int
    part: int
    text: str


class StoredModel(NamedTuple):
    """One version. `document` is its complete JSON, which `sc.loads` reads as a solution."""

    header: ModelHeader
    document: bytes

    def load_solution(self) -> "Solution | None":
        """Return the solution, with any detector. A marker may have none."""
        return decode_solution(self.document) if "centers" in _split_fields(self.document) else None


def build_model(header: ModelHeader, solution: "Solution") -> StoredModel:
    return _replace_header(header, _split_fields(encode_solution_json(solution)))


def decode_model(document: bytes) -> StoredModel:
    try:
        header = msgspec.json.decode(document, type=ModelHeader)
    except ValueError as error:
        raise CorruptData(f"the record is not a model: {error}") from None
    if header.format_version > FORMAT_VERSION:
        raise NewerFormat(f"the model has format version {header.format_version}: upgrade stream-coreset")
    return StoredModel(header, document)


def build_model_records(
    model: StoredModel, previous: ModelHeader | None, delete_earlier: bool = False
) -> list[KeyedRecord]:
    """Return the records that publish `model` as the version after `previous`, and delete old versions."""
    version = previous.model_version + 1 if previous else model.header.model_version
    part_counts = {}
    if previous and previous.definition:
        part_counts = previous.earlier_part_counts | {previous.model_version: previous.part_count}
    expired = [old for old in part_counts if delete_earlier or old <= version - RETAINED_VERSION_COUNT]
    expired_keys = [key for old in expired for key in _list_keys(old, part_counts.pop(old))]
    if previous and not previous.definition:
        expired_keys += [*_list_keys(previous.model_version, previous.part_count)[:-1], _CLEARED_KEY]
    header = msgspec.structs.replace(
        model.header, model_version=version, part_count=0, earlier_part_counts=part_counts
    )
    return [*(KeyedRecord(key, None) for key in expired_keys), *_split_model(header, model.document)]


def build_erased_model(model: StoredModel, content: "ErasedContent") -> StoredModel:
    """Return the marker that has the cluster ids and the pin of `model`, and nothing of the erased rows."""
    from stream_coreset.summary.erasure.solutions import scrub_solution

    header = ModelHeader(model_version=model.header.model_version, pinned=model.header.pinned)
    with suppress(InvalidInput):  # The stream's columns have changed, so no cluster would keep its id.
        if (solution := model.load_solution()) and (
            scrubbed := scrub_solution(solution, content, header.pinned)
        ):
            return build_model(header, scrubbed)
    return build_empty_marker(header.model_version)


def build_empty_marker(model_version: int) -> StoredModel:
    return _replace_header(ModelHeader(model_version=model_version), {})


def build_clearing_records(keys: Iterable[bytes], marker: StoredModel) -> list[KeyedRecord]:
    """Return tombstones for `keys`, and then the records of `marker`."""
    records = _split_model(marker.header, marker.document)
    rewritten_keys = {record.key for record in records}
    return [*(KeyedRecord(key, None) for key in keys if key not in rewritten_keys), *records]


class ModelCollector:
    """Assembles models from the topic's records, read in order."""

    def __init__(self) -> None:
        self._parts: dict[bytes, bytes] = {}

    def add_record(self, key: bytes | None, value: bytes | None) -> StoredModel | None:
        """Return the model or marker that this record completes."""
        if key is None or value is None:
            return None
        if b"/" in key:
            self._parts[key] = value
            return None
        header, parts, self._parts = decode_model(value).header, self._parts, {}
        if not header.part_count:
            return StoredModel(header, value)
        try:
            part_keys = _list_keys(header.model_version, header.part_count)[:-1]
            texts = [msgspec.json.decode(parts[part_key], type=_Part).text for part_key in part_keys]
        except (KeyError, ValueError):
            raise CorruptData(
                f"a part of model_version {header.model_version} is missing or damaged"
            ) from None
        return StoredModel(header, "".join(texts).encode())


def _split_model(header: ModelHeader, document: bytes) -> list[KeyedRecord]:
    """Return the records of `document` under `header`: any parts, and then its own."""
    version, values = header.model_version, [_replace_header(header, _split_fields(document)).document]
    if len(values[0]) > _MAX_RECORD_BYTES:
        text = values[0].decode()
        values = [
            msgspec.json.encode(_Part(version, index, text[start : start + _PART_CHARACTERS]))
            for index, start in enumerate(range(0, len(text), _PART_CHARACTERS))
        ]
        values.append(msgspec.json.encode(msgspec.structs.replace(header, part_count=len(values))))
    *part_keys, key = _list_keys(version, len(values) - 1)
    return list(map(KeyedRecord, [*part_keys, key if header.definition else _CLEARED_KEY], values))


def _list_keys(version: int, part_count: int) -> list[bytes]:
    return [*(b"%d/%d" % (version, index) for index in range(part_count)), b"%d" % version]


def _split_fields(document: bytes) -> dict[str, msgspec.Raw]:
    try:
        return msgspec.json.decode(document, type=dict[str, msgspec.Raw])
    except ValueError as error:
        raise CorruptData(f"the record is not a model: {error}") from None


def _replace_header(header: ModelHeader, fields: Mapping[str, Any]) -> StoredModel:
    header_fields = msgspec.structs.asdict(header)
    return StoredModel(header, msgspec.json.encode({**header_fields, **fields, **header_fields}))
