"""Node features in the formats that kernels read."""

import torch
from torch import Tensor

from ..ops.modes import call_without_transforms, requires_autograd
from ..ops.sparse_matrix import SparseMatrix
from ..ops.sparsity_pattern import SparsityPattern
from .cache import FEATURE_CACHE, put_entry
from .edges import read_sparse_entries

Features = Tensor | SparseMatrix


def to_features(x: Tensor) -> Features:
    """Return a dense ``x`` unchanged, and a sparse one as a :class:`SparseMatrix`, cached unless autograd tracks it."""
    if x.layout is torch.strided:
        return x
    if requires_autograd(x):
        return _build_feature_matrix(x)
    entry = FEATURE_CACHE.get_entry(x)
    return entry.get("matrix") or put_entry(entry, "matrix", call_without_transforms(_build_feature_matrix, x))


def to_dense(x: Features) -> Tensor:
    """Return dense or sparse features as a dense tensor."""
    return x if isinstance(x, Tensor) and x.layout is torch.strided else x.to_dense()


def _build_feature_matrix(x: Tensor) -> SparseMatrix:
    """Convert a torch sparse tensor to a :class:`SparseMatrix`."""
    rows, columns, values = read_sparse_entries("x", x)
    matrix = SparseMatrix.from_coo(rows, columns, values, shape=(x.size(0), x.size(1)))
    del rows, columns, values
    if matrix.is_identity:  # needs no column indices or permutation
        return SparseMatrix(SparsityPattern.create_identity(matrix.pattern.csr.indptr), matrix.values)
    return matrix
