"""Sales records with unique ids and prices, in three clusters of different sizes."""

import numpy as np

START = 1_704_067_200  # 2024-01-01
CENTERS = np.array([[100.0, 5.0], [400.0, 60.0], [900.0, 20.0]])
CITIES = ("Oslo", "Rome", "Ulaanbaatar")


def generate_sales(count, first=0, start=START, step=1.0):
    """Return `count` records with ids from `first`, `step` seconds apart from `start`."""
    rng = np.random.default_rng(first)
    points = CENTERS[rng.choice(3, count, p=[0.6, 0.3, 0.1])] + rng.normal(size=(count, 2)) * [20, 2]
    return [
        {
            "id": f"sale-{first + index:07}",
            "at": start + index * step,
            "price": price,
            "mass": mass,
            "city": CITIES[(first + index) % 3],
            "discount": float(index % 10),
        }
        for index, (price, mass) in enumerate(points.tolist())
    ]


def get_points(sales):
    return np.array([[sale["price"], sale["mass"]] for sale in sales])
