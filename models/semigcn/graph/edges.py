"""Convert every graph format that PyG accepts to one validated edge list. Everything here compiles to TorchScript."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from .._compat.torch_tensors import get_coo_indices
from ..errors import InputError
from ..ops.checks import check_index_range
from ..ops.sparse_gradients import enable_double_backward


class Edges(NamedTuple):
    """An edge list with the entries ``A[target, source] = weight``. Messages flow from source to target.

    ``num_nodes`` is the number of target nodes. Only a bipartite graph has another number of source nodes.
    """

    source: Tensor
    target: Tensor
    weight: Tensor
    num_nodes: int


def read_edges(
    edge_index: Adj, edge_weight: OptTensor, num_nodes: int, dtype: torch.dtype, flow: str, num_dst: int | None = None
) -> Edges:
    """Validate a graph in any of PyG's formats and return its edge list.

    Args:
        edge_index: A ``[2, num_edges]`` tensor, or a sparse adjacency, which as in PyG is transposed (``adj_t``).
        edge_weight: The weight of each edge of a ``[2, num_edges]`` tensor; by default, 1.
        num_nodes: The number of source nodes.
        dtype: The dtype of the returned weights.
        flow: ``"source_to_target"`` or ``"target_to_source"``.
        num_dst: The number of target nodes; by default, ``num_nodes``.

    Raises:
        InputError: If the shape or dtype of an argument is invalid.
        IndexError: If a node index is out of range.
    """
    num_rows = num_nodes if num_dst is None else num_dst
    if isinstance(edge_index, SparseTensor):
        check_sparse_adjacency([edge_index.size(0), edge_index.size(1)], edge_weight, num_nodes, num_rows, flow)
        target, source, edge_weight = edge_index.coo()
        check_index_range("the adjacency", source, num_nodes)
        check_index_range("the adjacency", target, num_rows)
    elif edge_index.layout != torch.strided:
        check_sparse_adjacency(list(edge_index.shape), edge_weight, num_nodes, num_rows, flow)
        target, source, edge_weight = read_sparse_entries("the adjacency", edge_index)
    else:
        if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.dtype not in [torch.int64, torch.int32]:
            raise InputError(
                "edge_index must be an int64 tensor of shape [2, num_edges], "
                f"got {edge_index.dtype} {list(edge_index.shape)}"
            )
        source_row = 1 if flow == "target_to_source" else 0
        source = edge_index[source_row]
        target = edge_index[1 - source_row]
        if num_dst is None:
            check_index_range("edge_index", edge_index, num_nodes)
        else:
            check_index_range(f"edge_index[{source_row}]", source, num_nodes)
            check_index_range(f"edge_index[{1 - source_row}]", target, num_rows)

    num_edges = source.size(0)
    if edge_weight is None:
        return Edges(source, target, torch.ones(1, dtype=dtype, device=source.device).expand(num_edges), num_rows)
    if edge_weight.numel() != num_edges or (edge_weight.dim() > 0 and edge_weight.size(0) != num_edges):
        raise InputError(
            f"edge_weight must have one value for each of the {num_edges} edges, got shape {list(edge_weight.shape)}"
        )
    return Edges(source, target, edge_weight.flatten().to(dtype), num_rows)


def check_sparse_adjacency(shape: list[int], edge_weight: OptTensor, num_src: int, num_dst: int, flow: str) -> None:
    """Raise ``InputError`` if a sparse adjacency of this ``shape`` conflicts with the layer's other arguments."""
    if edge_weight is not None or flow == "target_to_source":
        raise InputError(
            "a sparse adjacency defines its own weights and direction; "
            "pass it without edge_weight and flow='target_to_source', or pass a [2, num_edges] edge_index"
        )
    if shape != [num_dst, num_src]:
        raise InputError(f"the adjacency has shape {shape} but x has {num_src} nodes; expected {[num_dst, num_src]}")


def read_sparse_entries(name: str, matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Validate a torch sparse matrix of any layout and return its row indices, column indices and values.

    ``matrix`` is not modified. Error messages refer to it as ``name``.

    Raises:
        InputError: If ``matrix`` is not 2-D, has dense dimensions, or has different numbers of indices and values.
        IndexError: If an index is out of range.
    """
    if matrix.dim() != 2 or matrix.dense_dim() > 0:
        raise InputError(f"{name} must be a 2-D sparse tensor without dense dimensions, got shape {list(matrix.shape)}")
    if matrix.layout == torch.sparse_csr:
        rows = _decompress_indices(name, matrix.crow_indices(), matrix)
        columns = matrix.col_indices()
    elif matrix.layout == torch.sparse_csc:
        rows = matrix.row_indices()
        columns = _decompress_indices(name, matrix.ccol_indices(), matrix)
    else:
        matrix = matrix if matrix.is_sparse else matrix.to_sparse()
        rows, columns = get_coo_indices(matrix).unbind()
    check_index_range(name, rows, matrix.size(0))
    check_index_range(name, columns, matrix.size(1))
    if matrix.is_sparse:
        matrix = matrix.coalesce()
        rows, columns = matrix.indices().unbind()
    values = matrix.values()
    if rows.size(0) != columns.size(0) or rows.size(0) != values.size(0):
        raise InputError(f"{name} has different numbers of indices and values; build it with check_invariants=True")
    if not torch.jit.is_scripting():
        enable_double_backward(matrix, rows, columns, values)
    return rows, columns, values


def _decompress_indices(name: str, indptr: Tensor, matrix: Tensor) -> Tensor:
    """Validate the row or column pointers of a CSR or CSC ``matrix``, and expand them to one index per entry."""
    lengths = indptr.diff()
    check_index_range(f"the list of row or column lengths of {name}", lengths, matrix.values().size(0) + 1)
    return torch.repeat_interleave(lengths)
