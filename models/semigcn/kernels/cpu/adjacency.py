"""Check, sort, normalize and transpose a small edge list in one call, because each separate launch costs more."""

import numpy as np
import torch
from numba import uint64
from numba.extending import register_jitable
from torch import Tensor

from ..adjacency import AdjacencyRecipe, SortedMatrix
from .compiler import jit_kernel
from .csr_construction import coo_to_csr_kernel, normalize_adjacency_kernel, transpose_csr_kernel
from .operands import to_array
from .sparse import create_csr

# For a larger matrix, the launches cost less than a transpose that may never be used.
MAX_NNZ = 2**15

NO_SCALING = -1
_NO_WEIGHTS: dict[torch.dtype, np.ndarray] = {
    torch.float32: np.empty(0, np.float32),
    torch.float64: np.empty(0, np.float64),
}


@register_jitable
def has_valid_endpoints(
    edge_index: np.ndarray, source_row: int, num_rows: int, num_columns: int, allows_self_loops: bool
) -> bool:
    """Return whether each index is in range and, unless ``allows_self_loops``, no edge is a self-loop."""
    is_invalid = False
    for edge in range(edge_index.shape[1]):
        row = edge_index[1 - source_row, edge]
        column = edge_index[source_row, edge]
        is_invalid |= (row < 0) | (row >= num_rows) | (column < 0) | (column >= num_columns)
        is_invalid |= (row == column) & (not allows_self_loops)
    return not is_invalid


def to_weight_array(edge_index: Tensor, edge_weight: Tensor | None, dtype: torch.dtype) -> np.ndarray | None:
    """Return the weights as an array, empty if there are none; ``None`` for an unexpected shape, dtype or device."""
    index_shape = edge_index.shape
    if len(index_shape) != 2 or index_shape[0] != 2 or edge_index.dtype not in (torch.int64, torch.int32):
        return None
    if edge_weight is None:
        return _NO_WEIGHTS[dtype]
    if edge_weight.dtype is dtype and edge_weight.shape == index_shape[1:] and edge_weight.is_cpu:
        return to_array(edge_weight)
    return None


@jit_kernel()
def build_adjacency_kernel(
    edge_index: np.ndarray,
    edge_weight: np.ndarray,
    num_columns: int,
    source_row: int,
    scaling: int,
    add_diagonal: bool,
    self_loop_weight: float,
    allows_self_loops: bool,
    indptr: np.ndarray,
    indices: np.ndarray,
    permutation: np.ndarray,
    values: np.ndarray,
    transposed_indptr: np.ndarray,
    transposed_indices: np.ndarray,
    transposed_permutation: np.ndarray,
    transposed_values: np.ndarray,
) -> bool:
    """Write the matrix and its transpose. An empty ``edge_weight`` means ones.

    Return false for an index that is out of range, a self-loop that is not allowed, or a negative degree.
    """
    if not has_valid_endpoints(edge_index, source_row, len(indptr) - 1, num_columns, allows_self_loops):
        return False
    columns = edge_index[source_row]
    rows = edge_index[1 - source_row]
    num_edges = len(rows)
    coo_to_csr_kernel(rows, columns, add_diagonal, indptr, indices, permutation)
    weight = edge_weight if len(edge_weight) else np.ones(num_edges, values.dtype)
    if scaling == NO_SCALING:
        for entry in range(len(values)):
            values[entry] = weight[uint64(permutation[entry])]
    elif not normalize_adjacency_kernel(indptr, indices, permutation, weight, scaling, self_loop_weight, values):
        return False

    transpose_csr_kernel(indptr, indices, transposed_indptr, transposed_indices, transposed_permutation)
    for entry in range(len(values)):
        transposed_values[entry] = values[uint64(transposed_permutation[entry])]
    return True


def build_adjacency(
    edge_index: Tensor, edge_weight: Tensor | None, shape: tuple[int, int], dtype: torch.dtype, recipe: AdjacencyRecipe
) -> tuple[SortedMatrix, SortedMatrix] | None:
    """Return a normalized adjacency matrix and its transpose, or ``None`` if the input is large or not valid."""
    source_row, scaling, add_diagonal, self_loop_weight, allows_self_loops = recipe
    num_rows, num_columns = shape
    weight_array = to_weight_array(edge_index, edge_weight, dtype)
    if weight_array is None:
        return None
    nnz = edge_index.shape[1] + num_rows if add_diagonal else edge_index.shape[1]
    if max(nnz, num_rows, num_columns) > MAX_NNZ or (add_diagonal and num_rows > num_columns):
        return None

    indptr = np.empty(num_rows + 1, np.int32)
    indices = np.empty(nnz, np.int32)
    permutation = np.empty(nnz, np.int32)
    values = np.empty(nnz, weight_array.dtype)
    transposed_indptr = np.empty(num_columns + 1, np.int32)
    transposed_indices = np.empty(nnz, np.int32)
    transposed_permutation = np.empty(nnz, np.int32)
    transposed_values = np.empty(nnz, weight_array.dtype)
    is_valid = build_adjacency_kernel(
        to_array(edge_index),
        weight_array,
        num_columns,
        source_row,
        NO_SCALING if scaling is None else int(scaling),
        add_diagonal,
        float(self_loop_weight),
        allows_self_loops,
        indptr,
        indices,
        permutation,
        values,
        transposed_indptr,
        transposed_indices,
        transposed_permutation,
        transposed_values,
    )
    if not is_valid:
        return None
    return (
        _wrap_arrays(indptr, indices, permutation, values),
        _wrap_arrays(transposed_indptr, transposed_indices, transposed_permutation, transposed_values),
    )


def _wrap_arrays(indptr: np.ndarray, indices: np.ndarray, permutation: np.ndarray, values: np.ndarray) -> SortedMatrix:
    csr = create_csr(torch.from_numpy(indptr), torch.from_numpy(indices))
    return SortedMatrix(csr, torch.from_numpy(permutation), torch.from_numpy(values))
