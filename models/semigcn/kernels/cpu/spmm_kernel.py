"""The Numba kernel for SpMM on CSR matrices.

Each output element is written by one task, so there are no atomic operations and the results are deterministic.
Indices are cast to ``uint64`` so that Numba emits no wraparound code for negative ones.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from ..dropout import DropoutTarget, derive_key, hash_int32
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .row_tile import RowTiling, load_tile, multiply_add, relu_tile, store_tile, zero_tile
from .simd import DEFAULT_LANES, arange, hide_from_optimizer, load, prefetch, store, zero_where, zeros

PREFETCH_DISTANCE = 32  # in entries; a distance of 12 was up to 25% slower
# A narrower tile is bound by the latency of the additions: four accumulators took 0.6 of the time on Pubmed.
MIN_VECTORS_FOR_ONE_ACCUMULATOR = 3


@register_jitable
def find_first_row(indptr: np.ndarray, task_index: int, num_tasks: int) -> int:
    """Find the first row of a task by binary search, so that all tasks have the same cost ``nnz + 2 * num_rows``."""
    low = 0
    high = len(indptr) - 1
    preceding_cost = (indptr[high] + 2 * high) * task_index // num_tasks
    while low < high:
        middle = (low + high) // 2
        if indptr[middle] + 2 * middle < preceding_cost:
            low = middle + 1
        else:
            high = middle
    return low


@cache
def _build_tile_dropout(num_lanes: int, num_vectors: int) -> Callable[..., Any]:
    """Build a function that applies dropout to a row tile. Recursion on the vectors unrolls the loop over them."""
    if num_vectors == 1:

        def drop_last_vector(tile: Any, counter: int, width: int, keys: Any, threshold: int, scale: float) -> Any:
            counters = arange(num_lanes) + (counter + width - num_lanes)
            return (zero_where(hash_int32(counters, keys[0], keys[1]) < threshold, tile[0] * scale),)

        return register_jitable(forceinline=True)(drop_last_vector)

    drop_one_vector = _build_tile_dropout(num_lanes, 1)
    drop_other_vectors = _build_tile_dropout(num_lanes, num_vectors - 1)

    def drop_tile(tile: Any, counter: int, width: int, keys: Any, threshold: int, scale: float) -> Any:
        first = drop_one_vector(tile[:1], counter, num_lanes, keys, threshold, scale)
        return first + drop_other_vectors(tile[1:], counter + num_lanes, width - num_lanes, keys, threshold, scale)

    return register_jitable(forceinline=True)(drop_tile)


@cache
def build_spmm_kernel(
    dropout_target: int, tiling: RowTiling, use_prefetch: bool, padded_width: int
) -> Callable[..., None]:
    """Build an SpMM kernel that is specialized for the arguments, which become compile-time constants.

    The kernel accumulates one tile of an output row in registers, and applies dropout, residual, bias and ReLU before
    it stores the tile. A matrix with split rows takes two calls. The first gets ``segment_bounds``, and writes one row
    for each segment. The second gets that output as ``segment_sums``, with ``segment_ptr``. An unused array is empty.

    Args:
        dropout_target: A ``DropoutTarget``, or 0 for no dropout. For ``VALUES``, the kernel uses ``masked_values`` as
            a workspace of shape ``[nnz]``.
        tiling: How the tiles cover a row.
        use_prefetch: Whether to prefetch the rows of ``x``, because it does not fit in the cache.
        padded_width: The width of ``x`` if it is a result of ``pad_rows``, and otherwise 0.
    """
    drop_values = dropout_target == DropoutTarget.VALUES
    drop_input = dropout_target == DropoutTarget.INPUT
    drop_output = dropout_target == DropoutTarget.OUTPUT
    num_lanes, num_vectors, has_single_tile, is_exact = tiling
    tile_lanes = num_lanes * num_vectors
    is_aligned = padded_width > 0 or (is_exact and tile_lanes % DEFAULT_LANES == 0)  # no row has an extra cache line
    hash_lanes = DEFAULT_LANES if drop_values else num_lanes
    drop_tile = _build_tile_dropout(num_lanes, num_vectors)
    use_four_accumulators = num_vectors < MIN_VECTORS_FOR_ONE_ACCUMULATOR and not use_prefetch and not drop_input

    @jit_kernel(dropout_target, *tiling, use_prefetch, padded_width)
    def spmm_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        x: np.ndarray,
        residual: np.ndarray,
        residual_weight: float,
        sum_weight: float,
        bias: np.ndarray,
        out: np.ndarray,
        relu: bool,
        segment_bounds: np.ndarray,
        segment_ptr: np.ndarray,
        segment_sums: np.ndarray,
        rng_offsets: np.ndarray,
        masked_values: np.ndarray,
        seeds: np.ndarray,
        steps: np.ndarray,
        layer: int,
        threshold: int,
        scale: float,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_runs, num_rows = out.shape[:2]
        num_channels = tile_lanes if is_exact else out.shape[2]
        x_stride = padded_width if padded_width else num_channels
        width = num_channels if has_single_tile else tile_lanes
        num_tiles = 1 if has_single_tile else (num_channels + tile_lanes - 1) // tile_lanes
        zero = zero_tile(x, num_lanes, num_vectors)
        weights = masked_values if drop_values else values
        if segment_bounds.size:
            row_starts = segment_bounds[0]
            row_ends = segment_bounds[1]
            first_row = num_rows * task_index // num_tasks
            end_row = num_rows * (task_index + 1) // num_tasks
        else:
            row_starts = indptr
            row_ends = indptr[1:]
            first_row = find_first_row(indptr, task_index, num_tasks)
            end_row = find_first_row(indptr, task_index + 1, num_tasks)

        for run in range(num_runs if first_row < end_row and num_channels else 0):
            x_offset = run * x.shape[1] * x_stride if len(x) > 1 else 0
            bias_offset = run * num_channels if len(bias) > 1 else 0
            if dropout_target:
                seed = zeros(rng_offsets, hash_lanes) + seeds[run]  # broadcast to an int32 vector
                step = zeros(rng_offsets, hash_lanes) + steps[run]
                keys = derive_key(seed, step, layer)
            if drop_values:
                end_entry = row_ends[end_row - 1]
                for offset in range(row_starts[first_row], end_entry, hash_lanes):
                    num_active = min(hash_lanes, end_entry - offset)
                    hashes = hash_int32(load(rng_offsets, offset, num_active, hash_lanes), keys[0], keys[1])
                    scaled_values = load(values, offset, num_active, hash_lanes) * scale
                    store(masked_values, offset, num_active, zero_where(hashes < threshold, scaled_values))

            for row in range(first_row, end_row):
                start = np.int64(row_starts[uint64(row)])
                end = np.int64(row_ends[uint64(row)])
                for tile_index in range(num_tiles):
                    channel = 0 if has_single_tile else min(tile_index * tile_lanes, num_channels - tile_lanes)
                    tile_offset = x_offset + channel
                    row_sum = zero
                    entry = start

                    if len(segment_ptr):
                        for segment in range(segment_ptr[uint64(row)], segment_ptr[uint64(row + 1)]):
                            offset = (run * segment_sums.shape[1] + segment) * num_channels + channel
                            row_sum = multiply_add(1.0, load_tile(segment_sums, offset, width, zero), row_sum)
                            entry = end  # the segments cover all the entries of a split row

                    if use_four_accumulators:
                        sum1 = sum2 = sum3 = zero
                        while entry + 4 <= end:
                            entry0 = uint64(entry)
                            entry1 = uint64(entry + 1)
                            entry2 = uint64(entry + 2)
                            entry3 = uint64(entry + 3)
                            message0 = load_tile(x, tile_offset + indices[entry0] * x_stride, width, zero)
                            message1 = load_tile(x, tile_offset + indices[entry1] * x_stride, width, zero)
                            message2 = load_tile(x, tile_offset + indices[entry2] * x_stride, width, zero)
                            message3 = load_tile(x, tile_offset + indices[entry3] * x_stride, width, zero)
                            row_sum = multiply_add(weights[entry0], message0, row_sum)
                            sum1 = multiply_add(weights[entry1], message1, sum1)
                            sum2 = multiply_add(weights[entry2], message2, sum2)
                            sum3 = multiply_add(weights[entry3], message3, sum3)
                            entry += 4
                        row_sum = multiply_add(1.0, multiply_add(1.0, row_sum, sum1), multiply_add(1.0, sum2, sum3))

                    while entry < end:
                        if use_prefetch:
                            prefetch_column = indices[uint64(min(entry + PREFETCH_DISTANCE, len(indices) - 1))]
                            prefetch_offset = tile_offset + prefetch_column * x_stride
                            prefetch(x, prefetch_offset, tile_lanes)
                            if not is_aligned:
                                prefetch(x, prefetch_offset + width - 1, 1)
                        column = indices[uint64(entry)]
                        message = load_tile(x, tile_offset + column * x_stride, width, zero)
                        if drop_input:
                            counter = rng_offsets[uint64(column)] + channel
                            message = drop_tile(message, counter, width, keys, threshold, scale)
                        row_sum = multiply_add(weights[uint64(entry)], message, row_sum)
                        entry = hide_from_optimizer(entry + 1)

                    if drop_output:
                        row_sum = drop_tile(row_sum, rng_offsets[uint64(row)] + channel, width, keys, threshold, scale)
                    out_offset = (run * num_rows + row) * num_channels + channel
                    if len(residual):
                        row_sum = multiply_add(sum_weight, row_sum, zero)
                        row_sum = multiply_add(residual_weight, load_tile(residual, out_offset, width, zero), row_sum)
                    if len(bias):
                        row_sum = multiply_add(1.0, load_tile(bias, bias_offset + channel, width, zero), row_sum)
                    if relu:
                        row_sum = relu_tile(row_sum)
                    store_tile(out, out_offset, width, row_sum)

    return spmm_kernel
