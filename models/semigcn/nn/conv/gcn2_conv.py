"""The graph convolution with an initial residual and an identity mapping (GCNII)."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor

from ...errors import InputError
from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization, select_gcn_normalization
from ...graph.views import GraphView
from ...kernels.backend import Residual
from ...kernels.dropout import Dropout
from ...ops.dtypes import cast_output
from ..dispatch import run_layer
from ..functional import LinearWeight, apply_linear
from ..kernel_support import declare_kernel_support
from ..propagation import aggregate_with_residual
from .cached_graph import CachedGraphConv


@declare_kernel_support(extremum_aggregation=True, small_graphs=True)
class GCN2Conv(CachedGraphConv, pyg.GCN2Conv):
    """The GCNII operator of Chen et al. (2020).

    From "Simple and Deep Graph Convolutional Networks"::

        X' = ((1 - α) Â X + α X_0) ((1 - β) I + β Θ)

    where ``Â`` is the matrix of :class:`GCNConv`. With ``shared_weights=False``, each of the two terms has its own
    ``Θ``. Arguments and parameters are those of PyG's ``GCN2Conv``. ``cached`` only fills ``_cached_edge_index`` or
    ``_cached_adj_t``.

    Shapes:
        - input: ``x`` and ``x_0`` ``[..., num_nodes, channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``,
          or a sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, channels]``

    >>> x = torch.rand(3, 8)
    >>> GCN2Conv(8, alpha=0.1)(x, x, torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 8])
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    supports_blocks = False

    def forward(  # type: ignore[override]
        self, x: Tensor, x_0: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        """Apply the layer. The leading rows of ``x_0`` are the initial features of the target nodes.

        See :meth:`Conv.forward` for the other arguments.
        """
        if not torch.jit.is_scripting():
            out = run_layer(self, x, edge_index, edge_weight, x_0)
            if self.cached and self.normalize:
                self.record_cached_call(x, edge_index, edge_weight)
            return out
        index, weight = self._normalize_scripted(x, edge_index, edge_weight)
        neighbors = (1 - self.alpha) * self.propagate_weighted(index, x, weight)
        initial = self.alpha * x_0[..., : neighbors.size(-2), :]
        weight2 = self.weight2  # TorchScript refines only the Optional of a local variable
        if weight2 is None:
            return (neighbors + initial) @ self._mix_with_identity(self.weight1)
        return neighbors @ self._mix_with_identity(self.weight1) + initial @ self._mix_with_identity(weight2)

    def convolve(
        self,
        x: Features,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
        x_0: OptTensor = None,
        normalization: Normalization | None = None,
    ) -> Tensor:
        """Apply the layer on a full graph, with ``normalization``, if it is passed, in place of the layer's own."""
        x = graph.apply_dropout(to_dense(x), dropout)
        x_0 = self._select_initial_features(x, x_0, graph)
        matrix = graph.get_matrix(normalization or self.get_normalization())
        weight1 = self._mix_with_identity(self.weight1)
        if self.weight2 is None:
            mixed = aggregate_with_residual(graph, matrix, x, Residual(x_0, self.alpha, 1 - self.alpha))
            return cast_output(apply_linear(LinearWeight(weight1.T), mixed, graph, relu=relu), x)

        # Scaling the weights saves two passes over the gradients of the node features.
        lin = LinearWeight((1 - self.alpha) * weight1.T)
        initial = apply_linear(LinearWeight(self.alpha * self._mix_with_identity(self.weight2).T), x_0, graph)
        if graph.is_linear:
            out = aggregate_with_residual(graph, matrix, apply_linear(lin, x, graph), Residual(initial))
        else:
            out = apply_linear(lin, graph.aggregate(matrix, x), graph) + initial
        return cast_output(out.relu() if relu else out, x)

    def get_normalization(self) -> Normalization:
        return select_gcn_normalization(self.normalize, self.add_self_loops)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return []

    def _select_initial_features(self, x: Tensor, x_0: object, graph: GraphView) -> Tensor:
        """Check ``x`` and ``x_0``, and return the dense rows of ``x_0`` for the target nodes."""
        num_dst: int = getattr(graph, "num_dst", graph.num_nodes)
        if not x.is_floating_point():
            raise InputError(f"{self} needs floating-point x, got {x.dtype}; pass x.float()")
        if not isinstance(x_0, Tensor) or x_0.dim() < 2 or not x_0.is_floating_point():
            description = f"{x_0.dtype} {list(x_0.shape)}" if isinstance(x_0, Tensor) else type(x_0).__name__
            raise InputError(f"{self} needs floating-point x_0 of shape [num_nodes, channels], got {description}")
        if torch.jit.is_tracing():  # a trace must not branch on shapes
            return x_0[..., :num_dst, :]
        channels = self.weight1.shape[0]
        if x.shape[-1] != channels:
            raise InputError(f"x has {x.shape[-1]} channels but {self} has channels={channels}")
        num_rows, initial_channels = x_0.shape[-2:]
        if initial_channels not in (channels, 1) or (num_rows < num_dst and num_rows != 1):
            raise InputError(f"x_0 has shape {list(x_0.shape)} but {self} needs [{num_dst}, {channels}]")
        x_0 = to_dense(x_0)
        return x_0[..., :num_dst, :] if num_rows > num_dst else x_0

    def _mix_with_identity(self, weight: Tensor) -> Tensor:
        """Return ``(1 - β) I + β weight``, so that the identity mapping takes no pass over the node features."""
        identity = torch.eye(weight.size(0), dtype=weight.dtype, device=weight.device)
        return torch.lerp(identity, weight, self.beta)
