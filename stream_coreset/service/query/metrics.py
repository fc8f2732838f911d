"""What a query worker reports to Prometheus."""

import math
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stream_coreset.service.query.view import View

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class QueryMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def create_gauge(name: str, description: str) -> Gauge:
            return Gauge(f"stream_coreset_{name}", description, registry=self.registry)

        seconds = Histogram(
            "stream_coreset_request_seconds",
            "Time to answer a request, by its type and its outcome.",
            ["type", "outcome"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        self.get_request_histogram = cache(seconds.labels)
        self.expired_requests = Counter(
            "stream_coreset_requests_expired",
            "Requests over Kafka that were dropped, because their deadline had passed.",
            registry=self.registry,
        )
        self.solves = Counter("stream_coreset_solves", "Solves really computed.", registry=self.registry)
        self.in_flight_requests = create_gauge(
            "requests_in_hand", "Requests being read, waiting or computed."
        )
        self._points = create_gauge("snapshot_points", "Points that responses represent.")
        self._missing = create_gauge("snapshot_missing_partitions", "Partitions that responses lack.")
        self._problems = create_gauge("snapshot_problems", "Problems that responses report.")
        self._age = create_gauge(
            "snapshot_age_seconds", "Age of the oldest partition's snapshot; NaN without any."
        )
        self._age.set(math.nan)
        self._lag = create_gauge(
            "snapshot_lag_messages", "Input messages not yet in a snapshot; NaN without any."
        )
        self._lag.set(math.nan)
        self._union_cache_bytes = create_gauge(
            "union_cache_bytes", "Memory used by cached coresets and solver results."
        )

    def set_view(self, view: View) -> None:
        self._points.set(view.count)
        self._missing.set(len(view.missing))
        self._problems.set(len(view.problems))
        self._age.set_function(lambda: math.nan if (age := view.age) is None else age)
        self._lag.set_function(lambda: math.nan if (lag := view.lag) is None else lag)
        self._union_cache_bytes.set_function(lambda: view.merger.cache.size_in_bytes if view.merger else 0)
