"""Numba kernels for the sum of the messages ``relu(x[j] + edge_attr[e])`` and for its gradients, and their launchers.

No message is stored: the backward kernel recomputes its sign. Indices are cast to ``uint64`` so that Numba emits no
wraparound code for negative ones.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import uint64
from torch import Tensor

from ..backend import Csr, Residual
from .buffer_pool import allocate_tensor
from .comparisons import is_less_or_equal
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import EMPTY_FLOAT_2D, count_cache_lines_per_row, to_array
from .overlapping_tiles import choose_num_lanes, prefetch_tile, should_prefetch
from .parallel import parallel_for
from .simd import load, store, zero_where, zeros
from .sparse import to_residual_arguments
from .spmm_kernel import PREFETCH_DISTANCE, find_first_row

WORK_PER_CACHE_LINE = 2  # the cost of one entry of these kernels, relative to one of SpMM


@cache
def build_relu_messages_kernel(num_lanes: int) -> Callable[..., None]:
    """Build a kernel that sums tiles of ``num_lanes`` channels. An absent ``residual`` is empty."""

    @jit_kernel(num_lanes)
    def relu_messages_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        edge_ids: np.ndarray,
        x: np.ndarray,
        edge_attr: np.ndarray,
        residual: np.ndarray,
        residual_weight: float,
        sum_weight: float,
        use_prefetch: bool,
        out: np.ndarray,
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
                row_sum = zeros(x, num_lanes)
                for entry in range(start, end):
                    if use_prefetch:
                        prefetch_entry = uint64(min(entry + PREFETCH_DISTANCE, len(indices) - 1))
                        prefetch_tile(x, indices[prefetch_entry], channel, num_lanes)
                        prefetch_tile(edge_attr, edge_ids[prefetch_entry], channel, num_lanes)
                    source = load(x, indices[uint64(entry)] * num_channels + channel, num_lanes, num_lanes)
                    edge_offset = edge_ids[uint64(entry)] * num_channels + channel
                    message = source + load(edge_attr, edge_offset, num_lanes, num_lanes)
                    row_sum = row_sum + zero_where(message < 0, message)

                out_offset = row * num_channels + channel
                if len(residual):
                    row_sum = row_sum * sum_weight + load(residual, out_offset, num_lanes, num_lanes) * residual_weight
                store(out, out_offset, num_lanes, row_sum)

    return relu_messages_kernel


def sum_relu_messages(csr: Csr, edge_ids: Tensor, x: Tensor, edge_attr: Tensor, residual: Residual | None) -> Tensor:
    """Sum ``relu(x[j] + edge_attr[e])`` over the entries of each row, and add the residual."""
    indptr = csr.indptr.numpy()
    indices = csr.indices.numpy()
    x_array = to_array(x)
    edge_attr_array = to_array(edge_attr)
    num_rows = len(indptr) - 1
    num_channels = x_array.shape[1]
    out = allocate_tensor(x, num_rows, num_channels)
    parallel_for(
        build_relu_messages_kernel(choose_num_lanes(num_channels, x_array.itemsize)),
        WORK_PER_CACHE_LINE * count_cache_lines_per_row(x) * (len(indices) + 2 * num_rows),
        indptr,
        indices,
        edge_ids.numpy(),
        x_array,
        edge_attr_array,
        *to_residual_arguments(residual, x_array.itemsize),
        should_prefetch(x_array, edge_attr_array),
        out.numpy(),
    )
    return out


@cache
def build_relu_messages_backward_kernel(num_lanes: int) -> Callable[..., None]:
    """Build a kernel that gathers the gradients of each source's messages. An unused array is empty."""

    @jit_kernel(num_lanes)
    def relu_messages_backward_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        edge_ids: np.ndarray,
        x: np.ndarray,
        edge_attr: np.ndarray,
        grad_out: np.ndarray,
        residual: np.ndarray,
        residual_weight: float,
        sum_weight: float,
        use_prefetch: bool,
        grad_x: np.ndarray,
        grad_edge_attr: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_channels = x.shape[1]
        zero = zeros(x, num_lanes)
        first_row = find_first_row(indptr, task_index, num_tasks)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for row in range(first_row, end_row):
            start = np.int64(indptr[uint64(row)])
            end = np.int64(indptr[uint64(row + 1)])
            for tile_start in range(0, num_channels, num_lanes):
                channel = min(tile_start, num_channels - num_lanes)
                source_offset = row * num_channels + channel
                source = load(x, source_offset, num_lanes, num_lanes)
                row_sum = zero
                for entry in range(start, end):
                    if use_prefetch:
                        prefetch_entry = uint64(min(entry + PREFETCH_DISTANCE, len(indices) - 1))
                        prefetch_tile(grad_out, indices[prefetch_entry], channel, num_lanes)
                        prefetch_tile(edge_attr, edge_ids[prefetch_entry], channel, num_lanes)
                    edge_offset = edge_ids[uint64(entry)] * num_channels + channel
                    message = source + load(edge_attr, edge_offset, num_lanes, num_lanes)
                    grad_target = load(grad_out, indices[uint64(entry)] * num_channels + channel, num_lanes, num_lanes)
                    grad_message = zero_where(is_less_or_equal(message, zero), grad_target)
                    row_sum = row_sum + grad_message
                    if len(grad_edge_attr):
                        store(grad_edge_attr, edge_offset, num_lanes, grad_message)

                if len(residual):
                    residual_tile = load(residual, source_offset, num_lanes, num_lanes)
                    row_sum = row_sum * sum_weight + residual_tile * residual_weight
                store(grad_x, source_offset, num_lanes, row_sum)

    return relu_messages_backward_kernel


def sum_relu_messages_backward(
    transposed_csr: Csr,
    edge_ids: Tensor,
    x: Tensor,
    edge_attr: Tensor,
    grad_out: Tensor,
    residual: Residual | None,
    compute_grad_edge_attr: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the gradients of :func:`sum_relu_messages` for ``x``, plus the residual, and for ``edge_attr``."""
    indices = transposed_csr.indices.numpy()
    x_array = to_array(x)
    edge_attr_array = to_array(edge_attr)
    grad_out_array = to_array(grad_out)
    num_rows, num_channels = x_array.shape
    grad_x = allocate_tensor(x, num_rows, num_channels)
    grad_edge_attr = allocate_tensor(x, len(indices), num_channels) if compute_grad_edge_attr else None
    parallel_for(
        build_relu_messages_backward_kernel(choose_num_lanes(num_channels, x_array.itemsize)),
        WORK_PER_CACHE_LINE * count_cache_lines_per_row(x) * (len(indices) + 2 * num_rows),
        transposed_csr.indptr.numpy(),
        indices,
        edge_ids.numpy(),
        x_array,
        edge_attr_array,
        grad_out_array,
        *to_residual_arguments(residual, x_array.itemsize),
        should_prefetch(grad_out_array, edge_attr_array),
        grad_x.numpy(),
        EMPTY_FLOAT_2D[x_array.itemsize] if grad_edge_attr is None else grad_edge_attr.numpy(),
    )
    return grad_x, grad_edge_attr
