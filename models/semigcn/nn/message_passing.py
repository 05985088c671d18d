"""The fallback path: one message for each edge, through PyG's ``propagate`` and whatever hooks or overrides it."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from ..graph import norm_kinds
from ..graph.edges import read_edges
from ..graph.normalization import Normalization, merge_diagonal, normalize_edges
from ..graph.views import FullGraphView
from ..kernels.dropout import Dropout
from ..ops.dtypes import get_accumulation_dtype
from .functional import apply_bias_and_relu
from .inputs import is_edge_list
from .kernel_support import FallbackReason

if TYPE_CHECKING:
    from .conv.base import Conv


def build_normalized_edge_list(
    edge_index: Adj,
    edge_weight: OptTensor,
    num_nodes: int,
    dtype: torch.dtype,
    flow: str,
    normalization: Normalization,
    lambda_max: OptTensor = None,
    batch: OptTensor = None,
    num_dst: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Normalize a graph into the ``edge_index`` and weights that PyG's layer would pass to ``propagate``.

    This function compiles to TorchScript.

    Returns:
        The int64 ``edge_index`` of shape ``[2, num_messages]``, and weights of ``dtype`` and shape ``[num_messages]``.
        If the normalization has a diagonal, one self-loop for each node follows the other edges.
    """
    edges = read_edges(edge_index, edge_weight, num_nodes, get_accumulation_dtype(dtype), flow, num_dst)
    weight, diagonal = normalize_edges(edges, normalization, flow, lambda_max, batch)
    source, target, weight, _ = merge_diagonal(edges, weight, diagonal)
    endpoints = [source, target] if flow == "source_to_target" else [target, source]
    return torch.stack(endpoints).long(), weight.to(dtype)


def to_adjacency_like(adjacency: Adj, edge_index: Tensor, edge_weight: Tensor) -> Adj:
    """Convert an edge list to a sparse ``Aᵀ`` with the format and shape of ``adjacency``."""
    if isinstance(adjacency, SparseTensor):
        sparse_sizes = adjacency.sparse_sizes()
        return SparseTensor(row=edge_index[1], col=edge_index[0], value=edge_weight, sparse_sizes=sparse_sizes)
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), edge_weight, adjacency.shape, check_invariants=False)
    return matrix.coalesce().to_sparse(layout=adjacency.layout)


class MessagePassingGraph(FullGraphView):
    """A view of a full graph that aggregates by calling a layer's ``propagate``.

    Args:
        layer: The layer whose ``propagate`` is called.
        reason: Why the call does not run on the kernels.
        x: The layer's input, which gives the number of nodes and the dtype of the messages.
        edge_index: The graph, in any format that PyG takes.
        edge_weight: Of shape ``[num_edges]``.
        num_dst: The number of target nodes; see :class:`FullGraphView`.
        use_adjacency: Whether ``propagate`` receives a sparse adjacency instead of an edge list.
    """

    is_linear = False

    def __init__(
        self,
        layer: "Conv",
        reason: FallbackReason,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor,
        num_dst: int | None = None,
        *,
        use_adjacency: bool,
    ) -> None:
        node_dim: int = layer.node_dim
        super().__init__(edge_index, edge_weight, x.size(node_dim), x.dtype, layer.flow, num_dst)
        self.layer = layer
        self.reason = reason
        self.use_adjacency = use_adjacency
        self.message_dtype = x.dtype

    def get_matrix(
        self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> tuple[Adj, OptTensor]:
        """Return the normalized graph and its edge weights as ``propagate`` takes them."""
        self.check_normalization(normalization)
        edge_index, edge_weight = build_normalized_edge_list(
            edge_index=self.edge_index,
            edge_weight=self.edge_weight,
            num_nodes=self.num_nodes,
            dtype=self.message_dtype,
            flow=self.flow,
            normalization=normalization,
            lambda_max=lambda_max,
            batch=batch,
            num_dst=self.bipartite_num_dst,
        )
        if self.use_adjacency:
            return to_adjacency_like(self.edge_index, edge_index, edge_weight), None
        if not is_edge_list(self.edge_index):
            return edge_index, edge_weight
        if normalization.kind == norm_kinds.ADJACENCY and self.edge_weight is None:
            return edge_index, None
        # PyG applies an explainer's mask that is as long as the messages by position, so restore the input's order.
        if self.layer.explain and edge_index.shape == self.edge_index.shape:
            if not edge_index.equal(self.edge_index.long()):
                message_index = compute_message_index(self.edge_index)
                return edge_index[:, message_index], edge_weight[message_index]
        return edge_index, edge_weight

    def aggregate(
        self, matrix: Any, x: Tensor, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
    ) -> Tensor:
        """Return ``relu(matrix @ dropout(x) + bias)``, with the product computed by ``propagate``."""
        edge_index, edge_weight = matrix
        x = self.apply_dropout(x, dropout)
        if self.bipartite_num_dst is None:
            out = self.layer.propagate_weighted(edge_index, x, edge_weight)
        else:
            size = (self.num_nodes, self.num_dst) if self.flow == "source_to_target" else (self.num_dst, self.num_nodes)
            out = self.layer.propagate_weighted(edge_index, x, edge_weight, size)
        return apply_bias_and_relu(out, bias, relu)


def compute_message_index(edge_index: Tensor) -> Tensor:
    """Return the index of each edge in a message list that has the self-loops last, sorted by node."""
    sort_key = torch.where(edge_index[0] == edge_index[1], edge_index[0], -1)
    return sort_key.argsort(stable=True).argsort()
