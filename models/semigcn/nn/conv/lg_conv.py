"""The light graph convolution."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor

from ...graph import norm_kinds
from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ..kernel_support import declare_kernel_support
from .base import Conv, mark_commuting


@declare_kernel_support(extremum_aggregation=True, small_graphs=True)
class LGConv(Conv, pyg.LGConv):
    """The light graph convolution of He et al. (2020), which has no parameters.

    From "LightGCN: Simplifying and Powering Graph Convolution Network for Recommendation"::

        X' = D^-1/2 A D^-1/2 X

    Arguments are those of PyG's ``LGConv``.

    Shapes:
        - input: ``x`` ``[..., num_nodes, channels]``, dense or sparse; ``edge_index`` ``[2, num_edges]``, or a sparse
          adjacency; optional ``edge_weight`` ``[num_edges]``
        - output: ``[..., num_nodes, channels]``

    >>> LGConv()(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 8])
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    @mark_commuting
    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Apply dropout, the aggregation and ReLU in one SpMM."""
        return graph.aggregate(graph.get_matrix(self.get_normalization()), to_dense(x), dropout, relu=relu)

    def get_normalization(self) -> Normalization:
        return Normalization(norm_kinds.SYMMETRIC if self.normalize else norm_kinds.ADJACENCY)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return []

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        index, weight = self._normalize_scripted(x, edge_index, edge_weight)
        return self.propagate_weighted(index, x, weight)
