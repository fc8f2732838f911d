"""Stateless random numbers: SplitMix64 (Steele, Lea and Flood, 2014) of a key and a position."""

import numpy as np

from stream_coreset.geometry.jit import inner_kernel


@inner_kernel
def mix_bits(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inner_kernel
def draw_uniform(key: int, position: int) -> float:
    """Return a uniform number in (0, 1]."""
    bits = mix_bits(np.uint64(key) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15))
    return (np.int64(bits >> np.uint64(11)).item() + 1) / (1 << 53)
