"""Conversions between torch tensors, NumPy arrays and SciPy's sparse arrays."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from ..graph.edges import read_edges, read_sparse_entries
from ..utils.chunks import split_rows
from ..utils.spill import SpillBuffer, SpillContext, concatenate_chunks

type DenseOrSparse = np.ndarray | sparse.csr_array


def to_scipy(x: Tensor) -> sparse.csr_array:
    """Convert a dense or sparse ``[num_nodes, num_features]`` tensor to a CSR array with int32 indices."""
    coo_tensors = read_sparse_entries("x", x.detach().to_sparse_coo())
    rows, columns, values = (tensor.numpy(force=True) for tensor in coo_tensors)
    return sparse.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape=x.shape)


def to_scipy_adjacency(data: Data) -> sparse.csr_array:
    """Return the adjacency matrix of ``data`` as a float32 CSR array, shape ``[num_nodes, num_nodes]``.

    Row ``i`` holds the weights of the edges into node ``i``. The weights of duplicate edges are summed.
    """
    num_nodes = data.num_nodes
    edges = read_edges(data.edge_index, data.edge_weight, num_nodes, torch.float32, "source_to_target")
    source = edges.source.numpy(force=True).astype(np.int32)
    target = edges.target.numpy(force=True).astype(np.int32)
    weight = edges.weight.numpy(force=True)
    return sparse.csr_array((weight, (target, source)), shape=(num_nodes, num_nodes))


def to_torch(x: DenseOrSparse) -> Tensor:
    """Convert a NumPy array to a dense tensor, or a CSR array to a coalesced sparse COO tensor."""
    if isinstance(x, np.ndarray):
        return torch.from_numpy(np.ascontiguousarray(x))
    x.sum_duplicates()
    indices = torch.from_numpy(np.stack(x.tocoo().coords)).long()
    values = torch.from_numpy(x.data)
    return torch.sparse_coo_tensor(indices, values, x.shape, is_coalesced=True, check_invariants=False)


def to_dense(matrix: DenseOrSparse) -> np.ndarray:
    """Convert a sparse array to a NumPy array. A NumPy array is returned without a copy."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def concatenate_rows(chunks: Iterable[DenseOrSparse], spill: SpillContext) -> DenseOrSparse:
    """Concatenate dense or CSR matrices vertically, holding one chunk in memory at a time if the result is spilled.

    Args:
        chunks: One or more matrices with the same dtype and number of columns.
        spill: Where a large result is stored.

    Returns:
        A CSR array if the first chunk is sparse, and otherwise a NumPy array.
    """
    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks)
    all_chunks = chain([first_chunk], remaining_chunks)
    if sparse.issparse(first_chunk):
        return _concatenate_csr_rows(map(sparse.csr_array, all_chunks), first_chunk.shape[1], spill)
    return concatenate_chunks(map(to_dense, all_chunks), spill)


def _concatenate_csr_rows(
    chunks: Iterable[sparse.csr_array], num_columns: int, spill: SpillContext
) -> sparse.csr_array:
    """Concatenate CSR arrays vertically. The values and column indices can spill; the row pointers cannot."""
    value_buffer = SpillBuffer(spill)
    index_buffer = SpillBuffer(spill)
    indptr_chunks = [np.zeros(1, np.int64)]
    nnz = 0
    for chunk in chunks:
        indptr_chunks.append(chunk.indptr[1:].astype(np.int64) + nnz)
        value_buffer.append(chunk.data)
        index_buffer.append(chunk.indices.astype(np.int32, copy=False))
        nnz += len(chunk.data)

    indices = index_buffer.finalize()
    indptr = np.concatenate(indptr_chunks, dtype=np.int32 if nnz < 2**31 else np.int64)
    if indices.dtype != indptr.dtype:  # SciPy would convert the indices in memory
        indices = concatenate_chunks((indices[span].astype(np.int64) for span in split_rows(nnz)), spill)
    return sparse.csr_array((value_buffer.finalize(), indices, indptr), shape=(len(indptr) - 1, num_columns))
