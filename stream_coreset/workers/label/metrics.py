"""The label worker's Prometheus metrics."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from stream_coreset.summary.detection.alert_types import AlertKind


class LabelMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"stream_coreset_{name}", description, labels, registry=registry)

        def create_gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"stream_coreset_{name}", description, labels, registry=registry)

        self.messages = create_counter("label_messages", "Messages whose label was committed")
        self.rows = create_counter("label_rows", "Rows that were given a cluster and a score")
        self.rejected = create_counter("label_rejected", "Rows that were rejected", "reason")
        self.missed = create_counter("label_missed", "Offsets that the input deleted before they were read")
        self.reloads = create_counter("label_reloads", "Times a partition was loaded again after an error")
        self.lag = create_gauge("label_lag", "Offsets not labelled yet", "partition")
        self.ready = create_gauge("label_ready", "1 while labelling; otherwise /readyz gives the cause")
        self.model_version = create_gauge("label_model_version", "The version in use; 0 without a model")
        self.alerts = create_counter("alerts", "Alerts written to NAME.alerts", "kind")
        self.alert_windows = create_counter("alert_windows", "Windows that were judged or skipped", "outcome")
        for kind in get_args(AlertKind):
            self.alerts.labels(kind)  # `increase` misses a series' first increment unless it starts at 0
        for outcome in ("judged", "skipped"):
            self.alert_windows.labels(outcome)
