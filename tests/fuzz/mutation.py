"""Structure-aware mutation. Checksums are repaired, since they would reject almost every mutant."""

import json
import math
import random
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import msgpack

_BOUNDARY_INTEGERS = [-1, 0, 1, 2, 3, 16_385, 2**31 - 1, 2**31, 2**62, 2**63 - 1, 2**64 - 1, -(2**63)]
_BOUNDARY_FLOATS = [0.5, 5e-324, 1e-160, 1e50, 1e100, 1e308, math.inf, math.nan]
_BOUNDARY_VALUES = [None, True, "", "\0", b"", *_BOUNDARY_INTEGERS, *_BOUNDARY_FLOATS]
_CODECS = ((json.loads, lambda value: json.dumps(value).encode()), (msgpack.unpackb, msgpack.packb))
_CODEC_ERRORS = (ValueError, TypeError, RecursionError)


class Mutator:
    """`mutate_raw` mutates bytes that have no structure; by default it replaces one byte."""

    def __init__(self, seed: int, mutate_raw: Callable[[bytes], bytes] | None = None) -> None:
        self._rng = random.Random(seed)
        self._mutate_raw = mutate_raw or self._replace_byte

    def mutate_bytes(self, data: bytes) -> bytes:
        """Change one value inside a JSON or msgpack document, or else the raw bytes."""
        for decode, encode in _CODECS if self._rng.random() < 0.9 else ():
            with suppress(*_CODEC_ERRORS):
                value = self._mutate_value(decode(data))
                _repair_manifests(value)
                return _repair_envelope(encode(value))
        return _repair_envelope(self._mutate_raw(data))

    def _mutate_value(self, value: object) -> object:
        rng = self._rng
        if isinstance(value, dict | list) and value and rng.random() < 0.95:
            keys = list(value) if isinstance(value, dict) else range(len(value))
            # Larger values have more decoding behind them.
            (key,) = rng.choices(keys, [len(repr(value[key])) ** 0.5 for key in keys])
            if rng.random() < 0.05:
                del value[key]
            else:
                value[key] = self._mutate_value(value[key])
            return value
        if isinstance(value, bytes) and value and rng.random() < 0.95:
            return self.mutate_bytes(value)
        return rng.choice([*_BOUNDARY_VALUES, [], [[]], {}])

    def _replace_byte(self, data: bytes) -> bytes:
        index = self._rng.randrange(len(data))
        return data[:index] + self._rng.randbytes(1) + data[index + 1 :]


def _repair_envelope(data: bytes) -> bytes:
    """Recompute the CRC-32 that ends a stored envelope."""
    is_envelope = b"\xa6format" in data[:10] and data[-11:-4] == b"crc32\xc4\x04"
    return data[:-4] + zlib.crc32(data[:-4]).to_bytes(4) if is_envelope else data


def _repair_manifests(records: object) -> None:
    """Recompute the manifests' checksums, if `records` are the [key, value] pairs of a compacted topic."""
    checksums = Counter()
    for record in records if isinstance(records, list) else ():
        with suppress(*_CODEC_ERRORS, LookupError):
            key, value = record
            first, *rest = msgpack.unpackb(key)
            partition = first if len(rest) == 3 else None
            if all(item is None for item in rest):
                record[1] = _repair_envelope(
                    msgpack.packb(msgpack.unpackb(value) | {"checksum": checksums[partition]})
                )
            else:
                checksums[partition] += zlib.crc32(value, zlib.crc32(key))
