"""The graph attentional operator with dynamic attention."""

from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor, PairTensor

from ...errors import InputError
from ...graph.features import Features
from ...kernels.attention import DynamicScore
from ..attention_call import AttentionCall, add_residual
from ..kernel_support import declare_kernel_support, get_unpatched_method
from .attention_conv import (
    AttentionConv,
    ForwardOptions,
    check_attention_forward,
    check_attention_options,
    run_attention_layer,
)


@declare_kernel_support(
    pyg_class=pyg.GATv2Conv,
    linear_bias=True,
    check_options=check_attention_options,
    check_forward=check_attention_forward,
)
class GATv2Conv(AttentionConv, pyg.GATv2Conv):
    """The GATv2 operator of Brody et al. (2022).

    From "How Attentive are Graph Attention Networks?", each head computes::

        x'_i = Σ_j α_ij Θ_l x_j,  α_ij = softmax_j a · LeakyReLU(Θ_l x_j + Θ_r x_i + Θ_edge e_ij)

    Arguments and parameters are those of PyG's ``GATv2Conv``; ``dropout`` acts on the attention coefficients. The layer
    stores one coefficient for each edge and head, and nothing for each edge and channel.

    Shapes:
        - input: ``x`` ``[num_nodes, in_channels]``, dense or sparse, or a pair of source and target features if the
          graph is bipartite; ``edge_index`` ``[2, num_edges]``, or a sparse adjacency; optional ``edge_attr``
          ``[num_edges, edge_dim]``
        - output: ``[num_dst, heads * out_channels]``, or ``[num_dst, out_channels]`` with ``concat=False``

    >>> GATv2Conv(8, 4, heads=2)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 8])
    """

    # propagate_type: (x: PairTensor, alpha: Tensor)
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    message = pyg.GATv2Conv.message
    fused_edge_update = get_unpatched_method(pyg.GATv2Conv, "edge_update")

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
            return_attention_weights: Whether to return the attention coefficients too, as PyG does.

        Returns:
            The features of the target nodes, and the edges with their attention coefficients if those are requested.

        Raises:
            InputError: If ``x_dst`` is ``None``, or a layer without ``edge_dim`` gets edge features.
        """
        options = ForwardOptions(edge_attr, None, bool(return_attention_weights), (edge_attr, return_attention_weights))
        return run_attention_layer(self, x, edge_index, options)

    def compute_output(self, x_src: Features, x_dst: Features | None, call: AttentionCall) -> Tensor:
        if x_dst is None:
            raise InputError(f"{self} needs the features of the target nodes, got x=(x_src, None)")
        if call.edge_attr is not None and self.lin_edge is None:
            raise InputError(f"{self} got edge features but has no edge_dim; set edge_dim, or omit edge_attr")
        residual = None if self.res is None else call.apply_dst_linear(self.res, x_dst)
        h_src = call.apply_linear(self.lin_l, x_src)
        if self.share_weights and x_dst is x_src:
            h_dst = call.graph.select_dst(h_src)
        else:
            h_dst = call.apply_dst_linear(self.lin_r, x_dst)
        att = self.att if h_src.dim() == 2 else self.att.expand(len(h_src), -1, -1, -1)
        out = call.attend(DynamicScore(h_dst, att, self.negative_slope), h_src, call.get_edge_features(), self.bias)
        return out if residual is None else add_residual(out, residual)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return [lin for lin in (self.res, self.lin_l, self.lin_r) if lin is not None]
