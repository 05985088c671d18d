"""Maximum and minimum aggregation as ``torch.library`` operators, for ``torch.compile`` and ``torch.export``.

Exported programs refer to the operators by name and schema, so a new parameter must come last and have a default, and
nothing else may change.
"""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..kernels import get_backend
from ..kernels.backend import Extrema
from ..ops import modes
from ..ops.extremum import compute_extremum_gradients, spmm_extremum, undo_permutation
from ..ops.recomputation import backpropagate_by_recomputation, needs_recomputation
from ..ops.sparse_matrix import SparseMatrix
from . import norm_kinds
from .fused_graph import FusedGraph
from .normalization import Normalization

# A cache lookup copies a result to the host to see whether the graph has changed, which CUDA graphs cannot capture.
OPERATOR_TAGS = (torch.Tag.cudagraph_unsafe,)


def trace_extremum(
    x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, flow: str, num_dst: int, is_minimum: bool
) -> Tensor:
    """Record the extremum of the weighted messages, for a float32 or float64 ``x`` of shape ``[num_src, channels]``."""
    needs_grad = x.requires_grad or (edge_weight is not None and edge_weight.requires_grad)
    count_ties = needs_grad and torch.is_grad_enabled()
    out, _ = _compute_extrema(x, edge_weight, edge_index, flow, num_dst, is_minimum, count_ties)
    return out


def _get_matrix(x: Tensor, edge_weight: Tensor | None, edge_index: Tensor, flow: str, num_dst: int) -> SparseMatrix:
    """Return the cached adjacency matrix for the arguments of an operator."""
    graph = FusedGraph(edge_index, edge_weight, x.size(0), x.dtype, flow, num_dst)
    if x.device != edge_index.device or not x.is_floating_point():
        raise InputError(f"x must be a floating-point tensor on {edge_index.device}, got {x.dtype} on {x.device}")
    return graph.get_matrix(Normalization(norm_kinds.ADJACENCY))


@torch.library.custom_op("semigcn::extremum", mutates_args=(), tags=OPERATOR_TAGS)
def _compute_extrema(
    x: Tensor,
    edge_weight: Tensor | None,
    edge_index: Tensor,
    flow: str,
    num_dst: int,
    is_minimum: bool,
    count_ties: bool,
) -> tuple[Tensor, Tensor]:
    """Return the extrema and their tie counts, which are empty unless ``count_ties``."""
    with torch.no_grad():
        matrix = _get_matrix(x, edge_weight, edge_index, flow, num_dst)
        out, tie_counts = get_backend(x).spmm_extremum(matrix.pattern.csr, matrix.values, x, is_minimum, count_ties)
        return out, x.new_empty(0) if tie_counts is None else tie_counts


@_compute_extrema.register_fake
def _fake_extrema(
    x: Tensor,
    edge_weight: Tensor | None,
    edge_index: Tensor,
    flow: str,
    num_dst: int,
    is_minimum: bool,
    count_ties: bool,
) -> tuple[Tensor, Tensor]:
    """Return tensors with the shapes and dtypes of the outputs of ``semigcn::extremum``."""
    shape = (num_dst, x.size(1))
    return x.new_empty(shape), x.new_empty(shape if count_ties else 0)


@torch.library.custom_op("semigcn::extremum_backward", mutates_args=(), tags=OPERATOR_TAGS)
def _compute_gradients(
    grad_out: Tensor,
    out: Tensor,
    tie_counts: Tensor,
    x: Tensor,
    edge_weight: Tensor | None,
    edge_index: Tensor,
    flow: str,
    compute_grad_weight: bool,
) -> tuple[Tensor, Tensor]:
    """Return the gradient of ``x``, and a vector with that of ``edge_weight``, empty unless it is requested."""
    with torch.no_grad():
        matrix = _get_matrix(x, edge_weight, edge_index, flow, num_dst=out.size(0))
        extrema = Extrema(out.contiguous(), tie_counts)
        grad_x, grad_values = compute_extremum_gradients(matrix, x, extrema, grad_out, compute_grad_weight)
        if grad_values is None:
            return grad_x.contiguous(), x.new_empty(0)
        return grad_x.contiguous(), undo_permutation(grad_values, matrix.pattern.permutation)


@_compute_gradients.register_fake
def _fake_gradients(
    grad_out: Tensor,
    out: Tensor,
    tie_counts: Tensor,
    x: Tensor,
    edge_weight: Tensor | None,
    edge_index: Tensor,
    flow: str,
    compute_grad_weight: bool,
) -> tuple[Tensor, Tensor]:
    """Return tensors with the shapes and dtypes of the outputs of ``semigcn::extremum_backward``."""
    return x.new_empty(x.shape), x.new_empty(edge_index.size(1) if compute_grad_weight else 0)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    """Save what the backward pass of ``semigcn::extremum`` needs."""
    x, edge_weight, edge_index, flow, _, is_minimum, count_ties = inputs
    ctx.flow = flow
    ctx.is_minimum = is_minimum
    ctx.has_tie_counts = count_ties
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, x, edge_weight, edge_index)


def _backpropagate(ctx: Any, grad_out: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    """Compute the gradients of ``semigcn::extremum`` for ``x`` and ``edge_weight``."""
    out, tie_counts, x, edge_weight, edge_index = ctx.saved_tensors
    if not modes.is_tracing() and needs_recomputation(grad_out):  # an exported program that runs eagerly

        def compute_output(x: Tensor, edge_weight: Tensor | None) -> list[Tensor]:
            matrix = _get_matrix(x, edge_weight, edge_index, ctx.flow, num_dst=out.size(0))
            return [spmm_extremum(matrix, x, ctx.is_minimum)]

        grads = backpropagate_by_recomputation(compute_output, [x, edge_weight], [grad_out])
        return *grads, None, None, None, None, None

    if not ctx.has_tie_counts:  # the program was exported with inputs that required no gradient
        _, tie_counts = _compute_extrema(x, edge_weight, edge_index, ctx.flow, out.size(0), ctx.is_minimum, True)
    needs_grad_weight = ctx.needs_input_grad[1]
    grad_x, grad_weight = _compute_gradients(
        grad_out, out, tie_counts, x, edge_weight, edge_index, ctx.flow, needs_grad_weight
    )
    grad_edge_weight = grad_weight.view(edge_weight.shape).to(edge_weight.dtype) if needs_grad_weight else None
    return grad_x, grad_edge_weight, None, None, None, None, None


_compute_extrema.register_autograd(_backpropagate, setup_context=_setup_context)
