"""Label propagation with clamped training labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.fused_graph import FusedGraph
from ..graph.normalization import compute_in_degree
from ..ops.sparse_matrix import SparseMatrix
from ..ops.spmm import spmm
from .base import FitContext, Method


def _build_transition_matrix(data: Data) -> SparseMatrix:
    """Return ``D^-1 A`` with zeros in the rows of the training nodes."""
    edges = FusedGraph(data.edge_index, data.edge_weight, data.num_nodes).get_edges()
    values = edges.weight / compute_in_degree(edges)[edges.target].clamp(min=1e-30)
    values = values.masked_fill(data.train_mask[edges.target], 0)
    return SparseMatrix.from_coo(edges.target, edges.source, values, (edges.num_nodes, edges.num_nodes))


@dataclass
class LabelPropagation(Method):
    """Label propagation: iterate ``F ← D^-1 A F``, with the rows of the training nodes clamped to their labels.

    From "Semi-Supervised Learning Using Gaussian Fields and Harmonic Functions" (Zhu et al., 2003). It reads no node
    features. A node that no label reaches gets the class distribution of the training labels.

    Args:
        steps: The number of iterations.

    >>> from torch_geometric.datasets import KarateClub
    >>> LabelPropagation().fit(KarateClub()[0]).predict()[:5]
    tensor([1, 1, 1, 1, 3])
    """

    steps: int = 30
    needs_features = False
    deterministic = True

    @torch.no_grad()
    def _fit_runs(self, context: FitContext) -> Tensor:
        data = context.data
        train_mask = data.train_mask
        one_hot_labels = torch.zeros(data.num_nodes, context.num_classes, device=train_mask.device)
        one_hot_labels[train_mask, data.y[train_mask]] = 1

        transition_matrix = _build_transition_matrix(data)
        scores = one_hot_labels
        for _ in range(self.steps):
            scores = spmm(transition_matrix, scores).add_(one_hot_labels)

        scores = scores.index_select(0, context.nodes)
        is_unreached = scores.sum(1) <= 0
        scores[is_unreached] = one_hot_labels.sum(0)
        for _ in context.seeds:
            context.on_finish()
        probabilities = scores.div_(scores.sum(1, keepdim=True))
        return probabilities.expand(len(context.seeds), -1, -1).contiguous()
