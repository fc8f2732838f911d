"""A small weighted sample of an endless stream of points, and clustering answers from it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_coreset.errors import CoresetError, CorruptData, InvalidInput, NewerFormat

if TYPE_CHECKING:
    from stream_coreset.estimator import CoresetKMeans as CoresetKMeans
    from stream_coreset.geometry.compact_rows import PackedBits
    from stream_coreset.geometry.items import Graph, Precomputed
    from stream_coreset.parallel import set_default_threads
    from stream_coreset.storage.summary import dumps, loads
    from stream_coreset.summary.build import build_coreset
    from stream_coreset.summary.change_requests import convert_stream
    from stream_coreset.summary.coreset import Coreset
    from stream_coreset.summary.detection.alert_types import Alert, Alerts
    from stream_coreset.summary.detection.alerts import compute_alerts
    from stream_coreset.summary.detection.detector import Detector
    from stream_coreset.summary.drift.comparison import Change, Comparison, compare
    from stream_coreset.summary.erasure.streams import ErasureResult
    from stream_coreset.summary.groups import GroupedStream
    from stream_coreset.summary.profile_types import ClusterProfiles
    from stream_coreset.summary.results import CostEstimate, Curve, Estimate, Exemplars
    from stream_coreset.summary.solution import Solution
    from stream_coreset.summary.stream import CoresetStream

__all__ = [
    "Alert",
    "Alerts",
    "Change",
    "ClusterProfiles",
    "Comparison",
    "Coreset",
    "CoresetError",
    "CoresetStream",
    "CorruptData",
    "CostEstimate",
    "Curve",
    "Detector",
    "ErasureResult",
    "Estimate",
    "Exemplars",
    "Graph",
    "GroupedStream",
    "InvalidInput",
    "NewerFormat",
    "PackedBits",
    "Precomputed",
    "Solution",
    "build_coreset",
    "compare",
    "compute_alerts",
    "convert_stream",
    "dumps",
    "loads",
    "set_default_threads",
]

# Loaded on first use, so that the command's --help does not wait for numba.
_MODULE_BY_NAME = {
    "Alert": "summary.detection.alert_types",
    "Alerts": "summary.detection.alert_types",
    "compute_alerts": "summary.detection.alerts",
    "Detector": "summary.detection.detector",
    "Coreset": "summary.coreset",
    "CoresetKMeans": "estimator",  # not in __all__, since it needs scikit-learn
    "CoresetStream": "summary.stream",
    "CostEstimate": "summary.results",
    "Graph": "geometry.items",
    "PackedBits": "geometry.compact_rows",
    "set_default_threads": "parallel",
    "Precomputed": "geometry.items",
    "Solution": "summary.solution",
    "Change": "summary.drift.comparison",
    "Comparison": "summary.drift.comparison",
    "ClusterProfiles": "summary.profile_types",
    "Estimate": "summary.results",
    "ErasureResult": "summary.erasure.streams",
    "Curve": "summary.results",
    "Exemplars": "summary.results",
    "GroupedStream": "summary.groups",
    "compare": "summary.drift.comparison",
    "build_coreset": "summary.build",
    "convert_stream": "summary.change_requests",
    "dumps": "storage.summary",
    "loads": "storage.summary",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
