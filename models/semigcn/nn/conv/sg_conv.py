"""The simple graph convolution."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor

from ...graph.cache import FEATURE_CACHE, put_entry
from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization, select_gcn_normalization
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ...kernels.fingerprint import end_speculation
from ...ops import modes
from ...ops.dtypes import cast_output
from ..dispatch import run_layer
from ..functional import apply_linear, get_fusable_weight, should_aggregate_first, split_bias
from ..kernel_support import declare_kernel_support
from .base import Conv


@declare_kernel_support(linear_bias=True, extremum_aggregation=True)
class SGConv(Conv, pyg.SGConv):
    """The simple graph convolution of Wu et al. (2019).

    From "Simplifying Graph Convolutional Networks"::

        X' = Â^K X Θ + b

    where ``Â`` is the matrix of :class:`GCNConv`. Arguments and parameters are those of PyG's ``SGConv``. With
    ``cached=True``, ``Â^K X`` is reused for as long as ``x`` and the graph are unchanged and require no gradient.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> SGConv(8, 4, K=2)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    __jit_unused_properties__: ClassVar = ["hops"]

    @property
    def hops(self) -> int:  # type: ignore[override]
        return self.K

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Apply the layer; see :meth:`Conv.forward` for the arguments."""
        if not torch.jit.is_scripting():
            fills_cache = self.cached and not (modes.is_tracing() or modes.is_transform_active())
            return cast_output(run_layer(self, x, edge_index, edge_weight, None, fills_cache), x)
        return self._forward_scripted(x, edge_index, edge_weight)

    def convolve(
        self,
        x: Features,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
        normalization: Normalization | None = None,
        fills_cache: bool = False,
    ) -> Tensor:
        """Apply the layer, with ``normalization``, if it is passed, in place of the layer's own.

        With ``fills_cache``, a dense ``x`` is aggregated first, and the result is stored in ``_cached_x``.
        """
        matrices = graph.get_hop_matrices(normalization or self.get_normalization(), self.K)
        lin, bias = split_bias(self.lin)
        if not matrices:
            return apply_linear(lin, x, graph, dropout, bias, relu)
        if fills_cache and isinstance(x, Tensor):
            aggregated = self._get_or_compute_aggregated(to_dense(x), graph, matrices)
            end_speculation()
            self._cached_x = aggregated.detach()
            return apply_linear(lin, aggregated, graph, bias=bias, relu=relu)

        weight = get_fusable_weight(lin) if graph.is_linear else None
        if weight is None or (isinstance(x, Tensor) and should_aggregate_first(x, weight)):
            aggregated = _aggregate_repeatedly(graph.apply_dropout(to_dense(x), dropout), graph, matrices)
            return apply_linear(lin, aggregated, graph, bias=bias, relu=relu)
        transformed = _aggregate_repeatedly(apply_linear(lin, x, graph, dropout), graph, matrices[1:])
        return graph.aggregate(matrices[0], transformed, bias=bias, relu=relu)

    def get_normalization(self) -> Normalization:
        return select_gcn_normalization(True, self.add_self_loops)

    def _get_or_compute_aggregated(self, x: Tensor, graph: GraphView, matrices: list[Any]) -> Tensor:
        """Return ``Â^K x``, from the cache entry of ``x`` if that was computed with the same matrices."""
        if not graph.is_fused or not matrices[0].is_constant or modes.requires_autograd(x):
            return _aggregate_repeatedly(x, graph, matrices)
        entry = FEATURE_CACHE.get_entry(x)
        key = (type(self.aggr_module), *matrices)  # a cached matrix is replaced when its graph changes
        cached_key, aggregated = entry.get("aggregated", (None, None))
        if cached_key != key:
            aggregated = modes.call_without_transforms(_aggregate_repeatedly, x, graph, matrices)
            put_entry(entry, "aggregated", (key, aggregated))
        return aggregated

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        index, weight = self._normalize_scripted(x, edge_index, edge_weight)
        for _ in range(self.K):
            x = self.propagate_weighted(index, x, weight)
        return self.lin(x)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the aggregated features out of pickles and copies."""
        return super().__getstate__() | {"_cached_x": None}


def _aggregate_repeatedly(x: Tensor, graph: GraphView, matrices: list[Any]) -> Tensor:
    """Aggregate ``x`` with each result of ``graph.get_hop_matrices``, from the last one to the first."""
    for matrix in reversed(matrices):
        x = graph.aggregate(matrix, x)
    return x
