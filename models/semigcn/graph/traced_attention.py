"""Attention as a ``torch.library`` operator, so that ``torch.compile`` and ``torch.export`` keep its kernels.

As ``semigcn::propagate`` does, the operator takes the graph as the user passed it, and uses the cache of eager mode.

Exported programs refer to the two operators by name and schema, so their names, their parameters and the keys of
``_SCORE_CLASSES`` must not change.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..kernels import get_backend
from ..kernels.attention import AdditiveScore, AttentionMask, DotProductScore, DynamicScore, Score, count_heads
from ..kernels.dropout import Dropout
from ..ops import modes
from ..ops.attention import check_operands, create_mask
from ..ops.attention_pattern import get_attention_pattern
from ..ops.dtypes import get_accumulation_dtype
from ..ops.recomputation import needs_recomputation
from ..ops.sparse_matrix import SparseMatrix
from ..ops.staged_attention import (
    EDGE_ATTR_INDEX,
    AttentionOperands,
    AttentionTensors,
    Coefficients,
    OutputGradients,
    WeightsOutput,
    backpropagate_with_autograd,
    compute_attention,
    compute_attention_gradients,
)
from . import norm_kinds
from .fused_graph import FusedGraph
from .normalization import Normalization
from .traced_extremum import OPERATOR_TAGS
from .views import FullGraphView

_SCORE_CLASSES: dict[str, type[Score]] = {"additive": AdditiveScore, "dynamic": DynamicScore, "dot": DotProductScore}
_SCORE_KINDS = {score_class: kind for kind, score_class in _SCORE_CLASSES.items()}
_NUM_TENSORS = len(AttentionTensors._fields)

# The leading parameters of both operators. The first six are the AttentionTensors, and `constant` ends the score.
_PARAMETERS = (
    "Tensor x, Tensor first_score_tensor, Tensor second_score_tensor, Tensor? edge_attr, Tensor? edge_weight, "
    "Tensor? bias, Tensor edge_index, str flow, bool add_self_loops, str score_kind, float constant, int weights_output"
)

# The normalization whose nonzero entries an attention layer attends to, by whether it adds self-loops.
ATTENTION_NORMALIZATIONS = {
    False: Normalization(norm_kinds.BINARY),
    True: Normalization(norm_kinds.BINARY, norm_kinds.WITH_SELF_LOOPS),
}


def attend_in_trace(
    graph: FullGraphView,
    add_self_loops: bool,
    operands: AttentionOperands,
    dropout: Dropout | None,
    weights_output: WeightsOutput,
) -> tuple[Tensor, Tensor | None]:
    """Record :func:`~semigcn.ops.attention.attend_with_weights` on a graph whose ``edge_index`` is an edge list."""
    dtype = operands.x.dtype
    score = operands.score
    tensors = operands.to(get_accumulation_dtype(dtype)).get_tensors()
    options = (graph.flow, add_self_loops, _SCORE_KINDS[type(score)], float(score[2]), int(weights_output))
    dropout_arguments = (0.0, None, None, 0) if dropout is None else dropout
    out, weights, _, _ = _attend(*tensors, graph.edge_index, *options, *dropout_arguments)
    return out.to(dtype), None if weights_output is WeightsOutput.NONE else weights.to(dtype)


class _Call:
    """The leading arguments of both operators, decoded, and the arguments that follow them."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.edge_index, self.flow, self.add_self_loops, score_kind, constant, weights_output, *self.remaining_args = (
            args[_NUM_TENSORS:]
        )
        score_class = _SCORE_CLASSES[score_kind]
        constant = int(constant) if score_class is DotProductScore else constant
        self.operands = AttentionOperands.from_tensors(score_class, constant, args[:_NUM_TENSORS])
        self.weights_output = WeightsOutput(weights_output)
        self.num_dst = self.operands.score[0].shape[0]

    def get_matrix(self) -> SparseMatrix:
        """Look up the graph, and check the operands against it."""
        x = self.operands.x
        graph = FusedGraph(self.edge_index, None, x.shape[0], x.dtype, self.flow, self.num_dst)
        matrix = graph.get_matrix(ATTENTION_NORMALIZATIONS[self.add_self_loops])
        check_operands(matrix, self.operands)
        return matrix

    def get_mask(self, matrix: SparseMatrix) -> AttentionMask | None:
        """Return the dropout mask of a call of ``semigcn::attend``."""
        dropout = Dropout(*self.remaining_args)
        return None if dropout.seeds is None else create_mask(matrix, dropout)


@torch.library.custom_op(
    "semigcn::attend",
    mutates_args=(),
    tags=OPERATOR_TAGS,
    schema=f"({_PARAMETERS}, float p, Tensor? seeds, Tensor? steps, int layer) -> (Tensor, Tensor, Tensor, Tensor)",
)
def _attend(*args: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the output, the requested coefficients, and the ``Coefficients`` padded to one row for each edge.

    A result that does not exist, such as the coefficients after no dropout, has no rows.
    """
    call = _Call(args)
    with torch.no_grad():
        matrix = call.get_matrix()
        pattern = get_attention_pattern(matrix)
        mask = call.get_mask(matrix)
        stages = get_backend(call.operands.x).attention_stages
        out, weights, coefficients = compute_attention(stages, pattern, call.operands, mask, call.weights_output)

    def pad_rows(values: Tensor) -> Tensor:
        num_missing = pattern.num_edges - len(values)
        return torch.constant_pad_nd(values, (0, 0, 0, num_missing)) if num_missing else values

    num_heads = count_heads(call.operands.score)
    weights = out.new_empty(0, num_heads) if weights is None else weights
    after_dropout = out.new_empty(0, num_heads) if mask is None else pad_rows(coefficients.after_dropout)
    return out, weights, pad_rows(coefficients.before_dropout), after_dropout


@_attend.register_fake
def _fake_attend(*args: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return tensors with the shapes and the dtype of the results of ``semigcn::attend``."""
    call = _Call(args)
    x = call.operands.x
    num_heads = count_heads(call.operands.score)
    num_self_loops = torch.sym_min(x.shape[0], call.num_dst) if call.add_self_loops else 0
    num_edges = call.edge_index.shape[1] + num_self_loops
    has_dropout = Dropout(*call.remaining_args).seeds is not None
    return (
        x.new_empty(call.num_dst, x.shape[1]),
        x.new_empty(0 if call.weights_output is WeightsOutput.NONE else num_edges, num_heads),
        x.new_empty(num_edges, num_heads),
        x.new_empty(num_edges if has_dropout else 0, num_heads),
    )


@torch.library.custom_op(
    "semigcn::attend_backward",
    mutates_args=(),
    tags=OPERATOR_TAGS,
    schema=(
        f"({_PARAMETERS}, Tensor before_dropout, Tensor? after_dropout, Tensor grad_out, Tensor? grad_weights, "
        "bool needs_grad_edge_attr) -> Tensor[]"
    ),
)
def _attend_backward(*args: Any) -> list[Tensor]:
    """Return the contiguous gradient of each of the ``AttentionTensors``, or an empty tensor if it has none."""
    call = _Call(args)
    before_dropout, after_dropout, grad_out, grad_weights, needs_grad_edge_attr = call.remaining_args
    with torch.no_grad():
        pattern = get_attention_pattern(call.get_matrix())
        nnz = len(pattern.entries.rows)
        after_dropout = before_dropout if after_dropout is None else after_dropout
        coefficients = Coefficients(before_dropout[:nnz], after_dropout[:nnz])
        grads = OutputGradients(grad_out, grad_weights, call.weights_output)
        stages = get_backend(grad_out).attention_stages
        input_grads = compute_attention_gradients(
            stages, pattern, call.operands, coefficients, grads, needs_grad_edge_attr
        )
    return [grad_out.new_empty(0) if grad is None else grad.contiguous() for grad in input_grads]


@_attend_backward.register_fake
def _fake_attend_backward(*args: Any) -> list[Tensor]:
    """Return tensors with the shapes and the dtype of the results of ``semigcn::attend_backward``."""
    tensors = AttentionTensors(*args[:_NUM_TENSORS])
    needs_grad_edge_attr = args[-1]
    if not needs_grad_edge_attr:
        tensors = tensors._replace(edge_attr=None)
    return [tensors.x.new_empty(0 if tensor is None else tensor.shape) for tensor in tensors]


def _setup_attend_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    """Save the arguments and the coefficients of ``semigcn::attend``."""
    *leading_args, ctx.p, seeds, steps, ctx.layer = inputs
    _, _, before_dropout, after_dropout = output
    ctx.options = leading_args[_NUM_TENSORS + 1 :]
    ctx.mark_non_differentiable(before_dropout, after_dropout)
    ctx.save_for_backward(*inputs[: _NUM_TENSORS + 1], seeds, steps, before_dropout, after_dropout)


def _backpropagate_attend(ctx: Any, grad_out: Tensor, grad_weights: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    """Compute the gradients of ``semigcn::attend``."""
    *tensors, seeds, steps, before_dropout, after_dropout = ctx.saved_tensors
    call = _Call([*tensors, *ctx.options, ctx.p, seeds, steps, ctx.layer])
    has_weights = call.weights_output is not WeightsOutput.NONE
    grads = OutputGradients(grad_out, grad_weights if has_weights else None, call.weights_output)
    input_grads: Sequence[Tensor | None]
    if not modes.is_tracing() and needs_recomputation(grad_out, grads.weights):  # an exported program that runs eagerly
        matrix = call.get_matrix()
        pattern = get_attention_pattern(matrix)
        input_grads = backpropagate_with_autograd(pattern, call.operands, call.get_mask(matrix), grads)
    else:
        coefficients = (before_dropout, None if seeds is None else after_dropout)
        needs_grad_edge_attr = ctx.needs_input_grad[EDGE_ATTR_INDEX]
        input_grads = _attend_backward(
            *tensors, *ctx.options, *coefficients, grad_out, grads.weights, needs_grad_edge_attr
        )
    return tuple(input_grads[index] if needs_grad else None for index, needs_grad in enumerate(ctx.needs_input_grad))


_attend.register_autograd(_backpropagate_attend, setup_context=_setup_attend_context)
