"""The LightGCN recommender."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj

from ...graph.fused_graph import FusedGraph
from ...ops.sparse_matrix import SparseMatrix
from ...ops.spmm import spmm
from ..conv.lg_conv import LGConv
from ..speculation import run_speculatively


class LightGCN(torch.nn.Module):
    """The LightGCN model of He et al. (2020).

    From "LightGCN: Simplifying and Powering Graph Convolution Network for Recommendation"::

        E' = 1/(K+1) Σ_{k≤K} (D^-1/2 A D^-1/2)^k E

    where ``E`` is the embedding table ``weight``.

    Args:
        num_nodes: Number of users and items together.
        channels: Size of each embedding.
        num_layers: Number of convolutions, ``K``. With 0 the model is matrix factorization.

    >>> LightGCN(3, 8, 2)(torch.tensor([[0, 1], [1, 0]])).shape
    torch.Size([3, 8])
    """

    def __init__(self, num_nodes: int, channels: int, num_layers: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.nn.init.xavier_uniform_(torch.empty(num_nodes, channels)))
        self.conv = LGConv()
        self.num_layers = num_layers

    def forward(self, edge_index: Adj) -> Tensor:
        """Compute the embedding of every node.

        Args:
            edge_index: Each interaction in both directions, of shape ``[2, num_edges]``.

        Returns:
            Embeddings of shape ``[num_nodes, channels]``.
        """
        return run_speculatively(LightGCN._compute_embeddings, self, self.weight, edge_index)

    def _compute_embeddings(self, weight: Tensor, edge_index: Adj) -> Tensor:
        """Compute :meth:`forward` for the embedding table ``weight``."""
        graph = FusedGraph(edge_index, None, len(weight), weight.dtype)
        return self._sum_convolutions(weight, graph) / (self.num_layers + 1)

    @torch.no_grad()
    def compute_bpr_gradient(self, edge_index: Adj, triples: Tensor, penalty: float) -> Tensor:
        """Compute the gradient of the Bayesian personalized ranking (BPR) loss with respect to ``weight``.

        The gradient is written out because autograd would fill some ten tensors of the size of ``weight`` in each step.

        Args:
            edge_index: Each interaction in both directions, of shape ``[2, num_edges]``.
            triples: The node indices of users, positive items and negative items, of shape ``[3, batch_size]``.
            penalty: The coefficient of the L2 penalty on the embeddings of the nodes in ``triples``.

        Returns:
            The gradient, of shape ``[num_nodes, channels]``.
        """
        weight = self.weight
        num_nodes = len(weight)
        batch_size = triples.size(1)
        nodes = triples.flatten()
        layer_weight = 1 / (self.num_layers + 1)
        graph = FusedGraph(edge_index, None, num_nodes, weight.dtype)

        user, positive, negative = self._sum_convolutions(weight, graph).index_select(0, nodes).view(3, batch_size, -1)
        difference = negative - positive
        grad_score = (layer_weight**2 * (user * difference).sum(1)).sigmoid() * (layer_weight**2 / batch_size)

        # This matrix scales the gradient of each entry of `triples`, and sums those that belong to the same node.
        scatter_matrix = SparseMatrix.from_coo(
            rows=nodes,
            columns=torch.arange(3 * batch_size, device=nodes.device),
            values=torch.cat([grad_score, -grad_score, grad_score]),
            shape=(num_nodes, 3 * batch_size),
        )
        penalty_scale = scatter_matrix.pattern.csr.indptr.diff()[:, None] * (2 * penalty / batch_size)
        grad = self._sum_convolutions(spmm(scatter_matrix, torch.cat([difference, user, user])), graph)
        return grad.addcmul_(weight, penalty_scale)

    def _sum_convolutions(self, x: Tensor, graph: FusedGraph) -> Tensor:
        """Return the sum of ``x`` and its ``num_layers`` convolutions. This linear map is its own transpose."""
        out = x
        for _ in range(self.num_layers):
            out = self.conv.convolve(out, graph).add_(x)
        return out
