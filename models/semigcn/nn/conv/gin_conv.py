"""The graph isomorphism operator."""

from typing import Any, Union

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptPairTensor, Size, SparseTensor

from ...graph.normalization import Normalization
from ...graph.views import FullGraphView
from ...kernels.backend import Residual
from ...ops.edge_list_matrix import EdgeListMatrix
from ...ops.small_conv import apply_small_conv
from ..dispatch import create_view
from ..feedforward import (
    apply_network,
    apply_stages,
    can_bypass_modules,
    get_linear_parameters,
    read_linear_stage,
    split_into_stages,
)
from ..functional import LinearWeight, apply_bias_and_relu, apply_linear, should_aggregate_first
from ..inputs import BipartiteInput
from ..kernel_support import FallbackReason, KernelPath, declare_kernel_support
from ..propagation import aggregate_with_residual
from .drop_in import DropInConv, run_drop_in
from .unnormalized import check_features, get_neighbor_normalization, promote_with_root


@declare_kernel_support(
    pyg_class=pyg.GINConv,
    mean_aggregation=True,
    extremum_aggregation=True,
    small_graphs=True,
    check_forward=check_features,
)
class GINConv(DropInConv, pyg.GINConv):
    """The graph isomorphism operator of Xu et al. (2019).

    From "How Powerful are Graph Neural Networks?"::

        x'_i = h((1 + ε) x_i + Σ_{j ∈ N(i)} x_j)

    where ``h`` is the network ``nn``. Arguments and parameters are those of PyG's ``GINConv``. The sum, the mean, the
    maximum and the minimum run on the fused kernels, and any other aggregation falls back to PyG. If ``nn`` starts with
    a linear module that narrows the features and has no hooks, its weight is applied before the sum or the mean.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse, or a pair of source and target features if
          the graph is bipartite; ``edge_index`` ``[2, num_edges]``, or a sparse adjacency
        - output: that of ``nn`` for the target nodes

    >>> GINConv(torch.nn.Linear(8, 4))(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: OptPairTensor)
    message = pyg.GINConv.message
    uses_edge_weight = False
    supports_blocks = False

    def forward(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007 (the signature is PyG's)
        edge_index: Adj,
        size: Size = None,
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: Node features, or the pair ``(x_src, x_dst)``, in which ``x_dst`` may be ``None``.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            size: ``(num_src, num_dst)``, where ``x`` does not determine them.

        Returns:
            The output of ``nn`` for the target nodes.
        """
        return run_drop_in(self, x, edge_index, size)

    def run_kernels(
        self, inputs: BipartiteInput, edge_index: Adj, path: KernelPath | FallbackReason, *args: Any, compiling: bool
    ) -> Tensor:
        if isinstance(edge_index, SparseTensor):  # PyG ignores its values too
            edge_index = edge_index.set_value(None, layout=None)
        network = self.nn
        eps = self.eps
        x_src, x_dst = promote_with_root(inputs, eps)
        graph = create_view(self, path, x_src, edge_index, None, inputs.num_dst)
        matrix = graph.get_matrix(get_neighbor_normalization(self, graph))
        if type(matrix) is EdgeListMatrix and can_bypass_modules():
            stages = split_into_stages(network)
            first, end = read_linear_stage(stages, 0)
            second, end = read_linear_stage(stages, end)
            root_eps = None if x_dst is None else eps
            out = None if first is None else apply_small_conv(matrix, x_src, first, second, x_dst, None, root_eps)
            if out is not None:
                return out if end == len(stages) else apply_stages(stages[end:], out, use_kernels=True)
        if x_dst is None:
            return apply_network(network, graph.aggregate(matrix, x_src), graph.is_fused)
        if not (graph.is_linear and x_dst is x_src and can_bypass_modules()):
            out = aggregate_with_residual(graph, matrix, x_src, Residual(x_dst, eps=eps))
            return apply_network(network, out, graph.is_fused)

        stages = split_into_stages(network)
        parameters = get_linear_parameters(stages[0]) if stages else None
        if parameters is None or not _should_transform_first(x_src, parameters[0]):
            out = aggregate_with_residual(graph, matrix, x_src, Residual(x_src, eps=eps))
            return apply_stages(stages, out, graph.is_fused)
        weight, bias = parameters
        transformed = apply_linear(LinearWeight(weight), x_src, graph)
        out = aggregate_with_residual(graph, matrix, transformed, Residual(transformed, eps=eps))
        return apply_stages(stages[1:], apply_bias_and_relu(out, bias), graph.is_fused)

    def get_normalization(self) -> Normalization:
        return get_neighbor_normalization(self)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return []

    def get_graph_arguments(self, graph: FullGraphView) -> tuple[Adj]:
        """Return the graph for ``forward``, which takes no edge weights."""
        return (graph.edge_index,)


def _should_transform_first(x: Tensor, weight: Tensor) -> bool:
    """Return whether multiplying by ``weight`` before the aggregation saves more than the unfused bias costs."""
    out_channels, in_channels = weight.shape
    return x.shape[-1] == in_channels and out_channels < in_channels and not should_aggregate_first(x, weight)
