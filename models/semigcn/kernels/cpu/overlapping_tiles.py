"""Cover a row of channels with full SIMD tiles, of which the last may overlap its predecessor.

A kernel whose result for a channel does not depend on the tile writes the shared channels twice. It needs no masked
loads or stores, which are slow with AVX2 and would take registers.
"""

from functools import cache

import numpy as np
from numba.extending import register_jitable

from .operands import CACHE_LINE_BYTES, HAS_AVX512
from .simd import DEFAULT_LANES, prefetch
from .sparse import MAX_CACHED_BYTES

MAX_TILE_BYTES = (4 if HAS_AVX512 else 2) * CACHE_LINE_BYTES  # four registers for each accumulator


@cache
def choose_num_lanes(num_channels: int, itemsize: int) -> int:
    """Return the width of a tile: the largest power of two that fits in a row and in ``MAX_TILE_BYTES``."""
    max_lanes = max(1, min(num_channels, MAX_TILE_BYTES // itemsize))
    return 1 << (max_lanes.bit_length() - 1)


@cache
def choose_tightest_num_lanes(num_channels: int, itemsize: int) -> int:
    """Return :func:`choose_num_lanes`, or half of it if those tiles fill cache lines and overlap less.

    This is for a kernel that is bound by its arithmetic, which it repeats for the shared channels.
    """
    num_lanes = choose_num_lanes(num_channels, itemsize)
    half_lanes = num_lanes // 2
    if half_lanes * itemsize >= CACHE_LINE_BYTES and 0 < num_channels % num_lanes <= half_lanes:
        return half_lanes
    return num_lanes


@register_jitable(forceinline=True)
def prefetch_tile(array: np.ndarray, row: int, channel: int, num_lanes: int) -> None:
    """Prefetch the cache lines of one tile of a matrix. LLVM unrolls the loop for a constant ``num_lanes``."""
    offset = row * array.shape[1] + channel
    for lane in range(0, num_lanes, DEFAULT_LANES):
        prefetch(array, offset + lane, DEFAULT_LANES)
    prefetch(array, offset + num_lanes - 1, 1)


def should_prefetch(*gathered_arrays: np.ndarray) -> bool:
    """Return whether the arrays whose rows a kernel gathers are too large for the cache."""
    return sum(array.nbytes for array in gathered_arrays) > MAX_CACHED_BYTES
