"""A small constant matrix that stays in the order of its edge list, because sorting it costs more than its products."""

from functools import cached_property

import torch
from torch import Tensor

from .._compat.torch_transforms import is_legacy_batched_tensor
from ..kernels.backend import Residual
from ..kernels.edge_list import CooArrays, EdgeListKernels
from .modes import disable_transforms
from .sparse_matrix import SparseMatrix
from .sparsity_pattern import SparsityPattern

_CPU = torch.device("cpu")


class EdgeListMatrix(SparseMatrix):
    """A :class:`SparseMatrix` on the CPU that builds its CSR form only if an operation reads it.

    Args:
        kernels: The backend's kernels for edge lists.
        entries: The checked entries, which nothing else may modify.
        shape: The number of rows and of columns.
        dtype: The dtype of the entries' values.
    """

    is_constant = True
    device = _CPU

    def __init__(
        self, kernels: EdgeListKernels, entries: CooArrays, shape: tuple[int, int], dtype: torch.dtype
    ) -> None:
        self.kernels = kernels
        self.entries = entries
        self.shape = shape
        self.dtype = dtype

    @property
    def nnz(self) -> int:
        return len(self.entries.values)

    @property
    def pattern(self) -> SparsityPattern:  # type: ignore[override]
        return self._sorted.pattern

    @property
    def values(self) -> Tensor:  # type: ignore[override]
        return self._sorted.values

    @property
    def transposed(self) -> "EdgeListMatrix":
        rows, columns, values = self.entries
        return EdgeListMatrix(self.kernels, CooArrays(columns, rows, values), self.shape[::-1], self.dtype)

    @cached_property
    @disable_transforms
    def _sorted(self) -> SparseMatrix:
        rows, columns, values = map(torch.from_numpy, self.entries)
        return SparseMatrix.from_coo(rows, columns, values, self.shape)

    def multiply(
        self, x: Tensor, bias: Tensor | None = None, relu: bool = False, residual: Residual | None = None
    ) -> Tensor:
        if (
            x.ndim != 2
            or x.dtype is not self.dtype
            or is_legacy_batched_tensor(x)
            or (bias is not None and bias.ndim > 1)
        ):
            return self._sorted.multiply(x, bias, relu, residual)
        return self.kernels.scatter_messages(self.entries, self.shape[0], x, bias, relu, residual)
