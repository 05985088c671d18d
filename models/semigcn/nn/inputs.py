"""Check and unpack the node features and the graph that a user passes to a layer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor, Size, SparseTensor

from .._compat.torch_tensors import get_sparse_components
from ..errors import InputError
from ..graph.features import Features, to_features
from ..ops import modes
from .functional import get_fusable_weight, split_bias

if TYPE_CHECKING:
    from .conv.base import Conv


class BipartiteInput(NamedTuple):
    """The features of the source and target nodes. A graph with one node set has the same tensor for both."""

    x_src: Tensor
    x_dst: OptTensor
    num_dst: int


def is_edge_list(edge_index: Adj) -> bool:
    """Return whether ``edge_index`` is a dense ``[2, num_edges]`` tensor, as opposed to a sparse adjacency."""
    return isinstance(edge_index, Tensor) and edge_index.layout is torch.strided


def is_sparse_adjacency(edge_index: object) -> bool:
    """Return whether ``edge_index`` is a torch sparse tensor or a ``SparseTensor``."""
    if isinstance(edge_index, Tensor):
        return edge_index.layout is not torch.strided
    return isinstance(edge_index, SparseTensor)


def widen_indices(edge_index: Adj) -> Adj:
    """Return the graph with int64 indices. On the CPU, the backward pass of torch's scatter is wrong for int32 ones."""
    if not isinstance(edge_index, Tensor):
        return edge_index
    if edge_index.layout is torch.strided:
        return edge_index.long() if edge_index.dtype is torch.int32 else edge_index
    if edge_index.layout in (torch.sparse_csr, torch.sparse_csc):
        compressed_indices, indices, values = get_sparse_components(edge_index)
        if indices.dtype is torch.int32:
            return torch.sparse_compressed_tensor(
                compressed_indices.long(),
                indices.long(),
                values,
                edge_index.shape,
                layout=edge_index.layout,
                check_invariants=False,
            )
    return edge_index


def prepare_features(
    layer: "Conv", x: Tensor, linears: Sequence[torch.nn.Module] | None = None, *, compiling: bool = False
) -> Features:
    """Check ``x`` against the layer's linears, initialize lazy ones, and convert a sparse ``x`` for the kernels.

    Args:
        layer: The layer that is called.
        x: Node features of shape ``[..., num_nodes, in_channels]``, dense or sparse.
        linears: The modules that read ``x``; by default ``layer.get_input_linears()``.
        compiling: Whether ``torch.compile`` traces the caller.

    Returns:
        A ``SparseMatrix`` if ``x`` is sparse and the kernels can replace all ``linears``, and otherwise ``x``.

    Raises:
        InputError: If ``x`` is not such a tensor, or has the wrong number of channels.
    """
    if not isinstance(x, Tensor):
        raise InputError(
            f"{type(layer).__name__} does not support bipartite input: "
            f"x must be a [num_nodes, in_channels] tensor, got {type(x).__name__}"
        )
    if x.dim() < 2:
        raise InputError(f"{type(layer).__name__} needs x of shape [num_nodes, in_channels], got {list(x.shape)}")

    linears = linears or layer.get_input_linears()
    lin: Any
    for lin in linears:
        if type(lin) is not Linear:
            continue
        if not x.is_floating_point() and x.layout is torch.strided and not x.is_complex():
            raise InputError(f"{layer} needs floating-point x, got {x.dtype}; pass x.float()")
        if lin.in_channels <= 0 and is_lazy(lin.weight):
            lin.initialize_parameters(lin, (x,))
        if not torch.jit.is_tracing() and x.size(-1) != lin.in_channels and x.size(-1) != lin.weight.size(-1):
            raise InputError(f"x has {x.size(-1)} channels but {layer} has in_channels={lin.in_channels}")

    if x.layout is torch.strided or compiling or modes.is_tracing() or modes.requires_native_operators(x):
        return x
    return to_features(x) if are_linears_fusable(layer, linears) else x


def are_linears_fusable(layer: "Conv", linears: Sequence[torch.nn.Module]) -> bool:
    """Return whether the layer may apply the weights of all ``linears`` itself, without calling those modules."""
    for lin in linears:
        if get_fusable_weight(split_bias(lin)[0] if layer.kernel_support.linear_bias else lin) is None:
            return False
    return True


def unpack_bipartite_input(
    x: Any, size: Size, edge_index: Adj | None = None, flow: str = "source_to_target"
) -> BipartiteInput | None:
    """Split ``x``, a tensor or a pair as in PyG, into source and target features, and count the targets.

    Args:
        x: The node features, or the pair ``(x_src, x_dst)``, in which ``x_dst`` may be ``None``.
        size: ``(num_src, num_dst)``, where ``x`` does not determine them.
        edge_index: The graph. As in PyG, the size of a sparse adjacency or an ``EdgeIndex`` overrides ``size``.
        flow: The layer's ``flow``.

    Returns:
        ``None`` if the call is left to PyG: the source features are not a tensor of at least two dimensions, the size
        contradicts ``x``, or ``x`` is a pair and ``flow`` swaps the roles of its elements in ``propagate``.

    Raises:
        InputError: If ``size`` is a tensor that is not a pair of integers, such as edge weights.
    """
    if isinstance(x, Tensor):
        x_src = x_dst = x
    elif isinstance(x, (tuple, list)) and len(x) == 2:
        x_src, x_dst = x
    else:
        return None
    if size is not None and isinstance(size, Tensor) and (size.is_floating_point() or size.shape != (2,)):
        raise InputError(
            f"size must be (num_src, num_dst), got a tensor of shape {list(size.shape)}; "
            "the layer does not take edge_weight, but GCNConv and GraphConv do"
        )
    if not isinstance(x_src, Tensor) or x_src.dim() < 2 or (flow != "source_to_target" and x_dst is not x_src):
        return None

    num_src = x_src.shape[-2]
    if edge_index is not None and is_sparse_adjacency(edge_index):
        size = (edge_index.size(1), edge_index.size(0))
    elif x_dst is None and isinstance(edge_index, EdgeIndex) and edge_index.num_cols is not None:
        size = (num_src, edge_index.num_cols)
    expected_num_src, expected_num_dst = (None, None) if size is None else size

    if x_dst is x_src or (x_dst is None and expected_num_dst is None):
        num_dst = num_src
    elif x_dst is None:
        num_dst = int(expected_num_dst) if isinstance(expected_num_dst, Tensor) else expected_num_dst
    elif x_dst.dim() < 2:
        return None
    else:
        num_dst = x_dst.shape[-2]
    if expected_num_src not in (None, num_src) or expected_num_dst not in (None, num_dst):
        return None
    return BipartiteInput(x_src, x_dst, num_dst)
