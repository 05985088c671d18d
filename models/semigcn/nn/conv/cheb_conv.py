"""The Chebyshev spectral graph convolutional operator."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, ClassVar, cast

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor, Size

from ...graph import norm_kinds
from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ...ops.dtypes import get_accumulation_dtype
from ..dispatch import run_layer
from ..functional import (
    apply_bias_and_relu,
    apply_linear,
    concatenate_weights,
    get_fusable_weight,
    should_aggregate_first,
)
from ..inputs import are_linears_fusable
from ..kernel_support import declare_kernel_support
from ..message_passing import build_normalized_edge_list
from .base import Conv


@declare_kernel_support()
class ChebConv(Conv, pyg.ChebConv):
    """The Chebyshev spectral graph convolutional operator of Defferrard et al. (2016).

    From "Convolutional Neural Networks on Graphs with Fast Localized Spectral Filtering", and equation 5 of Kipf &
    Welling (2017)::

        X' = Σ_{k<K} T_k(L̃) X Θ_k

    where ``T_k`` are the Chebyshev polynomials and ``L̃ = 2 L / λmax − I``. Arguments and parameters are those of PyG's
    ``ChebConv``, so Kipf & Welling's degree 3 is ``K=4``.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``, ``batch`` ``[num_nodes]`` and ``lambda_max``, a
          scalar or ``[num_graphs]``
        - output: ``[..., num_nodes, out_channels]``

    >>> ChebConv(8, 4, K=3)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: Tensor, norm: Tensor)
    __jit_unused_properties__: ClassVar = ["hops"]
    message = pyg.ChebConv.message

    @property
    def hops(self) -> int:  # type: ignore[override]
        return len(self.lins) - 1

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: OptTensor = None,
        batch: OptTensor = None,
        lambda_max: OptTensor = None,
    ) -> Tensor:
        """Apply the layer; see :meth:`Conv.forward` for the first three arguments.

        Args:
            batch: The graph index of each node. With it, each graph has its own λmax.
            lambda_max: The largest eigenvalue of the Laplacian; by default twice its largest entry, as in PyG.
        """
        if not torch.jit.is_scripting():
            if lambda_max is not None and not isinstance(lambda_max, Tensor):
                lambda_max = _convert_lambda_max(lambda_max, x)
            return run_layer(self, x, edge_index, edge_weight, batch, lambda_max)

        index, norm = build_normalized_edge_list(
            edge_index=edge_index,
            edge_weight=edge_weight,
            num_nodes=x.shape[self.node_dim],
            dtype=x.dtype,
            flow=self.flow,
            normalization=self.get_normalization(),
            lambda_max=lambda_max,
            batch=batch,
        )
        out = self.lins[0](x)
        x_previous = x
        for k, lin in enumerate(self.lins):
            if k > 0:
                aggregated = self.propagate_weighted(index, x.to_dense(), norm)
                x_next = aggregated if k == 1 else 2 * aggregated - x_previous
                x_previous = x
                x = x_next
                out = out + lin(x)
        return apply_bias_and_relu(out, self.bias)

    def convolve(
        self,
        x: Features,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
        batch: OptTensor = None,
        lambda_max: OptTensor = None,
    ) -> Tensor:
        """Evaluate the filter at the width of the input or of the output, whichever is cheaper."""
        linears = self.get_input_linears()
        laplacians = graph.get_hop_matrices(self.get_normalization(), len(linears) - 1, lambda_max, batch)
        commutes = graph.is_linear and are_linears_fusable(self, linears)
        if isinstance(x, Tensor) or not commutes:
            x = graph.apply_dropout(to_dense(x), dropout)
            dropout = None
            if not commutes:
                basis = _iter_chebyshev_basis(x, graph, laplacians)
                outputs = (apply_linear(lin, term, graph) for lin, term in zip(linears, basis, strict=True))
                return apply_bias_and_relu(reduce(torch.add, outputs), self.bias, relu)
            if should_aggregate_first(x, cast(Tensor, get_fusable_weight(linears[0]))):
                # One dense product, and no sums at the width of the output.
                concatenated = torch.cat(list(_iter_chebyshev_basis(x, graph, laplacians)), -1)
                lin = concatenate_weights(linears, dim=-1)
                return apply_linear(lin, concatenated, graph, bias=self.bias, relu=relu)
        terms = [graph.select_dst(apply_linear(lin, x, graph, dropout), hop) for hop, lin in enumerate(linears)]
        return apply_bias_and_relu(_sum_by_clenshaw(terms, graph, laplacians), self.bias, relu)

    def get_normalization(self) -> Normalization:
        normalization = self.normalization  # TorchScript refines only the Optional of a local variable
        option = norm_kinds.DEFAULT_OPTION if normalization is None else normalization
        return Normalization(norm_kinds.LAPLACIAN, option)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return list(self.lins)

    def propagate_weighted(self, edge_index: Adj, x: Tensor, edge_weight: OptTensor, size: Size = None) -> Tensor:
        assert edge_weight is not None
        return self.propagate(edge_index, x=x, norm=edge_weight, size=size)


def _convert_lambda_max(lambda_max: Any, x: Tensor) -> Tensor:
    """Convert a number or a sequence to a tensor on the device of ``x``."""
    dtype = get_accumulation_dtype(x.dtype)
    if isinstance(lambda_max, (int, float)):  # a copy from the host would wait for the device
        return torch.full((), lambda_max, dtype=dtype, device=x.device)
    return torch.tensor(lambda_max, dtype=dtype, device=x.device)


def _iter_chebyshev_basis(x: Tensor, graph: GraphView, laplacians: list[Any]) -> Iterator[Tensor]:
    """Yield each ``T_k(L̃) X`` at the target nodes, by the recurrence ``T_k = 2 L̃ T_{k−1} − T_{k−2}``."""
    x_previous = None
    yield graph.select_dst(x)
    for hop in reversed(range(len(laplacians))):
        aggregated = graph.aggregate(laplacians[hop], x)
        x_next = aggregated if x_previous is None else 2 * aggregated - graph.select_dst(x_previous, hop)
        x_previous = x
        x = x_next
        yield graph.select_dst(x)


def _sum_by_clenshaw(terms: list[Tensor], graph: GraphView, laplacians: list[Any]) -> Tensor:
    """Return ``Σ_k T_k(L̃) terms[k]`` by Clenshaw's recurrence.

    That is ``B_k = terms[k] + 2 L̃ B_{k+1} − B_{k+2}``, without the factor 2 at ``k = 0``.
    """
    out = terms[-1]
    out_previous = None
    for hop in reversed(range(len(laplacians))):
        partial_sum = terms[hop].add(graph.aggregate(laplacians[hop], out), alpha=2 if hop else 1)
        out_next = partial_sum if out_previous is None else partial_sum - graph.select_dst(out_previous, hop)
        out_previous = out
        out = out_next
    return out
