"""The launchers of :mod:`.small_attention_kernels`. :class:`~..edge_list.EdgeListKernels` documents their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..._compat.torch_tensors import allocate_strided
from ..backend import SPARSE_MULTIPLY_ADD_COST
from ..dropout import Dropout
from ..edge_list import CooArrays, SmallAttentionSpec, SmallAttentionState, list_addresses
from .parallel import plan_static_tasks
from .small_attention_kernels import (
    NUM_ENTRY_VALUES,
    build_small_attention_backward_kernel,
    build_small_attention_kernel,
    input_gradients_kernel,
)

MIN_TASK_MULTIPLY_ADDS = 2**18

# The kernel's arguments from ``seed`` to ``scale``. No hash is less than this threshold.
_NO_DROPOUT = (0, 0, 0, -(2**31), 1.0)


def _plan_tasks(spec: SmallAttentionSpec, nnz: int) -> tuple[int, int]:
    """Return the kernels' ``task_index`` and ``num_tasks``."""
    num_src, num_dst, in_channels, _, num_heads, head_channels, _ = spec
    multiply_adds = num_heads * in_channels * (num_dst * head_channels + SPARSE_MULTIPLY_ADD_COST * (nnz + num_src))
    return plan_static_tasks(min(num_heads, multiply_adds // MIN_TASK_MULTIPLY_ADDS))


def small_attention(
    matrix: CooArrays, spec: SmallAttentionSpec, operands: Sequence[Any], dropout: Dropout | None
) -> tuple[Tensor, SmallAttentionState]:
    """Return the output of a GAT layer, and what its backward pass reads."""
    _, num_dst, in_channels, _, num_heads, head_channels, _ = spec
    dtype = matrix.values.dtype
    nnz = len(matrix.values)
    entry_values = np.empty((num_heads, NUM_ENTRY_VALUES, nnz), dtype)
    aggregated = np.empty((num_heads, num_dst, in_channels), dtype)
    width = num_heads * head_channels
    out = allocate_strided((num_dst, width), (width, 1), operands[0].dtype)
    dropout_arguments = _NO_DROPOUT
    if dropout is not None:
        dropout_arguments = (int(dropout.seeds), int(dropout.steps), dropout.layer, dropout.threshold, dropout.scale)
    build_small_attention_kernel(dtype.itemsize)(
        *matrix,
        entry_values,
        aggregated,
        *spec,
        *dropout_arguments,
        *list_addresses(operands),
        out.data_ptr(),
        *_plan_tasks(spec, nnz),
    )
    return out, SmallAttentionState(entry_values, aggregated)


def small_attention_backward(
    matrix: CooArrays,
    spec: SmallAttentionSpec,
    operands: Sequence[Any],
    state: SmallAttentionState,
    grad_out: Tensor,
    needs_grads: Sequence[bool],
) -> list[Tensor | None]:
    """Return the gradient of each operand of :func:`small_attention`."""
    rows, columns, _ = matrix
    num_src, num_dst, in_channels, dst_channels, num_heads, head_channels, _ = spec
    x, x_dst, weight, dst_weight, _, _ = operands
    needs_grad_x, needs_grad_x_dst, *_, needs_grad_bias = needs_grads
    has_dst = x_dst is not None
    width = num_heads * head_channels
    tensor_dtype = grad_out.dtype
    att_layout = ((1, num_heads, head_channels), (width, head_channels, 1), tensor_dtype)
    needs_grad_x_dst &= x_dst is not x
    has_dst_weight = has_dst and dst_weight is not weight
    grads = [
        allocate_strided((num_src, in_channels), (in_channels, 1), tensor_dtype) if needs_grad_x else None,
        allocate_strided((num_dst, dst_channels), (dst_channels, 1), tensor_dtype) if needs_grad_x_dst else None,
        allocate_strided((width, in_channels), (in_channels, 1), tensor_dtype),
        allocate_strided((width, dst_channels), (dst_channels, 1), tensor_dtype) if has_dst_weight else None,
        allocate_strided(*att_layout),
        allocate_strided(*att_layout) if has_dst else None,
        allocate_strided((width,), (1,), tensor_dtype) if needs_grad_bias else None,
    ]
    grad_addresses = list_addresses(grads)
    if x_dst is x:
        grad_addresses[1] = grad_addresses[0]
    if dst_weight is weight:
        grad_addresses[3] = grad_addresses[2]
    addresses = list_addresses(operands)

    entry_values, aggregated = state
    dtype = aggregated.dtype
    tasks = _plan_tasks(spec, len(rows))
    grad_aggregated = np.empty((num_heads if needs_grad_x else tasks[1], num_dst, in_channels), dtype)
    grad_scores = np.empty((num_heads, num_src + num_dst), dtype)
    sizes = spec[:6]
    build_small_attention_backward_kernel(dtype.itemsize)(
        rows,
        columns,
        entry_values,
        aggregated,
        grad_aggregated,
        grad_scores,
        *sizes,
        *addresses,
        grad_out.data_ptr(),
        *grad_addresses[2:],
        *tasks,
    )
    if needs_grad_x or needs_grad_x_dst:
        input_gradients_kernel(
            rows,
            columns,
            entry_values,
            grad_aggregated,
            grad_scores,
            *sizes,
            *addresses[2:],
            *grad_addresses[:2],
            *tasks,
        )
    return [grad if is_needed else None for grad, is_needed in zip(grads, needs_grads, strict=True)]
