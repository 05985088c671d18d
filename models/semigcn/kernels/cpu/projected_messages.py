"""Numba kernels for the sum of the messages ``relu(x[j] + edge_attr[e] Θ + b)`` and for its gradients.

They are those of :mod:`.relu_messages` for a few edge features, whose linear map they evaluate in registers. The
``projection`` is ``Θ`` with ``b`` as a last row, of shape ``[edge_dim + 1, num_channels]``.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from ..backend import Csr, EdgeLinear, Residual
from .buffer_pool import allocate_tensor
from .comparisons import is_less_or_equal
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import count_cache_lines_per_row, to_array
from .overlapping_tiles import choose_num_lanes, prefetch_tile, should_prefetch
from .parallel import parallel_for
from .simd import arange, load, store, zero_where, zeros
from .sparse import to_residual_arguments
from .spmm_kernel import PREFETCH_DISTANCE, find_first_row

# Each chunk of rows has its own partial gradient of the projection, so that no sum depends on the number of threads.
MIN_CHUNKS = 4
ENTRIES_PER_CHUNK = 4096
MAX_PREFETCHED_FEATURES = 8  # of each edge


@cache
def build_projected_messages_kernel(num_lanes: int) -> Callable[..., None]:
    """Build a kernel that sums tiles of ``num_lanes`` channels. An absent ``residual`` is empty."""

    @jit_kernel(num_lanes)
    def projected_messages_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        edge_ids: np.ndarray,
        x: np.ndarray,
        edge_attr: np.ndarray,
        projection: np.ndarray,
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
        edge_dim = edge_attr.shape[1]
        first_row = find_first_row(indptr, task_index, num_tasks)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for row in range(first_row, end_row):
            start = np.int64(indptr[uint64(row)])
            end = np.int64(indptr[uint64(row + 1)])
            for tile_start in range(0, num_channels, num_lanes):
                channel = min(tile_start, num_channels - num_lanes)
                bias = load(projection, edge_dim * num_channels + channel, num_lanes, num_lanes)
                row_sum = zeros(x, num_lanes)
                for entry in range(start, end):
                    if use_prefetch:
                        prefetch_entry = uint64(min(entry + PREFETCH_DISTANCE, len(indices) - 1))
                        prefetch_tile(x, indices[prefetch_entry], channel, num_lanes)
                        prefetch_tile(edge_attr, edge_ids[prefetch_entry], 0, MAX_PREFETCHED_FEATURES)
                    edge = uint64(edge_ids[uint64(entry)])
                    message = bias + load(x, indices[uint64(entry)] * num_channels + channel, num_lanes, num_lanes)
                    for feature in range(edge_dim):
                        weights = load(projection, feature * num_channels + channel, num_lanes, num_lanes)
                        message = message + weights * edge_attr[edge, uint64(feature)]
                    row_sum = row_sum + zero_where(message < 0, message)

                out_offset = row * num_channels + channel
                if len(residual):
                    row_sum = row_sum * sum_weight + load(residual, out_offset, num_lanes, num_lanes) * residual_weight
                store(out, out_offset, num_lanes, row_sum)

    return projected_messages_kernel


@cache
def build_projected_messages_backward_kernel(num_lanes: int) -> Callable[..., None]:
    """Build a kernel that gathers the gradients of each source's messages.

    It adds those of the projection to ``grad_projection``, of shape ``[num_chunks, edge_dim + 1, num_channels]``.
    """

    @jit_kernel(num_lanes)
    def projected_messages_backward_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        edge_ids: np.ndarray,
        x: np.ndarray,
        edge_attr: np.ndarray,
        projection: np.ndarray,
        grad_out: np.ndarray,
        residual: np.ndarray,
        residual_weight: float,
        sum_weight: float,
        use_prefetch: bool,
        grad_x: np.ndarray,
        grad_projection: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_channels = x.shape[1]
        edge_dim = edge_attr.shape[1]
        num_chunks = len(grad_projection)
        zero = zeros(x, num_lanes)
        for chunk in range(num_chunks * task_index // num_tasks, num_chunks * (task_index + 1) // num_tasks):
            first_row = find_first_row(indptr, chunk, num_chunks)
            end_row = find_first_row(indptr, chunk + 1, num_chunks)
            for row in range(first_row, end_row):
                start = np.int64(indptr[uint64(row)])
                end = np.int64(indptr[uint64(row + 1)])
                for tile_start in range(0, num_channels, num_lanes):
                    channel = min(tile_start, num_channels - num_lanes)
                    is_repeated = arange(num_lanes) < tile_start - channel  # the previous tile has these channels
                    chunk_offset = chunk * projection.size + channel
                    source_offset = row * num_channels + channel
                    bias = load(projection, edge_dim * num_channels + channel, num_lanes, num_lanes)
                    biased_source = bias + load(x, source_offset, num_lanes, num_lanes)
                    row_sum = zero
                    for entry in range(start, end):
                        if use_prefetch:
                            prefetch_entry = uint64(min(entry + PREFETCH_DISTANCE, len(indices) - 1))
                            prefetch_tile(grad_out, indices[prefetch_entry], channel, num_lanes)
                            prefetch_tile(edge_attr, edge_ids[prefetch_entry], 0, MAX_PREFETCHED_FEATURES)
                        edge = uint64(edge_ids[uint64(entry)])
                        message = biased_source
                        for feature in range(edge_dim):
                            weights = load(projection, feature * num_channels + channel, num_lanes, num_lanes)
                            message = message + weights * edge_attr[edge, uint64(feature)]
                        target_offset = indices[uint64(entry)] * num_channels + channel
                        grad_target = load(grad_out, target_offset, num_lanes, num_lanes)
                        grad_message = zero_where(is_less_or_equal(message, zero), grad_target)
                        row_sum = row_sum + grad_message
                        grad_message = zero_where(is_repeated, grad_message)
                        for feature in range(edge_dim):
                            offset = chunk_offset + feature * num_channels
                            grad_weights = load(grad_projection, offset, num_lanes, num_lanes)
                            grad_weights = grad_weights + grad_message * edge_attr[edge, uint64(feature)]
                            store(grad_projection, offset, num_lanes, grad_weights)

                    bias_offset = chunk_offset + edge_dim * num_channels
                    grad_bias = load(grad_projection, bias_offset, num_lanes, num_lanes)
                    store(grad_projection, bias_offset, num_lanes, grad_bias + zero_where(is_repeated, row_sum))
                    if len(residual):
                        residual_tile = load(residual, source_offset, num_lanes, num_lanes)
                        row_sum = row_sum * sum_weight + residual_tile * residual_weight
                    store(grad_x, source_offset, num_lanes, row_sum)

    return projected_messages_backward_kernel


def _to_projection(linear: EdgeLinear) -> np.ndarray:
    """Return the kernels' ``projection`` argument."""
    weight = linear.weight.numpy(force=True)
    projection = np.empty((weight.shape[1] + 1, weight.shape[0]), weight.dtype)
    projection[:-1] = weight.T
    projection[-1] = 0 if linear.bias is None else linear.bias.numpy(force=True)
    return projection


def _estimate_work(num_entries: int, num_rows: int, x: Tensor, edge_dim: int) -> int:
    """Return the cost of the forward kernel in the unit of ``parallel_for``."""
    return count_cache_lines_per_row(x) * (num_entries * (2 + edge_dim) + 2 * num_rows)


def sum_projected_messages(
    csr: Csr, edge_ids: Tensor, x: Tensor, edge_attr: Tensor, linear: EdgeLinear, residual: Residual | None
) -> Tensor:
    """Sum ``relu(x[j] + linear(edge_attr[e]))`` over the entries of each row, and add the residual."""
    indptr = csr.indptr.numpy()
    indices = csr.indices.numpy()
    x_array = to_array(x)
    edge_attr_array = to_array(edge_attr)
    num_rows = len(indptr) - 1
    num_channels = x_array.shape[1]
    out = allocate_tensor(x, num_rows, num_channels)
    parallel_for(
        build_projected_messages_kernel(choose_num_lanes(num_channels, x_array.itemsize)),
        _estimate_work(len(indices), num_rows, x, edge_attr_array.shape[1]),
        indptr,
        indices,
        edge_ids.numpy(),
        x_array,
        edge_attr_array,
        _to_projection(linear),
        *to_residual_arguments(residual, x_array.itemsize),
        should_prefetch(x_array, edge_attr_array),
        out.numpy(),
    )
    return out


def sum_projected_messages_backward(
    transposed_csr: Csr,
    edge_ids: Tensor,
    x: Tensor,
    edge_attr: Tensor,
    linear: EdgeLinear,
    grad_out: Tensor,
    residual: Residual | None,
) -> tuple[Tensor, EdgeLinear]:
    """Return the gradients of :func:`sum_projected_messages` for ``x``, plus the residual, and for ``linear``."""
    indices = transposed_csr.indices.numpy()
    x_array = to_array(x)
    edge_attr_array = to_array(edge_attr)
    grad_out_array = to_array(grad_out)
    projection = _to_projection(linear)
    num_rows, num_channels = x_array.shape
    grad_x = allocate_tensor(x, num_rows, num_channels)
    partial_grads = np.zeros((MIN_CHUNKS + len(indices) // ENTRIES_PER_CHUNK, *projection.shape), projection.dtype)
    parallel_for(
        build_projected_messages_backward_kernel(choose_num_lanes(num_channels, x_array.itemsize)),
        2 * _estimate_work(len(indices), num_rows, x, edge_attr_array.shape[1]),
        transposed_csr.indptr.numpy(),
        indices,
        edge_ids.numpy(),
        x_array,
        edge_attr_array,
        projection,
        grad_out_array,
        *to_residual_arguments(residual, x_array.itemsize),
        should_prefetch(grad_out_array, edge_attr_array),
        grad_x.numpy(),
        partial_grads,
    )
    grad_projection = partial_grads.sum(0)
    grad_bias = None if linear.bias is None else torch.from_numpy(grad_projection[-1].copy())
    return grad_x, EdgeLinear(torch.from_numpy(grad_projection[:-1].T.copy()), grad_bias)
