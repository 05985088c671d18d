"""What ``GATConv``, ``GATv2Conv`` and ``TransformerConv`` have in common: their dispatch and their ``forward``."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Optional

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor, Size, SparseTensor

from ..._compat.pyg import has_edge_update_hooks
from ..._compat.torch_transforms import is_any_autocast_enabled
from ...graph import attention_edges
from ...graph.edges import check_sparse_adjacency
from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization
from ...graph.traced_attention import ATTENTION_NORMALIZATIONS
from ...graph.views import FullGraphView, GraphView
from ...kernels.dropout import Dropout
from ...ops import modes
from ...ops.dtypes import cast_output
from ...ops.staged_attention import WeightsOutput
from ..attention_call import AttentionCall
from ..dispatch import compile_or_run_eagerly, create_view, select_path
from ..functional import get_fusable_weight
from ..inputs import BipartiteInput, is_edge_list, is_sparse_adjacency, unpack_bipartite_input
from ..kernel_support import FallbackReason, KernelPath
from ..message_passing import MessagePassingGraph, compute_message_index
from ..speculation import LazyRngState
from .drop_in import DropInConv, map_over_leading_dims


class ForwardOptions(NamedTuple):
    """The arguments of an attention layer's ``forward`` that follow ``edge_index``.

    Attributes:
        edge_attr: The edge features.
        size: ``(num_src, num_dst)``, or ``None``.
        returns_weights: Whether the call returns the attention coefficients.
        pyg_args: All of them as PyG's ``forward`` takes them.
    """

    edge_attr: OptTensor
    size: Size
    returns_weights: bool
    pyg_args: tuple[Any, ...]


class AttentionConv(DropInConv):
    """Base class of the attention layers, each of which implements :meth:`compute_output` once for all paths.

    Attributes:
        corrects_explainer_mask: Whether a mask follows the self-loops that the layer moves to the end, unlike in PyG.
        fused_edge_update: PyG's own ``edge_update``, which the kernels replace; ``None`` if a program has patched it.
        returned_weights: Which coefficients ``return_attention_weights`` returns.
        adds_unprojected_edge_features: Whether PyG's layer uses ``edge_attr`` even if it has no ``edge_dim``.
    """

    uses_edge_weight = False
    corrects_explainer_mask: ClassVar[bool] = True
    _message_index: OptTensor = None
    fused_edge_update: ClassVar[Callable[..., Any] | None]
    adds_unprojected_edge_features: ClassVar[bool] = False
    returned_weights: ClassVar[WeightsOutput] = WeightsOutput.AFTER_DROPOUT

    def compute_output(self, x_src: Features, x_dst: Features | None, call: AttentionCall) -> Tensor:
        """Compute the output. It calls the linears in PyG's order, because that initializes the lazy ones."""
        raise NotImplementedError

    def compute_small_output(self, inputs: BipartiteInput, edge_index: Adj, rng_state: LazyRngState) -> Tensor | None:
        """Compute a ``forward`` without edge features in one kernel call; ``None`` if no such kernel applies."""
        return None

    def cast_result(self, result: Tensor, x: Tensor) -> Tensor:
        """Cast the output, or the attention coefficients, to the dtype that PyG returns under autocast."""
        return cast_output(result, x, *self.parameters(recurse=False))

    def format_sparse_weights(self, adjacency: Adj, edge_index: Tensor, weights: Tensor) -> Any:
        """Return what PyG does beside the output, for a sparse adjacency whose attended edges are ``edge_index``."""
        sort = self.inserts_self_loops
        weighted_adjacency, weights = attention_edges.create_weighted_adjacency(adjacency, edge_index, weights, sort)
        return weighted_adjacency if isinstance(adjacency, SparseTensor) else (weighted_adjacency, weights)

    @property
    def inserts_self_loops(self) -> bool:
        """Whether the layer replaces the self-loops of its input with one for each node."""
        return bool(self.add_self_loops)

    def run_pyg_forward(self, x: Any, edge_index: Adj, *args: Any) -> Any:
        """Call PyG's ``forward``. Under an explainer, record where it moves each edge when it replaces self-loops."""
        if not (self.explain and self.corrects_explainer_mask and self.inserts_self_loops and is_edge_list(edge_index)):
            return super().run_pyg_forward(x, edge_index, *args)
        self._message_index = compute_message_index(edge_index)
        try:
            return super().run_pyg_forward(x, edge_index, *args)
        finally:
            self._message_index = None

    def explain_message(self, inputs: Tensor, dim_size: Optional[int]) -> Tensor:  # noqa: UP045 (PyG's signature)
        """Apply the explainer's mask. PyG applies one that is as long as the messages by position, so reorder them."""
        index = self._message_index
        if index is None or len(index) != len(inputs):
            return super().explain_message(inputs, dim_size)
        return super().explain_message(inputs[index], dim_size)[index.argsort()]

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Apply the layer in a network, with attention dropout whenever the input has dropout."""
        if isinstance(graph, MessagePassingGraph):
            run_pyg_forward = partial(self.run_pyg_forward, edge_index=graph.edge_index)
            out = map_over_leading_dims(run_pyg_forward, graph.apply_dropout(to_dense(x), dropout))
        else:
            out = self.compute_output(x, x, AttentionCall(self, graph, input_dropout=dropout))
        return out.relu() if relu else out

    def get_normalization(self) -> Normalization:
        return ATTENTION_NORMALIZATIONS[self.inserts_self_loops]

    def get_graph_arguments(self, graph: FullGraphView) -> tuple[Adj]:
        """Return the graph for ``forward``, which takes no edge weights."""
        return (graph.edge_index,)


def check_attention_options(layer: AttentionConv) -> FallbackReason | None:
    """Return why the layer's ``edge_update`` must be called or its kernels cannot run, or ``None``."""
    if has_edge_update_hooks(layer):
        return FallbackReason.HOOK
    if type(layer).edge_update is not type(layer).fused_edge_update or "edge_update" in layer.__dict__:
        return FallbackReason.OVERRIDE
    return FallbackReason.TRANSFORM if modes.is_transform_active() else None


def check_attention_forward(
    layer: AttentionConv,
    x: Any,
    edge_index: Adj,
    inputs: BipartiteInput | None,
    has_edge_attr: bool,
    edge_attr: OptTensor,
) -> FallbackReason | None:
    """Return why the arguments of an attention layer's ``forward`` need PyG's code, or ``None``.

    ``has_edge_attr`` also holds without ``edge_attr``, if the values of a sparse adjacency are the edge features.
    """
    if inputs is None or inputs.x_src.dim() != 2 or (inputs.x_dst is not None and inputs.x_dst.dim() != 2):
        return FallbackReason.INPUT_FORMAT
    if not inputs.x_src.is_floating_point():
        return FallbackReason.DTYPE
    if not has_edge_attr:
        return None
    if layer.lin_edge is None:
        return FallbackReason.EDGE_FEATURES if layer.adds_unprojected_edge_features else None
    if edge_attr is not None and (edge_attr.dim() not in (1, 2) or edge_attr.layout is not torch.strided):
        return FallbackReason.EDGE_FEATURES
    is_lazy = type(layer.lin_edge) is Linear and layer.lin_edge.in_channels <= 0  # a hook initializes it
    return None if is_lazy or get_fusable_weight(layer.lin_edge) is not None else FallbackReason.MODIFIED_LINEAR


def run_attention_layer(layer: AttentionConv, x: Any, edge_index: Adj, options: ForwardOptions) -> Any:
    """Compute the ``forward`` of an attention layer, on the kernels or with PyG's code."""
    return _run_layer(layer, x, edge_index, options, LazyRngState())


@compile_or_run_eagerly
def _run_layer(
    layer: AttentionConv,
    x: Any,
    edge_index: Adj,
    options: ForwardOptions,
    rng_state: LazyRngState,
    *,
    compiling: bool = False,
) -> Any:
    adjacency = edge_index if is_sparse_adjacency(edge_index) else None
    edge_attr = options.edge_attr
    has_edge_attr = edge_attr is not None or (adjacency is not None and attention_edges.has_vector_values(adjacency))
    inputs = unpack_bipartite_input(x, options.size, edge_index, layer.flow)
    path = select_path(layer, x, edge_index, forward_args=(inputs, has_edge_attr, edge_attr), compiling=compiling)
    if inputs is None or isinstance(path, FallbackReason):
        return layer.run_pyg_forward(x, edge_index, *options.pyg_args)

    if path is KernelPath.FUSED and not (has_edge_attr or options.returns_weights):
        small_out = layer.compute_small_output(inputs, edge_index, rng_state)
        if small_out is not None:
            return small_out

    x_src, x_dst, num_dst = inputs
    if adjacency is not None and (has_edge_attr or options.returns_weights):
        check_sparse_adjacency([adjacency.size(0), adjacency.size(1)], None, x_src.shape[0], num_dst, layer.flow)
        adjacency, edge_index, edge_attr = _read_adjacency(adjacency, edge_attr)
    graph = create_view(layer, path, x_src, edge_index, None, num_dst)
    weights_output = layer.returned_weights if options.returns_weights else WeightsOutput.NONE
    call = AttentionCall(layer, graph, rng_state=rng_state, edge_attr=edge_attr, weights_output=weights_output)
    out = layer.compute_output(x_src, x_dst, call)
    weights = call.weights
    if is_any_autocast_enabled():
        out = layer.cast_result(out, x_src)
        weights = None if weights is None else layer.cast_result(weights, x_src)
    if weights is None:
        return out

    if layer.inserts_self_loops:
        edge_index, weights = attention_edges.replace_self_loops(edge_index, weights, min(x_src.shape[0], num_dst))
    if adjacency is None:
        return out, (edge_index, weights)
    return out, layer.format_sparse_weights(adjacency, edge_index, weights)


def _read_adjacency(adjacency: Adj, edge_attr: OptTensor) -> tuple[Adj, Tensor, OptTensor]:
    """Return a sparse adjacency, its edge list and the edge features: by default its values, if those are vectors.

    A COO tensor is coalesced, as in every layer, unless ``edge_attr`` refers to its stored entries.
    """
    if edge_attr is None:
        if attention_edges.is_uncoalesced(adjacency):
            adjacency = adjacency.coalesce()
        if attention_edges.has_vector_values(adjacency):
            edge_attr = attention_edges.get_values(adjacency)
    return adjacency, attention_edges.get_edge_list(adjacency), edge_attr
