"""The approximate personalized propagation of neural predictions."""

from itertools import islice
from typing import cast

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor

from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization, select_gcn_normalization
from ...graph.views import FullGraphView, GraphView
from ...kernels.dropout import Dropout
from ..dispatch import run_layer
from ..kernel_support import declare_kernel_support
from ..propagation import diffuse_features, iterate_dropped_matrices
from .cached_graph import CachedGraphConv


@declare_kernel_support(extremum_aggregation=True)
class APPNP(CachedGraphConv, pyg.APPNP):
    """The personalized PageRank propagation of Gasteiger et al. (2019), which has no parameters.

    From "Predict then Propagate: Graph Neural Networks meet Personalized PageRank"::

        Z_0 = X,   Z_k = (1 - α) Â Z_{k-1} + α X,   X' = Z_K

    where ``Â`` is the matrix of :class:`GCNConv`. Arguments are those of PyG's ``APPNP``. As there, ``dropout`` applies
    to the entries of ``Â`` before each step, and a dropped entry stays dropped. ``cached`` only fills
    ``_cached_edge_index`` or ``_cached_adj_t``.

    Shapes:
        - input: ``x`` ``[..., num_nodes, channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a sparse
          adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, channels]``

    >>> APPNP(K=10, alpha=0.1)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 8])
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    supports_blocks = False

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Apply the layer; see :meth:`Conv.forward` for the arguments."""
        if not torch.jit.is_scripting():
            out = run_layer(self, x, edge_index, edge_weight)
            if self.cached and self.normalize:
                self.record_cached_call(x, edge_index, edge_weight)
            return out
        return self._forward_scripted(x, edge_index, edge_weight)

    def convolve(
        self,
        x: Features,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
        normalization: Normalization | None = None,
    ) -> Tensor:
        """Apply the layer on a full graph, with ``normalization``, if it is passed, in place of the layer's own."""
        normalization = normalization or self.get_normalization()
        x = graph.apply_dropout(to_dense(x), dropout)
        if self.training and self.dropout > 0:
            out = x
            steps = iterate_dropped_matrices(self, cast(FullGraphView, graph), x, normalization, self.dropout)
            for view, matrix in islice(steps, self.K):
                out = (1 - self.alpha) * view.aggregate(matrix, out) + self.alpha * x
        else:
            out = diffuse_features(graph, graph.get_matrix(normalization), x, self.K, self.alpha)
        return out.relu() if relu else out

    def get_normalization(self) -> Normalization:
        return select_gcn_normalization(self.normalize, self.add_self_loops)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return []

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        index, weight = self._normalize_scripted(x, edge_index, edge_weight)
        out = x
        for _ in range(self.K):
            weight = torch.nn.functional.dropout(weight, float(self.dropout), self.training)
            out = (1 - self.alpha) * self.propagate_weighted(index, out, weight) + self.alpha * x
        return out
