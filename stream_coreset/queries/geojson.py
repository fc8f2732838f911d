"""Responses of a haversine stream as GeoJSON (RFC 7946), which puts longitude before latitude."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import asdict

from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import InvalidInput

GeoJsonFeature = dict[str, Any]


def require_geographic_metric(metric: str | None) -> None:
    if metric is None or not get_metric(metric).is_geographic:
        raise InvalidInput(f"GeoJSON needs latitudes and longitudes: the metric is {metric}, not haversine")


def build_feature_collection(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the centres, exemplars, outliers and points in a response's `fields` to features.

    The other fields stay as foreign members, so the collection has its coverage and is a valid `previous`.
    """
    members, features = dict(fields), []
    if "points" in members:
        rows = zip(
            members.pop("points").tolist(), members.pop("weights").tolist(), members.pop("ids"), strict=True
        )
        members.pop("records", None)
        features += [_build_feature(row, "point", id=row_id, weight=weight) for row, weight, row_id in rows]
    if "centers" in members:
        features += _build_center_features(members)
    if "clusters" in members:
        for cluster in members.pop("clusters"):
            if "centers" not in members:
                features.append(_build_feature(cluster.center.tolist(), "center", cluster=cluster.cluster))
            features += _build_row_features(cluster, "exemplar", cluster=cluster.cluster)
        features += _build_row_features(members.pop("outliers"), "outlier")
    for period in ("earlier", "later") if "changes" in members else ():
        for feature in _build_center_features(asdict(members[period])):
            cluster = feature["properties"]["cluster"]
            kinds = [change.kind for change in members["changes"] if change.id == cluster]
            feature["properties"] |= {"period": period, "changes": kinds}
            features.append(feature)
    return {"type": "FeatureCollection", "features": features, **members}


def _build_center_features(solution: Mapping[str, Any]) -> Iterator[GeoJsonFeature]:
    columns = (solution[name].tolist() for name in ("centers", "ids", "weights", "shares", "costs", "radii"))
    for center, cluster, weight, share, cost, radius in zip(*columns, strict=True):
        yield _build_feature(
            center, "center", cluster=cluster, weight=weight, share=share, cost=cost, radius=radius
        )


def _build_row_features(rows: Any, kind: str, **properties: object) -> Iterator[GeoJsonFeature]:
    for row, row_id, distance in zip(rows.rows.tolist(), rows.ids, rows.distances.tolist(), strict=True):
        yield _build_feature(row, kind, id=row_id, distance=distance, **properties)


def _build_feature(row: list[float], kind: str, **properties: object) -> GeoJsonFeature:
    latitude, longitude = row
    point = {"type": "Point", "coordinates": [math.remainder(longitude, 360), latitude]}
    return {"type": "Feature", "geometry": point, "properties": {"kind": kind, **properties}}
