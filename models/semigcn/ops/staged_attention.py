"""Attention that stores one coefficient for each entry and head, composed once from the stages of any backend.

All score functions share the softmax, the dropout and the aggregation. Edge features are never projected to a tensor
of entries and channels: a dot-product score projects the queries instead, and a dynamic score projects in its kernels.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._compat.torch_transforms import is_any_autocast_enabled
from ..kernels import get_backend, reference_attention_stages
from ..kernels.attention import (
    AdditiveScore,
    AttentionMask,
    DotProductScore,
    DynamicScore,
    EdgeFeatures,
    Score,
    count_heads,
)
from ..kernels.attention_stages import AttentionStages
from .attention_pattern import AttentionPattern
from .attention_projection import HeadProjection, multiply_matrices
from .bias import compute_grad_bias
from .recomputation import backpropagate_by_recomputation, needs_recomputation


class WeightsOutput(IntEnum):
    """Which attention coefficients a call returns beside its output."""

    NONE = 0
    BEFORE_DROPOUT = 1
    AFTER_DROPOUT = 2


class AttentionTensors(NamedTuple):
    """The differentiable tensors of :class:`AttentionOperands`, or their gradients, as a flat tuple."""

    x: Any
    first_score_tensor: Any
    second_score_tensor: Any
    edge_attr: Tensor | None = None
    edge_weight: Tensor | None = None
    bias: Tensor | None = None


EDGE_ATTR_INDEX = AttentionTensors._fields.index("edge_attr")


class AttentionOperands(NamedTuple):
    """The operands of :func:`~semigcn.ops.attention.attend`, which documents them."""

    score: Score
    x: Tensor
    edges: EdgeFeatures | None = None
    bias: Tensor | None = None

    @staticmethod
    def from_tensors(score_class: type[Score], constant: Any, tensors: Sequence[Any]) -> "AttentionOperands":
        """Invert :meth:`get_tensors`. ``constant`` is the last field of the score."""
        x, first_score_tensor, second_score_tensor, edge_attr, edge_weight, bias = tensors
        edges = None if edge_attr is None else EdgeFeatures(edge_attr, edge_weight)
        return AttentionOperands(score_class(first_score_tensor, second_score_tensor, constant), x, edges, bias)

    def get_tensors(self) -> AttentionTensors:
        edge_attr, edge_weight = (None, None) if self.edges is None else self.edges
        return AttentionTensors(self.x, self.score[0], self.score[1], edge_attr, edge_weight, self.bias)

    def to(self, dtype: torch.dtype) -> "AttentionOperands":
        """Cast all tensors to ``dtype``."""
        tensors = [
            tensor if tensor is None or tensor.dtype is dtype else tensor.to(dtype) for tensor in self.get_tensors()
        ]
        return AttentionOperands.from_tensors(type(self.score), self.score[2], tensors)


class Coefficients(NamedTuple):
    """The attention coefficients in CSR order, shape ``[nnz, num_heads]``. Without dropout they are one tensor."""

    before_dropout: Tensor
    after_dropout: Tensor


class OutputGradients(NamedTuple):
    """The gradients of the output and of the returned coefficients, and which coefficients those are."""

    out: Tensor
    weights: Tensor | None
    weights_output: WeightsOutput


class _ProjectedEdges(NamedTuple):
    """The edge features of a dot-product score, whose projection is added to the keys and to the source features."""

    edge_attr: Tensor
    projection: HeadProjection

    @staticmethod
    def from_operands(operands: AttentionOperands) -> "_ProjectedEdges | None":
        score, _, edges, _ = operands
        if edges is None or not isinstance(score, DotProductScore):
            return None
        return _ProjectedEdges(edges.edge_attr, HeadProjection(edges.weight, score.num_heads))


def _disable_autocast[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Decorate ``function(stages, pattern, operands, ...)`` so that its products keep the dtype of the operands."""

    @wraps(function)
    def call_function(stages: AttentionStages, pattern: AttentionPattern, *args: Any) -> Result:
        if not is_any_autocast_enabled():
            return function(stages, pattern, *args)
        with torch.autocast(pattern.entries.rows.device.type, enabled=False):
            return function(stages, pattern, *args)

    return call_function


def _get_score_scale(operands: AttentionOperands) -> float:
    """Return the factor of the scores, which the softmax applies."""
    score = operands.score
    return (operands.x.shape[1] // score.num_heads) ** -0.5 if isinstance(score, DotProductScore) else 1.0


def _compute_dots(
    stages: AttentionStages,
    pattern: AttentionPattern,
    left: Tensor,
    right: Tensor,
    num_heads: int,
    edges: _ProjectedEdges | None,
    addend: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Compute ``left[i] · (right[j] + weight @ edge_attr[e]) + addend`` for each entry and head.

    Returns:
        The dot products and, with edge features, the vectors that multiply them, ``[num_dst, num_heads * edge_dim]``.
    """
    csr, rows, edge_ids = pattern.entries
    dots = stages.compute_head_dots(rows, csr.indices, left, right, num_heads, addend)
    if edges is None:
        return dots, None
    edge_left = edges.projection.apply_transposed(left)
    return stages.compute_head_dots(rows, edge_ids, edge_left, edges.edge_attr, num_heads, dots), edge_left


def _aggregate(
    stages: AttentionStages,
    pattern: AttentionPattern,
    weights: Tensor,
    x: Tensor,
    edges: _ProjectedEdges | None,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Compute ``Σ_j weights[e] (x[j] + weight @ edge_attr[e]) + bias`` for each target node and head.

    Returns:
        That sum and, with edge features, their sum before the projection, ``[num_dst, num_heads * edge_dim]``.
    """
    num_heads = weights.shape[1]
    out = stages.aggregate_heads(pattern.by_target, weights, x, x.shape[1] // num_heads, bias)
    if edges is None:
        return out, None
    edge_sums = _sum_edge_features(stages, pattern, weights, edges)
    return edges.projection.add_projected(out, edge_sums), edge_sums


def _sum_edge_features(
    stages: AttentionStages, pattern: AttentionPattern, weights: Tensor, edges: _ProjectedEdges
) -> Tensor:
    return stages.aggregate_heads(pattern.edges_by_target, weights, edges.edge_attr, edges.edge_attr.shape[1], None)


def _project_edges(edges: EdgeFeatures | None) -> Tensor | None:
    """Return the term of each edge and head in an additive score."""
    return None if edges is None else multiply_matrices(edges.edge_attr, edges.weight.T)


@_disable_autocast
def compute_attention(
    stages: AttentionStages,
    pattern: AttentionPattern,
    operands: AttentionOperands,
    mask: AttentionMask | None,
    weights_output: WeightsOutput,
) -> tuple[Tensor, Tensor | None, Coefficients]:
    """Return the output, the requested coefficients in the order of the edges, and those for the backward pass."""
    score, x, edges, bias = operands
    entries = pattern.entries
    projected_edges = _ProjectedEdges.from_operands(operands)
    match score:
        case AdditiveScore():
            scores = stages.compute_additive_scores(entries, score, _project_edges(edges), None)
        case DynamicScore():
            scores = stages.compute_dynamic_scores(entries, score, x, edges)
        case DotProductScore():
            scores, _ = _compute_dots(stages, pattern, score.query, score.key, score.num_heads, projected_edges)

    before_dropout = after_dropout = stages.edge_softmax(entries, scores, _get_score_scale(operands))
    if mask is not None:
        # Parallel edges can have different features, and are then dropped independently.
        columns = entries.csr.indices if edges is None or mask.src_ids is not None else entries.edge_ids
        after_dropout = stages.drop_coefficients(entries.rows, columns, before_dropout, mask)
    out, _ = _aggregate(stages, pattern, after_dropout, x, projected_edges, bias)

    weights = None
    if weights_output is not WeightsOutput.NONE:
        weights = before_dropout if weights_output is WeightsOutput.BEFORE_DROPOUT else after_dropout
        weights = stages.scatter_entries(entries, weights, pattern.num_edges)
    return out, weights, Coefficients(before_dropout, after_dropout)


@_disable_autocast
def compute_attention_gradients(
    stages: AttentionStages,
    pattern: AttentionPattern,
    operands: AttentionOperands,
    coefficients: Coefficients,
    grads: OutputGradients,
    needs_grad_edge_attr: bool,
) -> AttentionTensors:
    """Backpropagate through :func:`compute_attention`."""
    score, x, edges, bias = operands
    entries = pattern.entries
    before_dropout, after_dropout = coefficients
    num_heads = count_heads(score)
    num_channels = x.shape[1] // num_heads
    grad_out = grads.out.contiguous()
    grad_x = stages.aggregate_heads(pattern.by_source, after_dropout, grad_out, num_channels, None)
    grad_bias = None if bias is None else compute_grad_bias(grad_out)
    projected_edges = _ProjectedEdges.from_operands(operands)

    grad_returned = None if grads.weights is None else grads.weights.index_select(0, entries.edge_ids)
    addend = grad_returned if grads.weights_output is WeightsOutput.AFTER_DROPOUT else None
    grad_weights, edge_grad_out = _compute_dots(stages, pattern, grad_out, x, num_heads, projected_edges, addend)
    scale = _get_score_scale(operands)
    grad_scores = stages.edge_softmax_backward(entries, before_dropout, after_dropout, grad_weights, scale)
    if grad_returned is not None and addend is None:
        grad_scores += stages.edge_softmax_backward(entries, before_dropout, before_dropout, grad_returned, scale)

    grad_edge_attr = grad_edge_weight = None
    match score:
        case AdditiveScore():
            grad_logits = stages.compute_additive_scores(entries, score, _project_edges(edges), grad_scores)
            grad_first = stages.sum_entries(pattern.by_target, grad_logits)
            grad_second = stages.sum_entries(pattern.by_source, grad_logits)
            if edges is not None:
                grad_alpha_edge = stages.scatter_entries(entries, grad_logits, pattern.num_edges)
                grad_edge_weight = multiply_matrices(grad_alpha_edge.T, edges.edge_attr)
                grad_edge_attr = multiply_matrices(grad_alpha_edge, edges.weight) if needs_grad_edge_attr else None

        case DynamicScore():
            sums = stages.dynamic_scores_backward(
                entries, pattern.by_source, score, x, edges, grad_scores, needs_grad_edge_attr
            )
            # LeakyReLU(z) is z times its derivative, and z is the sum of these three terms.
            grad_first, dst_term = stages.apply_att(sums.x_dst, score.x_dst, score.att, None)
            grad_x, src_term = stages.apply_att(sums.x, x, score.att, grad_x)
            grad_att = dst_term.add_(src_term)
            if edges is not None and sums.edge_weight is not None:
                grad_att += torch.linalg.vecdot(sums.edge_weight, edges.weight)
                grad_edge_weight = sums.edge_weight * score.att.reshape(-1, 1)
                grad_edge_attr = sums.edge_attr
            grad_second = grad_att.view_as(score.att)

        case DotProductScore():
            grad_first, grad_edge_sums = _aggregate(stages, pattern, grad_scores, score.key, projected_edges)
            grad_second = stages.aggregate_heads(pattern.by_source, grad_scores, score.query, num_channels, None)
            if projected_edges is not None and grad_edge_sums is not None and edge_grad_out is not None:
                edge_attr, projection = projected_edges
                edge_sums = _sum_edge_features(stages, pattern, after_dropout, projected_edges)
                grad_edge_weight = projection.compute_weight_gradient(grad_out, edge_sums)
                grad_edge_weight += projection.compute_weight_gradient(score.query, grad_edge_sums)
                if needs_grad_edge_attr:
                    grad_edge_attr = edge_attr.new_zeros(edge_attr.shape)
                    stages.add_head_sums(entries, grad_scores, projection.apply_transposed(score.query), grad_edge_attr)
                    stages.add_head_sums(entries, after_dropout, edge_grad_out, grad_edge_attr)
    return AttentionTensors(grad_x, grad_first, grad_second, grad_edge_attr, grad_edge_weight, grad_bias)


def backpropagate_with_autograd(
    pattern: AttentionPattern, operands: AttentionOperands, mask: AttentionMask | None, grads: OutputGradients
) -> AttentionTensors:
    """Repeat the forward pass on the reference backend, and let autograd differentiate it."""

    def compute_outputs(*tensors: Tensor | None) -> Sequence[Tensor | None]:
        aliases = AttentionOperands.from_tensors(type(operands.score), operands.score[2], tensors)
        return compute_attention(reference_attention_stages, pattern, aliases, mask, grads.weights_output)[:2]

    return AttentionTensors(*backpropagate_by_recomputation(compute_outputs, operands.get_tensors(), grads[:2]))


def attend_in_stages(
    pattern: AttentionPattern, operands: AttentionOperands, mask: AttentionMask | None, weights_output: WeightsOutput
) -> tuple[Tensor, Tensor | None]:
    """Return the output and the requested coefficients for checked operands, as one autograd node."""
    score = operands.score
    constant = score[2] if isinstance(score, DotProductScore) else float(score[2])
    return StagedAttentionFunction.apply(*operands.get_tensors(), type(score), constant, pattern, mask, weights_output)


class StagedAttentionFunction(torch.autograd.Function):
    """The autograd function of :func:`attend_in_stages`. Its arguments start with the :class:`AttentionTensors`."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor | None]:
        *tensors, score_class, constant, pattern, mask, weights_output = args
        operands = AttentionOperands.from_tensors(score_class, constant, tensors)
        stages = get_backend(operands.x).attention_stages
        out, weights, coefficients = compute_attention(stages, pattern, operands, mask, weights_output)
        ctx.constants = (score_class, constant, pattern, mask, weights_output)
        ctx.save_for_backward(*tensors, *coefficients)
        ctx.set_materialize_grads(False)
        return out, weights

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, grad_weights: Tensor | None) -> tuple[Tensor | None, ...]:
        score_class, constant, pattern, mask, weights_output = ctx.constants
        *tensors, before_dropout, after_dropout = ctx.saved_tensors
        operands = AttentionOperands.from_tensors(score_class, constant, tensors)
        if grad_out is None:
            grad_out = operands.x.new_zeros(len(operands.score[0]), operands.x.shape[1])
        grads = OutputGradients(grad_out, grad_weights, weights_output)
        if needs_recomputation(grad_out, grad_weights):
            input_grads = backpropagate_with_autograd(pattern, operands, mask, grads)
        else:
            stages = get_backend(grad_out).attention_stages
            coefficients = Coefficients(before_dropout, after_dropout)
            needs_grad_edge_attr = ctx.needs_input_grad[EDGE_ATTR_INDEX]
            input_grads = compute_attention_gradients(
                stages, pattern, operands, coefficients, grads, needs_grad_edge_attr
            )
        return *input_grads, *[None] * len(ctx.constants)
