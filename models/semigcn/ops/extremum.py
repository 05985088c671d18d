"""The differentiable maximum or minimum of weighted neighbor features, with no tensor of messages."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..kernels import get_backend
from ..kernels.backend import Extrema
from .dtypes import get_accumulation_dtype
from .modes import call_without_transforms, is_transform_active
from .recomputation import get_backward_backend
from .sparse_matrix import SparseMatrix


def spmm_extremum(matrix: SparseMatrix, x: Tensor, is_minimum: bool) -> Tensor:
    """Compute the maximum or minimum of the messages ``matrix[i, j] * x[j]`` over the entries of each row ``i``.

    Results and gradients are those of PyG's ``scatter``: an empty row gives zero, NaN propagates, and equal messages
    share a gradient. Each duplicate entry is a message of its own.

    Args:
        matrix: Shape ``[num_rows, num_columns]``. Its values may require a gradient.
        x: Shape ``[..., num_columns, num_channels]``.
        is_minimum: Whether to compute the minimum instead of the maximum.

    Returns:
        Shape ``[..., num_rows, num_channels]``, with the dtype of ``x``.

    Raises:
        InputError: If the shapes or devices do not match, or ``x`` is not floating point.
    """
    values = matrix.values
    if x.dim() < 2 or x.shape[-2] != matrix.shape[1] or x.device != values.device or not x.is_floating_point():
        raise InputError(
            f"x must be a floating-point tensor of shape [..., {matrix.shape[1]}, num_channels] on {values.device}, "
            f"got {x.dtype} {list(x.shape)} on {x.device}"
        )
    return reduce_as_matrix(partial(_compute_extrema, matrix, is_minimum), x)


def reduce_as_matrix(reduce_rows: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function that treats each channel on its own, and needs a matrix in the accumulation dtype, to ``x``.

    The leading dimensions of ``x``, which has shape ``[..., num_nodes, num_channels]``, become further channels.
    """
    dtype = get_accumulation_dtype(x.dtype)
    if x.dim() == 2:
        return reduce_rows(x) if x.dtype is dtype else reduce_rows(x.to(dtype)).to(x.dtype)
    nodes_first = x.movedim(-2, 0)
    out = reduce_rows(nodes_first.flatten(1).to(dtype))
    return out.view(out.shape[0], *nodes_first.shape[1:]).movedim(0, -2).contiguous().to(x.dtype)


def _compute_extrema(matrix: SparseMatrix, is_minimum: bool, x: Tensor) -> Tensor:
    """Compute :func:`spmm_extremum` for an ``x`` of shape ``[num_columns, num_channels]``."""
    values = matrix.values
    if x.dtype is not values.dtype:
        x = x.to(values.dtype)
    if is_transform_active():  # only torch's operators have rules for forward mode and vmap
        rows = call_without_transforms(matrix.pattern.compute_row_index).long()
        messages = values[:, None] * x.index_select(0, matrix.pattern.csr.indices)
        index = rows[:, None].expand_as(messages)
        out = messages.new_zeros(matrix.shape[0], x.size(1))
        return out.scatter_reduce(0, index, messages, "amin" if is_minimum else "amax", include_self=False)
    if torch.is_grad_enabled() and (x.requires_grad or values.requires_grad):
        return ExtremumFunction.apply(x, values, matrix, is_minimum)
    return get_backend(x).spmm_extremum(matrix.pattern.csr, values, x, is_minimum, False).out


def compute_extremum_gradients(
    matrix: SparseMatrix, x: Tensor, extrema: Extrema, grad_out: Tensor, compute_grad_values: bool
) -> tuple[Tensor, Tensor | None]:
    """Return the gradient of ``extrema`` for ``x`` and, if ``compute_grad_values``, for ``matrix.values``."""
    transposed = matrix.transposed
    grad_x, grad_values = get_backward_backend(grad_out).spmm_extremum_backward(
        transposed.pattern.csr, transposed.values, x, extrema, grad_out, compute_grad_values
    )
    return grad_x, None if grad_values is None else undo_permutation(grad_values, transposed.pattern.permutation)


def undo_permutation(permuted: Tensor, permutation: Tensor) -> Tensor:
    """Return the vector ``original`` for which ``original[permutation]`` equals ``permuted``."""
    return torch.zeros_like(permuted).scatter(0, permutation.long(), permuted)


class ExtremumFunction(torch.autograd.Function):
    """The autograd function of :func:`spmm_extremum`. It takes ``matrix.values`` so that autograd tracks them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, matrix: SparseMatrix, is_minimum: bool) -> Tensor:
        extrema = get_backend(x).spmm_extremum(matrix.pattern.csr, values, x, is_minimum, True)
        ctx.pattern = matrix.pattern
        ctx.constant_matrix = matrix if matrix.is_constant else None  # it caches its transpose
        ctx.save_for_backward(x, None if matrix.is_constant else values, *extrema)
        return extrema.out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, values, out, tie_counts = ctx.saved_tensors
        matrix = ctx.constant_matrix or SparseMatrix(ctx.pattern, values)
        grads = compute_extremum_gradients(matrix, x, Extrema(out, tie_counts), grad_out, ctx.needs_input_grad[1])
        return *grads, None, None
