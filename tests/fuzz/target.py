"""A decoder as a function of bytes. It uses what it decoded, and may raise only `CoresetError`."""

import json
from collections.abc import Callable
from typing import NamedTuple


class FuzzTarget(NamedTuple):
    run: Callable[[bytes], None]
    build_seeds: Callable[[], list[bytes]]


def encode_json(value: object) -> bytes:
    return json.dumps(value).encode()
