"""Choose how a layer call runs: on the fused kernels, through the custom operator, or on PyG's message passing.

:func:`select_path` decides, from the layer's :class:`~.kernel_support.KernelSupport`. It runs in every call, so it
returns enum members and compares functions by identity.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from .._compat.pyg import find_customization, has_message_and_aggregate_hooks, has_message_hooks
from .._compat.torch_modules import has_hooks
from .._compat.torch_transforms import get_dynamo_callback
from ..graph.fused_graph import FusedGraph
from ..graph.reduction_graph import FusedReductionGraph, TracedReductionGraph
from ..graph.small_graph import SmallGraph, is_small_graph
from ..graph.traced_graph import TracedGraph
from ..graph.views import FullGraphView, GraphView
from ..kernels.fingerprint import end_speculation
from ..ops import modes
from .inputs import is_edge_list, prepare_features
from .kernel_support import PYG_AGGREGATE, FallbackReason, KernelPath, get_reduction
from .message_passing import MessagePassingGraph
from .speculation import run_speculatively
from .tracing import TracingState, record_call

if TYPE_CHECKING:
    from .conv.base import Conv

_CUSTOMIZATION_REASONS = {
    "aggregation": FallbackReason.AGGREGATION,
    "decomposed_layers": FallbackReason.DECOMPOSED_LAYERS,
    "explain": FallbackReason.EXPLAIN,
    "hook": FallbackReason.HOOK,
    "override": FallbackReason.OVERRIDE,
}


def select_path(
    layer: "Conv", x: Any, edge_index: Adj, *, forward_args: tuple[Any, ...] | None = None, compiling: bool = False
) -> KernelPath | FallbackReason:
    """Choose the fused kernels, the custom operator or PyG's message passing for one call of a layer.

    Args:
        layer: The layer that is called.
        x: The node features. With ``forward_args``, whatever the layer's ``forward`` takes as ``x``.
        edge_index: The graph, in any format that PyG takes.
        forward_args: Passed by a ``forward`` that can delegate to PyG's: the remaining arguments of the layer's
            ``check_forward``. ``None`` selects the path for the view that the layer's ``convolve`` runs on.
        compiling: Whether ``torch.compile`` traces the caller; see :func:`compile_or_run_eagerly`.

    Returns:
        The path to the kernels, or the first reason why the call falls back to PyG. ``trace_dispatch`` records it.
    """
    path = find_path(layer, x, edge_index, forward_args, compiling)
    if TracingState.is_active:
        record_call(layer, path)
    return path


def find_path(
    layer: "Conv", x: Any, edge_index: Adj, forward_args: tuple[Any, ...] | None = None, compiling: bool = False
) -> KernelPath | FallbackReason:
    """Return the result of :func:`select_path` without recording a call."""
    reason = find_layer_fallback(layer)
    if reason is not None:
        return reason

    if forward_args is not None:
        check_forward = layer.kernel_support.check_forward
        reason = None if check_forward is None else check_forward(layer, x, edge_index, *forward_args)
        if reason is not None:
            return reason
        if not isinstance(x, Tensor):
            x = x[0]

    if layer.node_dim != -2 and layer.node_dim != x.dim() - 2:
        return FallbackReason.NODE_DIM
    if not compiling and modes.is_plain_eager() and not x.is_meta:
        return KernelPath.FUSED
    if modes.requires_native_operators(edge_index):
        return FallbackReason.NATIVE_OPERATORS
    return select_path_for_tracing(x, edge_index, compiling=compiling)


def select_path_for_tracing(x: Tensor, edge_index: Adj, *, compiling: bool) -> KernelPath | FallbackReason:
    """Choose between the fused kernels and the custom operator: the last stage of :func:`select_path`."""
    if not (compiling or modes.is_tracing() or x.is_meta):
        return KernelPath.FUSED
    if not is_edge_list(edge_index):
        return FallbackReason.TRACED_SPARSE_ADJACENCY
    if modes.is_transform_active():
        return FallbackReason.TRACED_TRANSFORM
    return KernelPath.CUSTOM_OPERATOR


def get_view_path(view: GraphView) -> KernelPath | FallbackReason:
    """Return the path for which a network has created ``view``."""
    if isinstance(view, MessagePassingGraph):
        return view.reason
    return KernelPath.CUSTOM_OPERATOR if isinstance(view, TracedGraph) else KernelPath.FUSED


def find_layer_fallback(layer: "Conv") -> FallbackReason | None:
    """Return why the layer's ``propagate`` must be called for any input, or ``None`` if an SpMM can replace it."""
    support = layer.kernel_support
    customization = find_customization(layer, support.aggregations)
    if customization is not None:
        return _CUSTOMIZATION_REASONS[customization]

    # This is _overrides_step for each step, without the cost of four calls.
    layer_class = type(layer)
    attributes = layer.__dict__
    if (
        layer_class.message is not support.message
        or (layer_class.aggregate is not support.aggregate and layer_class.aggregate is not PYG_AGGREGATE)
        or layer_class.message_and_aggregate is not support.message_and_aggregate
        or layer_class.update is not support.update
        or "message" in attributes
        or "aggregate" in attributes
        or "message_and_aggregate" in attributes
        or "update" in attributes
    ):
        return FallbackReason.OVERRIDE
    return None if support.check_options is None else support.check_options(layer)


def requires_module_call(layer: "Conv") -> bool:
    """Return whether the layer cannot run on blocks, or has hooks or a ``forward`` that ``convolve`` would skip."""
    return not layer.supports_blocks or has_hooks(layer) or type(layer).forward is not layer.kernel_support.forward


def create_view(
    layer: "Conv",
    path: KernelPath | FallbackReason,
    x: Tensor,
    edge_index: Adj,
    edge_weight: OptTensor,
    num_dst: int | None = None,
    *,
    is_shared: bool = False,
) -> FullGraphView:
    """Create the view of the graph that runs the layer's aggregations on ``path``, a result of :func:`select_path`.

    ``x`` holds the source nodes, and ``num_dst`` counts the targets of a bipartite graph. ``is_shared`` is whether
    the view serves several calls, as that of a network does.
    """
    reduction = get_reduction(layer)
    if reduction is not None and isinstance(path, KernelPath):
        view_class = FusedReductionGraph if path is KernelPath.FUSED else TracedReductionGraph
        return view_class(reduction, edge_index, edge_weight, x.shape[-2], x.dtype, layer.flow, num_dst)
    if path is KernelPath.FUSED:
        is_small = layer.kernel_support.small_graphs and not is_shared and is_small_graph(x, edge_index, edge_weight)
        return (SmallGraph if is_small else FusedGraph)(
            edge_index, edge_weight, x.shape[-2], x.dtype, layer.flow, num_dst
        )
    if path is KernelPath.CUSTOM_OPERATOR:
        return TracedGraph(edge_index, edge_weight, x.shape[-2], x.dtype, layer.flow, num_dst)
    end_speculation()  # `propagate` calls the user's hooks
    use_adjacency = uses_message_and_aggregate(layer, edge_index)
    return MessagePassingGraph(layer, path, x, edge_index, edge_weight, num_dst, use_adjacency=use_adjacency)


def uses_message_and_aggregate(layer: "Conv", edge_index: Adj) -> bool:
    """Return whether a fallback passes ``propagate`` a sparse adjacency, which skips ``message`` and ``aggregate``."""
    if is_edge_list(edge_index):
        return False
    # As in PyG, a SparseTensor uses torch-sparse's SpMM. torch's own lacks reductions and dtypes, so a torch sparse
    # tensor is passed on only if the user has hooked or overridden message_and_aggregate.
    if isinstance(edge_index, Tensor):
        if not (has_message_and_aggregate_hooks(layer) or _overrides_step(layer, "message_and_aggregate")):
            return False
    if not layer.fuse or layer.explain or has_message_hooks(layer):
        return False
    return not (_overrides_step(layer, "message") or _overrides_step(layer, "aggregate"))


def _overrides_step(layer: "Conv", name: str) -> bool:
    """Return whether the instance or a subclass replaces the method ``name`` that the layer's class declared."""
    if name in layer.__dict__:
        return True
    method = getattr(type(layer), name)
    return method is not getattr(layer.kernel_support, name) and method is not PYG_AGGREGATE


def compile_or_run_eagerly(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Decorate ``function(module, x, edge_index, ...)`` so that ``torch.compile`` traces all of it or none of it.

    When ``torch.compile`` skips a frame, it still compiles the frames inside, which here would be kernel launchers.
    ``function`` receives the keyword argument ``compiling=True`` when it is traced, and otherwise runs through
    :func:`~.speculation.run_speculatively`.
    """
    run_eagerly = torch.compiler.disable(run_speculatively)

    def call_function(module: torch.nn.Module, x: Tensor, edge_index: Adj, *args: Any) -> Tensor:
        if torch.compiler.is_compiling():
            if is_edge_list(edge_index):
                return function(module, x, edge_index, *args, compiling=True)
        elif get_dynamo_callback() is None:
            return run_speculatively(function, module, x, edge_index, *args)
        return run_eagerly(function, module, x, edge_index, *args)

    return call_function


@compile_or_run_eagerly
def run_layer(
    layer: "Conv", x: Tensor, edge_index: Adj, edge_weight: OptTensor, *convolve_args: Any, compiling: bool = False
) -> Tensor:
    """Check a user's inputs, select the path, and call ``layer.convolve`` on it.

    ``convolve_args`` are the arguments of ``convolve`` that follow ``relu``.
    """
    features = prepare_features(layer, x, compiling=compiling)
    path = select_path(layer, x, edge_index, compiling=compiling)
    view = create_view(layer, path, x, edge_index, edge_weight)
    dropout = None
    relu = False
    return layer.convolve(features, view, dropout, relu, *convolve_args)
