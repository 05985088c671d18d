"""The linear transforms and aggregations that the layers are composed of, on any view of a graph.

In the formulas, ``M`` is a normalized adjacency from ``GraphView.get_matrix``, and ``Θ`` is the transposed weight of a
linear module. A weight of shape ``[num_runs, out_channels, in_channels]`` gives the output a leading run dimension.
"""

from collections.abc import Sequence
from typing import Any, TypeGuard, cast

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import OptTensor

from .._compat.torch_modules import get_unhooked_parameters
from .._compat.torch_tensors import HAS_HALF_PRECISION_GEMM
from .._compat.torch_transforms import is_any_autocast_enabled
from ..graph.features import Features, to_dense
from ..graph.views import GraphView
from ..kernels import streams
from ..kernels.backend import SPARSE_MULTIPLY_ADD_COST
from ..kernels.dropout import Dropout
from ..ops.edge_list_matrix import EdgeListMatrix
from ..ops.graph_conv import graph_conv, prefers_single_node
from ..ops.linear import linear, prefers_addmm, prefers_linear_kernel
from ..ops.small_conv import apply_small_conv
from ..ops.sparse_matrix import SparseMatrix
from ..ops.spmm import spmm
from ..ops.transpose import transpose_contiguous

# The SpMM kernel processes channels in vectors of this many lanes.
VECTOR_LANES = 16
# Interleaving the identity into a matrix costs one pass over its nonzeros and some 50 µs, once, and saves passes over
# the node features. It pays off from this many elements in a layer's input and output, up to this mean degree.
MIN_INTERLEAVE_NUMEL = 2**15
MAX_INTERLEAVE_NNZ_PER_ROW = 32
# For one run on the CPU, a second product costs less below this size, where a graph is often used only once.
MIN_CPU_INTERLEAVE_NODES = 2000
# On CUDA it also saves four launches, which is worth a copy of a matrix of any mean degree up to this size.
MAX_ASYNC_INTERLEAVE_NNZ = 2**22

_HALF_DTYPES = (torch.float16, torch.bfloat16)


class LinearWeight:
    """A weight that stands in for a linear module without bias."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight


def get_fusable_weight(lin: Any) -> OptTensor:
    """Return the weight of ``lin`` if multiplying by it is equivalent to calling ``lin``, and otherwise ``None``.

    That holds for a :class:`LinearWeight`, and for PyG's ``Linear`` without bias. A module that is hooked, wrapped or
    parametrized expects to be called on the layer's input.
    """
    if type(lin) is LinearWeight:
        return lin.weight
    parameters = get_unhooked_parameters(lin) if type(lin) is Linear else None
    if parameters is None or "weight" not in parameters or parameters["bias"] is not None:
        return None
    return parameters["weight"]


def is_plain_linear(lin: Any) -> bool:
    """Return whether ``lin`` is PyG's ``Linear``, with a weight that is its own parameter and without hooks."""
    return type(lin) is Linear and "weight" in (get_unhooked_parameters(lin) or ())


def split_bias(lin: Any) -> tuple[Any, OptTensor]:
    """Split a linear module into a :class:`LinearWeight` and its bias; ``(lin, None)`` if it must be called."""
    parameters = get_unhooked_parameters(lin) if type(lin) is Linear else None
    if parameters is None or "weight" not in parameters:
        return lin, None
    return LinearWeight(parameters["weight"]), parameters["bias"]  # type: ignore[arg-type]


def concatenate_weights(linears: Sequence[Any], dim: int) -> LinearWeight:
    """Concatenate the weights of fusable linears along ``dim``, -1 or -2, keeping their memory layout."""
    if linears[0].weight.is_contiguous():
        return LinearWeight(torch.cat([lin.weight for lin in linears], dim))
    transposed_dim = -3 - dim
    return LinearWeight(torch.cat([lin.weight.mT for lin in linears], transposed_dim).mT)


def apply_bias_and_relu(out: Tensor, bias: OptTensor, relu: bool = False) -> Tensor:
    """Add ``bias`` of shape ``[..., out_channels]`` if there is one, then apply ReLU if ``relu`` is set."""
    if bias is not None:
        out = out + bias.unsqueeze(-2)
    return out.relu() if relu else out


def apply_linear(
    lin: Any, x: Features, graph: GraphView, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
) -> Tensor:
    """Return ``relu(dropout(X) Θ + b)``, from a kernel where ``lin`` is fusable and the kernel is faster.

    Args:
        lin: A linear module or a :class:`LinearWeight`. It must be fusable if ``x`` is a ``SparseMatrix``.
        x: Node features of shape ``[..., num_nodes, in_channels]``.
        graph: The view whose nodes are the rows of ``x``. It supplies the dropout mask.
        dropout: The dropout on ``x``.
        bias: Of shape ``[..., out_channels]``.
        relu: Whether to apply ReLU.

    Returns:
        A tensor of shape ``[..., num_nodes, out_channels]``.
    """
    if isinstance(x, SparseMatrix):
        return spmm(x, transpose_contiguous(lin.weight), value_dropout=dropout, bias=bias, relu=relu)
    if dropout is not None:
        x = graph.apply_dropout(to_dense(x), dropout)

    weight = get_fusable_weight(lin)
    if weight is None:
        out = lin(x)
    elif graph.is_fused and (x.dtype in _HALF_DTYPES or is_any_autocast_enabled()) and _is_emulated(x, weight):
        return _apply_linear_in_float32(weight, x, graph, bias, relu)
    elif weight.dim() == 3 or (graph.is_fused and _prefers_fused_linear(x, weight, bias)):
        return linear(x, weight, bias, relu)
    elif bias is not None and _can_add_bias_in_linear(x, bias):
        out = torch.nn.functional.linear(x, weight, bias)
        return out.relu() if relu else out
    else:
        out = torch.nn.functional.linear(x, weight)
    if out.dtype is not x.dtype:  # under autocast
        out = out.to(torch.promote_types(out.dtype, x.dtype))
    return apply_bias_and_relu(out, bias, relu)


def _is_emulated(x: Tensor, weight: Tensor) -> bool:
    """Return whether torch would multiply in half precision, on a CPU that has no instructions for that."""
    if HAS_HALF_PRECISION_GEMM or not x.is_cpu or x.layout is not torch.strided:
        return False
    if torch.is_autocast_enabled("cpu"):
        return x.is_floating_point() and torch.float64 not in (x.dtype, weight.dtype)
    return x.dtype in _HALF_DTYPES and weight.dtype is x.dtype


def _apply_linear_in_float32(weight: Tensor, x: Tensor, graph: GraphView, bias: OptTensor, relu: bool) -> Tensor:
    """Compute :func:`apply_linear` in float32, and round the result to the dtype that it would otherwise have."""
    dtype = x.dtype if bias is None else torch.promote_types(x.dtype, bias.dtype)
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.promote_types(dtype, torch.get_autocast_dtype("cpu"))
    bias = None if bias is None else bias.float()
    with torch.autocast("cpu", enabled=False):
        return apply_linear(LinearWeight(weight.float()), x.float(), graph, bias=bias, relu=relu).to(dtype)


def _can_add_bias_in_linear(x: Tensor, bias: Tensor) -> bool:
    """Return whether torch's ``linear`` can add ``bias`` without changing the dtype or the shape of the result."""
    return bias.ndim == 1 and bias.dtype is x.dtype and x.layout is torch.strided and not is_any_autocast_enabled()


def _prefers_fused_linear(x: Tensor, weight: Tensor, bias: OptTensor) -> bool:
    """Return whether :func:`~semigcn.ops.linear.linear` is faster than a product followed by the addition of a bias."""
    if prefers_linear_kernel(x, weight, bias):
        return True
    return bias is not None and bias.dim() == 1 and prefers_addmm(bias, x, weight)


def add_linear(out: Tensor, lin: Any, x: Features, graph: GraphView, dropout: Dropout | None) -> Tensor:
    """Return ``out + dropout(X) Θ`` at the target nodes. It may overwrite ``out``, which autograd must not have saved.

    The other arguments are those of :func:`apply_linear`.
    """
    if graph.is_fused and dropout is None and streams.is_async(x):
        weight = get_fusable_weight(lin)
        if weight is not None and prefers_addmm(out, cast(Tensor, x), weight):
            return out.addmm_(cast(Tensor, x), weight.T)
    return out + graph.select_dst(apply_linear(lin, x, graph, dropout))


def apply_graph_conv(
    matrix: Any, x: Features, lin: Any, bias: OptTensor, graph: GraphView, dropout: Dropout | None, relu: bool
) -> Tensor:
    """Return ``relu(M dropout(X) Θ + b)``, computing the two products in the cheaper order.

    ``matrix`` is a result of ``graph.get_matrix``. The other arguments are those of :func:`apply_linear`.
    """
    if isinstance(x, SparseMatrix):
        aggregated = graph.get_precomputed_product(matrix, x) if dropout is None else None
        if aggregated is not None:
            return spmm(aggregated, transpose_contiguous(lin.weight), bias=bias, relu=relu)
    elif graph.is_linear:
        weight = get_fusable_weight(lin)
        if weight is not None:
            if type(matrix) is EdgeListMatrix and dropout is None:
                out = apply_small_conv(matrix, x, (weight, bias, relu))
                if out is not None:
                    return out
            aggregate_first = should_aggregate_first(x, weight, graph.get_row_reduction(matrix))
            if graph.is_fused and dropout is None and prefers_single_node(matrix, x, (weight,), bias):
                return graph_conv(matrix, x, (weight,), bias, relu, aggregate_first)
            if aggregate_first:
                return apply_linear(lin, graph.aggregate(matrix, x, dropout), graph, bias=bias, relu=relu)
    return graph.aggregate(matrix, apply_linear(lin, x, graph, dropout), bias=bias, relu=relu)


def apply_graph_conv_with_root(
    matrix: Any,
    x: Features,
    lin: Any,
    lin_root: Any,
    bias: OptTensor,
    graph: GraphView,
    dropout: Dropout | None,
    relu: bool,
    x_dst: Features | None = None,
) -> Tensor:
    """Return ``relu(M X Θ + X_dst Θ_root + b)`` for ``X = dropout(x)`` and ``X_dst = dropout(x_dst)``.

    ``x_dst`` holds the target nodes of a bipartite graph, and is ``x`` by default. In that case, with the two weights
    concatenated and the identity interleaved into ``M``, the result takes one dense product and one SpMM. The other
    arguments are those of :func:`apply_graph_conv`.
    """
    x_dst = x if x_dst is None else x_dst
    weight = get_fusable_weight(lin) if graph.is_fused and graph.is_linear and matrix.is_constant else None
    root_weight = None if weight is None else get_fusable_weight(lin_root)
    interleaves = False
    aggregate_first = False
    if weight is not None and root_weight is not None:
        if type(matrix) is EdgeListMatrix and dropout is None:
            out = apply_small_conv(matrix, x, (weight, bias, relu), None, x_dst, root_weight)
            if out is not None:
                return out
        interleaves = x_dst is x and _should_interleave(matrix, weight)
        aggregate_first = isinstance(x, Tensor) and should_aggregate_first(x, weight, graph.get_row_reduction(matrix))
        weights = (weight, root_weight)
        if dropout is None and isinstance(x, Tensor) and (x_dst is x or _is_dense_matrix(x_dst)):
            if prefers_single_node(matrix, x, weights, bias):
                root_input = None if interleaves else graph.select_dst(cast(Tensor, x_dst))
                return graph_conv(matrix, x, weights, bias, relu, aggregate_first, root_input)
    if weight is None or not interleaves:
        out = apply_graph_conv(matrix, x, lin, bias, graph, dropout, relu=False)
        out = add_linear(out, lin_root, x_dst, graph, dropout)
        return out.relu() if relu else out

    num_dst, num_src = matrix.shape
    out_channels, in_channels = weight.shape[-2:]
    if aggregate_first:
        interleaved = graph.aggregate(matrix.with_identity_rows, cast(Tensor, x), dropout)
        concatenated = interleaved.view(*interleaved.shape[:-2], num_dst, 2 * in_channels)
        return apply_linear(concatenate_weights((lin, lin_root), dim=-1), concatenated, graph, bias=bias, relu=relu)
    concatenated = apply_linear(concatenate_weights((lin, lin_root), dim=-2), x, graph, dropout)
    interleaved = concatenated.reshape(*concatenated.shape[:-2], 2 * num_src, out_channels)
    return graph.aggregate(matrix.with_identity_columns, interleaved, bias=bias, relu=relu)


def _is_dense_matrix(x: Features) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.layout is torch.strided and x.ndim == 2


def _should_interleave(matrix: SparseMatrix, weight: Tensor) -> bool:
    """Return whether interleaving the identity into ``matrix`` saves more time than it costs."""
    num_dst, num_src = matrix.shape
    if num_src * sum(weight.shape[-2:]) < MIN_INTERLEAVE_NUMEL:
        return False
    if not streams.is_async(weight) and weight.dim() == 2 and num_src < MIN_CPU_INTERLEAVE_NODES:
        return False
    nnz = matrix.nnz
    return nnz <= MAX_INTERLEAVE_NNZ_PER_ROW * num_dst or (streams.is_async(weight) and nnz <= MAX_ASYNC_INTERLEAVE_NNZ)


def should_aggregate_first(x: Tensor, weight: Tensor, row_reduction: float = 0.0) -> bool:
    """Return whether ``(M X) Θ`` is cheaper than ``M (X Θ)``, counting the backward pass.

    The backward pass repeats a product with ``M`` only if the input of that product requires a gradient.

    Args:
        x: Node features of shape ``[..., num_nodes, in_channels]``.
        weight: Of shape ``[..., out_channels, in_channels]``.
        row_reduction: How many fewer rows than columns ``M`` has, per nonzero.
    """
    out_channels, in_channels = weight.shape[-2:]
    x_needs_grad = torch.is_grad_enabled() and x.requires_grad
    output_needs_grad = x_needs_grad or (torch.is_grad_enabled() and weight.requires_grad)

    # Both costs are per nonzero of M, in dense multiply-adds.
    in_vectors = (in_channels + VECTOR_LANES - 1) // VECTOR_LANES
    out_vectors = (out_channels + VECTOR_LANES - 1) // VECTOR_LANES
    extra_vectors = (1 + x_needs_grad) * in_vectors - (1 + output_needs_grad) * out_vectors
    extra_sparse_cost = SPARSE_MULTIPLY_ADD_COST * VECTOR_LANES * extra_vectors
    num_dense_products = 1 + x_needs_grad + output_needs_grad
    saved_dense_cost = num_dense_products * row_reduction * in_channels * out_channels
    return x.layout is torch.strided and extra_sparse_cost < saved_dense_cost
