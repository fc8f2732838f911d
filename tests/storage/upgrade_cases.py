"""The input of the streams in upgrade_samples/, which release 0.1.0 wrote from the first `STORED_COUNT` rows.

The samples depend on these values, so they must never change.
"""

import json

import numpy as np

START = 1_700_000_400
STORED_COUNT, TOTAL_COUNT = 600, 900
_JSON = {"format": "json", "dimensions": 2}
_TIMED = {"time_field": "at", "time_unit": "s", "id_field": "id", "fields": ("x", "car.y")}

# By name: the options of `Layout`, and those of `Settings`.
CASES = {
    "scaled": (
        _JSON
        | {
            "fields": ("x", "car.y"),
            "weight_field": "fare",
            "fill": {"x": 3.0},
            "where": {"kind": ("ride",)},
        },
        {"scale": [2, 50], "outliers": 0.05, "objective": "kmedian"},
    ),
    "decayed": (_JSON | _TIMED | {"group_by": "city"}, {"panes": "1m:2m,5m:10m", "half_life": "2m"}),
    "expiring": (_JSON | _TIMED | {"group_by": "trip"}, {"panes": "1m:2m", "all_time": False}),
    # 0.1.0 read the first field as the latitude, whatever its name.
    "geographic": (_JSON | {"fields": ("lon", "lat")}, {"metric": "haversine"}),
}


def generate_record(index: int) -> dict:
    return {
        "id": index,
        "at": START + index - (100 if index % 11 == 5 else 0),
        "x": float(index % 7),
        "car": {"y": float(index * 37 % 101)},
        "lon": float(index % 13),
        "lat": float(50 + index % 5),
        "fare": 1 + index % 3,
        "kind": "test" if index % 10 == 9 else "ride",
        "city": ["Oslo", 7][index % 2],
        "trip": f"trip {index // 100}",
    }


def encode_message(case: str, index: int) -> bytes:
    record = generate_record(index)
    if case == "scaled" and index % 8 == 0:
        del record["x"]
    return json.dumps(record).encode() if index % 50 != 49 else b"{"


def compute_expected_rows(case: str, count: int) -> dict[str, np.ndarray]:
    """Return the offsets, points, weights and times of the valid rows among the first `count`."""
    offsets = [
        index
        for index in range(count)
        if index % (10 if case == "scaled" else 50) != (9 if case == "scaled" else 49)
    ]
    records = list(map(generate_record, offsets))
    points = np.array(
        [[r["lon"], r["lat"]] if case == "geographic" else [r["x"], r["car"]["y"]] for r in records]
    )
    if case == "scaled":
        points[np.array(offsets) % 8 == 0, 0] = 3
    return {
        "offsets": np.array(offsets),
        "points": points,
        "weights": np.array([record["fare"] if case == "scaled" else 1.0 for record in records]),
        "times": np.array([record["at"] for record in records]),
    }
