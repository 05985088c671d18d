"""Differentiable SpMM with a residual term in its epilogue, and the recurrence that repeats it.

The autograd functions take a constant matrix, outside function transforms. Any other call is composed of
:func:`~.spmm.spmm` and elementwise operators.
"""

from typing import Any

import torch
from torch import Tensor

from .._compat.torch_transforms import get_native_apply
from ..kernels.backend import Residual
from ..kernels.reference_aggregation import add_residual
from .dtypes import get_accumulation_dtype
from .modes import is_transform_active
from .sparse_matrix import SparseMatrix
from .spmm import spmm, spmm_unchecked


def spmm_with_residual(matrix: SparseMatrix, x: Tensor, residual: Residual) -> Tensor:
    """Compute ``sum_weight * matrix @ x + (weight + eps) * residual.x``, with the dtype of ``x``.

    Args:
        matrix: Shape ``[num_rows, num_columns]``.
        x: Shape ``[..., num_columns, num_channels]``.
        residual: Its tensor must broadcast with the product. If that is ``x``, the backward pass is one kernel too.
    """
    if not _supports_kernel(matrix, x, residual):
        return add_residual(spmm(matrix, x), residual)
    if not torch.is_grad_enabled():
        return matrix.multiply(x, residual=residual)
    residual_x = None if residual.x is x else residual.x
    return _apply_residual_spmm(x, residual_x, residual.eps, matrix, residual.weight, residual.sum_weight)


def diffuse(matrix: SparseMatrix, x: Tensor, num_hops: int, teleport: float) -> Tensor:
    """Start from ``z = x``, and repeat ``z = (1 - teleport) * matrix @ z + teleport * x`` for ``num_hops`` steps."""
    operand = x.to(matrix.dtype) if x.is_floating_point() else x  # half precision is rounded once
    residual = Residual(operand, teleport, 1 - teleport)
    if _supports_kernel(matrix, operand, residual) and num_hops > 0:
        return DiffusionFunction.apply(operand, matrix, num_hops, teleport).to(x.dtype)
    out = operand
    for _ in range(num_hops):
        out = add_residual(spmm(matrix, out), residual)
    return out.to(x.dtype)


def snapshot_eps(eps: Tensor | None) -> Tensor | None:
    """Return ``eps`` as it is to be saved for the backward pass.

    A buffer is copied, because ``DistributedDataParallel`` overwrites it in each forward pass.
    """
    return eps if eps is None or eps.requires_grad else eps.clone()


def compute_grad_eps(grad_out: Tensor, residual_x: Tensor, eps: Tensor) -> Tensor:
    """Return the gradient of ``Residual.eps``: the inner product of the output's gradient and the residual."""
    dtype = get_accumulation_dtype(grad_out.dtype)
    return torch.dot(grad_out.reshape(-1).to(dtype), residual_x.reshape(-1).to(dtype)).to(eps.dtype).expand(eps.shape)


def matches_output(residual: Residual, x: Tensor, num_rows: int) -> bool:
    """Return whether a kernel that aggregates ``x`` into ``num_rows`` rows can read ``residual`` in its epilogue."""
    residual_x, weight, sum_weight, eps = residual
    if not (isinstance(weight, (float, int)) and isinstance(sum_weight, (float, int))):  # a user's tensor
        return False
    device = x.device
    if eps is not None and (eps.numel() != 1 or eps.device != device):
        return False
    *run_shape, _, num_channels = x.shape
    return residual_x.shape == (*run_shape, num_rows, num_channels) and (
        residual_x is x or (residual_x.dtype is x.dtype and residual_x.device == device)
    )


def _supports_kernel(matrix: SparseMatrix, x: Tensor, residual: Residual) -> bool:
    """Return whether the autograd functions support these operands, which the kernel then reads without checks."""
    num_rows, num_columns = matrix.shape
    dtype = matrix.dtype
    return (
        matrix.is_constant
        and not is_transform_active()
        and x.dim() in (2, 3)
        and x.shape[-2] == num_columns
        and (x.dtype is dtype or (x.is_floating_point() and get_accumulation_dtype(x.dtype) is dtype))
        and x.device == matrix.device
        and matches_output(residual, x, num_rows)
    )


class ResidualSpMMFunction(torch.autograd.Function):
    """The autograd function of :func:`spmm_with_residual`. ``residual_x`` is ``None`` if the residual is ``x``."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual_x: Tensor | None,
        eps: Tensor | None,
        matrix: SparseMatrix,
        weight: float,
        sum_weight: float,
    ) -> Tensor:
        residual = Residual(x if residual_x is None else residual_x, weight, sum_weight, eps)
        ctx.matrix = matrix
        ctx.weights = (weight, sum_weight)
        ctx.is_residual_shared = residual_x is None
        ctx.save_for_backward(snapshot_eps(eps), residual.x if ctx.needs_input_grad[2] else None)
        return matrix.multiply(x, residual=residual)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        eps, residual_x = ctx.saved_tensors
        needs_grad_x, needs_grad_residual, needs_grad_eps = ctx.needs_input_grad[:3]
        weight, sum_weight = ctx.weights
        grad_x = None
        if needs_grad_x and ctx.is_residual_shared:
            grad_x = spmm_with_residual(ctx.matrix.transposed, grad_out, Residual(grad_out, weight, sum_weight, eps))
        elif needs_grad_x:
            grad_x = spmm_unchecked(ctx.matrix.transposed, grad_out)
            if sum_weight != 1:
                grad_x = grad_x.mul_(sum_weight)
        grad_residual = scale_gradient(grad_out, weight, eps) if needs_grad_residual else None
        grad_eps = compute_grad_eps(grad_out, residual_x, eps) if needs_grad_eps else None
        return grad_x, grad_residual, grad_eps, None, None, None


_apply_residual_spmm = get_native_apply(ResidualSpMMFunction)


def scale_gradient(grad_out: Tensor, weight: float, eps: Tensor | None) -> Tensor:
    """Return the gradient of ``Residual.x``: ``(weight + eps) * grad_out``."""
    if eps is not None:
        return (weight + eps) * grad_out
    return grad_out if weight == 1 else weight * grad_out


class DiffusionFunction(torch.autograd.Function):
    """The autograd function of :func:`diffuse`, which saves no tensor.

    The result is a polynomial of the matrix times ``x``, so the gradient is the same polynomial of the transpose.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: SparseMatrix, num_hops: int, teleport: float) -> Tensor:
        ctx.matrix = matrix
        ctx.num_hops = num_hops
        ctx.teleport = teleport
        out = x.contiguous()
        residual = Residual(out, teleport, 1 - teleport)
        for _ in range(num_hops):
            out = matrix.multiply(out, residual=residual)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        return diffuse(ctx.matrix.transposed, grad_out, ctx.num_hops, ctx.teleport), None, None, None
