"""Aggregations with a residual term, on any view of a graph. The kernels fuse that term where the view allows it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..graph import norm_kinds
from ..graph.normalization import Normalization
from ..graph.reduction_graph import FusedReductionGraph, list_messages
from ..graph.views import FullGraphView, GraphView
from ..kernels.backend import Residual
from ..kernels.fingerprint import end_speculation
from ..kernels.reference_aggregation import add_residual
from ..ops.residual_spmm import diffuse, spmm_with_residual
from ..ops.sparse_matrix import SparseMatrix
from .conv.base import Conv
from .dispatch import create_view
from .kernel_support import KernelPath
from .message_passing import MessagePassingGraph, to_adjacency_like


def aggregate_with_residual(graph: GraphView, matrix: Any, x: Tensor, residual: Residual) -> Tensor:
    """Return the weighted sum of ``graph.aggregate(matrix, x)`` and the residual, with the dtype of ``x``."""
    if graph.is_fused and graph.is_linear:
        return spmm_with_residual(matrix, x, residual)
    return add_residual(graph.aggregate(matrix, x), residual)


def diffuse_features(graph: GraphView, matrix: Any, x: Tensor, num_hops: int, teleport: float) -> Tensor:
    """Start from ``z = x``, and repeat ``z = (1 - teleport) * M z + teleport * x`` for ``num_hops`` steps."""
    if graph.is_fused and graph.is_linear:
        return diffuse(matrix, x, num_hops, teleport)
    out = x
    for _ in range(num_hops):
        out = (1 - teleport) * graph.aggregate(matrix, out) + teleport * x
    return out


def iterate_dropped_matrices(
    layer: Conv, graph: FullGraphView, x: Tensor, normalization: Normalization, p: float
) -> Iterator[tuple[GraphView, Any]]:
    """Yield a view and its matrix without end, applying dropout with probability ``p`` to the previous matrix.

    For an edge list, the masks are those that PyG draws for the weights of its ``gcn_norm``.
    """
    end_speculation()  # a repeated call would draw other masks
    if graph.is_fused:
        messages = graph
        if not isinstance(graph, FusedReductionGraph):
            shape_arguments = (graph.num_nodes, graph.dtype, graph.flow, graph.num_dst)
            messages = FusedReductionGraph("sum", graph.edge_index, graph.edge_weight, *shape_arguments)
        matrix = messages.get_matrix(normalization)
        mask = torch.ones_like(matrix.values)
        while True:
            mask = torch.nn.functional.dropout(mask, p)
            yield graph, SparseMatrix(matrix.pattern, matrix.values * mask.index_select(0, matrix.pattern.permutation))

    source, target, weight, _ = list_messages(graph, normalization)
    edge_index = torch.stack([source, target] if graph.flow == "source_to_target" else [target, source])
    path = graph.reason if isinstance(graph, MessagePassingGraph) else KernelPath.CUSTOM_OPERATOR
    while True:
        weight = torch.nn.functional.dropout(weight, p)
        if isinstance(graph, MessagePassingGraph) and graph.use_adjacency:
            view = create_view(layer, path, x, to_adjacency_like(graph.edge_index, edge_index.long(), weight), None)
        else:
            view = create_view(layer, path, x, edge_index, weight)
        yield view, view.get_matrix(Normalization(norm_kinds.ADJACENCY))
