"""The first-order graph convolution with two weights."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ...graph import norm_kinds
from ...graph.features import Features
from ...graph.normalization import Normalization
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ..functional import apply_graph_conv_with_root
from .base import LinearConv, create_glorot_linear, mark_commuting


class FirstOrderConv(LinearConv):
    """The first-order model of Kipf & Welling (2017), equation 6.

    It computes::

        X' = X Θ_0 + D^-1/2 A D^-1/2 X Θ_1

    where ``Θ_0`` is ``lin_root`` and ``Θ_1`` is ``lin``. Arguments are those of :class:`LinearConv`.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> FirstOrderConv(8, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True, **kwargs: Any) -> None:
        super().__init__(in_channels, out_channels, bias, **kwargs)
        self.lin_root = create_glorot_linear(in_channels, out_channels)

    @mark_commuting
    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Add the root term to the aggregated neighbors, in one SpMM where that is faster."""
        matrix = graph.get_matrix(self.get_normalization())
        return apply_graph_conv_with_root(matrix, x, self.lin, self.lin_root, self.bias, graph, dropout, relu)

    def get_normalization(self) -> Normalization:
        return Normalization(norm_kinds.SYMMETRIC)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return [self.lin, self.lin_root]

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        return self.lin_root(x) + self._convolve_scripted(x, edge_index, edge_weight)
