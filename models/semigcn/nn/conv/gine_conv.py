"""The graph isomorphism operator with edge features."""

from typing import Any, Union

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from ...errors import InputError
from ...graph.attention_edges import get_edge_list, get_values, has_vector_values, is_uncoalesced
from ...graph.edges import check_sparse_adjacency
from ...graph.fused_graph import FusedGraph
from ...graph.normalization import Normalization
from ...graph.traced_relu_messages import trace_relu_messages
from ...graph.views import FullGraphView
from ...kernels.backend import EdgeLinear
from ...ops.checks import check_index_range
from ...ops.dtypes import get_accumulation_dtype
from ...ops.relu_messages import prefers_projection_kernel, sum_projected_messages, sum_relu_messages
from ..dispatch import create_view
from ..feedforward import apply_network, can_bypass_modules, get_linear_parameters
from ..inputs import BipartiteInput, is_sparse_adjacency
from ..kernel_support import FallbackReason, KernelPath, declare_kernel_support
from .drop_in import DropInConv, map_over_leading_dims, run_drop_in
from .unnormalized import (
    MEAN_NORMALIZATION,
    SUM_NORMALIZATION,
    check_features,
    get_neighbor_normalization,
    promote_with_root,
)


def _check_forward(
    layer: "GINEConv", x: Any, edge_index: Adj, inputs: BipartiteInput | None, edge_attr: Tensor
) -> FallbackReason | None:
    """Return why the arguments of ``GINEConv.forward`` are left to PyG, to broadcast or to reject, or ``None``."""
    if inputs is None or edge_attr.dim() != 2 or edge_attr.layout is not torch.strided:
        return FallbackReason.INPUT_FORMAT
    if torch.jit.is_tracing():  # a trace must not branch on shapes
        return FallbackReason.NATIVE_OPERATORS
    lin = layer.lin
    edge_channels = edge_attr.shape[1] if lin is None else getattr(lin, "out_channels", None)
    if edge_channels is None:
        return FallbackReason.MODIFIED_LINEAR
    if edge_channels != inputs.x_src.shape[-1] or edge_attr.shape[0] == 1 != edge_index.size(-1):
        return FallbackReason.INPUT_FORMAT
    return check_features(layer, x, edge_index, inputs)


@declare_kernel_support(pyg_class=pyg.GINEConv, mean_aggregation=True, check_forward=_check_forward)
class GINEConv(DropInConv, pyg.GINEConv):
    """The graph isomorphism operator with edge features of Hu et al. (2020).

    From "Strategies for Pre-training Graph Neural Networks"::

        x'_i = h((1 + ε) x_i + Σ_{j ∈ N(i)} relu(x_j + e_ji))

    where ``h`` is the network ``nn``. With ``edge_dim``, a linear module first maps ``e_ji`` to the width of ``x``.
    Arguments and parameters are those of PyG's ``GINEConv``. The sum and the mean run on the fused kernels, which store
    no messages, and any other aggregation falls back to PyG.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse, or a pair of source and target features if
          the graph is bipartite; ``edge_index`` ``[2, num_edges]``, or a sparse adjacency; ``edge_attr``
          ``[num_edges, edge_dim or in_channels]``
        - output: that of ``nn`` for the target nodes

    >>> conv = GINEConv(torch.nn.Linear(8, 4), edge_dim=3)
    >>> conv(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]]), torch.rand(2, 3)).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: OptPairTensor, edge_attr: OptTensor)
    message = pyg.GINEConv.message
    supports_blocks = False

    def forward(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007 (the signature is PyG's)
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: Node features, or the pair ``(x_src, x_dst)``, in which ``x_dst`` may be ``None``.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            edge_attr: The features of the edges. By default, the values of a sparse adjacency.
            size: ``(num_src, num_dst)``, where ``x`` does not determine them.

        Returns:
            The output of ``nn`` for the target nodes.

        Raises:
            InputError: If the edges have no features.
        """
        if is_sparse_adjacency(edge_index):
            size = (edge_index.size(1), edge_index.size(0))
            edge_index, edge_attr = _unpack_adjacency(edge_index, edge_attr, self.flow)
        if not isinstance(edge_attr, Tensor):
            raise InputError(
                f"GINEConv needs edge_attr of shape [num_edges, channels], got {type(edge_attr).__name__}; "
                "use GINConv for a graph without edge features"
            )
        return run_drop_in(self, x, edge_index, size, edge_attr)

    def run_kernels(
        self, inputs: BipartiteInput, edge_index: Adj, path: KernelPath | FallbackReason, *args: Any, compiling: bool
    ) -> Tensor:
        [edge_attr] = args
        eps = self.eps
        x_src, x_dst = promote_with_root(inputs, eps)
        graph = create_view(self, path, x_src, edge_index, None, inputs.num_dst)
        is_mean = self.get_normalization() is MEAN_NORMALIZATION
        root = None if is_mean else x_dst
        out = _sum_messages(graph, x_src, edge_attr, self.lin, root, eps)
        if is_mean:
            ones = out.new_ones(graph.num_nodes, 1, dtype=graph.dtype)
            mean = out / graph.aggregate(graph.get_matrix(SUM_NORMALIZATION), ones).clamp(min=1)
            out = mean if x_dst is None else mean + (1 + eps) * x_dst
        if x_src.element_size() < 4:  # half precision has been summed in float32
            out = out.to(x_src.dtype if self.lin is not None else torch.promote_types(x_src.dtype, edge_attr.dtype))
        return apply_network(self.nn, out, graph.is_fused)

    def get_normalization(self) -> Normalization:
        return get_neighbor_normalization(self)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return []


def _unpack_adjacency(adjacency: Adj, edge_attr: OptTensor, flow: str) -> tuple[Tensor, OptTensor]:
    """Return the edges of a sparse adjacency in their stored order, and ``edge_attr`` or else its vector values."""
    num_dst = adjacency.size(0)
    num_src = adjacency.size(1)
    check_sparse_adjacency([num_dst, num_src], None, num_src, num_dst, flow)
    if edge_attr is not None or not has_vector_values(adjacency):
        return get_edge_list(adjacency), edge_attr
    if is_uncoalesced(adjacency):
        source, target = get_edge_list(adjacency)
        check_index_range("the adjacency", source, num_src)
        check_index_range("the adjacency", target, num_dst)
        adjacency = adjacency.coalesce()
    return get_edge_list(adjacency), get_values(adjacency)


def _sum_messages(graph: FullGraphView, x: Tensor, edge_attr: Tensor, lin: Any, root: OptTensor, eps: Tensor) -> Tensor:
    """Return ``(1 + eps) * root + Σ relu(x_j + lin(edge_attr))`` in the accumulation dtype."""
    pattern = graph.get_pattern(add_diagonal=False) if isinstance(graph, FusedGraph) else None
    if lin is not None:
        parameters = get_linear_parameters(lin) if pattern is not None and can_bypass_modules() else None
        linear = None if parameters is None else EdgeLinear(*parameters)
        if pattern is not None and linear is not None and prefers_projection_kernel(pattern, x, edge_attr, linear):
            return sum_projected_messages(pattern, x, edge_attr, linear, root, eps)
        edge_attr = apply_network(lin, edge_attr, graph.is_fused)

    dtype = get_accumulation_dtype(torch.promote_types(x.dtype, edge_attr.dtype))
    edge_attr = edge_attr.to(dtype)
    if pattern is not None and x.dim() == 2 and x.dtype is dtype:
        return sum_relu_messages(pattern, x, edge_attr, root, eps)

    def sum_slice(x_slice: Tensor) -> Tensor:
        if pattern is not None:
            return sum_relu_messages(pattern, x_slice, edge_attr)
        return trace_relu_messages(x_slice, edge_attr, graph.edge_index, graph.flow, graph.num_dst)

    out = map_over_leading_dims(sum_slice, x.to(dtype))
    return out if root is None else out + (1 + eps) * root
