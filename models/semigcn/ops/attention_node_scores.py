"""The two terms of GAT's additive score that each node contributes, as one autograd node."""

from typing import Any

import torch
from torch import Tensor

from ..kernels import get_backend, streams
from .recomputation import get_backward_backend


def prefers_node_scores_kernel(x_src: Tensor, x_dst: Tensor, att_src: Tensor, att_dst: Tensor) -> bool:
    """Return whether :func:`compute_node_scores` supports these operands, and is faster for them than torch."""
    return (
        not streams.is_async(x_src)
        and x_src.dim() == x_dst.dim() == 2
        and x_src.dtype in (torch.float32, torch.float64)
        and x_src.dtype is x_dst.dtype is att_src.dtype is att_dst.dtype
        and att_src.shape == att_dst.shape
        and att_src.dim() == 3
        and x_src.shape[1] == x_dst.shape[1] == att_src.shape[1] * att_src.shape[2] == att_src.numel()
    )


def compute_node_scores(x_src: Tensor, x_dst: Tensor, att_src: Tensor, att_dst: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``alpha_src`` and ``alpha_dst``: the dot product of each head of the features with their vector.

    The features have shape ``[num_nodes, num_heads * num_channels]``, and the vectors ``[1, num_heads, num_channels]``.
    """
    return NodeScoresFunction.apply(x_src, None if x_dst is x_src else x_dst, att_src, att_dst)


class NodeScoresFunction(torch.autograd.Function):
    """The autograd function of :func:`compute_node_scores`. ``x_dst`` is ``None`` if it is ``x_src``."""

    @staticmethod
    def forward(ctx: Any, x_src: Tensor, x_dst: Tensor | None, att_src: Tensor, att_dst: Tensor) -> tuple[Any, Any]:
        ctx.save_for_backward(x_src, x_dst, att_src, att_dst)
        compute_scores = get_backend(x_src).attention_stages.compute_node_scores
        if x_dst is None:
            return compute_scores(x_src, att_src, att_dst)
        return compute_scores(x_src, att_src, None)[0], compute_scores(x_dst, att_dst, None)[0]

    @staticmethod
    def backward(ctx: Any, grad_src: Tensor, grad_dst: Tensor) -> tuple[Tensor | None, ...]:
        x_src, x_dst, att_src, att_dst = ctx.saved_tensors
        backend = get_backward_backend(grad_src, grad_dst)
        backpropagate = backend.attention_stages.node_scores_backward
        if x_dst is None:
            grad_x, grad_att_src, grad_att_dst = backpropagate(x_src, att_src, att_dst, grad_src, grad_dst)
            return grad_x, None, grad_att_src, grad_att_dst
        grad_x_src, grad_att_src, _ = backpropagate(x_src, att_src, None, grad_src, None)
        grad_x_dst, grad_att_dst, _ = backpropagate(x_dst, att_dst, None, grad_dst, None)
        return grad_x_src, grad_x_dst, grad_att_src, grad_att_dst
