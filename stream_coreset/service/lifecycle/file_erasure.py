"""Erasing rows from a summary file."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stream_coreset.service.ingest.erased_rows import select_topic_tag
from stream_coreset.storage.exports import encode_export, read_export_metadata
from stream_coreset.storage.models import build_erased_model, decode_model
from stream_coreset.storage.summary import dumps, load_stream
from stream_coreset.summary.erasure.matching import RowNaming
from stream_coreset.summary.erasure.solutions import ErasedContent
from stream_coreset.summary.erasure.streams import ErasureResult, erase_rows, list_stream_rows


class ErasedFile(NamedTuple):
    content: bytes
    result: ErasureResult
    remaining_count: int


def erase_from_file(
    data: bytes,
    file_name: str,
    ids: Sequence[int | str] | None = None,
    group: str | None = None,
    where: Sequence[str] | None = None,
) -> ErasedFile:
    """Erase from the summary file `data`. An export keeps its offsets, and its model's cluster ids."""
    stream = load_stream(data, file_name)
    if (metadata := read_export_metadata(data)) is None:
        result = erase_rows(stream, ids, where, group)
        return ErasedFile(dumps(stream), result, stream.count)
    layout = metadata.origin.definition.layout
    naming = RowNaming(layout.columns, select_topic_tag(layout, metadata.topic_id))
    result = erase_rows(stream, ids, where, group, naming, time.time())
    if metadata.model is not None:
        content = ErasedContent(result._rows, list_stream_rows(stream), group, naming.columns)
        metadata = replace(metadata, model=build_erased_model(decode_model(metadata.model), content).document)
    return ErasedFile(encode_export(stream, metadata), result, stream.count)
