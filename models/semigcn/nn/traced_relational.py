"""The messages of a relational layer as ``torch.library`` operators, for ``torch.compile`` and ``torch.export``.

The operators take the typed edges as the user passed them, so a compiled program uses the cache of eager mode, and
skips the (node, relation) pairs without edges.

Exported programs refer to the operators by name and schema, so a new parameter must come last and have a default, and
nothing else may change.
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from ..errors import InputError
from ..graph.relations import RelationMatrices
from ..graph.traced_extremum import OPERATOR_TAGS
from ..ops import modes
from ..ops.linear import format_mismatch
from ..ops.recomputation import backpropagate_by_recomputation, needs_recomputation
from ..ops.segment_matmul import SegmentOuterFunction, fuses_segment_index, segment_matmul
from ..ops.spmm import spmm
from .relational import RelationalParameters, convolve_features


def trace_relational_conv(
    x_src: Tensor,
    x_dst: Tensor,
    edge_index: Tensor,
    edge_type: Tensor,
    parameters: RelationalParameters,
    use_mean: bool,
) -> Tensor:
    """Record :func:`~.relational.convolve_features` for a sum or a mean."""
    _, _, root, bias = parameters
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    out = _sum_messages(x_src, parameters.get_relation_weights(), edge_index, edge_type, x_dst.shape[0], use_mean)
    if root is not None:
        out = torch.addmm(out, x_dst, root)
    return out if bias is None else out + bias


def _get_matrices(
    x: Tensor, weight: Tensor, edge_index: Tensor, edge_type: Tensor, num_dst: int, use_mean: bool
) -> RelationMatrices:
    """Check the arguments of an operator, and return their cached matrices."""
    if x.dim() != 2 or weight.dim() != 3 or x.size(1) != weight.size(1) or x.dtype is not weight.dtype:
        raise InputError(format_mismatch(x, weight))
    return RelationMatrices.from_edges(edge_index, edge_type, (len(weight), num_dst, len(x)), use_mean, weight.dtype)


def _compute_output(matrices: RelationMatrices, x: Tensor, weight: Tensor) -> Tensor:
    parameters = RelationalParameters(weight, comp=None, root=None, bias=None)
    return convolve_features(matrices, x, x, parameters, reduction=None)  # only the root term reads x_dst


@torch.library.custom_op("semigcn::relational_messages", mutates_args=(), tags=OPERATOR_TAGS)
def _sum_messages(
    x: Tensor, weight: Tensor, edge_index: Tensor, edge_type: Tensor, num_dst: int, use_mean: bool
) -> Tensor:
    """Sum ``x[source] @ weight[edge_type]`` into the targets. ``use_mean`` first averages within each relation."""
    with torch.no_grad():
        return _compute_output(_get_matrices(x, weight, edge_index, edge_type, num_dst, use_mean), x, weight)


@_sum_messages.register_fake
def _fake_messages(
    x: Tensor, weight: Tensor, edge_index: Tensor, edge_type: Tensor, num_dst: int, use_mean: bool
) -> Tensor:
    """Return a tensor with the shape and dtype of the output of ``semigcn::relational_messages``."""
    return x.new_empty(num_dst, weight.size(2))


@torch.library.custom_op("semigcn::relational_messages_backward", mutates_args=(), tags=OPERATOR_TAGS)
def _compute_gradients(
    grad_out: Tensor,
    x: Tensor,
    weight: Tensor,
    edge_index: Tensor,
    edge_type: Tensor,
    use_mean: bool,
    needs_grad_x: bool,
    needs_grad_weight: bool,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of ``x`` and ``weight``, each empty unless it is needed.

    The edges are grouped on the narrower side of the layer, as in the forward pass.
    """
    grad_x = x.new_empty(0)
    grad_weight = x.new_empty(0)
    with torch.no_grad():
        matrices = _get_matrices(x, weight, edge_index, edge_type, len(grad_out), use_mean)
        _, in_channels, out_channels = weight.shape
        if in_channels > out_channels and fuses_segment_index(x):
            segments = matrices.source_groups.segments
            sources = matrices.source_groups.node_index
            grad_messages = spmm(matrices.source_group_to_target.transposed, grad_out)
            if needs_grad_x:
                grad_x = segment_matmul(grad_messages, weight.mT, segments, sources, num_out_rows=len(x))
            if needs_grad_weight:
                grad_weight = SegmentOuterFunction.call(grad_messages, x, segments, sources).mT
        else:
            segments = matrices.target_groups.segments
            targets = matrices.target_groups.node_index
            matrix = matrices.source_to_target_group
            if needs_grad_x:
                grad_x = spmm(matrix.transposed, segment_matmul(grad_out, weight.mT, segments, targets))
            if needs_grad_weight:  # the number of groups depends on the data, so a trace cannot save their sums
                grad_weight = SegmentOuterFunction.call(spmm(matrix, x), grad_out, segments, targets)
    return grad_x.contiguous(), grad_weight.contiguous()


@_compute_gradients.register_fake
def _fake_gradients(
    grad_out: Tensor,
    x: Tensor,
    weight: Tensor,
    edge_index: Tensor,
    edge_type: Tensor,
    use_mean: bool,
    needs_grad_x: bool,
    needs_grad_weight: bool,
) -> tuple[Tensor, Tensor]:
    """Return tensors with the shapes and dtypes of the outputs of ``semigcn::relational_messages_backward``."""
    return x.new_empty(x.shape if needs_grad_x else 0), x.new_empty(weight.shape if needs_grad_weight else 0)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Save what the backward pass of ``semigcn::relational_messages`` needs."""
    x, weight, edge_index, edge_type, _, ctx.use_mean = inputs
    ctx.save_for_backward(x, weight, edge_index, edge_type)


def _backpropagate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    """Compute the gradients of ``semigcn::relational_messages`` for ``x`` and ``weight``."""
    x, weight, edge_index, edge_type = ctx.saved_tensors
    if not modes.is_tracing() and needs_recomputation(grad_out):  # an exported program that runs eagerly
        matrices = _get_matrices(x, weight, edge_index, edge_type, len(grad_out), ctx.use_mean)
        grads = backpropagate_by_recomputation(
            lambda x, weight: [_compute_output(matrices, x, weight)], [x, weight], [grad_out]
        )
        return *grads, None, None, None, None

    needs_grad_x, needs_grad_weight = ctx.needs_input_grad[:2]
    grad_x, grad_weight = _compute_gradients(
        grad_out, x, weight, edge_index, edge_type, ctx.use_mean, needs_grad_x, needs_grad_weight
    )
    return grad_x if needs_grad_x else None, grad_weight if needs_grad_weight else None, None, None, None, None


_sum_messages.register_autograd(_backpropagate, setup_context=_setup_context)
