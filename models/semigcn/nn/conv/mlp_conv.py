"""The linear layer that ignores the graph."""

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ...graph.features import Features
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ..functional import apply_bias_and_relu, apply_linear
from .base import LinearConv


class MLPConv(LinearConv):
    """A layer of the MLP in Table 3 of Kipf & Welling (2017).

    It takes a graph like the other layers, and ignores it::

        X' = X Θ

    Arguments are those of :class:`LinearConv`.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> import torch
    >>> MLPConv(8, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    hops = 0

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Apply dropout, the linear transform and ReLU, with no aggregation."""
        return apply_linear(self.lin, x, graph, dropout, self.bias, relu)

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        return apply_bias_and_relu(self.lin(x), self.bias)
