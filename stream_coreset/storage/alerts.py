"""The records of NAME.alerts, as JSON."""

from typing import Any

import msgspec

from stream_coreset.errors import CorruptData
from stream_coreset.summary.detection.alert_types import AlertData


class AlertRecord(AlertData, frozen=True, kw_only=True):
    """An alert of the window from `since` to `until`."""

    id: str  # also the record's key
    since: str
    until: str
    message: str
    center_values: dict[str, Any] = msgspec.field(name="center")


def decode_alert(value: bytes) -> AlertRecord:
    try:
        return msgspec.json.decode(value, type=AlertRecord)
    except ValueError as error:
        raise CorruptData(f"a record of the alerts topic is not an alert: {error}") from None
