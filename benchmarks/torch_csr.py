"""The fastest SpMM that plain torch offers: CSR tensors on MKL (CPU) or cuSPARSE (GPU), with a cached transpose."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

# A sparse CSR matrix and its transpose, also in CSR layout. A plain tuple, because one is built in every timed epoch.
type CsrPair = tuple[Tensor, Tensor]


class _CsrPattern(NamedTuple):
    """The sparsity pattern of a CSR matrix, with the int32 indices that MKL accepts without a copy."""

    crow_indices: Tensor
    col_indices: Tensor
    shape: torch.Size


def _extract_pattern(matrix: Tensor) -> _CsrPattern:
    return _CsrPattern(matrix.crow_indices().int(), matrix.col_indices().int(), matrix.shape)


class CsrWithTranspose:
    """A torch CSR matrix whose transposed sparsity pattern is computed once.

    Args:
        indices: COO row and column indices, shape ``[2, nnz]``. Duplicates are summed.
        values: The nonzero values, shape ``[nnz]``.
        shape: The numbers of rows and columns.

    Attributes:
        values: The coalesced values in row-major order.
        pair: The matrix and its transpose, both holding ``values``.
    """

    def __init__(self, indices: Tensor, values: Tensor, shape: tuple[int, int]) -> None:
        matrix = torch.sparse_coo_tensor(indices, values, shape, check_invariants=True).coalesce()
        self.values = matrix.values()
        self._transpose_permutation = matrix.indices()[1].argsort(stable=True).int()
        with warnings.catch_warnings(action="ignore"):  # "CSR support is in beta"
            self._pattern = _extract_pattern(matrix.to_sparse_csr())
            self._transposed_pattern = _extract_pattern(matrix.t().coalesce().to_sparse_csr())
        self.pair = self.build_pair(self.values)

    def build_pair(self, values: Tensor) -> CsrPair:
        """Build the matrix and its transpose from new ``values`` in row-major order, reusing both patterns."""
        transposed_values = values.index_select(0, self._transpose_permutation)
        crow_indices, col_indices, shape = self._pattern
        matrix = torch.sparse_csr_tensor(crow_indices, col_indices, values, shape, check_invariants=False)
        crow_indices, col_indices, shape = self._transposed_pattern
        transpose = torch.sparse_csr_tensor(crow_indices, col_indices, transposed_values, shape, check_invariants=False)
        return matrix, transpose


class TorchSpmm(torch.autograd.Function):
    """``matrix @ x`` for a :data:`CsrPair`, using the cached transpose in the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pair: CsrPair) -> Tensor:
        matrix, ctx.transpose = pair
        return matrix @ x

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, None]:
        return ctx.transpose @ grad_out, None


def multiply_without_zero_fill(matrix: Tensor, x: Tensor) -> Tensor:
    """Compute ``matrix @ x`` for a CSR ``matrix``, without the tensor of zeros that ``@`` passes to ``addmm``."""
    out = x.new_empty(matrix.size(0), x.size(1))
    return torch.addmm(out, matrix, x, beta=0, out=out)


class TorchAddmmSpmm(torch.autograd.Function):
    """:class:`TorchSpmm` on :func:`multiply_without_zero_fill`, which launches fewer kernels on a GPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pair: CsrPair) -> Tensor:
        matrix, ctx.transpose = pair
        return multiply_without_zero_fill(matrix, x)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, None]:
        return multiply_without_zero_fill(ctx.transpose, grad_out), None
