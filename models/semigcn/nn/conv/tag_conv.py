"""The topology adaptive graph convolution."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor

from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization, select_gcn_normalization
from ...graph.views import GraphView
from ...kernels.backend import Residual
from ...kernels.dropout import Dropout
from ...ops.dtypes import cast_output
from ..dispatch import run_layer
from ..functional import (
    apply_bias_and_relu,
    apply_linear,
    concatenate_weights,
    get_fusable_weight,
    should_aggregate_first,
)
from ..kernel_support import declare_kernel_support
from ..propagation import aggregate_with_residual
from .base import Conv


@declare_kernel_support(extremum_aggregation=True)
class TAGConv(Conv, pyg.TAGConv):
    """The topology adaptive graph convolution of Du et al. (2017).

    From "Topology Adaptive Graph Convolutional Networks"::

        X' = Σ_{k=0..K} (D^-1/2 A D^-1/2)^k X Θ_k + b

    Arguments and parameters are those of PyG's ``TAGConv``.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> TAGConv(8, 4, K=2)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    __jit_unused_properties__: ClassVar = ["hops"]

    @property
    def hops(self) -> int:  # type: ignore[override]
        return len(self.lins) - 1

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Apply the layer; see :meth:`Conv.forward` for the arguments."""
        if not torch.jit.is_scripting():
            return cast_output(run_layer(self, x, edge_index, edge_weight), x, self.bias)
        return self._forward_scripted(x, edge_index, edge_weight)

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Aggregate the input or its transforms, whichever is narrower."""
        linears = self.get_input_linears()
        matrices = graph.get_hop_matrices(self.get_normalization(), len(linears) - 1)
        weights = [get_fusable_weight(lin) for lin in linears]
        weight = weights[0] if all(weight is not None for weight in weights) else None
        if weight is not None and graph.is_linear:
            if not (isinstance(x, Tensor) and should_aggregate_first(x, weight)):
                return self._transform_and_aggregate(x, graph, matrices, dropout, relu)

        power = graph.apply_dropout(to_dense(x), dropout)
        powers = [graph.select_dst(power)]
        for matrix in reversed(matrices):
            power = graph.aggregate(matrix, power)
            powers.append(graph.select_dst(power))
        if weight is not None:
            concatenated = concatenate_weights(linears, dim=-1)
            return apply_linear(concatenated, torch.cat(powers, dim=-1), graph, bias=self.bias, relu=relu)
        out = apply_linear(linears[0], powers[0], graph)
        for lin, power in zip(linears[1:], powers[1:], strict=True):
            out = out + apply_linear(lin, power, graph)
        return apply_bias_and_relu(out, self.bias, relu)

    def get_normalization(self) -> Normalization:
        return select_gcn_normalization(self.normalize, False)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return list(self.lins)

    def _transform_and_aggregate(
        self, x: Features, graph: GraphView, matrices: list[Any], dropout: Dropout | None, relu: bool
    ) -> Tensor:
        """Compute all terms ``X Θ_k`` in one product, and sum their aggregations by Horner's rule."""
        transformed = apply_linear(concatenate_weights(self.get_input_linears(), dim=-2), x, graph, dropout)
        terms = transformed.chunk(len(matrices) + 1, dim=-1)
        out = terms[-1]
        for hop in reversed(range(len(matrices))):
            out = aggregate_with_residual(graph, matrices[hop], out, Residual(graph.select_dst(terms[hop], hop)))
        return apply_bias_and_relu(out, self.bias, relu)

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        index, weight = self._normalize_scripted(x, edge_index, edge_weight)
        out = self.lins[0](x)
        for lin in self.lins[1:]:
            x = self.propagate_weighted(index, x, weight)
            out = out + lin.forward(x)  # TorchScript cannot call an element of a slice
        return apply_bias_and_relu(out, self.bias)
