"""The sum of ``relu(x[j] + edge_attr[e])`` as ``torch.library`` operators, for ``torch.compile`` and ``torch.export``.

Exported programs refer to the operators by name and schema, so a new parameter must come last and have a default, and
nothing else may change.
"""

from typing import Any

import torch
from torch import Tensor

from ..ops import modes
from ..ops.recomputation import backpropagate_by_recomputation, needs_recomputation
from ..ops.relu_messages import compute_relu_message_gradients, sum_relu_messages
from .fused_graph import FusedGraph
from .traced_extremum import OPERATOR_TAGS


@torch.library.custom_op("semigcn::relu_messages", mutates_args=(), tags=OPERATOR_TAGS)
def trace_relu_messages(x: Tensor, edge_attr: Tensor, edge_index: Tensor, flow: str, num_dst: int) -> Tensor:
    """Compute :func:`~semigcn.ops.relu_messages.sum_relu_messages`, without a root, on the graph's cached pattern."""
    with torch.no_grad():
        graph = FusedGraph(edge_index, None, x.size(0), x.dtype, flow, num_dst)
        return sum_relu_messages(graph.get_pattern(add_diagonal=False), x, edge_attr)


@trace_relu_messages.register_fake
def _fake_relu_messages(x: Tensor, edge_attr: Tensor, edge_index: Tensor, flow: str, num_dst: int) -> Tensor:
    """Return a tensor with the shape and dtype of the output of ``semigcn::relu_messages``."""
    return x.new_empty(num_dst, x.size(1))


@torch.library.custom_op("semigcn::relu_messages_backward", mutates_args=(), tags=OPERATOR_TAGS)
def _compute_gradients(
    grad_out: Tensor, x: Tensor, edge_attr: Tensor, edge_index: Tensor, flow: str, compute_grad_edge_attr: bool
) -> tuple[Tensor, Tensor]:
    """Return the gradient of ``x``, and that of ``edge_attr``, which is empty unless it is requested."""
    with torch.no_grad():
        graph = FusedGraph(edge_index, None, x.size(0), x.dtype, flow, num_dst=grad_out.size(0))
        grad_x, grad_edge_attr = compute_relu_message_gradients(
            graph.get_pattern(add_diagonal=False), x, edge_attr, grad_out, None, compute_grad_edge_attr
        )
        return grad_x.contiguous(), x.new_empty(0) if grad_edge_attr is None else grad_edge_attr


@_compute_gradients.register_fake
def _fake_gradients(
    grad_out: Tensor, x: Tensor, edge_attr: Tensor, edge_index: Tensor, flow: str, compute_grad_edge_attr: bool
) -> tuple[Tensor, Tensor]:
    """Return tensors with the shapes and dtypes of the outputs of ``semigcn::relu_messages_backward``."""
    return x.new_empty(x.shape), x.new_empty(edge_attr.shape if compute_grad_edge_attr else 0)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Save what the backward pass of ``semigcn::relu_messages`` needs."""
    x, edge_attr, edge_index, flow, _ = inputs
    ctx.flow = flow
    ctx.save_for_backward(x, edge_attr, edge_index)


def _backpropagate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    """Compute the gradients of ``semigcn::relu_messages`` for ``x`` and ``edge_attr``."""
    x, edge_attr, edge_index = ctx.saved_tensors
    if not modes.is_tracing() and needs_recomputation(grad_out):  # an exported program that runs eagerly
        graph = FusedGraph(edge_index, None, x.size(0), x.dtype, ctx.flow, num_dst=grad_out.size(0))

        def compute_output(x: Tensor, edge_attr: Tensor) -> list[Tensor]:
            return [sum_relu_messages(graph.get_pattern(add_diagonal=False), x, edge_attr)]

        return *backpropagate_by_recomputation(compute_output, [x, edge_attr], [grad_out]), None, None, None

    needs_grad_edge_attr = ctx.needs_input_grad[1]
    grad_x, grad_edge_attr = _compute_gradients(grad_out, x, edge_attr, edge_index, ctx.flow, needs_grad_edge_attr)
    return grad_x, grad_edge_attr if needs_grad_edge_attr else None, None, None, None


trace_relu_messages.register_autograd(_backpropagate, setup_context=_setup_context)
