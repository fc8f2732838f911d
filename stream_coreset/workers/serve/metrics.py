"""Exposes the metrics of several roles and streams through one Prometheus registry."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

LabelledRegistry = tuple[Mapping[str, str], CollectorRegistry]


class CombinedCollector(Collector):
    """Merges registries, and adds each one's labels to its samples. Process metrics are left to the host."""

    def __init__(self, list_registries: Callable[[], Iterable[LabelledRegistry]]) -> None:
        self._list_registries = list_registries

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for labels, registry in self._list_registries():
            for family in registry.collect():
                if not family.name.startswith("process_"):
                    merged = families.setdefault(
                        family.name, Metric(family.name, family.documentation, family.type)
                    )
                    merged.samples += [
                        sample._replace(labels={**labels, **sample.labels}) for sample in family.samples
                    ]
        return families.values()
