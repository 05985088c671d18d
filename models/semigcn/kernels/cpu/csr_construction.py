"""Single-threaded Numba kernels that build, transpose and normalize CSR matrices, and their launchers.

Indices are cast to ``uint64`` so that Numba emits no wraparound code for negative ones.
"""

import math

import numpy as np
import torch
from numba import uint64
from numba.extending import register_jitable
from torch import Tensor

from ..backend import Csr, Scaling
from .buffer_pool import allocate_tensor
from .compiler import jit_kernel
from .operands import to_array

SCALING_SYMMETRIC = int(Scaling.SYMMETRIC)
SCALING_MEAN = int(Scaling.MEAN)
SCALING_BINARY = int(Scaling.BINARY)


@register_jitable
def _convert_counts_to_offsets(indptr: np.ndarray, add_diagonal: bool) -> None:
    """Replace the nnz of row ``i`` in ``indptr[i + 1]`` by the row's start offset: an exclusive prefix sum."""
    row_start = 0
    for index in range(1, len(indptr)):
        next_row_start = row_start + indptr[index] + add_diagonal
        indptr[index] = row_start
        row_start = next_row_start


@jit_kernel()
def coo_to_csr_kernel(
    rows: np.ndarray,
    columns: np.ndarray,
    add_diagonal: bool,
    indptr: np.ndarray,
    indices: np.ndarray,
    permutation: np.ndarray,
) -> None:
    """Sort COO entries by row with a counting sort, into ``indptr``, ``indices`` and ``permutation``.

    ``indptr[i + 1]`` first counts the entries of row ``i``. It then serves as that row's write cursor, which stops at
    the row's end offset.
    """
    indptr[:] = 0
    for entry in range(len(rows)):
        indptr[uint64(rows[entry] + 1)] += 1
    _convert_counts_to_offsets(indptr, add_diagonal)

    for entry in range(len(rows)):
        cursor_index = uint64(rows[entry] + 1)
        offset = uint64(indptr[cursor_index])
        indices[offset] = columns[entry]
        permutation[offset] = entry
        indptr[cursor_index] += 1

    num_diagonal_entries = len(indptr) - 1 if add_diagonal else 0
    for row in range(num_diagonal_entries):
        offset = uint64(indptr[row + 1])
        indices[offset] = row
        permutation[offset] = len(rows) + row
        indptr[row + 1] += 1


def coo_to_csr(rows: Tensor, columns: Tensor, num_rows: int, add_diagonal: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Convert COO indices to CSR with a stable sort. Return ``indptr``, ``indices`` and the permutation."""
    nnz = rows.size(0)
    if add_diagonal:
        nnz += num_rows
    indptr = np.empty(num_rows + 1, np.int32)
    indices = np.empty(nnz, np.int32)
    permutation = np.empty(nnz, np.int32)
    if columns.dtype is not rows.dtype:
        columns = columns.to(rows.dtype)
    coo_to_csr_kernel(to_array(rows), to_array(columns), add_diagonal, indptr, indices, permutation)
    return torch.from_numpy(indptr), torch.from_numpy(indices), torch.from_numpy(permutation)


@jit_kernel()
def transpose_csr_kernel(
    indptr: np.ndarray, indices: np.ndarray, out_indptr: np.ndarray, out_indices: np.ndarray, permutation: np.ndarray
) -> None:
    """Sort CSR entries by column with the counting sort of :func:`coo_to_csr_kernel`."""
    out_indptr[:] = 0
    for column in indices:
        out_indptr[uint64(column + 1)] += 1
    _convert_counts_to_offsets(out_indptr, False)

    for row in range(len(indptr) - 1):
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            cursor_index = uint64(indices[entry] + 1)
            offset = uint64(out_indptr[cursor_index])
            out_indices[offset] = row
            permutation[offset] = entry
            out_indptr[cursor_index] += 1


def transpose_csr(csr: Csr, num_columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the ``indptr``, ``indices`` and permutation of the transpose."""
    indices = csr.indices.numpy()
    out_indptr = np.empty(num_columns + 1, np.int32)
    out_indices = np.empty(len(indices), np.int32)
    permutation = np.empty(len(indices), np.int32)
    transpose_csr_kernel(csr.indptr.numpy(), indices, out_indptr, out_indices, permutation)
    return torch.from_numpy(out_indptr), torch.from_numpy(out_indices), torch.from_numpy(permutation)


@jit_kernel()
def indptr_to_index_kernel(indptr: np.ndarray, rows: np.ndarray) -> None:
    """Write the row index of each entry into ``rows``."""
    for row in range(len(indptr) - 1):
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            rows[entry] = row


def indptr_to_index(csr: Csr) -> Tensor:
    """Return the row index of each entry."""
    rows = np.empty(csr.indices.size(0), np.int32)
    indptr_to_index_kernel(csr.indptr.numpy(), rows)
    return torch.from_numpy(rows)


@jit_kernel()
def interleave_identity_kernel(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    row_stride: int,
    column_stride: int,
    out_indptr: np.ndarray,
    out_indices: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """Copy each CSR row, followed by the identity's entry: in a row of its own if ``row_stride`` is 2."""
    out_indptr[0] = 0
    for row in range(len(indptr) - 1):
        for entry in range(np.int64(indptr[row]), np.int64(indptr[row + 1])):
            column = indices[uint64(entry)] * column_stride
            value = values[uint64(entry)]
            out_indices[uint64(entry + row)] = column  # each earlier row has added one entry
            out_values[uint64(entry + row)] = value
        identity_offset = indptr[row + 1] + row
        out_indices[identity_offset] = row * column_stride + column_stride - 1
        out_values[identity_offset] = 1
        out_indptr[row * row_stride + 1] = identity_offset
        out_indptr[row * row_stride + row_stride] = identity_offset + 1


def interleave_identity(csr: Csr, values: Tensor, row_stride: int, column_stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Interleave the rows or the columns of a CSR matrix with those of the identity."""
    indptr = csr.indptr.numpy()
    indices = csr.indices.numpy()
    values_array = to_array(values)
    num_rows = len(indptr) - 1
    out_nnz = len(indices) + num_rows
    out_indptr = np.empty(row_stride * num_rows + 1, np.int32)
    out_indices = np.empty(out_nnz, np.int32)
    out_values = np.empty(out_nnz, values_array.dtype)
    interleave_identity_kernel(
        indptr, indices, values_array, row_stride, column_stride, out_indptr, out_indices, out_values
    )
    return torch.from_numpy(out_indptr), torch.from_numpy(out_indices), torch.from_numpy(out_values)


@jit_kernel()
def normalize_adjacency_kernel(
    indptr: np.ndarray,
    indices: np.ndarray,
    permutation: np.ndarray,
    edge_weight: np.ndarray,
    scaling: int,
    self_loop_weight: float,
    out: np.ndarray,
) -> bool:
    """Write the normalized values into ``out``. Return false if symmetric scaling meets a negative degree.

    An entry belongs to the added diagonal if ``permutation[entry] >= len(edge_weight)``. It is the last of its row.
    """
    deg_inv_sqrt = np.empty(len(indptr) - 1 if scaling == SCALING_SYMMETRIC else 0, out.dtype)
    for row in range(len(indptr) - 1):
        start = uint64(indptr[row])
        end = uint64(indptr[row + 1])
        degree = 0.0
        diagonal_weight = self_loop_weight
        if scaling == SCALING_BINARY:
            for entry in range(start, end):
                # Zero only for a self-loop of the input, and only if a diagonal was added.
                out[entry] = (
                    indices[entry] != row or permutation[entry] >= len(edge_weight) or len(out) == len(edge_weight)
                )
        elif scaling == SCALING_MEAN:
            for entry in range(start, end):
                out[entry] = edge_weight[uint64(permutation[entry])] / (end - start)
        else:
            for entry in range(start, end):
                is_input_edge = permutation[entry] < len(edge_weight)
                out[entry] = edge_weight[uint64(permutation[entry])] if is_input_edge else diagonal_weight
                degree += out[entry]
                if indices[entry] == row:
                    diagonal_weight = 0.0
            if degree < 0:
                return False
            deg_inv_sqrt[row] = 1 / math.sqrt(degree) if degree else 0.0

    for row in range(len(deg_inv_sqrt)):
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            out[entry] = deg_inv_sqrt[uint64(indices[entry])] * out[entry] * deg_inv_sqrt[row]
    return True


def normalize_adjacency(
    csr: Csr, permutation: Tensor, edge_weight: Tensor, scaling: Scaling, self_loop_weight: float
) -> Tensor | None:
    """Compute the values of a normalized adjacency matrix, or return ``None`` if a degree has no square root."""
    out = allocate_tensor(edge_weight, permutation.size(0))
    is_valid = normalize_adjacency_kernel(
        csr.indptr.numpy(),
        csr.indices.numpy(),
        permutation.numpy(),
        edge_weight.numpy(force=True),  # not made contiguous: an unweighted graph has one element with stride 0
        int(scaling),
        float(self_loop_weight),
        out.numpy(),
    )
    return out if is_valid else None
