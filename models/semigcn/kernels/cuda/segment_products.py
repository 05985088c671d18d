"""Triton kernels for a grouped matrix product and its weight gradient, and their launchers.

One launch covers all segments. The tile sizes are the usual ones for ``tl.dot``, and have not been tuned.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..backend import choose_tile_width
from ..matmul_segments import MatmulSegments
from .grid import TILE_NUMEL, ceil_div
from .launcher import BoundKernel

# The largest output tile is 64 × 64 in float32, and half as wide in float64. Every side of a `tl.dot` is at least 16.
BLOCK_ROWS = 64
MAX_BLOCK_BYTES = 256
MIN_BLOCK_SIZE = 16
# The weight gradient splits long segments until it has about this many programs, each with one tile of workspace.
TARGET_NUM_PROGRAMS = 1024
MIN_SPLIT_ROWS = 256


@triton.jit
def segment_matmul_kernel(
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    out_ptr: tl.tensor,
    IN_CHANNELS: tl.constexpr,
    OUT_CHANNELS: tl.constexpr,
    IS_RIGHT_TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
) -> None:
    """Multiply one tile of rows by one block of columns of its segment's matrix."""
    tile_bounds_ptr = bounds_ptr + 3 * tl.program_id(0).to(tl.int64)
    right_ptr += tl.load(tile_bounds_ptr).to(tl.int64) * (IN_CHANNELS * OUT_CHANNELS)
    rows = tl.load(tile_bounds_ptr + 1).to(tl.int64) + tl.arange(0, BLOCK_ROWS)[:, None]
    row_mask = rows < tl.load(tile_bounds_ptr + 2)
    columns = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[None, :]
    column_mask = columns < OUT_CHANNELS

    dtype: tl.constexpr = out_ptr.dtype.element_ty
    total = tl.zeros([BLOCK_ROWS, BLOCK_OUT], dtype)
    for first_channel in range(0, IN_CHANNELS, BLOCK_IN):
        channels = first_channel + tl.arange(0, BLOCK_IN)
        channel_mask = channels < IN_CHANNELS
        left = tl.load(left_ptr + rows * IN_CHANNELS + channels[None, :], row_mask & channel_mask[None, :], 0.0)
        if IS_RIGHT_TRANSPOSED:
            right_offsets = columns * IN_CHANNELS + channels[:, None]
        else:
            right_offsets = channels[:, None] * OUT_CHANNELS + columns
        right = tl.load(right_ptr + right_offsets, channel_mask[:, None] & column_mask, 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=dtype)
    tl.store(out_ptr + rows * OUT_CHANNELS + columns, total, row_mask & column_mask)


@triton.jit
def segment_outer_product_kernel(
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    out_ptr: tl.tensor,
    LEFT_CHANNELS: tl.constexpr,
    RIGHT_CHANNELS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_LEFT: tl.constexpr,
    BLOCK_RIGHT: tl.constexpr,
) -> None:
    """Write one block of ``left[rows].T @ right[rows]`` for one tile of rows; zeros if the tile is empty."""
    tile = tl.program_id(0).to(tl.int64)
    first_row = tl.load(bounds_ptr + 3 * tile + 1).to(tl.int64)
    end_row = tl.load(bounds_ptr + 3 * tile + 2).to(tl.int64)
    left_channels = tl.program_id(1) * BLOCK_LEFT + tl.arange(0, BLOCK_LEFT)[:, None]
    right_channels = tl.program_id(2) * BLOCK_RIGHT + tl.arange(0, BLOCK_RIGHT)[None, :]
    left_mask = left_channels < LEFT_CHANNELS
    right_mask = right_channels < RIGHT_CHANNELS

    dtype: tl.constexpr = out_ptr.dtype.element_ty
    total = tl.zeros([BLOCK_LEFT, BLOCK_RIGHT], dtype)
    while first_row < end_row:
        rows = first_row + tl.arange(0, BLOCK_ROWS)
        row_mask = rows < end_row
        left = tl.load(left_ptr + rows[None, :] * LEFT_CHANNELS + left_channels, row_mask[None, :] & left_mask, 0.0)
        right = tl.load(
            right_ptr + rows[:, None] * RIGHT_CHANNELS + right_channels, row_mask[:, None] & right_mask, 0.0
        )
        total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=dtype)
        first_row += BLOCK_ROWS
    offsets = (tile * LEFT_CHANNELS + left_channels) * RIGHT_CHANNELS + right_channels
    tl.store(out_ptr + offsets, total, left_mask & right_mask)


@triton.jit
def sum_segment_tiles_kernel(
    partial_sums_ptr: tl.tensor, tile_ptr: tl.tensor, out_ptr: tl.tensor, NUMEL: tl.constexpr, BLOCK_SIZE: tl.constexpr
) -> None:
    """Add one block of the matrices of one segment's tiles, in the order of the tiles."""
    segment = tl.program_id(0).to(tl.int64)
    index = tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = index < NUMEL
    tile = tl.load(tile_ptr + segment).to(tl.int64)
    end_tile = tl.load(tile_ptr + segment + 1).to(tl.int64)
    total = tl.zeros([BLOCK_SIZE], out_ptr.dtype.element_ty)
    while tile < end_tile:
        total += tl.load(partial_sums_ptr + tile * NUMEL + index, mask, 0.0)
        tile += 1
    tl.store(out_ptr + segment * NUMEL + index, total, mask)


def get_dot_precision(dtype: torch.dtype) -> str:
    """Return the ``input_precision`` of ``tl.dot`` that equals torch's setting for cuBLAS."""
    # `allow_tf32` and `set_float32_matmul_precision` also set this attribute, whereas reading them can raise.
    return "tf32" if dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


@cache
def _choose_block_size(num_channels: int, itemsize: int) -> int:
    """Return the side of an output tile along a dimension of ``num_channels`` elements of ``itemsize`` bytes."""
    return max(MIN_BLOCK_SIZE, choose_tile_width(num_channels, MAX_BLOCK_BYTES // itemsize))


@cache
def _bind_matmul_kernel(
    in_channels: int, out_channels: int, is_right_transposed: bool, precision: str, block_out: int
) -> BoundKernel:
    return BoundKernel(
        segment_matmul_kernel,
        IN_CHANNELS=in_channels,
        OUT_CHANNELS=out_channels,
        IS_RIGHT_TRANSPOSED=is_right_transposed,
        PRECISION=precision,
        BLOCK_ROWS=BLOCK_ROWS,
        BLOCK_IN=MIN_BLOCK_SIZE,
        BLOCK_OUT=block_out,
    )


@cache
def _bind_outer_product_kernel(
    left_channels: int, right_channels: int, precision: str, block_left: int, block_right: int
) -> BoundKernel:
    return BoundKernel(
        segment_outer_product_kernel,
        LEFT_CHANNELS=left_channels,
        RIGHT_CHANNELS=right_channels,
        PRECISION=precision,
        BLOCK_ROWS=MIN_BLOCK_SIZE,
        BLOCK_LEFT=block_left,
        BLOCK_RIGHT=block_right,
    )


@cache
def _bind_sum_kernel(numel: int) -> BoundKernel:
    return BoundKernel(sum_segment_tiles_kernel, NUMEL=numel, BLOCK_SIZE=TILE_NUMEL)


def segment_matmul(left: Tensor, right: Tensor, segments: MatmulSegments) -> Tensor:
    """Multiply segment ``s`` of the rows of ``left`` by ``right[s]``."""
    _, in_channels, out_channels = right.shape
    is_right_transposed = not right.is_contiguous() and right.mT.is_contiguous()
    if not is_right_transposed:
        right = right.contiguous()
    bounds = segments.get_tiles(BLOCK_ROWS, left.device).bounds
    out = left.new_empty(segments.num_rows, out_channels)
    block_out = _choose_block_size(out_channels, left.itemsize)
    precision = get_dot_precision(left.dtype)
    kernel = _bind_matmul_kernel(in_channels, out_channels, is_right_transposed, precision, block_out)
    kernel.launch((bounds.size(0), ceil_div(out_channels, block_out)), left.contiguous(), right, bounds, out)
    return out


def segment_outer_product(left: Tensor, right: Tensor, segments: MatmulSegments) -> Tensor:
    """Compute ``left[rows].T @ right[rows]`` for the rows of each segment."""
    num_segments = len(segments.sizes)
    left_channels = left.size(1)
    right_channels = right.size(1)
    block_left = _choose_block_size(left_channels, left.itemsize)
    block_right = _choose_block_size(right_channels, left.itemsize)
    num_left_blocks = ceil_div(left_channels, block_left)
    num_right_blocks = ceil_div(right_channels, block_right)
    max_tile_rows = max(MIN_SPLIT_ROWS, segments.num_rows * num_left_blocks * num_right_blocks // TARGET_NUM_PROGRAMS)
    bounds, tile_ptr = segments.get_tiles(max_tile_rows, left.device)
    num_tiles = bounds.size(0)

    partial_sums = left.new_empty(num_tiles, left_channels, right_channels)
    precision = get_dot_precision(left.dtype)
    kernel = _bind_outer_product_kernel(left_channels, right_channels, precision, block_left, block_right)
    grid = (num_tiles, num_left_blocks, num_right_blocks)
    kernel.launch(grid, left.contiguous(), right.contiguous(), bounds, partial_sums)
    if num_tiles == num_segments:  # no segment is split
        return partial_sums

    out = left.new_empty(num_segments, left_channels, right_channels)
    numel = left_channels * right_channels
    _bind_sum_kernel(numel).launch((num_segments, ceil_div(numel, TILE_NUMEL)), partial_sums, tile_ptr, out)
    return out
