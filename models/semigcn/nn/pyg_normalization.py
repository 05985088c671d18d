"""What an accelerated layer needs to keep PyG's results where the layer of this package corrects them."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from .._compat.pyg import get_gcn_cache, set_gcn_cache
from ..graph import norm_kinds
from ..graph.normalization import Normalization
from .conv.base import Conv
from .dispatch import find_path
from .kernel_support import FallbackReason
from .tracing import record_call

# For these reasons an accelerated layer still normalizes the graph itself, and only aggregates through `propagate`.
# `run_layer` checks them again, because it leaves a torch.compile graph when the adjacency is sparse.
_TRACING_REASONS = (
    FallbackReason.NATIVE_OPERATORS,
    FallbackReason.TRACED_SPARSE_ADJACENCY,
    FallbackReason.TRACED_TRANSFORM,
)


def check_dtypes(layer: Conv, x: Any, edge_index: Adj, edge_weight: OptTensor) -> FallbackReason | None:
    """Return why PyG would not compute in the dtype that the kernels use, or ``None``."""
    if not isinstance(x, Tensor):
        return FallbackReason.INPUT_FORMAT
    if not x.is_floating_point() or (edge_weight is not None and edge_weight.dtype is not x.dtype):
        return FallbackReason.DTYPE
    return None


def needs_pyg_forward(layer: Conv, x: Any, edge_index: Adj, edge_weight: OptTensor) -> bool:
    """Return whether a call of an accelerated layer must run PyG's own ``forward`` to give PyG's result."""
    path = find_path(layer, x, edge_index, (edge_weight,))
    if not isinstance(path, FallbackReason) or path in _TRACING_REASONS:
        return False
    record_call(layer, path)
    return True


def copy_pyg_forward(forward: Any) -> Callable[..., Tensor]:
    """Copy PyG's ``forward`` under the name ``_pyg_forward``, because TorchScript looks a method up by its name."""
    renamed = FunctionType(forward.__code__, forward.__globals__, "_pyg_forward", forward.__defaults__)
    renamed.__annotations__ = forward.__annotations__
    return renamed


def resolve_pyg_graph(
    layer: Conv, x: Tensor, edge_index: Adj, edge_weight: OptTensor, normalization: Normalization
) -> tuple[Adj, OptTensor, Normalization]:
    """Return the graph and the normalization that give the matrix of PyG's ``gcn_norm`` in place of ``normalization``.

    That reproduces PyG's treatment of self-loops in each graph format and, if the layer has one, its cache.
    """
    kind, option, self_loop_weight = normalization
    if kind != norm_kinds.ADJACENCY and hasattr(layer, "_cached_edge_index"):
        cache = get_gcn_cache(layer, edge_index)
        if cache is None and layer.cached:
            cache = gcn_norm(
                edge_index,
                edge_weight,
                num_nodes=x.size(-2),
                improved=self_loop_weight == 2.0,
                add_self_loops=kind == norm_kinds.RENORMALIZED,
                flow=layer.flow,
                dtype=x.dtype,
            )
            set_gcn_cache(layer, cache)
        if cache is not None:
            edge_index, edge_weight = cache if isinstance(cache, tuple) else (cache, None)
            kind = norm_kinds.ADJACENCY
            self_loop_weight = 1.0

    # PyG ignores edge_weight beside a sparse adjacency, and `improved` for an edge list without weights.
    if isinstance(edge_index, SparseTensor):
        edge_weight = None
        self_loop_option = norm_kinds.REPLACE_SELF_LOOPS
    elif edge_index.layout is not torch.strided:
        edge_weight = None
        self_loop_option = norm_kinds.ADD_SELF_LOOPS
    elif edge_weight is None:
        self_loop_weight = 1.0
        self_loop_option = norm_kinds.REPLACE_SELF_LOOPS
    else:
        self_loop_option = norm_kinds.KEEP_LAST_SELF_LOOP
    if kind == norm_kinds.RENORMALIZED:
        option = self_loop_option
    return edge_index, edge_weight, Normalization(kind, option, self_loop_weight)
