"""The view of a graph that is too small for a cache lookup and a sort to pay off."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from .._compat.torch_transforms import is_any_autocast_enabled
from ..kernels import get_backend, streams
from ..kernels.dropout import Dropout
from ..ops.edge_list_matrix import EdgeListMatrix
from ..ops.modes import is_transform_active
from ..ops.sparse_matrix import SparseMatrix
from ..ops.spmm import spmm
from .fused_graph import FusedGraph, compute_row_reduction, select_recipe
from .normalization import Normalization
from .views import FullGraphView

# Up to these sizes, a layer on an edge list took at most a tenth longer than on a cached CSR matrix, and less time
# than on a new one. The second is the limit on the channels times the number of edges or of nodes.
MAX_EDGES = 4096
MAX_MESSAGE_NUMEL = 2**18

_SUPPORTED_DTYPES = (torch.float32, torch.float64)


def is_small_graph(x: Tensor, edge_index: Adj, edge_weight: OptTensor, limit_factor: int = 1) -> bool:
    """Return whether a :class:`SmallGraph` supports these inputs, and is faster for them than a ``FusedGraph``.

    ``limit_factor`` multiplies the size limits, for a layer that saves more than a lookup and a sort.
    """
    if type(edge_index) is not Tensor or edge_index.layout is not torch.strided or x.ndim != 2:
        return False
    num_edges = edge_index.numel() // 2
    num_nodes, num_channels = x.shape
    return (
        num_edges <= limit_factor * MAX_EDGES
        and max(num_edges, num_nodes) * num_channels <= limit_factor * MAX_MESSAGE_NUMEL
        and edge_index.is_cpu
        and x.dtype in _SUPPORTED_DTYPES
        and x.layout is torch.strided
        and (edge_weight is None or not edge_weight.requires_grad)
        and not (streams.is_async(x) or is_transform_active() or is_any_autocast_enabled())
    )


class SmallGraph(FullGraphView):
    """A graph on the fused kernels that is read anew in each call, so nothing about it is cached.

    The arguments are those of :class:`FullGraphView`, and must satisfy :func:`is_small_graph`.
    """

    is_fused = True
    get_row_reduction = staticmethod(compute_row_reduction)

    def get_matrix(
        self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> SparseMatrix:
        edge_index = self.edge_index
        kernels = get_backend(edge_index).edge_list_kernels
        recipe = select_recipe(normalization, self.flow)
        if kernels is not None and recipe is not None:
            shape = (self.num_dst, self.num_nodes)
            entries = kernels.normalize_edge_list(edge_index, self.edge_weight, shape, self.dtype, recipe)
            if entries is not None:
                return EdgeListMatrix(kernels, entries, shape, self.dtype)
        # This also reports what is wrong with an input that the kernel has refused.
        graph = FusedGraph(edge_index, self.edge_weight, self.num_nodes, self.dtype, self.flow, self.num_dst)
        return graph.get_matrix(normalization, lambda_max, batch)

    def aggregate(
        self, matrix: Any, x: Tensor, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
    ) -> Tensor:
        return spmm(matrix, x, input_dropout=dropout, bias=bias, relu=relu)
