"""The launcher of SpMM, the Numba kernel and launcher of SDDMM, and the splitting of long CSR rows."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from ..backend import Csr, Residual, RowSplits
from ..dropout import DropoutMask, DropoutTarget
from .buffer_pool import allocate_tensor
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import (
    CACHE_LINE_BYTES,
    EMPTY_FLOAT_2D,
    EMPTY_FLOAT_3D,
    EMPTY_INT32_1D,
    count_cache_lines_per_row,
    to_array,
)
from .parallel import parallel_for
from .row_padding import choose_padded_width, pad_rows
from .row_tile import choose_row_tiling
from .simd import DEFAULT_LANES, load, prefetch, reduce_sum, zeros
from .spmm_kernel import PREFETCH_DISTANCE, build_spmm_kernel

MAX_ROW_NNZ = 8192
MAX_CACHED_BYTES = 2**22  # the rows of a larger dense operand are prefetched
# From this many cache lines in a row, prefetching pays for half that size.
MIN_WIDE_ROW_LINES = 3
# Rows of several whole cache lines need fewer prefetches, which pay as soon as the rows exceed the second-level cache.
MAX_CACHED_ALIGNED_BYTES = 2**19

_NO_SEGMENT_BOUNDS = np.empty((2, 0), np.int32)


def to_residual_arguments(residual: Residual | None, itemsize: int) -> tuple[np.ndarray, float, float]:
    """Return the kernel arguments ``residual``, which has two dimensions, ``residual_weight`` and ``sum_weight``."""
    if residual is None:
        return EMPTY_FLOAT_2D[itemsize], 0.0, 1.0
    array = to_array(residual.x)
    return array if array.ndim == 2 else array.reshape(1, -1), residual.read_total_weight(), residual.sum_weight


@cache
def _get_spmm_kernel(
    dropout_target: int, num_channels: int, itemsize: int, use_prefetch: bool, padded_width: int
) -> Callable[..., None]:
    return build_spmm_kernel(dropout_target, choose_row_tiling(num_channels, itemsize), use_prefetch, padded_width)


@cache
def _get_max_cached_rows(row_bytes: int) -> int:
    """Return the number of rows of a dense operand above which they are prefetched."""
    lines_per_row = max(1, -(-row_bytes // CACHE_LINE_BYTES))
    max_bytes = MAX_CACHED_BYTES if lines_per_row < MIN_WIDE_ROW_LINES else MAX_CACHED_BYTES // 2
    if lines_per_row > 1 and row_bytes % CACHE_LINE_BYTES == 0:
        max_bytes = MAX_CACHED_ALIGNED_BYTES
    return max_bytes // (lines_per_row * CACHE_LINE_BYTES)


def _to_dropout_arguments(mask: DropoutMask, values: Tensor, values_array: np.ndarray) -> tuple[Any, ...]:
    """Return the kernel's arguments from ``rng_offsets`` to ``scale``."""
    dropout = mask.dropout
    masked_values = values_array  # a placeholder of the same type, unless the values are dropped
    if mask.target is DropoutTarget.VALUES:
        masked_values = allocate_tensor(values, len(values_array)).numpy()
    seeds = to_array(dropout.seeds)
    steps = to_array(dropout.steps)
    return to_array(mask.rng_offsets), masked_values, seeds, steps, dropout.layer, dropout.threshold, dropout.scale


def spmm(
    csr: Csr,
    values: Tensor,
    x: Tensor,
    mask: DropoutMask | None,
    bias: Tensor | None,
    relu: bool,
    residual: Residual | None = None,
) -> Tensor:
    """Compute ``A @ x`` for a CSR matrix ``A``, with fused dropout, residual, bias and ReLU.

    On a small graph this function takes longer than its kernel, so it reads sizes from arrays, not from tensors.
    """
    if x.dtype is not values.dtype:  # half precision
        if residual is not None:
            residual = residual._replace(x=residual.x.float())
        return spmm(csr, values, x.float(), mask, bias, relu, residual).to(x.dtype)
    indptr = csr.indptr.numpy()
    indices = csr.indices.numpy()
    values_array = to_array(values)
    itemsize = values_array.itemsize
    x_array = to_array(x)
    bias_array = EMPTY_FLOAT_2D[itemsize] if bias is None else to_array(bias)

    has_run_dimension = x_array.ndim == 3 or mask is not None or (bias is not None and bias_array.ndim == 2)
    if x_array.ndim != 3:
        x_array = x_array[None]
    if bias_array.ndim != 2:
        bias_array = bias_array[None]
    num_rows = len(indptr) - 1
    num_runs, num_columns, num_channels = x_array.shape
    if has_run_dimension:
        if num_runs == 1:
            num_runs = max(len(mask.dropout.seeds) if mask else 1, len(bias_array))
        out = allocate_tensor(x, num_runs, num_rows, num_channels)
        out_array = out.numpy()
    else:
        out = allocate_tensor(x, num_rows, num_channels)
        out_array = out.numpy()[None]

    if mask is None:
        dropout_target = 0
        dropout_arguments = (EMPTY_INT32_1D, values_array, EMPTY_INT32_1D, EMPTY_INT32_1D, 0, 0, 1.0)
    else:
        dropout_target = int(mask.target)
        dropout_arguments = _to_dropout_arguments(mask, values, values_array)
    lines_per_row = -(-num_channels * itemsize // CACHE_LINE_BYTES)
    padded_width = choose_padded_width(x_array, len(values_array))
    if padded_width:
        x_array = pad_rows(x_array, padded_width, x)
    use_prefetch = num_columns > _get_max_cached_rows((padded_width or num_channels) * itemsize)

    segment_ptr = EMPTY_INT32_1D
    segment_sums = EMPTY_FLOAT_3D[itemsize]
    if isinstance(csr.schedule, RowSplits):
        segment_ptr = csr.schedule.segment_ptr.numpy()
        segment_bounds = csr.schedule.segment_bounds.numpy()
        num_segments = segment_bounds.shape[1]
        segment_sums = allocate_tensor(x, num_runs, num_segments, num_channels).numpy()
        # Output dropout, residual, bias and ReLU apply to complete rows, so they belong to the second call.
        segment_dropout_target = 0 if dropout_target == DropoutTarget.OUTPUT else dropout_target
        parallel_for(
            _get_spmm_kernel(segment_dropout_target, num_channels, itemsize, use_prefetch, padded_width),
            num_runs * lines_per_row * num_segments * MAX_ROW_NNZ,  # work
            indptr,
            indices,
            values_array,
            x_array,
            *to_residual_arguments(None, itemsize),
            EMPTY_FLOAT_2D[itemsize],  # bias
            segment_sums,  # out
            False,  # relu
            segment_bounds,
            EMPTY_INT32_1D,  # segment_ptr
            EMPTY_FLOAT_3D[itemsize],  # segment_sums
            *dropout_arguments,
        )

    parallel_for(
        _get_spmm_kernel(dropout_target, num_channels, itemsize, use_prefetch, padded_width),
        num_runs * lines_per_row * (len(values_array) + 2 * num_rows),  # work
        indptr,
        indices,
        values_array,
        x_array,
        *to_residual_arguments(residual, itemsize),
        bias_array,
        out_array,
        relu,
        _NO_SEGMENT_BOUNDS,
        segment_ptr,
        segment_sums,
        *dropout_arguments,
    )
    return out


@jit_kernel()
def sddmm_kernel(
    indptr: np.ndarray,
    indices: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
    task_index: int,
    num_tasks: int,
) -> None:
    """Write the dot product of ``left[:, i]`` and ``right[:, j]`` for each entry ``(i, j)`` of the task."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    num_runs, num_rows, num_channels = left.shape
    first_entry = len(out) * task_index // num_tasks
    end_entry = len(out) * (task_index + 1) // num_tasks
    row = max(0, int(np.searchsorted(indptr, first_entry)) - 1)
    for entry in range(first_entry, end_entry):
        while indptr[uint64(row + 1)] <= entry:
            row += 1
        prefetch_column = indices[uint64(min(entry + PREFETCH_DISTANCE, end_entry - 1))]
        lane_sums = zeros(left, DEFAULT_LANES)
        for run in range(num_runs):
            left_offset = (run * num_rows + row) * num_channels
            right_first_row = run * right.shape[1] if len(right) > 1 else 0
            for channel in range(0, num_channels, DEFAULT_LANES):
                num_active = min(DEFAULT_LANES, num_channels - channel)
                prefetch(right, (right_first_row + prefetch_column) * num_channels + channel, DEFAULT_LANES)
                right_offset = (right_first_row + indices[uint64(entry)]) * num_channels
                right_tile = load(right, right_offset + channel, num_active, DEFAULT_LANES)
                left_tile = load(left, left_offset + channel, num_active, DEFAULT_LANES)
                lane_sums = lane_sums + left_tile * right_tile
        out[uint64(entry)] = reduce_sum(lane_sums)


def sddmm(csr: Csr, left: Tensor, right: Tensor) -> Tensor:
    """Compute ``left @ right.mT``, summed over the runs, at the entries of ``csr``."""
    if left.element_size() < 4:  # half precision
        left = left.float()
        right = right.float()
    nnz = len(csr.indices)
    out = allocate_tensor(left, nnz)
    work = nnz * (len(left) * count_cache_lines_per_row(left) + 4)
    parallel_for(
        sddmm_kernel, work, to_array(csr.indptr), to_array(csr.indices), to_array(left), to_array(right), out.numpy()
    )
    return out


def create_csr(indptr: Tensor, indices: Tensor) -> Csr:
    """Wrap CSR index arrays, and split each row that has more than ``MAX_ROW_NNZ`` entries into segments."""
    if indices.size(0) <= MAX_ROW_NNZ:
        return Csr(indptr, indices)
    row_offsets = indptr.numpy()  # NumPy takes a third of the time
    if (row_offsets[1:] - row_offsets[:-1]).max() <= MAX_ROW_NNZ:
        return Csr(indptr, indices)

    row_nnz = indptr.diff()
    segments_per_row = torch.where(row_nnz > MAX_ROW_NNZ, (row_nnz - 1) // MAX_ROW_NNZ + 1, 0)
    segment_ptr = torch.cat([segments_per_row.new_zeros(1), segments_per_row.cumsum(0)])
    segment_rows = torch.repeat_interleave(segments_per_row)
    index_in_row = torch.arange(len(segment_rows), device=segment_rows.device) - segment_ptr[segment_rows]
    starts = indptr[segment_rows] + MAX_ROW_NNZ * index_in_row
    ends = torch.minimum(starts + MAX_ROW_NNZ, indptr[segment_rows + 1])
    segment_bounds = torch.stack([starts, ends])
    return Csr(indptr, indices, RowSplits(segment_ptr.int(), segment_bounds.int()))
