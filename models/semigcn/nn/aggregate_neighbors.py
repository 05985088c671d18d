"""The fused aggregation as a function, for users' own layers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import scatter

from ..errors import InputError
from ..graph import norm_kinds
from ..graph.edges import read_edges
from ..graph.features import to_dense
from ..graph.fused_graph import FusedGraph
from ..graph.normalization import Normalization
from ..graph.reduction_graph import FusedReductionGraph, Reduction, TracedReductionGraph
from ..graph.small_graph import SmallGraph, is_small_graph
from ..graph.traced_graph import TracedGraph
from ..graph.views import FullGraphView
from ..ops import modes
from ..ops.dtypes import get_accumulation_dtype
from .dispatch import compile_or_run_eagerly, select_path_for_tracing
from .inputs import is_sparse_adjacency
from .kernel_support import FallbackReason, KernelPath
from .tracing import record_call

_REDUCTIONS: dict[str, Reduction] = {"sum": "sum", "add": "sum", "mean": "mean", "max": "max", "min": "min"}
# In place of the layer that `compile_or_run_eagerly` inspects for users' code.
_EMPTY_MODULE = torch.nn.ModuleList()


def aggregate_neighbors(
    x: Tensor, edge_index: Adj, edge_weight: OptTensor = None, reduce: str = "sum", num_targets: int | None = None
) -> Tensor:
    """Reduce the weighted features of each node's in-neighbors on the fused kernels, with no tensor of messages.

    The result and its gradients are those of PyG's
    ``scatter(edge_weight[:, None] * x[edge_index[0]], edge_index[1], dim_size=num_targets, reduce=reduce)``: a node
    without neighbors gets zeros, a mean divides by the number of edges, and equal maxima share their gradient. The
    sorted graph is cached as it is for the layers.

    Args:
        x: The features of the source nodes, of shape ``[..., num_sources, channels]``.
        edge_index: The source and the target of each edge, of shape ``[2, num_edges]``, or a sparse adjacency of shape
            ``[num_targets, num_sources]``, whose values are the weights.
        edge_weight: Of shape ``[num_edges]``; not allowed with a sparse adjacency.
        reduce: ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``.
        num_targets: The number of target nodes. By default, that of a sparse adjacency or an ``EdgeIndex``, or else
            ``num_sources``.

    Returns:
        The features of the target nodes, of shape ``[..., num_targets, channels]``, with the dtype of ``x``.

    Raises:
        InputError: If an argument has the wrong type, shape or value.
        IndexError: If a node index is out of range.

    >>> x = torch.tensor([[1.0], [2.0], [4.0]])
    >>> edge_index = torch.tensor([[0, 2, 1], [1, 1, 0]])
    >>> aggregate_neighbors(x, edge_index).flatten()
    tensor([2., 5., 0.])
    >>> aggregate_neighbors(x, edge_index, torch.tensor([5.0, 1.0, 0.5]), reduce="max", num_targets=2).flatten()
    tensor([1., 5.])
    """
    if not torch.jit.is_scripting():
        _check_arguments(x, edge_weight, reduce, num_targets)
        if num_targets is None and is_sparse_adjacency(edge_index):
            num_targets = edge_index.size(0)
        elif num_targets is None and isinstance(edge_index, EdgeIndex):
            num_targets = edge_index.num_cols
        return _dispatch(_EMPTY_MODULE, x, edge_index, edge_weight, _REDUCTIONS[reduce], num_targets)
    return _scatter_messages(x, edge_index, edge_weight, reduce, num_targets)


def _check_arguments(x: object, edge_weight: object, reduce: object, num_targets: Any) -> None:
    """Raise ``InputError`` for an invalid argument. The graph itself is checked when it is read."""
    if not isinstance(x, Tensor) or x.dim() < 2 or not x.is_floating_point():
        description = f"{x.dtype} {list(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
        raise InputError(f"x must be a floating-point tensor of shape [..., num_sources, channels], got {description}")
    if edge_weight is not None and not isinstance(edge_weight, Tensor):
        raise InputError(f"edge_weight must be a tensor of shape [num_edges], got {type(edge_weight).__name__}")
    if not isinstance(reduce, str) or reduce not in _REDUCTIONS:
        raise InputError(f"reduce must be 'sum', 'mean', 'max' or 'min', got {reduce!r}")
    if num_targets is None or torch.jit.is_tracing():  # a trace must not branch on a size
        return
    is_integer_tensor = (
        isinstance(num_targets, Tensor) and num_targets.numel() == 1 and not num_targets.is_floating_point()
    )
    if not (is_integer_tensor or isinstance(num_targets, (int, torch.SymInt, np.integer))) or num_targets < 0:
        raise InputError(f"num_targets must be a non-negative integer, got {num_targets!r}")


@compile_or_run_eagerly
def _dispatch(
    _: torch.nn.Module,
    x: Tensor,
    edge_index: Adj,
    edge_weight: OptTensor,
    reduction: Reduction,
    num_targets: int | None,
    *,
    compiling: bool = False,
) -> Tensor:
    """Select and record the path of a call, and aggregate on it."""
    x = to_dense(x)
    path: KernelPath | FallbackReason = FallbackReason.NATIVE_OPERATORS
    if not modes.requires_native_operators(edge_index):
        path = select_path_for_tracing(x, edge_index, compiling=compiling)
    record_call("aggregate_neighbors", path)
    if isinstance(path, FallbackReason):
        return _scatter_messages(x, edge_index, edge_weight, reduction, num_targets)

    if num_targets is not None and not isinstance(num_targets, (int, torch.SymInt)):
        num_targets = int(num_targets)  # a NumPy integer or a tensor, such as `edge_index[1].max() + 1`
    arguments = (edge_index, edge_weight, x.shape[-2], x.dtype, "source_to_target", num_targets)
    graph: FullGraphView
    if reduction in ("max", "min"):
        graph = (FusedReductionGraph if path is KernelPath.FUSED else TracedReductionGraph)(reduction, *arguments)
    elif path is KernelPath.FUSED:
        graph = (SmallGraph if is_small_graph(x, edge_index, edge_weight) else FusedGraph)(*arguments)
    else:
        graph = TracedGraph(*arguments)
    kind = norm_kinds.MEAN if reduction == "mean" else norm_kinds.ADJACENCY
    return graph.aggregate(graph.get_matrix(Normalization(kind)), x)


def _scatter_messages(
    x: Tensor, edge_index: Adj, edge_weight: OptTensor, reduce: str, num_targets: int | None
) -> Tensor:
    """Compute :func:`aggregate_neighbors` with torch's operators. This function compiles to TorchScript."""
    dtype = get_accumulation_dtype(x.dtype)
    edges = read_edges(edge_index, edge_weight, x.size(-2), dtype, "source_to_target", num_targets)
    messages = edges.weight.unsqueeze(-1) * x.index_select(-2, edges.source.long())
    return scatter(messages, edges.target.long(), -2, edges.num_nodes, reduce).to(x.dtype)
