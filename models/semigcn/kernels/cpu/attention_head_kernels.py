"""Numba kernels for SDDMM and SpMM with several heads, whose vectors cover the channels of one head.

A kernel is compiled for each ``RowTiling`` of a head. A sum over entries accumulates a row tile. A sum over channels
must not count one twice, so it takes adjacent vectors and masks the last.

:class:`~semigcn.kernels.attention_stages.AttentionStages` documents the operations. An unused array is empty.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from .attention_entry_kernels import get_entry, get_task_range
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .row_tile import RowTiling, load_tile, multiply_add, store_tile, zero_tile
from .simd import DEFAULT_LANES, load, prefetch, reduce_sum, store
from .spmm_kernel import PREFETCH_DISTANCE, find_first_row

NARROW_LANES = 8  # the vector of the heads up to this width, and of the kernels that are not specialized
# Prefetching the rows of a 3 MB operand saved 45% of the time of SDDMM, and for 0.6 MB it added 40% to SpMM.
MAX_UNPREFETCHED_BYTES = 2**20


@register_jitable(forceinline=True)
def should_prefetch(gathered: np.ndarray) -> bool:
    """Return whether the array whose rows a kernel gathers is too large for a core's own cache."""
    return gathered.size * gathered.itemsize > MAX_UNPREFETCHED_BYTES


@register_jitable(forceinline=True)
def store_head_tile(out: np.ndarray, offset: int, width: int, tile: Any, tile_size: int, end_offset: int) -> None:
    """Store a tile of ``width`` channels. The caller must write the elements that follow, up to ``end_offset``, later.

    A tile of one vector may then overwrite them, which is faster than a masked store.
    """
    store_tile(out, offset, tile_size if len(tile) == 1 and offset + tile_size <= end_offset else width, tile)


@register_jitable(forceinline=True)
def prefetch_row(x: np.ndarray, indices: np.ndarray, offset: int) -> None:
    """Prefetch the row of ``x`` that the entry ``PREFETCH_DISTANCE`` after ``offset`` gathers."""
    width = x.shape[1]
    row_start = indices[uint64(min(offset + PREFETCH_DISTANCE, len(indices) - 1))] * width
    for channel in range(0, width, DEFAULT_LANES):
        prefetch(x, row_start + channel, DEFAULT_LANES)
    prefetch(x, row_start + width - 1, 1)


@cache
def build_head_dots_kernel(tiling: RowTiling) -> Callable[..., None]:
    """Build the kernel that writes, or adds, ``left[rows] · right[columns]`` for each head to ``out``."""
    num_lanes, num_vectors, has_single_tile, _ = tiling
    tile_size = num_lanes * num_vectors

    @jit_kernel(*tiling)
    def head_dots_kernel(
        rows: np.ndarray,
        columns: np.ndarray,
        left: np.ndarray,
        right: np.ndarray,
        accumulate: bool,
        out: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_heads = out.shape[1]
        width = left.shape[1]
        num_channels = width // num_heads
        head_stride = num_channels if right.shape[1] == width else 0
        last_channel = tile_size - num_lanes if has_single_tile else (num_channels - 1) // num_lanes * num_lanes
        num_active = num_channels - last_channel
        use_prefetch = should_prefetch(right)
        for entry in get_task_range(len(rows), task_index, num_tasks):
            if use_prefetch:
                prefetch_row(right, columns, entry)
            left_offset = rows[uint64(entry)] * width
            right_offset = columns[uint64(entry)] * right.shape[1]
            for head in range(num_heads):
                total = load(left, left_offset + last_channel, num_active, num_lanes)
                total = total * load(right, right_offset + last_channel, num_active, num_lanes)
                for channel in range(0, last_channel, num_lanes):
                    left_vector = load(left, left_offset + channel, num_lanes, num_lanes)
                    total = total + left_vector * load(right, right_offset + channel, num_lanes, num_lanes)
                dot = reduce_sum(total)
                out[uint64(entry), uint64(head)] = dot + out[uint64(entry), uint64(head)] if accumulate else dot
                left_offset += num_channels
                right_offset += head_stride

    return head_dots_kernel


@cache
def build_aggregate_heads_kernel(tiling: RowTiling) -> Callable[..., None]:
    """Build the kernel that sums the rows of ``x`` in each group, with a weight for each entry and head."""
    num_lanes, num_vectors, has_single_tile, _ = tiling
    tile_size = num_lanes * num_vectors

    @jit_kernel(*tiling)
    def aggregate_heads_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        entry_index: np.ndarray,
        weights: np.ndarray,
        x: np.ndarray,
        bias: np.ndarray,
        out: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_heads = weights.shape[1]
        width = out.shape[1]
        x_width = x.shape[1]
        num_channels = width // num_heads
        head_stride = num_channels if x_width == width else 0
        tile_width = num_channels if has_single_tile else tile_size
        use_prefetch = should_prefetch(x)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for row in range(find_first_row(indptr, task_index, num_tasks), end_row):
            start = np.int64(indptr[uint64(row)])
            end = np.int64(indptr[uint64(row + 1)])
            for head in range(num_heads):
                for tile_start in range(0, tile_size if has_single_tile else num_channels, tile_size):
                    channel = 0 if has_single_tile else min(tile_start, num_channels - tile_size)
                    x_offset = head * head_stride + channel
                    tile_offset = head * num_channels + channel
                    total = zero_tile(out, num_lanes, num_vectors)
                    for offset in range(start, end):
                        if use_prefetch:
                            later_offset = min(offset + PREFETCH_DISTANCE, len(indices) - 1)
                            later_start = indices[uint64(later_offset)] * x_width + x_offset
                            prefetch(x, later_start, tile_size)
                            prefetch(x, later_start + tile_width - 1, 1)
                            prefetch(weights, get_entry(entry_index, later_offset) * num_heads + head, 1)
                        message = load_tile(x, indices[uint64(offset)] * x_width + x_offset, tile_width, total)
                        weight = weights[uint64(get_entry(entry_index, offset)), uint64(head)]
                        total = multiply_add(weight, message, total)
                    if len(bias):
                        total = multiply_add(1, load_tile(bias, tile_offset, tile_width, total), total)
                    store_head_tile(out, row * width + tile_offset, tile_width, total, tile_size, end_row * width)

    return aggregate_heads_kernel


@jit_kernel()
def head_sums_kernel(
    rows: np.ndarray,
    edge_ids: np.ndarray,
    weights: np.ndarray,
    left: np.ndarray,
    out: np.ndarray,
    task_index: int,
    num_tasks: int,
) -> None:
    """Add the weighted sum of the heads of ``left[rows]`` to ``out[edge_ids]``."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    num_heads = weights.shape[1]
    num_channels = out.shape[1]
    for entry in get_task_range(len(rows), task_index, num_tasks):
        prefetch_row(out, edge_ids, entry)
        for channel in range(0, num_channels, NARROW_LANES):
            num_active = min(NARROW_LANES, num_channels - channel)
            left_offset = rows[uint64(entry)] * left.shape[1] + channel
            out_offset = edge_ids[uint64(entry)] * num_channels + channel
            total = load(out, out_offset, num_active, NARROW_LANES)
            for head in range(num_heads):
                left_vector = load(left, left_offset + head * num_channels, num_active, NARROW_LANES)
                total = total + weights[uint64(entry), uint64(head)] * left_vector
            store(out, out_offset, num_active, total)
