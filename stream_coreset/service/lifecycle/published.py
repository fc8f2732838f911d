"""What an erasure removes from the model and the alerts that a label worker has published."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from stream_coreset.service.lifecycle.erasure import collect_erasures, get_row_naming
from stream_coreset.service.lifecycle.stored_stream import AppliedErasure, StoredStream
from stream_coreset.storage.alerts import AlertRecord, decode_alert
from stream_coreset.storage.models import StoredModel, build_erased_model
from stream_coreset.summary.erasure.solutions import ErasedContent
from stream_coreset.summary.erasure.streams import list_stream_rows


class PublishedErasure:
    """Judges published records by the `erasure` that was just applied to `stored`."""

    def __init__(self, stored: StoredStream, erasure: AppliedErasure) -> None:
        self._stored, self._erasure = stored, erasure
        self._naming = get_row_naming(stored, stored.partitions[0])

    def scrub_model(self, model: StoredModel) -> StoredModel:
        """Return the marker that replaces `model`, with its cluster ids and pin."""
        return build_erased_model(model, self._content)

    def select_alert_keys(self, alerts: Mapping[bytes, bytes]) -> list[bytes]:
        """Return the keys of the alerts that may hold an erased row."""
        registry = collect_erasures(self._stored)
        # An alert from before a move has its examples' default ids without their topic's tag.
        erased_ids = {
            str(row_id).rpartition(":")[2] for row_id in self._erasure.result.ids if "/" in str(row_id)
        }

        def is_erased(alert: AlertRecord) -> bool:
            examples = list(map(str, alert.example_ids))
            values = [*alert.center_values.values(), *alert.typical_values.values()]
            return (
                bool(registry.match_ids(np.array(examples, object), self._naming.topic_tag).any())
                or not erased_ids.isdisjoint(examples)
                # Nothing records the group or the values of an example that is no longer kept.
                or not (self._erasure.is_by_id or self._kept_ids.issuperset(examples))
                or any(isinstance(value, str) and value in self._content.texts for value in values)
                or any(isinstance(value, float) and value in self._content.numbers for value in values)
            )

        return [key for key, value in alerts.items() if is_erased(decode_alert(value))]

    @cached_property
    def _content(self) -> ErasedContent:
        kept = [rows for item in self._stored.partitions.values() for rows in list_stream_rows(item.stream)]
        return ErasedContent(self._erasure.result._rows, kept, self._erasure.group, self._naming.columns)

    @cached_property
    def _kept_ids(self) -> set[str]:
        return {str(row_id) for rows in self._content.kept_rows for row_id in rows.ids.tolist()}
