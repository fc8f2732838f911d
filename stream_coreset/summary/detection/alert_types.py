"""The results of `detect_alerts`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from stream_coreset.summary.tables import Tabular, format_value, prepend_columns

if TYPE_CHECKING:
    import polars as pl

AlertKind = Literal["appeared", "surged", "vanished"]
MAX_ALERT_COUNT = 20


class AlertData(msgspec.Struct, frozen=True, kw_only=True):
    """A region whose share of a window is far outside its range in the earlier windows."""

    kind: AlertKind
    center_values: Annotated[dict[str, Any], Meta(description="The region's median, in the input's terms.")]
    typical_values: Annotated[dict[str, Any], Meta(description="The median of an earlier window.")]
    features: Annotated[dict[str, float], Meta(description="The features that set the region apart.")]
    example_ids: list[int | str]
    share: float
    weight: float
    usual_low: float
    usual_high: float
    significance: float

    def get_shared_fields(self) -> dict[str, Any]:
        """Return the fields that the library's alerts, responses and the records of NAME.alerts all have."""
        return {name: getattr(self, name) for name in AlertData.__struct_fields__}

    def __str__(self) -> str:
        names = [name for name in self.features if name in self.center_values] or [*self.center_values][:3]
        location = ", ".join(
            f"{format_value(name)}={format_value(self.center_values[name])} "
            f"(typically {format_value(self.typical_values[name])})"
            for name in names
        )
        return (
            f"{self.kind}: {self.share:.1%} of the window (usually {self.usual_low:.1%} to "
            f"{self.usual_high:.1%}) near {location}; ids {', '.join(map(format_value, self.example_ids))}"
        )


class Alert(AlertData, frozen=True, kw_only=True, eq=False):
    """A region whose share of a window is far outside its range in the earlier windows.

    Attributes:
        kind: "appeared", "surged" or "vanished".
        center: The region's median: with features, `center_values`; otherwise an array, or an item.
        center_values: The median of each column, or its commonest category, in the input's units.
        typical_values: The same for all rows of an earlier window.
        features: The features that set the region apart, each with its share of the difference.
        example_ids: The ids of kept rows near the centre: earlier rows if the region vanished.
        share, weight: The region's fraction of the window, and its weight: rows, for unweighted input.
        usual_low, usual_high: The region's lowest and highest fraction of an earlier window.
        significance: The Poisson deviance of `share` from the nearer of those two.
    """

    center: Any


class Alerts(list[Alert], Tabular):
    """The alerts of one window, most significant first.

    Attributes:
        since, until: The window's time range, or None if its coreset has none.
        history_count: The number of earlier windows that it was judged against.
        has_enough_history: False if there were too few of those. The list is then empty.
        skip_reason: Why the window was not judged, or None if it was.
    """

    def __init__(
        self,
        alerts: Iterable[Alert],
        since: float | None,
        until: float | None,
        history_count: int,
        has_enough_history: bool = True,
        skip_reason: str | None = None,
    ) -> None:
        super().__init__(alerts)
        self.since, self.until, self.history_count = since, until, history_count
        self.has_enough_history, self.skip_reason = has_enough_history, skip_reason

    def to_polars(self) -> "pl.DataFrame":
        """Return one row for each alert: its kind, shares, main features, example ids and centre."""
        import polars as pl

        leading = {"kind": pl.Series([alert.kind for alert in self], dtype=pl.String)}
        for name in ("share", "weight", "usual_low", "usual_high", "significance"):
            leading[name] = pl.Series([getattr(alert, name) for alert in self], dtype=pl.Float64)
        for name in ("features", "example_ids"):
            texts = [", ".join(map(str, getattr(alert, name))) for alert in self]
            leading[name] = pl.Series(texts, dtype=pl.String)
        return prepend_columns(pl.DataFrame([alert.center_values for alert in self]), leading)

    def __repr__(self) -> str:
        if self.skip_reason:
            return f"Alerts({self.skip_reason})"
        return "\n".join(
            [f"Alerts({len(self)}, against {self.history_count} earlier windows)", *map(str, self)]
        )
