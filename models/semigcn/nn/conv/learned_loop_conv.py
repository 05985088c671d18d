"""The graph convolution with a learned self-loop weight."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ...graph import norm_kinds
from ...graph.edges import read_edges
from ...graph.features import Features
from ...graph.normalization import Normalization, compute_in_degree
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ...ops.dtypes import get_accumulation_dtype
from ..functional import apply_bias_and_relu, apply_linear
from ..message_passing import build_normalized_edge_list
from .base import LinearConv


class LearnedLoopConv(LinearConv):
    """The graph convolution with a learned self-loop weight of Kipf & Welling (2017), equation 11.

    It computes::

        X' = D̃^-1/2 (A + λI) D̃^-1/2 X Θ,  D̃ = D + λI

    λ starts at 1 and is learned through its logarithm, so it stays positive. It may approach zero, so ``D`` itself
    must not be negative. Arguments are those of :class:`LinearConv`.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> LearnedLoopConv(8, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True, **kwargs: Any) -> None:
        super().__init__(in_channels, out_channels, bias, **kwargs)
        self.log_loop_weight = torch.nn.Parameter(torch.zeros(()))

    @property
    def loop_weight(self) -> Tensor:
        """The self-loop weight λ."""
        return self.log_loop_weight.exp()

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Scale the features by ``D̃^-1/2`` before and after aggregating with ``A``, which does not depend on λ."""
        self_loop_weight = self.loop_weight[..., None, None]
        transformed = apply_linear(self.lin, x, graph, dropout)
        deg_inv_sqrt = (graph.get_degree()[:, None] + self_loop_weight).rsqrt()
        scaled = deg_inv_sqrt * transformed  # at least float32
        out = graph.aggregate(graph.get_matrix(self.get_normalization()), scaled)
        out = out + self_loop_weight * graph.select_dst(scaled)
        out = graph.select_dst(deg_inv_sqrt) * out
        return apply_bias_and_relu(out.to(transformed.dtype), self.bias, relu)

    def get_normalization(self) -> Normalization:
        return Normalization(norm_kinds.ADJACENCY)

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        num_nodes = x.size(-2)
        dtype = get_accumulation_dtype(x.dtype)
        self_loop_weight = self.loop_weight
        degree = compute_in_degree(read_edges(edge_index, edge_weight, num_nodes, dtype, self.flow))
        deg_inv_sqrt = (degree[:, None] + self_loop_weight).rsqrt()
        normalization = self.get_normalization()
        index, weight = build_normalized_edge_list(edge_index, edge_weight, num_nodes, dtype, self.flow, normalization)
        scaled = deg_inv_sqrt * self.lin(x)
        out = deg_inv_sqrt * (self.propagate_weighted(index, scaled, weight) + self_loop_weight * scaled)
        return apply_bias_and_relu(out.to(x.dtype), self.bias)
