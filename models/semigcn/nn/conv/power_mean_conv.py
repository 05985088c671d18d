"""The mean of the powers of the normalized adjacency, in one layer."""

from typing import Any

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ...errors import InputError
from ...graph import norm_kinds
from ...graph.features import Features
from ...graph.normalization import Normalization
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ..functional import apply_bias_and_relu, apply_linear
from .base import LinearConv


class PowerMeanConv(LinearConv):
    """The mixed-order propagation of GRAND, by Feng et al. (2020).

    From "Graph Random Neural Networks for Semi-Supervised Learning on Graphs"::

        X' = 1/(K+1) Σ_{k≤K} Â^k X Θ

    where ``Â`` is the matrix of :class:`GCNConv`. If the buffer ``centre`` is set to a row of shape
    ``[1, in_channels]``, that row is subtracted from every node's input, which can stay sparse.

    Args:
        in_channels: Size of each input sample, or -1 to derive it from the first input.
        out_channels: Size of each output sample.
        bias: Whether to learn an additive bias.
        hops: The highest power, ``K``.
        node_dropout: The probability of dropping a whole node, whenever a network applies dropout to this layer.
        **kwargs: Additional arguments of PyG's ``MessagePassing``.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> import torch
    >>> PowerMeanConv(8, 4, hops=5)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bias: bool = True,
        *,
        hops: int,
        node_dropout: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, bias, **kwargs)
        if hops < 0 or not 0 <= node_dropout < 1:
            raise InputError(
                "PowerMeanConv needs hops ≥ 0 and 0 ≤ node_dropout < 1, "
                f"got hops={hops} and node_dropout={node_dropout}"
            )
        self.hops = hops
        self.node_dropout = node_dropout
        self.register_buffer("centre", None)

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Transform the input once, and sum its aggregations by Horner's rule."""
        term = apply_linear(self.lin, x, graph, dropout)
        if self.centre is not None:
            term = term - apply_linear(self.lin, self.centre, graph)
        if dropout is not None and self.node_dropout:
            # A negative layer index gives the nodes a random stream that no layer's input uses.
            node_dropout = dropout._replace(p=self.node_dropout, layer=-1 - dropout.layer)
            term = term * graph.apply_dropout(term.new_ones(*term.shape[:-1], 1), node_dropout)
        term = term / (self.hops + 1)
        matrices = graph.get_hop_matrices(self.get_normalization(), self.hops)
        out = term
        for hop in reversed(range(self.hops)):
            out = graph.aggregate(matrices[hop], out) + graph.select_dst(term, hop)
        return apply_bias_and_relu(out, self.bias, relu)

    def get_normalization(self) -> Normalization:
        return Normalization(norm_kinds.RENORMALIZED)

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        index, weight = self._normalize_scripted(x, edge_index, edge_weight)
        term = self.lin(x)
        center = self.centre  # TorchScript refines only the Optional of a local variable
        if center is not None:
            term = term - self.lin(center)
        term = term / (self.hops + 1)
        out = term
        for _ in range(self.hops):
            out = self.propagate_weighted(index, out, weight) + term
        return apply_bias_and_relu(out, self.bias)
