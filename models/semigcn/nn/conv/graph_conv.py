"""The graph convolution with separate weights for a node and for its neighbors."""

from typing import Any, Union

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from ...graph.edges import check_sparse_adjacency
from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ...ops.dtypes import cast_output
from ..dispatch import create_view
from ..functional import (
    add_linear,
    apply_graph_conv,
    apply_graph_conv_with_root,
    apply_linear,
    get_fusable_weight,
    split_bias,
)
from ..inputs import BipartiteInput, is_sparse_adjacency, prepare_features
from ..kernel_support import FallbackReason, KernelPath, declare_kernel_support
from .drop_in import DropInConv, run_drop_in
from .unnormalized import check_features, get_neighbor_normalization


@declare_kernel_support(
    pyg_class=pyg.GraphConv,
    mean_aggregation=True,
    extremum_aggregation=True,
    linear_bias=True,
    small_graphs=True,
    check_forward=check_features,
)
class GraphConv(DropInConv, pyg.GraphConv):
    """The graph convolution of Morris et al. (2019).

    From "Weisfeiler and Leman Go Neural: Higher-order Graph Neural Networks"::

        x'_i = Θ_root x_i + Θ_rel Σ_{j ∈ N(i)} e_ji x_j + b

    Arguments and parameters are those of PyG's ``GraphConv``. The sum, the mean, the maximum and the minimum run on the
    fused kernels, and any other aggregation falls back to PyG.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse, or a pair of source and target features if
          the graph is bipartite; ``edge_index`` ``[2, num_edges]``, or a sparse adjacency; optional ``edge_weight``
          ``[num_edges]``
        - output: ``[..., num_nodes, out_channels]``, or ``[..., num_dst, out_channels]`` if the graph is bipartite

    >>> GraphConv(8, 4, aggr="max")(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]]), torch.rand(2)).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
    message = pyg.GraphConv.message

    def forward(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007 (the signature is PyG's)
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: Node features, or the pair ``(x_src, x_dst)``, in which ``x_dst`` may be ``None``.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            edge_weight: Of shape ``[num_edges]``; not allowed with a sparse adjacency.
            size: ``(num_src, num_dst)``, where ``x`` does not determine them.

        Returns:
            The features of the target nodes, of shape ``[..., num_dst, out_channels]``.
        """
        return run_drop_in(self, x, edge_index, size, edge_weight)

    def run_kernels(
        self, inputs: BipartiteInput, edge_index: Adj, path: KernelPath | FallbackReason, *args: Any, compiling: bool
    ) -> Tensor:
        x_src, x_dst, num_dst = inputs
        [edge_weight] = args
        graph = create_view(self, path, x_src, edge_index, edge_weight, num_dst)
        dst_features = None
        if x_dst is x_src:
            src_features = prepare_features(self, x_src, compiling=compiling)
            dst_features = src_features
        else:
            src_features = prepare_features(self, x_src, [self.lin_rel], compiling=compiling)
            if x_dst is not None:
                dst_features = prepare_features(self, x_dst, [self.lin_root], compiling=compiling)
        return cast_output(self._convolve_bipartite(src_features, dst_features, graph), x_src)

    def run_pyg_forward(self, x: Any, edge_index: Adj, *args: Any) -> Any:
        """Call PyG's ``forward``, after treating ``edge_weight`` as the kernels' path does."""
        edge_weight, size = args
        x_src = x[0] if isinstance(x, (tuple, list)) else x
        if is_sparse_adjacency(edge_index):
            num_dst = edge_index.size(0)
            num_src = edge_index.size(1)
            check_sparse_adjacency([num_dst, num_src], edge_weight, num_src, num_dst, self.flow)
        if edge_weight is not None and isinstance(x_src, Tensor):
            edge_weight = edge_weight.to(x_src.dtype)
        return super().run_pyg_forward(x, edge_index, edge_weight, size)

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Apply the layer with ``x`` as the features of both the source and the target nodes."""
        return self._convolve_bipartite(x, x, graph, dropout, relu)

    def get_normalization(self) -> Normalization:
        return get_neighbor_normalization(self)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return [self.lin_rel, self.lin_root]

    def propagate_weighted(self, edge_index: Adj, x: Tensor, edge_weight: OptTensor, size: Size = None) -> Tensor:
        """Call ``propagate`` with the pair of features that ``message`` takes."""
        x_dst = x if size is None else None
        return self.propagate(edge_index, x=(x, x_dst), edge_weight=edge_weight, size=size)

    def _convolve_bipartite(
        self,
        x_src: Features,
        x_dst: Features | None,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
    ) -> Tensor:
        """Aggregate ``x_src``, and add the root term of ``x_dst`` if there is one."""
        matrix = graph.get_matrix(get_neighbor_normalization(self, graph))
        lin, bias = split_bias(self.lin_rel)
        # Only a weighted sum commutes with lin_rel, and only if that module need not be called.
        if graph.is_linear and get_fusable_weight(lin) is not None:
            if x_dst is None:
                return apply_graph_conv(matrix, x_src, lin, bias, graph, dropout, relu)
            return apply_graph_conv_with_root(matrix, x_src, lin, self.lin_root, bias, graph, dropout, relu, x_dst)
        out = apply_linear(lin, graph.aggregate(matrix, to_dense(x_src), dropout), graph, bias=bias)
        if x_dst is not None:
            out = add_linear(out, self.lin_root, x_dst, graph, dropout)
        return out.relu() if relu else out
