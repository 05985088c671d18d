"""Numba kernels for a whole GAT layer on a small graph's edge list, and for its gradients.

A task takes whole heads through all the steps. A head aggregates the input features and then applies its rows of the
weight, so only the target nodes are projected, and a sampled block has several times fewer of those. The node scores
need no projection either: ``att · (W x)`` is ``(att W) · x``. An absent operand has the address 0.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from ..attention import compute_attention_counter
from ..dropout import derive_key, hash_int32
from .addresses import view_matrix, view_vector
from .compiler import jit_kernel
from .exponential import exponentiate_in_place
from .openmp import run_parallel_region
from .row_sums import mask_and_sum_rows
from .scatter import add_messages
from .simd import DEFAULT_LANES, load, store, zero_where, zeros
from .small_dense import (
    add_outer_product,
    build_multiply,
    dot_rows,
    multiply_by_vector,
    sum_weighted_rows,
    transpose_weight,
    write_scaled,
)

# The rows of one head's ``entry_values``.
COEFFICIENTS = 0
DROPPED_COEFFICIENTS = 1
SLOPES = 2  # the derivative of LeakyReLU
NUM_ENTRY_VALUES = 3


@register_jitable
def _copy_columns(source: np.ndarray, source_column: int, out: np.ndarray, out_column: int, num_columns: int) -> None:
    """Copy ``num_columns`` adjacent columns between two matrices with equally many rows."""
    for row in range(len(out)):
        for column in range(0, num_columns, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, num_columns - column)
            tile = load(source, row * source.shape[1] + source_column + column, num_active, DEFAULT_LANES)
            store(out, row * out.shape[1] + out_column + column, num_active, tile)


@register_jitable
def _compute_node_scores(x: np.ndarray, weight: np.ndarray, att: np.ndarray, num_nodes: int) -> np.ndarray:
    """Return ``x @ weight.T @ att`` for one head, or zeros if ``x`` is absent."""
    scores = np.zeros(num_nodes, x.dtype)
    multiply_by_vector(x, sum_weighted_rows(att, weight), scores)
    return scores


@register_jitable
def _compute_coefficients(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dst_scores: np.ndarray,
    src_scores: np.ndarray,
    negative_slope: float,
    coefficients: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Write the softmax of ``LeakyReLU(dst_scores[i] + src_scores[j])`` over each row, and LeakyReLU's derivative."""
    dtype = values.dtype
    max_scores = np.full(len(dst_scores), -np.inf, dtype)
    for entry in range(len(values)):
        row = uint64(rows[entry])
        logit = dst_scores[row] + src_scores[uint64(columns[entry])]
        slopes[entry] = dtype.type(1) if logit > 0 else dtype.type(negative_slope)
        coefficients[entry] = logit * slopes[entry] if values[entry] else dtype.type(-np.inf)
        max_scores[row] = max(max_scores[row], coefficients[entry])
    for entry in range(len(values)):
        coefficients[entry] -= max_scores[uint64(rows[entry])]
    exponentiate_in_place(coefficients, 0, len(values))

    row_sums = np.zeros(len(dst_scores), dtype)
    for entry in range(len(values)):
        row_sums[uint64(rows[entry])] += coefficients[entry]
    for entry in range(len(values)):
        coefficients[entry] /= row_sums[uint64(rows[entry])]


@register_jitable
def _drop_coefficients(
    rows: np.ndarray,
    columns: np.ndarray,
    head: int,
    num_heads: int,
    rng_key: tuple[int, int, int],
    threshold: int,
    scale: float,
    entry_values: np.ndarray,
) -> None:
    """Write one head's coefficients after dropout. ``rng_key`` holds the seed, the step and the layer."""
    seed, step, layer = rng_key
    key1, key2 = derive_key(zeros(rows, DEFAULT_LANES) + seed, zeros(rows, DEFAULT_LANES) + step, layer)
    nnz = len(rows)
    for offset in range(0, nnz, DEFAULT_LANES):
        num_active = min(DEFAULT_LANES, nnz - offset)
        dst_ids = load(rows, offset, num_active, DEFAULT_LANES)
        src_ids = load(columns, offset, num_active, DEFAULT_LANES)
        hashes = hash_int32(compute_attention_counter(dst_ids, src_ids, head, num_heads), key1, key2)
        scaled = load(entry_values, COEFFICIENTS * nnz + offset, num_active, DEFAULT_LANES) * scale
        store(entry_values, DROPPED_COEFFICIENTS * nnz + offset, num_active, zero_where(hashes < threshold, scaled))


@cache
def build_small_attention_kernel(itemsize: int) -> Callable[..., None]:
    """Build the kernel of the forward pass."""
    multiply = build_multiply(itemsize)

    @jit_kernel(itemsize)
    def small_attention_kernel(
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        entry_values: np.ndarray,
        aggregated: np.ndarray,
        num_src: int,
        num_dst: int,
        in_channels: int,
        dst_channels: int,
        num_heads: int,
        head_channels: int,
        negative_slope: float,
        seed: int,
        step: int,
        layer: int,
        threshold: int,
        scale: float,
        x_address: int,
        x_dst_address: int,
        weight_address: int,
        dst_weight_address: int,
        att_src_address: int,
        att_dst_address: int,
        bias_address: int,
        out_address: int,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        dtype = values.dtype
        width = num_heads * head_channels
        x = view_matrix(x_address, num_src, in_channels, dtype)
        x_dst = view_matrix(x_dst_address, num_dst, dst_channels, dtype)
        out = view_matrix(out_address, num_dst, width, dtype)
        head_out = np.empty((num_dst, head_channels), dtype)
        for head in range(num_heads * task_index // num_tasks, num_heads * (task_index + 1) // num_tasks):
            start = head * head_channels
            end = start + head_channels
            weight = view_matrix(weight_address, width, in_channels, dtype)[start:end]
            dst_weight = view_matrix(dst_weight_address, width, dst_channels, dtype)[start:end]
            src_scores = _compute_node_scores(x, weight, view_vector(att_src_address, width, dtype)[start:end], num_src)
            dst_scores = _compute_node_scores(
                x_dst, dst_weight, view_vector(att_dst_address, width, dtype)[start:end], num_dst
            )
            head_values = entry_values[head]
            _compute_coefficients(
                rows,
                columns,
                values,
                dst_scores,
                src_scores,
                negative_slope,
                head_values[COEFFICIENTS],
                head_values[SLOPES],
            )
            _drop_coefficients(rows, columns, head, num_heads, (seed, step, layer), threshold, scale, head_values)

            head_aggregated = aggregated[head]
            write_scaled(x[:0], 0.0, head_aggregated)
            add_messages(rows, columns, head_values[DROPPED_COEFFICIENTS], 1.0, x, head_aggregated, 0, num_dst)
            bias = view_matrix(bias_address, num_heads, head_channels, dtype)[head : head + 1]
            multiply(head_aggregated, False, transpose_weight(weight), bias, False, False, head_out)
            _copy_columns(head_out, 0, out, start, head_channels)

    return small_attention_kernel


@register_jitable
def _backpropagate_softmax(
    rows: np.ndarray,
    columns: np.ndarray,
    entry_values: np.ndarray,
    x: np.ndarray,
    grad_aggregated: np.ndarray,
    grad_dst_scores: np.ndarray,
    grad_src_scores: np.ndarray,
) -> None:
    """Add the gradients of one head's node scores, given that of its weighted sums of ``x``."""
    products = np.empty(len(rows), x.dtype)  # of each coefficient and its gradient
    row_sums = np.zeros(len(grad_aggregated), x.dtype)
    for entry in range(len(rows)):
        grad_coefficient = dot_rows(grad_aggregated, rows[entry], x, columns[entry])
        products[entry] = entry_values[DROPPED_COEFFICIENTS, entry] * grad_coefficient
        row_sums[uint64(rows[entry])] += products[entry]
    for entry in range(len(rows)):
        row = uint64(rows[entry])
        grad_score = products[entry] - entry_values[COEFFICIENTS, entry] * row_sums[row]
        grad_logit = grad_score * entry_values[SLOPES, entry]
        grad_dst_scores[row] += grad_logit
        grad_src_scores[uint64(columns[entry])] += grad_logit


@register_jitable
def _backpropagate_node_scores(
    grad_scores: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    att: np.ndarray,
    grad_weight: np.ndarray,
    grad_att: np.ndarray,
) -> None:
    """Add one head's gradient of ``x @ weight.T @ att`` to ``grad_weight``, and write that of ``att``."""
    grad_vector = sum_weighted_rows(grad_scores, x)
    add_outer_product(att, grad_vector, grad_weight)
    multiply_by_vector(weight, grad_vector, grad_att)


@cache
def build_small_attention_backward_kernel(itemsize: int) -> Callable[..., None]:
    """Build the kernel that writes the gradients of the parameters, and the inputs of ``input_gradients_kernel``.

    ``grad_scores`` has shape ``[num_heads, num_src + num_dst]``. The two weights may have the same gradient address.
    """
    multiply = build_multiply(itemsize)

    @jit_kernel(itemsize)
    def small_attention_backward_kernel(
        rows: np.ndarray,
        columns: np.ndarray,
        entry_values: np.ndarray,
        aggregated: np.ndarray,
        grad_aggregated: np.ndarray,
        grad_scores: np.ndarray,
        num_src: int,
        num_dst: int,
        in_channels: int,
        dst_channels: int,
        num_heads: int,
        head_channels: int,
        x_address: int,
        x_dst_address: int,
        weight_address: int,
        dst_weight_address: int,
        att_src_address: int,
        att_dst_address: int,
        grad_out_address: int,
        grad_weight_address: int,
        grad_dst_weight_address: int,
        grad_att_src_address: int,
        grad_att_dst_address: int,
        grad_bias_address: int,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        dtype = aggregated.dtype
        width = num_heads * head_channels
        x = view_matrix(x_address, num_src, in_channels, dtype)
        no_array = x[:0]
        grad_out = view_matrix(grad_out_address, num_dst, width, dtype)
        head_grad = np.empty((num_dst, head_channels), dtype)
        for head in range(num_heads * task_index // num_tasks, num_heads * (task_index + 1) // num_tasks):
            start = head * head_channels
            end = start + head_channels
            _copy_columns(grad_out, start, head_grad, 0, head_channels)
            if grad_bias_address:
                mask_and_sum_rows(
                    head_grad, no_array, head_grad, view_vector(grad_bias_address, width, dtype)[start:end]
                )
            weight = view_matrix(weight_address, width, in_channels, dtype)[start:end]
            grad_weight = view_matrix(grad_weight_address, width, in_channels, dtype)[start:end]
            multiply(head_grad, True, aggregated[head], no_array, False, False, grad_weight)
            # Unless the input gradients need them all, the heads of a task reuse one slice.
            head_grad_aggregated = grad_aggregated[head if len(grad_aggregated) == num_heads else task_index]
            multiply(head_grad, False, weight, no_array, False, False, head_grad_aggregated)

            grad_scores[head] = 0
            grad_src_scores = grad_scores[head][:num_src]
            grad_dst_scores = grad_scores[head][num_src:]
            _backpropagate_softmax(
                rows, columns, entry_values[head], x, head_grad_aggregated, grad_dst_scores, grad_src_scores
            )
            att_src = view_vector(att_src_address, width, dtype)[start:end]
            grad_att_src = view_vector(grad_att_src_address, width, dtype)[start:end]
            _backpropagate_node_scores(grad_src_scores, x, weight, att_src, grad_weight, grad_att_src)
            if x_dst_address:
                grad_dst_weight = view_matrix(grad_dst_weight_address, width, dst_channels, dtype)[start:end]
                if grad_dst_weight_address != grad_weight_address:
                    write_scaled(no_array, 0.0, grad_dst_weight)
                _backpropagate_node_scores(
                    grad_dst_scores,
                    view_matrix(x_dst_address, num_dst, dst_channels, dtype),
                    view_matrix(dst_weight_address, width, dst_channels, dtype)[start:end],
                    view_vector(att_dst_address, width, dtype)[start:end],
                    grad_dst_weight,
                    view_vector(grad_att_dst_address, width, dtype)[start:end],
                )

    return small_attention_backward_kernel


@jit_kernel()
def input_gradients_kernel(
    rows: np.ndarray,
    columns: np.ndarray,
    entry_values: np.ndarray,
    grad_aggregated: np.ndarray,
    grad_scores: np.ndarray,
    num_src: int,
    num_dst: int,
    in_channels: int,
    dst_channels: int,
    num_heads: int,
    head_channels: int,
    weight_address: int,
    dst_weight_address: int,
    att_src_address: int,
    att_dst_address: int,
    grad_x_address: int,
    grad_x_dst_address: int,
    task_index: int,
    num_tasks: int,
) -> None:
    """Sum the heads' gradients of the task's rows of ``x`` and of ``x_dst``, which may have the same address."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    dtype = grad_scores.dtype
    width = num_heads * head_channels
    first_src = num_src * task_index // num_tasks
    end_src = num_src * (task_index + 1) // num_tasks
    first_dst = num_dst * task_index // num_tasks
    end_dst = num_dst * (task_index + 1) // num_tasks
    grad_x = view_matrix(grad_x_address, num_src, in_channels, dtype)
    grad_x_dst = view_matrix(grad_x_dst_address, num_dst, dst_channels, dtype)[first_dst:end_dst]
    write_scaled(grad_x[:0], 0.0, grad_x[first_src:end_src])
    write_scaled(grad_x[:0], 0.0, grad_x_dst)
    for head in range(num_heads):
        start = head * head_channels
        end = start + head_channels
        if grad_x_address:
            coefficients = entry_values[head, DROPPED_COEFFICIENTS]
            add_messages(columns, rows, coefficients, 1.0, grad_aggregated[head], grad_x, first_src, end_src)
            weight = view_matrix(weight_address, width, in_channels, dtype)[start:end]
            vector = sum_weighted_rows(view_vector(att_src_address, width, dtype)[start:end], weight)
            add_outer_product(grad_scores[head][first_src:], vector, grad_x[first_src:end_src])
        if grad_x_dst_address:
            weight = view_matrix(dst_weight_address, width, dst_channels, dtype)[start:end]
            vector = sum_weighted_rows(view_vector(att_dst_address, width, dtype)[start:end], weight)
            add_outer_product(grad_scores[head][num_src + first_dst :], vector, grad_x_dst)
