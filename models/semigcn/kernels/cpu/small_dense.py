"""The dense operations that the small-graph kernels call from compiled code. Each runs on the caller's thread."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from ..._compat.numba_internals import register_without_reference_counts
from .gemm import transpose_dense_kernel
from .matmul_kernel import NARROW_BLOCK_ROWS, BlockShape, build_matmul_kernel
from .row_tile import REGISTER_BYTES
from .scatter import add_scaled_row
from .simd import DEFAULT_LANES, hide_from_optimizer, load, reduce_sum, store, zeros

# The rows that a weighted sum adds in one dependency chain. The processor overlaps the chains of adjacent vectors.
CHAIN_ROWS = 8


@cache
def build_multiply(itemsize: int) -> Callable[..., None]:
    """Build a function that calls the matrix product kernel on one thread. Two block shapes cover all widths."""
    num_lanes = REGISTER_BYTES // itemsize
    narrow_kernel = build_matmul_kernel(BlockShape(num_lanes, 1, NARROW_BLOCK_ROWS), False)
    wide_kernel = build_matmul_kernel(BlockShape(num_lanes, 2, NARROW_BLOCK_ROWS), False)

    def multiply(
        left: np.ndarray,
        is_left_transposed: bool,
        right: np.ndarray,
        bias: np.ndarray,
        relu: bool,
        accumulates: bool,
        out: np.ndarray,
    ) -> None:
        """Write ``left @ right + bias`` to ``out`` or, if ``accumulates``, add the product. ReLU comes last."""
        no_index = np.empty(0, np.int32)
        arguments = (
            left.reshape((1, *left.shape)),
            is_left_transposed,
            right.reshape((1, *right.shape)),
            bias,
            relu,
            out.reshape((1, 1, *out.shape)),
            no_index,  # left_index
            no_index,  # right_index
            np.arange(len(out), dtype=np.int32) if accumulates else no_index,  # out_index
            np.intp(0),
            np.intp(1),
        )
        if out.shape[1] <= num_lanes:
            narrow_kernel(*arguments)
        else:
            wide_kernel(*arguments)

    return register_jitable(multiply)


@register_jitable
def transpose_weight(weight: np.ndarray) -> np.ndarray:
    transposed = np.empty(weight.shape[::-1], weight.dtype)
    transpose_dense_kernel(weight.reshape((1, *weight.shape)), transposed.reshape(-1), np.intp(0), np.intp(1))
    return transposed


@register_jitable
def write_scaled(source: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Write ``scale * source`` to ``out``, or zeros if ``source`` is empty."""
    for offset in range(0, out.size, DEFAULT_LANES):
        num_active = min(DEFAULT_LANES, out.size - offset)
        tile = scale * load(source, offset, num_active, DEFAULT_LANES) if len(source) else zeros(out, DEFAULT_LANES)
        store(out, offset, num_active, tile)


@register_without_reference_counts
def dot_rows(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> float:
    """Return the dot product of a row of the matrix ``left`` and a row of ``right``, which is equally wide."""
    num_channels = left.shape[1]
    left_offset = left_row * num_channels
    right_offset = right_row * num_channels
    num_tail_channels = num_channels % DEFAULT_LANES
    tail_start = num_channels - num_tail_channels
    total = zeros(left, DEFAULT_LANES)
    channel = 0
    while channel < tail_start:
        left_tile = load(left, left_offset + channel, DEFAULT_LANES, DEFAULT_LANES)
        total = total + left_tile * load(right, right_offset + channel, DEFAULT_LANES, DEFAULT_LANES)
        channel = hide_from_optimizer(channel + DEFAULT_LANES)
    if num_tail_channels:
        left_tile = load(left, left_offset + tail_start, num_tail_channels, DEFAULT_LANES)
        total = total + left_tile * load(right, right_offset + tail_start, num_tail_channels, DEFAULT_LANES)
    return reduce_sum(total)


@register_jitable
def multiply_by_vector(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Write the dot product of each row of ``matrix`` with ``vector``, a matrix of one row, to ``out``."""
    for row in range(len(matrix)):
        out[row] = dot_rows(matrix, row, vector, 0)


@register_jitable
def sum_weighted_rows(weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return ``weights @ matrix`` as a matrix of one row."""
    num_rows, num_channels = matrix.shape
    total = np.zeros((1, num_channels), matrix.dtype)
    for chain_start in range(0, num_rows, CHAIN_ROWS):
        for channel in range(0, num_channels, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, num_channels - channel)
            chain_sum = zeros(matrix, DEFAULT_LANES)
            for row in range(chain_start, min(chain_start + CHAIN_ROWS, num_rows)):
                tile = load(matrix, row * num_channels + channel, num_active, DEFAULT_LANES)
                chain_sum = chain_sum + weights[uint64(row)] * tile
            store(total, channel, num_active, load(total, channel, num_active, DEFAULT_LANES) + chain_sum)
    return total


@register_jitable
def add_outer_product(weights: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Add ``weights[i]`` times ``vector``, a matrix of one row, to each row ``i`` of ``out``."""
    for row in range(len(out)):
        add_scaled_row(out, row, vector, 0, weights[row])
