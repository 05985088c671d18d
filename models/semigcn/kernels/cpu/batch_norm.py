"""Numba kernels for batch normalization with fused ReLU, dropout and residual, and their launchers.

The forward pass reads its input twice, for the moments and for the output. So does the backward pass, which recomputes
the ReLU and the dropout mask. A work item is a chunk of rows of one run, processed one vector of channels at a time.
"""

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ..batch_norm import BatchNormGradients, ChannelNorm
from ..dropout import DropoutMask, derive_key, hash_int32
from .buffer_pool import allocate_tensor
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import EMPTY_INT32_1D, count_cache_lines_per_row, to_array
from .parallel import parallel_for
from .simd import DEFAULT_LANES, arange, load, store, where, zero_where, zeros

CHUNK_ROWS = 64  # fixed, so that the partial sums do not depend on the number of threads
WORK_PER_CACHE_LINE = 4

# The rows of a run's table of coefficients. Only the kernel of the input's gradient reads the last two.
MEAN = 0
SCALE = 1
BIAS = 2
GRAD_SLOPE = 3
GRAD_OFFSET = 4

# The seeds, the steps, the layer, the rows' counters (empty without dropout), the threshold and the scale.
MaskOperands = tuple[np.ndarray, np.ndarray, int, np.ndarray, int, float]


@register_jitable(forceinline=True)
def _count_chunks(num_rows: int) -> int:
    return (num_rows + CHUNK_ROWS - 1) // CHUNK_ROWS


@register_jitable(forceinline=True)
def _get_task_items(x: np.ndarray, task_index: int, num_tasks: int) -> tuple[int, int]:
    """Return the first and the end work item of a task."""
    num_items = x.shape[0] * _count_chunks(x.shape[1])
    return num_items * task_index // num_tasks, num_items * (task_index + 1) // num_tasks


@register_jitable(forceinline=True)
def _locate_item(x: np.ndarray, item: int) -> tuple[int, int, int]:
    """Return the run, the first row and the end row of a work item."""
    num_chunks = _count_chunks(x.shape[1])
    first_row = item % num_chunks * CHUNK_ROWS
    return item // num_chunks, first_row, min(first_row + CHUNK_ROWS, x.shape[1])


@register_jitable(forceinline=True)
def _load_tile(array: np.ndarray, offset: int, num_active: int) -> Any:
    """Load ``num_active`` elements. A full vector takes no mask, which made a pass five times slower with AVX2."""
    if num_active == DEFAULT_LANES:
        return load(array, offset, DEFAULT_LANES, DEFAULT_LANES)
    return load(array, offset, num_active, DEFAULT_LANES)


@register_jitable(forceinline=True)
def _load_coefficient(coefficients: np.ndarray, run: int, table_row: int, channel: int, num_active: int) -> Any:
    offset = (run * coefficients.shape[1] + table_row) * coefficients.shape[2] + channel
    return _load_tile(coefficients, offset, num_active)


@register_jitable(forceinline=True)
def _derive_run_keys(seeds: np.ndarray, steps: np.ndarray, layer: int, run: int) -> Any:
    """Return the dropout key of ``run`` as two int32 vectors. Without dropout, ``seeds`` is empty."""
    zero = zeros(seeds, DEFAULT_LANES)
    if len(seeds) == 0:
        return zero, zero
    return derive_key(zero + seeds[run], zero + steps[run], layer)


@register_jitable(forceinline=True)
def _drop_lanes(tile: Any, rng_offsets: np.ndarray, row: int, channel: int, keys: Any, threshold: int) -> Any:
    """Zero the lanes of ``tile`` that dropout removes. The caller scales the others."""
    if len(rng_offsets) == 0:
        return tile
    counters = arange(DEFAULT_LANES) + (rng_offsets[row] + channel)
    return zero_where(hash_int32(counters, keys[0], keys[1]) < threshold, tile)


@jit_kernel()
def moments_kernel(x: np.ndarray, partial_sums: np.ndarray, task_index: int, num_tasks: int) -> None:
    """Write each chunk's sums of ``d`` and ``d²``, where ``d`` is a row minus the first row of its run.

    The subtraction avoids cancellation in the variance of a channel whose mean is large.
    """
    if task_index < 0:
        return run_parallel_region(-task_index)
    _, num_rows, num_channels = x.shape
    first_item, end_item = _get_task_items(x, task_index, num_tasks)
    for item in range(first_item, end_item):
        run, first_row, end_row = _locate_item(x, item)
        for channel in range(0, num_channels, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, num_channels - channel)
            origin = _load_tile(x, run * num_rows * num_channels + channel, num_active)
            sums = zeros(x, DEFAULT_LANES)
            squared_sums = zeros(x, DEFAULT_LANES)
            for row in range(first_row, end_row):
                offset = (run * num_rows + row) * num_channels + channel
                difference = _load_tile(x, offset, num_active) - origin
                sums = sums + difference
                squared_sums = squared_sums + difference * difference
            store(partial_sums, 2 * item * num_channels + channel, num_active, sums)
            store(partial_sums, (2 * item + 1) * num_channels + channel, num_active, squared_sums)


@jit_kernel()
def batch_norm_relu_kernel(
    x: np.ndarray,
    residual: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
    seeds: np.ndarray,
    steps: np.ndarray,
    layer: int,
    rng_offsets: np.ndarray,
    threshold: int,
    dropout_scale: float,
    task_index: int,
    num_tasks: int,
) -> None:
    """Write ``residual + dropout(relu((x - mean) * scale + bias))`` for the task's chunks."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    _, num_rows, num_channels = x.shape
    first_item, end_item = _get_task_items(x, task_index, num_tasks)
    for item in range(first_item, end_item):
        run, first_row, end_row = _locate_item(x, item)
        keys = _derive_run_keys(seeds, steps, layer, run)
        for channel in range(0, num_channels, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, num_channels - channel)
            mean = _load_coefficient(coefficients, run, MEAN, channel, num_active)
            scale = _load_coefficient(coefficients, run, SCALE, channel, num_active)
            bias = _load_coefficient(coefficients, run, BIAS, channel, num_active)
            for row in range(first_row, end_row):
                offset = (run * num_rows + row) * num_channels + channel
                normalized = (_load_tile(x, offset, num_active) - mean) * scale + bias
                tile = _drop_lanes(zero_where(normalized < 0, normalized), rng_offsets, row, channel, keys, threshold)
                store(out, offset, num_active, _load_tile(residual, offset, num_active) + tile * dropout_scale)


@jit_kernel()
def batch_norm_relu_backward_kernel(
    grad_out: np.ndarray,
    x: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
    is_reduction: bool,
    seeds: np.ndarray,
    steps: np.ndarray,
    layer: int,
    rng_offsets: np.ndarray,
    threshold: int,
    dropout_scale: float,
    task_index: int,
    num_tasks: int,
) -> None:
    """Backpropagate ``grad_out`` through dropout and ReLU to ``g``, for the task's chunks.

    With ``is_reduction``, write each chunk's sums of ``g`` and of ``g * (x - mean)``. Otherwise write the gradient of
    ``x``, which is ``g * scale + (x - mean) * grad_slope + grad_offset``.
    """
    if task_index < 0:
        return run_parallel_region(-task_index)
    _, num_rows, num_channels = x.shape
    zero = zeros(x, DEFAULT_LANES)
    first_item, end_item = _get_task_items(x, task_index, num_tasks)
    for item in range(first_item, end_item):
        run, first_row, end_row = _locate_item(x, item)
        keys = _derive_run_keys(seeds, steps, layer, run)
        for channel in range(0, num_channels, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, num_channels - channel)
            mean = _load_coefficient(coefficients, run, MEAN, channel, num_active)
            scale = _load_coefficient(coefficients, run, SCALE, channel, num_active)
            bias = _load_coefficient(coefficients, run, BIAS, channel, num_active)
            grad_slope = zero if is_reduction else _load_coefficient(coefficients, run, GRAD_SLOPE, channel, num_active)
            grad_offset = (
                zero if is_reduction else _load_coefficient(coefficients, run, GRAD_OFFSET, channel, num_active)
            )
            sums = zero
            product_sums = zero
            for row in range(first_row, end_row):
                offset = (run * num_rows + row) * num_channels + channel
                centered = _load_tile(x, offset, num_active) - mean
                grad = _load_tile(grad_out, offset, num_active) * dropout_scale
                grad = where(centered * scale + bias > 0, grad, zero)
                grad = _drop_lanes(grad, rng_offsets, row, channel, keys, threshold)
                if is_reduction:
                    sums = sums + grad
                    product_sums = product_sums + grad * centered
                else:
                    store(out, offset, num_active, grad * scale + (centered * grad_slope + grad_offset))
            if is_reduction:
                store(out, 2 * item * num_channels + channel, num_active, sums)
                store(out, (2 * item + 1) * num_channels + channel, num_active, product_sums)


def _estimate_work(x: Tensor) -> int:
    return WORK_PER_CACHE_LINE * x.size(0) * x.size(1) * count_cache_lines_per_row(x)


def _allocate_partial_sums(x: Tensor) -> Tensor:
    """Return a buffer for two sums per chunk and channel, ``[num_runs, num_chunks, 2 * num_channels]``."""
    num_runs, num_rows, num_channels = x.shape
    return allocate_tensor(x, num_runs, _count_chunks(num_rows), 2 * num_channels)


def _unpack_mask(mask: DropoutMask | None) -> MaskOperands:
    if mask is None:
        return EMPTY_INT32_1D, EMPTY_INT32_1D, 0, EMPTY_INT32_1D, 0, 1.0
    dropout = mask.dropout
    seeds = to_array(dropout.seeds)
    steps = to_array(dropout.steps)
    return seeds, steps, dropout.layer, to_array(mask.rng_offsets), dropout.threshold, dropout.scale


def compute_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance over the nodes."""
    partial_sums = _allocate_partial_sums(x)
    parallel_for(moments_kernel, _estimate_work(x), to_array(x), partial_sums.numpy())
    mean_difference, mean_square = (partial_sums.sum(1) / x.size(1)).chunk(2, dim=1)
    return x[:, 0] + mean_difference, (mean_square - mean_difference.square()).clamp(min=0)


def batch_norm_relu(x: Tensor, norm: ChannelNorm, mask: DropoutMask | None, residual: Tensor) -> Tensor:
    """Compute ``residual + dropout(relu(norm(x)))`` in one pass."""
    coefficients = torch.stack([norm.mean, norm.inverse_std * norm.weight, norm.bias], dim=1)
    out = allocate_tensor(x, *x.shape)
    arrays = map(to_array, (x, residual, coefficients, out))
    parallel_for(batch_norm_relu_kernel, _estimate_work(x), *arrays, *_unpack_mask(mask))
    return out


def batch_norm_relu_backward(
    grad_out: Tensor, x: Tensor, norm: ChannelNorm, mask: DropoutMask | None, uses_batch_statistics: bool
) -> BatchNormGradients:
    """Backpropagate ``grad_out`` through :func:`batch_norm_relu` in two passes."""
    inputs = (to_array(grad_out), to_array(x))

    def launch_pass(coefficients: list[Tensor], out: Tensor, is_reduction: bool) -> Tensor:
        operands = (*inputs, to_array(torch.stack(coefficients, dim=1)), out.numpy(), is_reduction)
        parallel_for(batch_norm_relu_backward_kernel, _estimate_work(x), *operands, *_unpack_mask(mask))
        return out

    scale = norm.inverse_std * norm.weight
    coefficients = [norm.mean, scale, norm.bias]
    partial_sums = launch_pass(coefficients, _allocate_partial_sums(x), is_reduction=True)
    grad_bias, product_sums = partial_sums.sum(1).chunk(2, dim=1)
    grad_weight = product_sums * norm.inverse_std

    statistics_scale = scale * (-1 / x.size(1) if uses_batch_statistics else 0.0)
    coefficients += [statistics_scale * grad_weight * norm.inverse_std, statistics_scale * grad_bias]
    grad_x = launch_pass(coefficients, allocate_tensor(x, *x.shape), is_reduction=False)
    return BatchNormGradients(grad_x, grad_weight, grad_bias)
