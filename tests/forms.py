"""The graph formats that PyG takes.

Each converter maps ``(edge_index, edge_weight, num_nodes)`` to the arguments of a layer that follow ``x``.
"""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

needs_extensions = [
    pytest.mark.extensions,
    pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs torch-sparse: run make test-extensions"),
]


def to_int64(edge_index, edge_weight, num_nodes):
    return edge_index, edge_weight


def to_int32(edge_index, edge_weight, num_nodes):
    return edge_index.int(), edge_weight


def to_noncontiguous(edge_index, edge_weight, num_nodes):
    return edge_index.T.contiguous().T, edge_weight


def to_weight_column(edge_index, edge_weight, num_nodes):
    return edge_index, None if edge_weight is None else edge_weight[:, None]


def to_edge_index_class(edge_index, edge_weight, num_nodes):
    return EdgeIndex(edge_index, sparse_size=(num_nodes, num_nodes)), edge_weight


def to_coo(edge_index, edge_weight, num_nodes):
    values = torch.ones(edge_index.size(1)) if edge_weight is None else edge_weight
    return (torch.sparse_coo_tensor(edge_index.flip(0), values, (num_nodes, num_nodes), check_invariants=True),)


def to_csr(edge_index, edge_weight, num_nodes):
    [adjacency] = to_coo(edge_index, edge_weight, num_nodes)
    return (adjacency.coalesce().to_sparse_csr(),)


def to_csc(edge_index, edge_weight, num_nodes):
    [adjacency] = to_coo(edge_index, edge_weight, num_nodes)
    return (adjacency.coalesce().to_sparse_csc(),)


def to_sparse_tensor(edge_index, edge_weight, num_nodes):
    return (SparseTensor(row=edge_index[1], col=edge_index[0], value=edge_weight, sparse_sizes=(num_nodes, num_nodes)),)


EDGE_LIST_FORMATS = {
    "int64": to_int64,
    "int32": to_int32,
    "strided": to_noncontiguous,
    "column of weights": to_weight_column,
    "EdgeIndex": to_edge_index_class,
}
ADJACENCY_FORMATS = {"COO": to_coo, "CSR": to_csr, "CSC": to_csc, "SparseTensor": to_sparse_tensor}


def parametrize_formats(formats):
    """Parametrize a test's argument ``to_format`` over a dictionary of converters."""
    cases = [
        pytest.param(to_format, id=name, marks=needs_extensions if to_format is to_sparse_tensor else ())
        for name, to_format in formats.items()
    ]
    return pytest.mark.parametrize("to_format", cases)


parametrize_all_formats = parametrize_formats(EDGE_LIST_FORMATS | ADJACENCY_FORMATS)
parametrize_adjacency_formats = parametrize_formats(ADJACENCY_FORMATS)
