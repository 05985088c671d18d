"""Numba kernels for fused attention.

A task alternates between two stages on small blocks of rows: :mod:`.attention_weights` computes the weights into
scratch arrays, and the kernels here aggregate with them in registers. The segments of a split row are aggregated
separately, and then merged as in an online softmax.

The forward pass saves only the softmax statistics. The backward pass recomputes the weights twice: on the matrix for
the gradient of ``alpha_dst``, and on its transpose for those of ``x`` and ``alpha_src``.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import uint64

from .attention_weights import (
    ALPHA_DST,
    BLOCK_SIZE,
    HEAD_LANES,
    ROW_SUM,
    SHIFT,
    collect_block,
    compute_numerators,
    drop_weights,
    expand_rows,
    hash_entries,
    recompute_coefficients,
)
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .simd import DEFAULT_LANES, load, prefetch, reduce_sum, store, zeros
from .sparse import MAX_CACHED_BYTES
from .spmm_kernel import PREFETCH_DISTANCE, find_first_row


@jit_kernel()
def list_task_ranges(
    indptr: np.ndarray, segment_ptr: np.ndarray, segments: np.ndarray, num_rows: int, task_index: int, num_tasks: int
) -> tuple[int, np.ndarray, int]:
    """List the ranges of entries that a task aggregates: its share of ``segments`` if there are any, or else of rows.

    The range of a split row is empty, and so is that of a segment beyond ``num_rows``.

    Returns:
        The output row of the first range; the start, end and row of each range, shape ``[3, num_ranges]``; and the
        number of entries that the scratch arrays must hold.
    """
    if segments.size:
        first = segments.shape[1] * task_index // num_tasks
        last = segments.shape[1] * (task_index + 1) // num_tasks
    else:
        first = find_first_row(indptr[: num_rows + 1], task_index, num_tasks)
        last = find_first_row(indptr[: num_rows + 1], task_index + 1, num_tasks)
    ranges = np.empty((3, last - first), np.int32)
    max_nnz = 0
    for index in range(first, last):
        if segments.size:
            start = segments[0, index]
            end = segments[1, index] if segments[2, index] < num_rows else start
            row = min(segments[2, index], num_rows - 1)
        else:
            start = indptr[index]
            end = start if len(segment_ptr) and segment_ptr[index] < segment_ptr[index + 1] else indptr[index + 1]
            row = index
        ranges[0, index - first] = start
        ranges[1, index - first] = end
        ranges[2, index - first] = row
        max_nnz = max(max_nnz, end - start)
    return first, ranges, BLOCK_SIZE + max_nnz + DEFAULT_LANES  # a vector store may end past the block


@cache
def build_attention_kernel(num_lanes: int, has_partial_tile: bool) -> Callable[..., None]:
    """Build the forward kernel for tiles of ``num_lanes`` channels, of which a head's last may be partial.

    With ``segments``, the kernel writes one row of ``out`` and ``statistics`` for each segment, and does not divide by
    the softmax denominator. An unused array is empty.
    """

    @jit_kernel(num_lanes, has_partial_tile)
    def attention_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        segment_ptr: np.ndarray,
        segments: np.ndarray,
        alpha_dst: np.ndarray,
        alpha_src: np.ndarray,
        negative_slope: float,
        x: np.ndarray,
        bias: np.ndarray,
        out: np.ndarray,
        statistics: np.ndarray,
        dst_ids: np.ndarray,
        src_ids: np.ndarray,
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
        num_dst, num_heads = alpha_dst.shape
        num_src, width = x.shape
        num_channels = width // num_heads
        use_prefetch = x.size * x.itemsize > MAX_CACHED_BYTES
        first_row, ranges, capacity = list_task_ranges(indptr, segment_ptr, segments, num_dst, task_index, num_tasks)
        offsets = np.empty(BLOCK_SIZE + 1, np.int32)
        columns = np.empty(capacity, np.int32)
        entry_rows = np.empty(capacity, np.int32)
        hashes = np.empty(capacity * HEAD_LANES, np.int32)
        scores = np.empty(capacity * HEAD_LANES, x.dtype)
        shifts = np.empty(BLOCK_SIZE * HEAD_LANES, x.dtype)
        numerators = np.empty(capacity * HEAD_LANES, x.dtype)
        weights = scores if len(seeds) else numerators

        first = 0
        while first < ranges.shape[1]:
            block_size = collect_block(ranges[0][first:], ranges[1][first:], indices, values, num_src, offsets, columns)
            rows = ranges[2][first : first + block_size]
            nnz = offsets[block_size]
            expand_rows(rows, offsets, entry_rows)
            dst = entry_rows[:nnz]
            for first_head in range(0, num_heads, HEAD_LANES):
                stride = min(HEAD_LANES, num_heads - first_head)
                compute_numerators(
                    offsets[: block_size + 1],
                    dst,
                    columns,
                    alpha_dst,
                    alpha_src,
                    negative_slope,
                    first_head,
                    scores,
                    shifts,
                    numerators,
                )
                if len(seeds):
                    hash_entries(
                        dst, columns, dst_ids, src_ids, seeds[0], steps[0], layer, num_heads, first_head, hashes
                    )
                    drop_weights(numerators, hashes, nnz * stride, threshold, scale, weights)

                for index in range(block_size):
                    start = np.int64(offsets[uint64(index)])
                    end = np.int64(offsets[uint64(index + 1)])
                    out_row = first_row + first + index
                    prefetch_shift = ranges[0, uint64(first + index)] - start + PREFETCH_DISTANCE
                    for lane in range(stride):
                        head = first_head + lane
                        row_sum = x.dtype.type(0)
                        for channel in range(0, num_channels, num_lanes):
                            num_active = min(num_lanes, num_channels - channel) if has_partial_tile else num_lanes
                            tile_offset = head * num_channels + channel
                            total = zeros(x, num_lanes)
                            row_sum = x.dtype.type(0)
                            for entry in range(start, end):
                                if use_prefetch:
                                    prefetch_column = indices[uint64(min(entry + prefetch_shift, len(indices) - 1))]
                                    prefetch(x, tile_offset + prefetch_column * width, num_lanes)
                                message = load(x, tile_offset + columns[uint64(entry)] * width, num_active, num_lanes)
                                total = total + weights[uint64(entry * stride + lane)] * message
                                row_sum += numerators[uint64(entry * stride + lane)]
                            if start < end and not segments.size:
                                total = total * (x.dtype.type(1) / row_sum)
                            if len(bias):
                                total = total + load(bias, tile_offset, num_active, num_lanes)
                            store(out, out_row * width + tile_offset, num_active, total)
                        if len(statistics):
                            row_alpha = alpha_dst[uint64(rows[uint64(index)]), uint64(head)]
                            shift = shifts[uint64(index * HEAD_LANES + lane)] if start < end else -np.inf
                            statistics[uint64(out_row), ALPHA_DST, uint64(head)] = row_alpha
                            statistics[uint64(out_row), SHIFT, uint64(head)] = shift
                            statistics[uint64(out_row), ROW_SUM, uint64(head)] = row_sum
            first += block_size

    return attention_kernel


@cache
def build_attention_backward_kernel(num_lanes: int, has_partial_tile: bool) -> Callable[..., None]:
    """Build the kernel of both passes of the backward computation, with tiles as in the forward kernel.

    On the matrix, ``own`` is ``grad_out`` and ``gathered`` is ``x``. On its transpose they are swapped, ``delta`` is
    not empty, and ``out`` gets the gradient of ``x``. The kernel sums the rows of ``gathered`` twice: weighted by the
    coefficients after dropout, and by those times LeakyReLU's derivative. ``terms``, of shape ``[3, num_rows,
    num_heads]``, gets the dot product of ``own`` with each sum, and then the sum of the corrections.
    """

    @jit_kernel(num_lanes, has_partial_tile)
    def attention_backward_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        segment_ptr: np.ndarray,
        segments: np.ndarray,
        statistics: np.ndarray,
        delta: np.ndarray,
        alpha_src: np.ndarray,
        negative_slope: float,
        own: np.ndarray,
        gathered: np.ndarray,
        out: np.ndarray,
        terms: np.ndarray,
        dst_ids: np.ndarray,
        src_ids: np.ndarray,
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
        is_transposed = out.size > 0
        num_heads = alpha_src.shape[1]
        num_rows, width = own.shape
        num_channels = width // num_heads
        use_prefetch = gathered.size * gathered.itemsize > MAX_CACHED_BYTES
        first_row, ranges, capacity = list_task_ranges(indptr, segment_ptr, segments, num_rows, task_index, num_tasks)
        offsets = np.empty(BLOCK_SIZE + 1, np.int32)
        columns = np.empty(capacity, np.int32)
        entry_rows = np.empty(capacity, np.int32)
        hashes = np.empty(capacity * HEAD_LANES, np.int32)
        row_sums = np.empty(capacity * HEAD_LANES, own.dtype)
        weights = np.empty(capacity * HEAD_LANES, own.dtype)
        slope_weights = np.empty(capacity * HEAD_LANES, own.dtype)
        corrections = np.empty(capacity * HEAD_LANES, own.dtype)

        first = 0
        while first < ranges.shape[1]:
            block_size = collect_block(
                ranges[0][first:], ranges[1][first:], indices, values, len(gathered), offsets, columns
            )
            rows = ranges[2][first : first + block_size]
            nnz = offsets[block_size]
            expand_rows(rows, offsets, entry_rows)
            dst = columns[:nnz] if is_transposed else entry_rows[:nnz]
            src = entry_rows if is_transposed else columns
            for first_head in range(0, num_heads, HEAD_LANES):
                stride = min(HEAD_LANES, num_heads - first_head)
                recompute_coefficients(
                    dst,
                    src,
                    statistics,
                    delta,
                    alpha_src,
                    negative_slope,
                    first_head,
                    row_sums,
                    weights,
                    slope_weights,
                    corrections,
                )
                if len(seeds):
                    hash_entries(dst, src, dst_ids, src_ids, seeds[0], steps[0], layer, num_heads, first_head, hashes)
                    drop_weights(weights, hashes, nnz * stride, threshold, scale, weights)
                    drop_weights(slope_weights, hashes, nnz * stride, threshold, scale, slope_weights)

                for index in range(block_size):
                    start = np.int64(offsets[uint64(index)])
                    end = np.int64(offsets[uint64(index + 1)])
                    out_row = first_row + first + index
                    prefetch_shift = ranges[0, uint64(first + index)] - start + PREFETCH_DISTANCE
                    for lane in range(stride):
                        head = first_head + lane
                        dot = slope_dot = correction = own.dtype.type(0)
                        for channel in range(0, num_channels, num_lanes):
                            num_active = min(num_lanes, num_channels - channel) if has_partial_tile else num_lanes
                            tile_offset = head * num_channels + channel
                            total = slope_total = zeros(own, num_lanes)
                            correction = own.dtype.type(0)
                            for entry in range(start, end):
                                if use_prefetch:
                                    prefetch_column = indices[uint64(min(entry + prefetch_shift, len(indices) - 1))]
                                    prefetch(gathered, tile_offset + prefetch_column * width, num_lanes)
                                column = columns[uint64(entry)]
                                message = load(gathered, tile_offset + column * width, num_active, num_lanes)
                                total = total + weights[uint64(entry * stride + lane)] * message
                                slope_total = slope_total + slope_weights[uint64(entry * stride + lane)] * message
                                correction += corrections[uint64(entry * stride + lane)]
                            own_tile = load(own, rows[uint64(index)] * width + tile_offset, num_active, num_lanes)
                            slope_dot += reduce_sum(own_tile * slope_total)
                            if is_transposed:
                                store(out, out_row * width + tile_offset, num_active, total)
                            else:
                                dot += reduce_sum(own_tile * total)
                        terms[0, uint64(out_row), uint64(head)] = dot
                        terms[1, uint64(out_row), uint64(head)] = slope_dot if start < end else 0
                        terms[2, uint64(out_row), uint64(head)] = correction
            first += block_size

    return attention_backward_kernel
