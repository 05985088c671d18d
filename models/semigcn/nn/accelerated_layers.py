"""The classes that ``accelerate`` gives to PyG's propagation layers. They keep PyG's results, including its bugs."""

from typing import Any, Union

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size, SparseTensor

from ..graph.features import Features
from ..graph.normalization import Normalization
from ..graph.views import GraphView
from ..kernels.dropout import Dropout
from ..ops.dtypes import cast_output
from .conv import appnp, gcn2_conv, graph_conv, sg_conv, tag_conv
from .conv.base import Conv
from .conv.drop_in import DropInConv
from .dispatch import run_layer
from .functional import apply_linear, split_bias
from .inputs import BipartiteInput, is_sparse_adjacency, widen_indices
from .kernel_support import FallbackReason, declare_kernel_support
from .pyg_normalization import check_dtypes, copy_pyg_forward, needs_pyg_forward, resolve_pyg_graph


@declare_kernel_support(pyg_class=pyg.APPNP, extremum_aggregation=True, check_forward=check_dtypes)
class APPNP(appnp.APPNP):
    """PyG's ``APPNP`` after ``accelerate``."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    # Ordinary attributes, as in PyG, in place of the base class's properties.
    _cached_edge_index: OptPairTensor | None = None
    _cached_adj_t: SparseTensor | None = None
    _pyg_forward = copy_pyg_forward(pyg.APPNP.forward)
    aggregate = pyg.APPNP.aggregate

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Compute what PyG's ``APPNP.forward`` does, on the kernels where they support the call."""
        if not torch.jit.is_scripting():
            if not needs_pyg_forward(self, x, edge_index, edge_weight):
                graph = resolve_pyg_graph(self, x, edge_index, edge_weight, self.get_normalization())
                return run_layer(self, x, *graph)
            edge_index = widen_indices(edge_index)
        return self._pyg_forward(x, edge_index, edge_weight)


@declare_kernel_support(
    pyg_class=pyg.GCN2Conv, extremum_aggregation=True, small_graphs=True, check_forward=check_dtypes
)
class GCN2Conv(gcn2_conv.GCN2Conv):
    """PyG's ``GCN2Conv`` after ``accelerate``."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    # Ordinary attributes, as in PyG, in place of the base class's properties.
    _cached_edge_index: OptPairTensor | None = None
    _cached_adj_t: SparseTensor | None = None
    _pyg_forward = copy_pyg_forward(pyg.GCN2Conv.forward)
    aggregate = pyg.GCN2Conv.aggregate

    def forward(  # type: ignore[override]
        self, x: Tensor, x_0: Tensor, edge_index: Adj, edge_weight: OptTensor = None
    ) -> Tensor:
        """Compute what PyG's ``GCN2Conv.forward`` does, on the kernels where they support the call."""
        if not torch.jit.is_scripting():
            if not needs_pyg_forward(self, x, edge_index, edge_weight):
                graph = resolve_pyg_graph(self, x, edge_index, edge_weight, self.get_normalization())
                return run_layer(self, x, graph[0], graph[1], x_0, graph[2])
            edge_index = widen_indices(edge_index)
        return self._pyg_forward(x, x_0, edge_index, edge_weight)


@declare_kernel_support(pyg_class=pyg.SGConv, linear_bias=True, extremum_aggregation=True, check_forward=check_dtypes)
class SGConv(sg_conv.SGConv):
    """PyG's ``SGConv`` after ``accelerate``."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _cached_x: OptTensor  # TorchScript does not inherit annotations
    _pyg_forward = copy_pyg_forward(pyg.SGConv.forward)
    aggregate = pyg.SGConv.aggregate

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Compute what PyG's ``SGConv.forward`` does, on the kernels where they support the call."""
        if not torch.jit.is_scripting():
            if not needs_pyg_forward(self, x, edge_index, edge_weight):
                graph = resolve_pyg_graph(self, x, edge_index, edge_weight, self.get_normalization())
                return cast_output(run_layer(self, x, *graph, self.cached), x)
            edge_index = widen_indices(edge_index)
        return self._pyg_forward(x, edge_index, edge_weight)

    def convolve(
        self,
        x: Features,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
        normalization: Normalization | None = None,
        fills_cache: bool = False,
    ) -> Tensor:
        """Apply the layer. As in PyG, once ``_cached_x`` is set, it replaces the input and the graph."""
        if self._cached_x is None:
            return super().convolve(x, graph, dropout, relu, normalization, fills_cache)
        lin, bias = split_bias(self.lin)
        return apply_linear(lin, self._cached_x.detach(), graph, bias=bias, relu=relu)

    def __getstate__(self) -> dict[str, Any]:
        """Keep the cache in pickles and copies, as PyG does, because it determines their results."""
        return super().__getstate__() | {"_cached_x": self._cached_x}


@declare_kernel_support(pyg_class=pyg.TAGConv, extremum_aggregation=True, check_forward=check_dtypes)
class TAGConv(tag_conv.TAGConv):
    """PyG's ``TAGConv`` after ``accelerate``."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _pyg_forward = copy_pyg_forward(pyg.TAGConv.forward)
    aggregate = pyg.TAGConv.aggregate

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Compute what PyG's ``TAGConv.forward`` does, on the kernels where they support the call."""
        if not torch.jit.is_scripting():
            if not needs_pyg_forward(self, x, edge_index, edge_weight):
                return super().forward(x, edge_index, None if is_sparse_adjacency(edge_index) else edge_weight)
            edge_index = widen_indices(edge_index)
        return self._pyg_forward(x, edge_index, edge_weight)


def _check_graph_conv_forward(
    layer: Conv, x: Any, edge_index: Adj, inputs: BipartiteInput | None, edge_weight: OptTensor
) -> FallbackReason | None:
    """Return why the arguments of an accelerated ``GraphConv`` need PyG's code, or ``None``."""
    if inputs is None:
        return FallbackReason.INPUT_FORMAT
    return check_dtypes(layer, inputs.x_src, edge_index, edge_weight)


@declare_kernel_support(
    pyg_class=pyg.GraphConv,
    mean_aggregation=True,
    extremum_aggregation=True,
    linear_bias=True,
    small_graphs=True,
    check_forward=_check_graph_conv_forward,
)
class GraphConv(graph_conv.GraphConv):
    """PyG's ``GraphConv`` after ``accelerate``."""

    # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
    aggregate = pyg.GraphConv.aggregate
    run_pyg_forward = DropInConv.run_pyg_forward

    def forward(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007 (the signature is PyG's)
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Compute what PyG's ``GraphConv.forward`` does, whose SpMM ignores ``edge_weight``."""
        if self.fuse and is_sparse_adjacency(edge_index):
            edge_weight = None
        return super().forward(x, edge_index, edge_weight, size)
