"""The graph convolutional operator."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor

from ...graph import norm_kinds
from ...graph.normalization import Normalization
from ..dispatch import run_layer
from ..kernel_support import declare_kernel_support
from .cached_graph import CachedGraphConv


@declare_kernel_support(extremum_aggregation=True, small_graphs=True)
class GCNConv(CachedGraphConv, pyg.GCNConv):
    """The graph convolutional operator of Kipf & Welling (2017), equation 8.

    From "Semi-Supervised Classification with Graph Convolutional Networks"::

        X' = D̃^-1/2 (A + I) D̃^-1/2 X Θ

    where ``D̃`` holds the degrees of ``A + I``. Arguments and parameters are those of PyG's ``GCNConv``. The normalized
    matrix is always reused, and never after the graph has changed, so ``cached`` only fills ``_cached_edge_index`` or
    ``_cached_adj_t`` for code that reads them.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a
          sparse adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``

    >>> GCNConv(8, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Apply the layer; see :meth:`Conv.forward` for the arguments."""
        if not torch.jit.is_scripting():
            out = run_layer(self, x, edge_index, edge_weight)
            if self.cached and self.normalize:
                self.record_cached_call(x, edge_index, edge_weight)
            return out
        return self._forward_scripted(x, edge_index, edge_weight)

    def get_normalization(self) -> Normalization:
        if not self.normalize:
            return Normalization(norm_kinds.ADJACENCY)
        if not self.add_self_loops:
            return Normalization(norm_kinds.SYMMETRIC)
        self_loop_weight = 2.0 if self.improved else 1.0
        return Normalization(norm_kinds.RENORMALIZED, norm_kinds.DEFAULT_OPTION, self_loop_weight)
