"""Numba kernels that aggregate over a small graph and apply one or two linear maps, and those of their gradients.

:class:`~..edge_list.SmallConvSpec` defines the operation. A task takes a range of rows through all the steps, so that
they stay in its core's cache. An absent operand has the address 0.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import register_jitable

from .addresses import view_matrix
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .row_sums import mask_and_sum_rows
from .scatter import add_messages
from .simd import DEFAULT_LANES, load, store, zeros
from .small_dense import build_multiply, transpose_weight, write_scaled


@register_jitable
def count_parameter_elements(
    in_channels: int, root_channels: int, hidden_channels: int, out_channels: int
) -> tuple[int, int, int, int, int]:
    """Return the sizes of ``root_weight``, ``first_weight``, ``first_bias``, ``second_weight`` and ``second_bias``."""
    return (
        hidden_channels * root_channels,
        hidden_channels * in_channels,
        hidden_channels,
        out_channels * hidden_channels,
        out_channels,
    )


@cache
def build_small_conv_kernel(itemsize: int) -> Callable[..., None]:
    """Build the kernel of the forward pass."""
    multiply = build_multiply(itemsize)

    @jit_kernel(itemsize)
    def small_conv_kernel(
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        num_src: int,
        num_dst: int,
        in_channels: int,
        root_channels: int,
        hidden_channels: int,
        out_channels: int,
        residual_weight: float,
        first_relu: bool,
        second_relu: bool,
        x_address: int,
        x_dst_address: int,
        root_weight_address: int,
        first_weight_address: int,
        first_bias_address: int,
        second_weight_address: int,
        second_bias_address: int,
        aggregated_address: int,
        hidden_address: int,
        out_address: int,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        dtype = values.dtype
        start = num_dst * task_index // num_tasks
        end = num_dst * (task_index + 1) // num_tasks
        x = view_matrix(x_address, num_src, in_channels, dtype)
        x_dst = view_matrix(x_dst_address, num_dst, root_channels or in_channels, dtype)[start:end]
        if aggregated_address:
            aggregated = view_matrix(aggregated_address, num_dst, in_channels, dtype)
            write_scaled(x_dst[:0] if root_channels else x_dst, residual_weight, aggregated[start:end])
            add_messages(rows, columns, values, 1.0, x, aggregated, start, end)
            x = aggregated

        hidden = view_matrix(hidden_address, num_dst, hidden_channels, dtype)[start:end]
        weight = transpose_weight(view_matrix(first_weight_address, hidden_channels, in_channels, dtype))
        bias = view_matrix(first_bias_address, 1, hidden_channels, dtype)
        multiply(x[start:end], False, weight, bias, first_relu and not root_channels, False, hidden)
        if root_channels:
            weight = transpose_weight(view_matrix(root_weight_address, hidden_channels, root_channels, dtype))
            multiply(x_dst, False, weight, bias[:0], first_relu, True, hidden)
        if out_channels:
            out = view_matrix(out_address, num_dst, out_channels, dtype)[start:end]
            weight = transpose_weight(view_matrix(second_weight_address, out_channels, hidden_channels, dtype))
            bias = view_matrix(second_bias_address, 1, out_channels, dtype)
            multiply(hidden, False, weight, bias, second_relu, False, out)

    return small_conv_kernel


@cache
def build_linear_backward_kernel(itemsize: int) -> Callable[..., None]:
    """Build the kernel that backpropagates through the linear maps.

    Each row of ``partial_grads`` receives the gradients of the five parameters, concatenated, for one chunk of nodes.
    The gradient of a weight is skipped if its input has no address.
    """
    multiply = build_multiply(itemsize)

    @jit_kernel(itemsize)
    def linear_backward_kernel(
        partial_grads: np.ndarray,
        num_src: int,
        num_dst: int,
        in_channels: int,
        root_channels: int,
        hidden_channels: int,
        out_channels: int,
        residual_weight: float,
        first_relu: bool,
        second_relu: bool,
        x_dst_address: int,
        root_weight_address: int,
        first_weight_address: int,
        second_weight_address: int,
        aggregated_address: int,
        hidden_address: int,
        out_address: int,
        grad_out_address: int,
        grad_aggregated_address: int,
        grad_x_dst_address: int,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        dtype = partial_grads.dtype
        no_array = partial_grads[:0]
        num_chunks = len(partial_grads)
        sizes = count_parameter_elements(in_channels, root_channels, hidden_channels, out_channels)
        first_bias_start = sizes[0] + sizes[1]
        second_start = first_bias_start + sizes[2]
        for chunk in range(num_chunks * task_index // num_tasks, num_chunks * (task_index + 1) // num_tasks):
            start = num_dst * chunk // num_chunks
            end = num_dst * (chunk + 1) // num_chunks
            chunk_grads = partial_grads[chunk]
            hidden = view_matrix(hidden_address, num_dst, hidden_channels, dtype)[start:end]
            grad = view_matrix(grad_out_address, num_dst, out_channels or hidden_channels, dtype)[start:end]
            if out_channels:
                out = view_matrix(out_address, num_dst, out_channels, dtype)[start:end]
                masked_grad = np.empty_like(grad) if second_relu else grad
                grad_bias = chunk_grads[second_start + sizes[3] :]
                mask_and_sum_rows(grad, out if second_relu else no_array, masked_grad, grad_bias)
                grad_weight = chunk_grads[second_start:][: sizes[3]].reshape((out_channels, hidden_channels))
                multiply(masked_grad, True, hidden, no_array, False, False, grad_weight)
                grad = np.empty_like(hidden)
                weight = view_matrix(second_weight_address, out_channels, hidden_channels, dtype)
                multiply(masked_grad, False, weight, no_array, False, False, grad)

            masked_grad = np.empty_like(grad) if first_relu and not out_channels else grad
            mask_and_sum_rows(grad, hidden if first_relu else no_array, masked_grad, chunk_grads[first_bias_start:])
            if aggregated_address:
                aggregated = view_matrix(aggregated_address, num_dst, in_channels, dtype)[start:end]
                grad_weight = chunk_grads[sizes[0] : first_bias_start].reshape((hidden_channels, in_channels))
                multiply(masked_grad, True, aggregated, no_array, False, False, grad_weight)
            if root_channels and x_dst_address:
                x_dst = view_matrix(x_dst_address, num_dst, root_channels, dtype)[start:end]
                grad_weight = chunk_grads[: sizes[0]].reshape((hidden_channels, root_channels))
                multiply(masked_grad, True, x_dst, no_array, False, False, grad_weight)

            grad_aggregated = view_matrix(grad_aggregated_address, num_dst, in_channels, dtype)[start:end]
            if grad_aggregated_address:
                weight = view_matrix(first_weight_address, hidden_channels, in_channels, dtype)
                multiply(masked_grad, False, weight, no_array, False, False, grad_aggregated)
            grad_x_dst = view_matrix(grad_x_dst_address, num_dst, root_channels or in_channels, dtype)[start:end]
            if grad_x_dst_address and root_channels:
                weight = view_matrix(root_weight_address, hidden_channels, root_channels, dtype)
                multiply(masked_grad, False, weight, no_array, False, False, grad_x_dst)
            elif grad_x_dst_address:
                write_scaled(grad_aggregated, residual_weight, grad_x_dst)

    return linear_backward_kernel


@jit_kernel()
def gather_gradients_kernel(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    partial_grads: np.ndarray,
    num_src: int,
    num_dst: int,
    in_channels: int,
    root_channels: int,
    hidden_channels: int,
    out_channels: int,
    accumulates: bool,
    grad_aggregated_address: int,
    grad_x_address: int,
    grad_root_weight_address: int,
    grad_first_weight_address: int,
    grad_first_bias_address: int,
    grad_second_weight_address: int,
    grad_second_bias_address: int,
    task_index: int,
    num_tasks: int,
) -> None:
    """Sum the chunks' gradients of each parameter that has an address, and multiply by ``Aᵀ`` for that of ``x``."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    dtype = values.dtype
    sizes = count_parameter_elements(in_channels, root_channels, hidden_channels, out_channels)
    parameter_addresses = (
        grad_root_weight_address,
        grad_first_weight_address,
        grad_first_bias_address,
        grad_second_weight_address,
        grad_second_bias_address,
    )
    parameter_start = 0
    for index in range(len(sizes)):
        size = sizes[index]
        grad = view_matrix(parameter_addresses[index], 1, size, dtype)
        end = size * (task_index + 1) // num_tasks if len(grad) else 0
        for offset in range(size * task_index // num_tasks, end, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, end - offset)
            total = zeros(grad, DEFAULT_LANES)
            for chunk in range(len(partial_grads)):
                chunk_offset = chunk * partial_grads.shape[1] + parameter_start + offset
                total = total + load(partial_grads, chunk_offset, num_active, DEFAULT_LANES)
            store(grad, offset, num_active, total)
        parameter_start += size

    if grad_x_address:
        start = num_src * task_index // num_tasks
        end = num_src * (task_index + 1) // num_tasks
        grad_x = view_matrix(grad_x_address, num_src, in_channels, dtype)
        if not accumulates:
            write_scaled(grad_x[:0], 0.0, grad_x[start:end])
        grad_aggregated = view_matrix(grad_aggregated_address, num_dst, in_channels, dtype)
        add_messages(columns, rows, values, 1.0, grad_aggregated, grad_x, start, end)
