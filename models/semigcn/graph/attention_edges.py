"""The edge list of an attention layer: the features of its self-loops, and its coefficients in PyG's formats.

That list consists of the input's edges and then, if the layer adds them, ``min(num_src, num_dst)`` self-loops. The
input's own self-loops stay in it, unattended, so that its length does not depend on the data.
"""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import add_self_loops, scatter

from .._compat.torch_tensors import get_coo_indices
from ..errors import InputError
from ..kernels import get_backend
from ..kernels.attention_stages import EntryGroups
from ..kernels.fingerprint import end_speculation
from ..ops import modes
from ..ops.attention_pattern import AttentionPattern, get_attention_pattern
from ..ops.sparse_matrix import SparseMatrix
from .cache import GRAPH_CACHE, put_entry
from .views import FullGraphView

# torch's scatter is slow on the CPU for rows up to this width. The kernel that replaces it is compiled for each width.
MAX_KERNEL_EDGE_DIM = 16


def has_vector_values(adjacency: Adj) -> bool:
    """Return whether the values of a sparse adjacency are vectors, which PyG takes as edge features."""
    if isinstance(adjacency, SparseTensor):
        return adjacency.dim() > 2
    return adjacency.dense_dim() > 0


def get_values(adjacency: Adj) -> Tensor:
    """Return the differentiable values of a sparse adjacency, which must be coalesced."""
    return adjacency.coo()[2] if isinstance(adjacency, SparseTensor) else adjacency.values()


def is_uncoalesced(adjacency: Adj) -> bool:
    """Return whether ``adjacency`` is a COO tensor that may have unsorted or duplicate entries."""
    return isinstance(adjacency, Tensor) and adjacency.is_sparse and not adjacency.is_coalesced()


def get_edge_list(adjacency: Adj) -> Tensor:
    """Return the entries of a transposed sparse adjacency, in their stored order, as a cached ``edge_index``."""
    if isinstance(adjacency, SparseTensor):
        rows, columns, _ = adjacency.coo()
        entry = GRAPH_CACHE.get_entry(columns, rows)
    else:
        entry = GRAPH_CACHE.get_entry(adjacency)
    edge_index = entry.get("edge_list")
    if edge_index is None:
        edge_index = put_entry(entry, "edge_list", modes.call_without_transforms(_list_entries, adjacency))
    return edge_index


def _list_entries(adjacency: Adj) -> Tensor:
    if isinstance(adjacency, SparseTensor):
        rows, columns, _ = adjacency.coo()
    elif adjacency.layout is torch.sparse_csr:
        rows = torch.repeat_interleave(adjacency.crow_indices().diff())
        columns = adjacency.col_indices()
    elif adjacency.layout is torch.sparse_csc:
        rows = adjacency.row_indices()
        columns = torch.repeat_interleave(adjacency.ccol_indices().diff())
    else:
        rows, columns = get_coo_indices(adjacency)
    return torch.stack([columns, rows])


def append_self_loop_features(
    graph: FullGraphView, matrix: SparseMatrix | None, edge_attr: Tensor, fill_value: float | Tensor | str | None
) -> Tensor:
    """Append the features of the added self-loops to ``edge_attr``, shape ``[num_edges, edge_dim]``.

    Args:
        graph: A view whose ``edge_index`` is an edge list with checked indices.
        matrix: Its adjacency matrix with the added self-loops, or ``None`` in a trace.
        edge_attr: The features of those edges.
        fill_value: The features themselves, 1 for ``None``, or the name of a reduction. As in PyG, that reduces the
            features of the other edges by ``edge_index[1]`` in either flow.
    """
    num_self_loops = min(graph.num_nodes, graph.num_dst)
    if isinstance(fill_value, str):
        is_sum = fill_value in ("add", "sum", "mean") and graph.flow == "source_to_target"
        is_narrow = edge_attr.shape[1] <= MAX_KERNEL_EDGE_DIM
        if is_sum and matrix is not None and is_narrow and not modes.requires_autograd(edge_attr):
            return _append_sums(get_attention_pattern(matrix), edge_attr, fill_value == "mean")
        end_speculation()  # only a valid cache entry has checked the indices
        first_row, second_row = graph.edge_index
        index = torch.where(first_row == second_row, graph.num_dst, second_row).long()  # the extra row is discarded
        loop_attr = scatter(edge_attr, index, 0, graph.num_dst + 1, fill_value)[:num_self_loops]
    elif isinstance(fill_value, Tensor):
        loop_attr = fill_value.to(edge_attr).expand(num_self_loops, edge_attr.shape[1])
    elif fill_value is None or isinstance(fill_value, (int, float)):
        loop_attr = edge_attr.new_full((num_self_loops, edge_attr.shape[1]), 1 if fill_value is None else fill_value)
    else:
        raise InputError(f"fill_value must be a number, a tensor or a reduction such as 'mean', got {fill_value!r}")
    return torch.cat([edge_attr, loop_attr])


def _append_sums(pattern: AttentionPattern, edge_attr: Tensor, use_mean: bool) -> Tensor:
    """Append the sum or the mean of the features of each target node's other edges, on the kernels and untracked."""
    csr, _, edge_ids = pattern.entries
    num_self_loops = pattern.num_edges - len(edge_attr)
    out = torch.constant_pad_nd(edge_attr, (0, 0, 0, num_self_loops))
    sums = get_backend(out).attention_stages.sum_entries(EntryGroups(csr, edge_ids), out)
    if use_mean:
        sums /= (csr.indptr.diff() - 1).clamp_(min=1)[:, None]
    out[len(edge_attr) :] = sums[:num_self_loops]
    return out


def replace_self_loops(edge_index: Tensor, weights: Tensor, num_self_loops: int) -> tuple[Tensor, Tensor]:
    """Return the attended edges of a layer that adds self-loops, and their rows of ``weights``."""
    is_attended = edge_index[0] != edge_index[1]
    if modes.is_tracing() or not is_attended.all():
        attended = is_attended.nonzero()[:, 0]
        self_loops = torch.arange(is_attended.shape[0], weights.shape[0], device=attended.device)
        edge_index = edge_index.index_select(1, attended)
        weights = weights.index_select(0, torch.cat([attended, self_loops]))
    return add_self_loops(edge_index, num_nodes=num_self_loops)[0], weights


def create_weighted_adjacency(like: Adj, edge_index: Tensor, weights: Tensor, sort: bool) -> tuple[Adj, OptTensor]:
    """Build a transposed adjacency with the format and the size of ``like``, whose values are ``weights``.

    Args:
        like: A sparse adjacency.
        edge_index: The edges, which must be in the stored order of that format unless ``sort`` is set.
        weights: Shape ``[num_edges, num_heads]``.
        sort: Whether to sort the edges.

    Returns:
        The adjacency, and ``weights`` in the sorted order.
    """
    num_rows = like.size(0)
    num_columns = like.size(1)
    is_column_major = isinstance(like, Tensor) and like.layout is torch.sparse_csc
    major, minor = edge_index.long() if is_column_major else edge_index.long().flip(0)
    num_major, num_minor = (num_columns, num_rows) if is_column_major else (num_rows, num_columns)
    if sort:
        order = (major * num_minor + minor).argsort(stable=True)
        major = major[order]
        minor = minor[order]
        weights = weights[order]

    if isinstance(like, SparseTensor):
        sizes = (num_rows, num_columns)
        return SparseTensor(row=major, col=minor, value=weights, sparse_sizes=sizes, is_sorted=True), weights
    shape = (num_rows, num_columns, weights.shape[1])
    if like.is_sparse:
        indices = torch.stack([major, minor])
        return torch.sparse_coo_tensor(indices, weights, shape, check_invariants=False).coalesce(), weights
    indptr = torch.searchsorted(major, torch.arange(num_major + 1, device=major.device))
    adjacency = torch.sparse_compressed_tensor(
        indptr, minor, weights, shape, layout=like.layout, device=weights.device, check_invariants=False
    )
    return adjacency, weights
