"""The graph attentional operator."""

from collections.abc import Sequence
from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from ..._compat.torch_modules import get_submodules
from ...graph.features import Features
from ...graph.small_graph import SmallGraph, is_small_graph
from ...graph.views import GraphView
from ...kernels.attention import AdditiveScore, VectorScore
from ...kernels.edge_list import SmallAttentionOperands
from ...ops.attention_node_scores import compute_node_scores, prefers_node_scores_kernel
from ...ops.edge_list_matrix import EdgeListMatrix
from ...ops.small_attention import apply_small_attention, describe_operands, prefers_small_attention
from ..attention_call import AttentionCall, add_residual, draw_attention_dropout
from ..functional import LinearWeight, apply_bias_and_relu, apply_linear, get_fusable_weight
from ..inputs import BipartiteInput
from ..kernel_support import declare_kernel_support, get_unpatched_method
from ..speculation import LazyRngState
from .attention_conv import (
    AttentionConv,
    ForwardOptions,
    check_attention_forward,
    check_attention_options,
    run_attention_layer,
)

# Up to this many feature elements, building the block-diagonal attention weight takes longer than it saves.
MAX_VECDOT_NUMEL = 2**13
# The small-graph kernel uses one thread for each head, so a still larger graph gains from the general kernels' threads.
SMALL_GRAPH_LIMIT_FACTOR = 4


@declare_kernel_support(
    pyg_class=pyg.GATConv,
    linear_bias=True,
    check_options=check_attention_options,
    check_forward=check_attention_forward,
)
class GATConv(AttentionConv, pyg.GATConv):
    """The graph attentional operator of Veličković et al. (2018).

    From "Graph Attention Networks", each head computes::

        x'_i = Σ_j α_ij Θ x_j,  α_ij = softmax_j LeakyReLU(a_src · Θ x_j + a_dst · Θ x_i + a_edge · Θ_edge e_ij)

    Arguments and parameters are those of PyG's ``GATConv``; ``dropout`` acts on the attention coefficients. The
    messages are never stored. The coefficients are, with edge features, with ``return_attention_weights`` and in a
    compiled program.

    Shapes:
        - input: ``x`` ``[num_nodes, in_channels]``, dense or sparse, or a pair of source and target features if the
          graph is bipartite; ``edge_index`` ``[2, num_edges]``, or a sparse adjacency; optional ``edge_attr``
          ``[num_edges, edge_dim]``
        - output: ``[num_dst, heads * out_channels]``, or ``[num_dst, out_channels]`` with ``concat=False``

    >>> GATConv(8, 4, heads=2)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 8])
    """

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    message = pyg.GATConv.message
    fused_edge_update = get_unpatched_method(pyg.GATConv, "edge_update")

    def forward(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007 (the signature is PyG's)
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: Optional[bool] = None,  # noqa: UP045
    ) -> Any:
        """Apply the layer.

        Args:
            x: Node features, or the pair ``(x_src, x_dst)``, in which ``x_dst`` may be ``None``.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            edge_attr: Edge features of shape ``[num_edges, edge_dim]``. A layer without ``edge_dim`` ignores them.
            size: ``(num_src, num_dst)``, where ``x`` does not determine them.
            return_attention_weights: Whether to return the attention coefficients too, as PyG does.

        Returns:
            The features of the target nodes, and the edges with their attention coefficients if those are requested.
        """
        pyg_args = (edge_attr, size, return_attention_weights)
        options = ForwardOptions(edge_attr, size, bool(return_attention_weights), pyg_args)
        return run_attention_layer(self, x, edge_index, options)

    def compute_output(self, x_src: Features, x_dst: Features | None, call: AttentionCall) -> Tensor:
        lin = self.lin
        residual = None if self.res is None or x_dst is None else call.apply_dst_linear(self.res, x_dst)
        h_src = call.apply_linear(self.lin_src if lin is None else lin, x_src)
        h_dst = None
        if x_dst is x_src and lin is not None:
            h_dst = h_src
        elif x_dst is not None:
            h_dst = call.apply_linear(self.lin_dst if lin is None else lin, x_dst)

        edges = None if call.edge_attr is None else call.get_edge_features()
        if edges is not None:  # a_edge · Θ_edge is one row for each head
            head_weights = edges.weight.view(self.heads, self.out_channels, -1)
            edges = edges._replace(weight=(head_weights * self.att_edge[0, :, :, None]).sum(1))
        out = call.attend(self._create_score(h_src, h_dst, call), h_src, edges, self.bias)
        return out if residual is None else add_residual(out, residual)

    def compute_small_output(self, inputs: BipartiteInput, edge_index: Adj, rng_state: LazyRngState) -> Tensor | None:
        x_src, x_dst, num_dst = inputs
        if not is_small_graph(x_src, edge_index, None, SMALL_GRAPH_LIMIT_FACTOR):
            return None
        operands = self._collect_small_operands(x_src, x_dst)
        spec = None if operands is None else describe_operands(operands, num_dst, float(self.negative_slope))
        if operands is None or spec is None or not prefers_small_attention(spec, edge_index.numel() // 2):
            return None
        graph = SmallGraph(edge_index, None, spec.num_src, x_src.dtype, self.flow, num_dst)
        matrix = graph.get_matrix(self.get_normalization())
        if type(matrix) is not EdgeListMatrix:
            return None

        residual = None if x_dst is None or self.res is None else self.res(x_dst)
        dropout = draw_attention_dropout(self, rng_state, x_src) if self.dropout else None
        out = apply_small_attention(matrix, spec, operands, dropout)
        if not self.concat:
            out = apply_bias_and_relu(out.view(num_dst, spec.num_heads, spec.head_channels).mean(1), self.bias)
        return out if residual is None else out + residual

    def _collect_small_operands(self, x_src: Tensor, x_dst: OptTensor) -> SmallAttentionOperands | None:
        """Return the operands of the small-graph kernel, or ``None`` if a linear module must be called."""
        submodules = get_submodules(self)
        weight = get_fusable_weight(submodules.get("lin", submodules.get("lin_src")))
        if weight is None:
            return None
        bias = self.bias if self.concat else None
        if x_dst is None:
            return SmallAttentionOperands(x_src, None, weight, None, self.att_src, None, bias)
        dst_weight = weight if "lin" in submodules else get_fusable_weight(submodules.get("lin_dst"))
        return SmallAttentionOperands(x_src, x_dst, weight, dst_weight, self.att_src, self.att_dst, bias)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return [lin for lin in (self.res, self.lin, self.lin_src, self.lin_dst) if lin is not None]

    def _create_score(self, h_src: Tensor, h_dst: OptTensor, call: AttentionCall) -> AdditiveScore | VectorScore:
        """Return the score function for the projected features, with its node scores computed in the fastest way."""
        graph = call.graph
        att_src = self.att_src
        att_dst = self.att_dst
        if h_dst is None:
            [alpha_src] = self._multiply_attention_vectors(h_src, graph, att_src)
            alpha_dst = h_src.new_zeros(call.num_dst, self.heads)
        elif graph.is_fused and prefers_node_scores_kernel(h_src, h_dst, att_src, att_dst):
            if call.prefers_single_node(h_src, h_dst):
                return VectorScore(h_dst, att_src, att_dst, self.negative_slope)
            alpha_src, alpha_dst = compute_node_scores(h_src, h_dst, att_src, att_dst)
        elif h_dst is h_src:
            alpha_src, alpha_dst = self._multiply_attention_vectors(h_src, graph, att_src, att_dst)
        else:
            [alpha_src] = self._multiply_attention_vectors(h_src, graph, att_src)
            [alpha_dst] = self._multiply_attention_vectors(h_dst, graph, att_dst)
        return AdditiveScore(graph.select_dst(alpha_dst), alpha_src, self.negative_slope)

    def _multiply_attention_vectors(self, h: Tensor, graph: GraphView, *attention_vectors: Tensor) -> Sequence[Tensor]:
        """Return the dot product of each head's channels of ``h`` with each attention vector.

        A large ``h`` is multiplied by one block-diagonal matrix of all the vectors, except in a trace.

        Returns:
            A tensor of shape ``[..., num_nodes, heads]`` for each attention vector.
        """
        if h.dim() == 2 and (not graph.is_fused or h.numel() <= MAX_VECDOT_NUMEL):
            h = h.view(-1, self.heads, self.out_channels)
            return [torch.linalg.vecdot(h, vector) for vector in attention_vectors]
        head_mask = torch.eye(self.heads, dtype=h.dtype, device=h.device)[:, :, None]
        weight = (head_mask * torch.stack(attention_vectors, -4)).flatten(-2).flatten(-3, -2)
        return apply_linear(LinearWeight(weight), h, graph).chunk(len(attention_vectors), -1)
