"""The graph transformer operator."""

from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor, PairTensor, SparseTensor

from ...errors import InputError
from ...graph.features import Features
from ...graph.views import GraphView
from ...kernels.attention import DotProductScore
from ...ops.dtypes import cast_output
from ...ops.staged_attention import WeightsOutput
from ..attention_call import AttentionCall, add_residual
from ..functional import LinearWeight, apply_linear, get_fusable_weight
from ..kernel_support import declare_kernel_support, get_unpatched_method
from .attention_conv import (
    AttentionConv,
    ForwardOptions,
    check_attention_forward,
    check_attention_options,
    run_attention_layer,
)


@declare_kernel_support(
    pyg_class=pyg.TransformerConv,
    linear_bias=True,
    check_options=check_attention_options,
    check_forward=check_attention_forward,
)
class TransformerConv(AttentionConv, pyg.TransformerConv):
    """The graph transformer operator of Shi et al. (2021).

    From "Masked Label Prediction: Unified Message Passing Model for Semi-Supervised Classification", each head with
    ``d`` channels computes::

        x'_i = W_skip x_i + Σ_j α_ij (W_value x_j + W_edge e_ij)
        α_ij = softmax_j W_query x_i · (W_key x_j + W_edge e_ij) / √d

    Arguments and parameters are those of PyG's ``TransformerConv``; ``dropout`` acts on the attention coefficients. The
    layer stores one coefficient for each edge and head, and nothing for each edge and channel.

    Shapes:
        - input: ``x`` ``[num_nodes, in_channels]``, dense or sparse, or a pair of source and target features if the
          graph is bipartite; ``edge_index`` ``[2, num_edges]``, or a sparse adjacency; with ``edge_dim``, ``edge_attr``
          ``[num_edges, edge_dim]``
        - output: ``[num_dst, heads * out_channels]``, or ``[num_dst, out_channels]`` with ``concat=False``

    >>> TransformerConv(8, 4, heads=2)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 8])
    """

    # propagate_type: (query: Tensor, key: Tensor, value: Tensor, edge_attr: OptTensor)
    message = pyg.TransformerConv.message
    fused_edge_update = get_unpatched_method(pyg.TransformerConv, "edge_update")
    returned_weights = WeightsOutput.BEFORE_DROPOUT
    adds_unprojected_edge_features = True
    inserts_self_loops = False

    def forward(
        self,
        x: Union[Tensor, PairTensor],  # noqa: UP007 (the signature is PyG's)
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: Optional[bool] = None,  # noqa: UP045
    ) -> Any:
        """Apply the layer.

        Args:
            x: Node features, or the pair ``(x_src, x_dst)``.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            edge_attr: Edge features of shape ``[num_edges, edge_dim]``.
            return_attention_weights: As in PyG, any ``bool`` returns the attention coefficients too, even ``False``.

        Returns:
            The features of the target nodes, and the edges with their attention coefficients if those are requested.

        Raises:
            InputError: If ``x_dst`` is ``None``, or a layer with ``edge_dim`` gets no edge features.
        """
        returns_weights = isinstance(return_attention_weights, bool)
        options = ForwardOptions(edge_attr, None, returns_weights, (edge_attr, return_attention_weights))
        return run_attention_layer(self, x, edge_index, options)

    def compute_output(self, x_src: Features, x_dst: Features | None, call: AttentionCall) -> Tensor:
        if x_dst is None:
            raise InputError(f"{self} needs the features of the target nodes, got x=(x_src, None)")
        if call.edge_attr is None and self.lin_edge is not None:
            raise InputError(f"{self} has edge_dim={self.edge_dim} but got no edge features; pass edge_attr")
        query = call.apply_dst_linear(self.lin_query, x_dst)
        key = call.apply_linear(self.lin_key, x_src)
        value = call.apply_linear(self.lin_value, x_src)
        out = call.attend(DotProductScore(query, key, self.heads), value, call.get_edge_features())
        if not self.root_weight:
            return out
        root = call.apply_dst_linear(self.lin_skip, x_dst)
        if self.lin_beta is None:
            return add_residual(out, root)
        return torch.addcmul(out, self._compute_gate(out, root, call.graph), root - out)

    def _compute_gate(self, out: Tensor, root: Tensor, graph: GraphView) -> Tensor:
        """Return ``sigmoid(lin_beta([out, root, out - root]))``, without the concatenation if the module allows it."""
        weight = get_fusable_weight(self.lin_beta)
        if weight is None:
            return self.lin_beta(torch.cat([out, root, out - root], -1)).sigmoid()
        out_weight, root_weight, difference_weight = weight.chunk(3, -1)
        out_term = apply_linear(LinearWeight(out_weight + difference_weight), out, graph)
        return (out_term + apply_linear(LinearWeight(root_weight - difference_weight), root, graph)).sigmoid()

    def cast_result(self, result: Tensor, x: Tensor) -> Tensor:
        if x.is_cuda and torch.is_autocast_enabled("cuda"):  # there autocast computes PyG's softmax in float32
            return result.to(torch.promote_types(result.dtype, torch.float32))
        return cast_output(result, x)

    def format_sparse_weights(self, adjacency: Adj, edge_index: Tensor, weights: Tensor) -> Any:
        """Return a ``SparseTensor`` with the coefficients as values, or else the unchanged adjacency beside them."""
        if isinstance(adjacency, SparseTensor):
            return super().format_sparse_weights(adjacency, edge_index, weights)
        return adjacency, weights

    def get_input_linears(self) -> list[torch.nn.Module]:
        linears = [self.lin_query, self.lin_key, self.lin_value]
        return [*linears, self.lin_skip] if self.root_weight else linears
