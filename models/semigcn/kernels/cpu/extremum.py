"""Numba kernels for the maximum or minimum of weighted neighbor features and for its gradients, and their launchers.

A minimum is the negated maximum of the negated messages. Indices are cast to ``uint64`` so that Numba emits no
wraparound code for negative ones.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from ..backend import Csr, Extrema
from .buffer_pool import allocate_tensor
from .comparisons import is_less_or_greater, is_unordered
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import EMPTY_FLOAT_2D, count_cache_lines_per_row, to_array
from .overlapping_tiles import choose_tightest_num_lanes, prefetch_tile, should_prefetch
from .parallel import parallel_for
from .simd import arange, load, reduce_sum, store, where, zero_where, zeros
from .spmm_kernel import PREFETCH_DISTANCE, find_first_row

WORK_PER_CACHE_LINE = 2  # the cost of one entry of these kernels, relative to one of SpMM


@cache
def build_extremum_kernel(num_lanes: int, count_ties: bool) -> Callable[..., None]:
    """Build a kernel that reduces tiles of ``num_lanes`` channels.

    ``sign`` is 1 for a maximum and -1 for a minimum. ``tie_counts`` is empty unless ``count_ties``.
    """

    @jit_kernel(num_lanes, count_ties)
    def extremum_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        x: np.ndarray,
        sign: float,
        use_prefetch: bool,
        out: np.ndarray,
        tie_counts: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_channels = x.shape[1]
        zero = zeros(x, num_lanes)
        one = zero + 1
        value_sign = x.dtype.type(sign)
        first_row = find_first_row(indptr, task_index, num_tasks)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for row in range(first_row, end_row):
            start = np.int64(indptr[uint64(row)])
            end = np.int64(indptr[uint64(row + 1)])
            for tile_start in range(0, num_channels, num_lanes):
                channel = min(tile_start, num_channels - num_lanes)
                maximum = zero - np.inf
                tie_count = zero
                nans = zero
                for entry in range(start, end):
                    if use_prefetch:
                        prefetch_column = indices[uint64(min(entry + PREFETCH_DISTANCE, len(indices) - 1))]
                        prefetch_tile(x, prefetch_column, channel, num_lanes)
                    source = load(x, indices[uint64(entry)] * num_channels + channel, num_lanes, num_lanes)
                    message = source * (values[uint64(entry)] * value_sign)
                    # Each comparison has one use. With AVX2, LLVM packs and unpacks a mask that has several.
                    previous = maximum
                    maximum = where(message > previous, message, previous)
                    if count_ties:
                        tie_count = zero_where(maximum > previous, tie_count) + zero_where(message < maximum, one)
                    nans = where(is_unordered(message, message), message, nans)

                maximum = where(is_unordered(nans, nans), nans, maximum)
                extremum = maximum * value_sign if start < end else zero
                out_offset = row * num_channels + channel
                store(out, out_offset, num_lanes, extremum)
                if count_ties:
                    tie_count = tie_count + zero_where(is_less_or_greater(extremum, zero), one)
                    tie_count = where(is_unordered(extremum, extremum), extremum, tie_count)
                    store(tie_counts, out_offset, num_lanes, tie_count)

    return extremum_kernel


def spmm_extremum(csr: Csr, values: Tensor, x: Tensor, is_minimum: bool, count_ties: bool) -> Extrema:
    """Compute the maximum or minimum of ``A[i, j] * x[j]`` over the entries of each row ``i``."""
    indptr = csr.indptr.numpy()
    indices = csr.indices.numpy()
    x_array = to_array(x)
    num_rows = len(indptr) - 1
    num_channels = x_array.shape[1]
    out = allocate_tensor(x, num_rows, num_channels)
    tie_counts = allocate_tensor(x, num_rows, num_channels) if count_ties else None
    parallel_for(
        build_extremum_kernel(choose_tightest_num_lanes(num_channels, x_array.itemsize), count_ties),
        WORK_PER_CACHE_LINE * count_cache_lines_per_row(x) * (len(indices) + 2 * num_rows),
        indptr,
        indices,
        to_array(values),
        x_array,
        -1.0 if is_minimum else 1.0,
        should_prefetch(x_array),
        out.numpy(),
        EMPTY_FLOAT_2D[x_array.itemsize] if tie_counts is None else tie_counts.numpy(),
    )
    return Extrema(out, tie_counts)


@cache
def build_extremum_backward_kernel(num_lanes: int, compute_grad_values: bool) -> Callable[..., None]:
    """Build a kernel that gathers, for each row of the transposed matrix, the gradients of the extrema that it attains.

    ``grad_per_tie`` is the gradient of the extrema divided by their tie counts. ``grad_values`` is zero or empty.
    """

    @jit_kernel(num_lanes, compute_grad_values)
    def extremum_backward_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        x: np.ndarray,
        extrema: np.ndarray,
        grad_per_tie: np.ndarray,
        use_prefetch: bool,
        grad_x: np.ndarray,
        grad_values: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_channels = x.shape[1]
        first_row = find_first_row(indptr, task_index, num_tasks)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for row in range(first_row, end_row):
            start = np.int64(indptr[uint64(row)])
            end = np.int64(indptr[uint64(row + 1)])
            for tile_start in range(0, num_channels, num_lanes):
                channel = min(tile_start, num_channels - num_lanes)
                is_repeated = arange(num_lanes) < tile_start - channel  # the previous tile has these channels
                source = load(x, row * num_channels + channel, num_lanes, num_lanes)
                grad_source = zeros(x, num_lanes)
                for entry in range(start, end):
                    if use_prefetch:
                        prefetch_column = indices[uint64(min(entry + PREFETCH_DISTANCE, len(indices) - 1))]
                        prefetch_tile(extrema, prefetch_column, channel, num_lanes)
                        prefetch_tile(grad_per_tie, prefetch_column, channel, num_lanes)
                    offset = indices[uint64(entry)] * num_channels + channel
                    value = values[uint64(entry)]
                    is_unselected = is_less_or_greater(source * value, load(extrema, offset, num_lanes, num_lanes))
                    grad_message = zero_where(is_unselected, load(grad_per_tie, offset, num_lanes, num_lanes))
                    grad_source = grad_source + grad_message * value
                    if compute_grad_values:
                        grad_values[uint64(entry)] += reduce_sum(zero_where(is_repeated, grad_message * source))
                store(grad_x, row * num_channels + channel, num_lanes, grad_source)

    return extremum_backward_kernel


def spmm_extremum_backward(
    transposed_csr: Csr,
    transposed_values: Tensor,
    x: Tensor,
    extrema: Extrema,
    grad_out: Tensor,
    compute_grad_values: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the gradients of :func:`spmm_extremum` for ``x`` and, optionally, for ``transposed_values``."""
    assert extrema.tie_counts is not None
    indices = transposed_csr.indices.numpy()
    x_array = to_array(x)
    extrema_array = to_array(extrema.out)
    num_rows, num_channels = x_array.shape
    grad_per_tie = torch.div(grad_out, extrema.tie_counts, out=allocate_tensor(x, *grad_out.shape)).numpy()
    grad_x = allocate_tensor(x, num_rows, num_channels)
    grad_values = x.new_zeros(len(indices) if compute_grad_values else 0)
    parallel_for(
        build_extremum_backward_kernel(choose_tightest_num_lanes(num_channels, x_array.itemsize), compute_grad_values),
        WORK_PER_CACHE_LINE * count_cache_lines_per_row(x) * (len(indices) + 2 * num_rows),
        transposed_csr.indptr.numpy(),
        indices,
        to_array(transposed_values),
        x_array,
        extrema_array,
        grad_per_tie,
        should_prefetch(extrema_array, grad_per_tie),
        grad_x.numpy(),
        grad_values.numpy(),
    )
    return grad_x, grad_values if compute_grad_values else None
