"""Differentiable sampled dense-dense matrix multiplication (SDDMM), the gradient of SpMM for the matrix's values."""

from typing import Any

from torch import Tensor

from ..kernels import get_backend
from .function import KernelFunction
from .sparse_matrix import SparseMatrix
from .sparsity_pattern import SparsityPattern


def sddmm(pattern: SparsityPattern, left: Tensor, right: Tensor) -> Tensor:
    """Compute ``left @ right.mT`` at the entries of ``pattern`` only, summed over runs.

    Args:
        pattern: The entries to compute. The caller guarantees that its shape matches the operands.
        left: Shape ``[num_runs, num_rows, num_channels]``.
        right: Shape ``[num_runs, num_columns, num_channels]``, or with one run that all runs share.

    Returns:
        The values in CSR order, shape ``[nnz]``.
    """
    return SDDMMFunction.call(left, right, pattern)


class SDDMMFunction(KernelFunction):
    """The autograd function of :func:`sddmm`."""

    @staticmethod
    def forward(left: Tensor, right: Tensor, pattern: SparsityPattern) -> Tensor:
        return get_backend(left, right).sddmm(pattern.csr, left, right)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        left, right, pattern = inputs
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        ctx.save_for_forward(left, right)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        from .spmm import spmm_unchecked  # SpMM and SDDMM are each other's gradients, so the imports are circular

        left, right = ctx.saved_tensors
        grad_matrix = SparseMatrix(ctx.pattern, grad_out)
        grad_left = spmm_unchecked(grad_matrix, right).expand_as(left)
        grad_right = spmm_unchecked(grad_matrix.transposed, left)
        return grad_left, grad_right, None

    @staticmethod
    def jvp(ctx: Any, tangent_left: Tensor, tangent_right: Tensor, _: None) -> Tensor:
        left, right = ctx.saved_tensors
        return sddmm(ctx.pattern, tangent_left, right) + sddmm(ctx.pattern, left, tangent_right)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Tensor, int]:
        return SDDMMFunction.vmap_sequentially(info, in_dims, args)
