"""The operations that an attention layer is composed of, bound to the graph and the options of one call."""

from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.typing import OptTensor

from ..errors import InputError
from ..graph.attention_edges import append_self_loop_features
from ..graph.features import Features
from ..graph.traced_attention import attend_in_trace
from ..graph.views import FullGraphView, GraphView
from ..kernels.attention import EdgeFeatures, Score, VectorScore
from ..kernels.dropout import Dropout
from ..ops.attention import attend, attend_with_weights
from ..ops.attention_single_node import attend_vectors, prefers_single_node
from ..ops.staged_attention import AttentionOperands, WeightsOutput
from .functional import apply_bias_and_relu, apply_linear, get_fusable_weight, split_bias
from .inputs import prepare_features
from .speculation import LazyRngState

if TYPE_CHECKING:
    from .conv.attention_conv import AttentionConv


class AttentionCall:
    """One call of an attention layer, from its ``forward`` or from a network.

    Args:
        layer: The layer.
        graph: A view on the fused kernels, or in a trace.
        input_dropout: A network's dropout on the layer's input. It also seeds the attention dropout.
        rng_state: Seeds the attention dropout of a ``forward`` in training mode.
        edge_attr: The features of the edges of ``graph``, which must then have an edge list as ``edge_index``.
        weights_output: Which attention coefficients to keep.

    Attributes:
        weights: Those coefficients after :meth:`attend`, with a row for each edge and each added self-loop.
    """

    def __init__(
        self,
        layer: "AttentionConv",
        graph: GraphView,
        *,
        input_dropout: Dropout | None = None,
        rng_state: LazyRngState | None = None,
        edge_attr: OptTensor = None,
        weights_output: WeightsOutput = WeightsOutput.NONE,
    ) -> None:
        self.layer = layer
        self.graph = graph
        self.edge_attr = edge_attr
        self.weights: OptTensor = None
        self._input_dropout = input_dropout
        self._rng_state = rng_state
        self._weights_output = weights_output
        self._matrix = graph.get_matrix(layer.get_normalization()) if graph.is_fused else None  # checks the indices

    @property
    def num_dst(self) -> int:
        """The number of target nodes."""
        return cast(FullGraphView, self.graph).num_dst if self._matrix is None else self._matrix.shape[0]

    def apply_linear(self, lin: Any, x: Features) -> Tensor:
        """Apply one of the layer's input linears to ``dropout(x)``. A lazy one is initialized first."""
        if self._rng_state is not None:  # a network has prepared its input
            x = prepare_features(self.layer, cast(Tensor, x), [lin], compiling=self._matrix is None)
        weight, bias = split_bias(lin)
        return apply_linear(weight, x, self.graph, self._input_dropout, bias)

    def apply_dst_linear(self, lin: Any, x: Features) -> Tensor:
        """Compute :meth:`apply_linear` for the target nodes."""
        return self.graph.select_dst(self.apply_linear(lin, x))

    def get_edge_features(self) -> EdgeFeatures | None:
        """Return the checked features of the edges and of the added self-loops, with the weight of ``lin_edge``."""
        layer = self.layer
        graph = cast(FullGraphView, self.graph)
        edge_attr = self.edge_attr
        if edge_attr is None or layer.lin_edge is None:
            return None
        edge_attr = (edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr).to(graph.dtype)
        if layer.lin_edge.in_channels <= 0 and is_lazy(layer.lin_edge.weight):
            layer.lin_edge.initialize_parameters(layer.lin_edge, (edge_attr,))
        weight = layer.lin_edge.weight
        expected_shape = (graph.edge_index.shape[1], weight.shape[1])
        if edge_attr.shape != expected_shape:
            raise InputError(
                f"edge_attr must have shape [num_edges, edge_dim] = {list(expected_shape)}, got {list(edge_attr.shape)}"
            )
        if layer.inserts_self_loops:
            edge_attr = append_self_loop_features(graph, self._matrix, edge_attr, layer.fill_value)
        if get_fusable_weight(layer.lin_edge) is None:  # the dispatch cannot see a user's hook on a lazy module
            return EdgeFeatures(
                layer.lin_edge(edge_attr), torch.eye(len(weight), dtype=graph.dtype, device=weight.device)
            )
        return EdgeFeatures(edge_attr, weight)

    def prefers_single_node(self, x: Tensor, x_dst: Tensor) -> bool:
        """Return whether :meth:`attend` takes a ``VectorScore`` for features that suit the node scores' kernel."""
        if self._matrix is None or self.edge_attr is not None or self._weights_output is not WeightsOutput.NONE:
            return False
        return prefers_single_node(self._matrix, x, x_dst)

    def attend(
        self, score: Score | VectorScore, x: Tensor, edges: EdgeFeatures | None, bias: OptTensor = None
    ) -> Tensor:
        """Aggregate ``x`` with the attention coefficients, concatenate or average the heads, and add ``bias``.

        If ``x`` has a leading run dimension, so must both tensors of ``score``.
        """
        layer = self.layer
        averages_heads = not layer.concat and layer.heads > 1
        if x.dim() == 3:
            outputs = []
            for run_index, (first, second, run_x) in enumerate(zip(score[0], score[1], x, strict=True)):
                run_score = type(score)._make((first, second, score[2]))
                outputs.append(self._attend_once(run_score, run_x, None, None, run_index))
            out = torch.stack(outputs)
        elif bias is None or averages_heads or bias.dtype is not x.dtype:
            out = self._attend_once(score, x, edges, None)
        else:
            return self._attend_once(score, x, edges, bias)
        if averages_heads:
            out = out.unflatten(-1, (layer.heads, layer.out_channels)).mean(-2)
        return apply_bias_and_relu(out, bias)

    def _attend_once(
        self, score: Score | VectorScore, x: Tensor, edges: EdgeFeatures | None, bias: OptTensor, run_index: int = 0
    ) -> Tensor:
        """Run the attention operation for one run, and keep its coefficients if they are requested."""
        matrix = self._matrix
        dropout = self._get_attention_dropout(x, run_index) if self.layer.dropout else None
        if isinstance(score, VectorScore):
            assert matrix is not None
            return attend_vectors(matrix, score, x, dropout, bias)
        if matrix is not None and self._weights_output is WeightsOutput.NONE:
            return attend(matrix, score, x, edges=edges, dropout=dropout, bias=bias)

        operands = AttentionOperands(score, x, edges, bias)
        if matrix is None:
            graph = cast(FullGraphView, self.graph)
            add_self_loops = self.layer.inserts_self_loops
            out, self.weights = attend_in_trace(graph, add_self_loops, operands, dropout, self._weights_output)
        else:
            out, self.weights = attend_with_weights(matrix, operands, dropout, self._weights_output)
        return out

    def _get_attention_dropout(self, x: Tensor, run_index: int) -> Dropout | None:
        """Return one run's attention dropout. Its negative layer index is a stream that no layer's input uses."""
        if self._input_dropout is not None:
            _, seeds, steps, layer_index = self._input_dropout
            run = slice(run_index, run_index + 1)
            return Dropout(float(self.layer.dropout), seeds[run], steps[run], layer=-1 - layer_index)
        return None if self._rng_state is None else draw_attention_dropout(self.layer, self._rng_state, x)


def draw_attention_dropout(layer: "AttentionConv", rng_state: LazyRngState, x: Tensor) -> Dropout | None:
    """Return the attention dropout of the layer's own ``forward``, or ``None`` in evaluation mode."""
    return Dropout(float(layer.dropout), *rng_state.get_or_draw(x), layer=-1) if layer.training else None


def add_residual(out: Tensor, residual: Tensor) -> Tensor:
    """Return ``out + residual`` for a result of :meth:`AttentionCall.attend`, which autograd has not saved."""
    return out.add_(residual) if out.dtype is residual.dtype and out.shape == residual.shape else out + residual
