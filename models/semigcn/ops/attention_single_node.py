"""GAT's node scores and attention as one autograd node, for small graphs on the CPU."""

from typing import Any

import torch
from torch import Tensor

from .._compat.torch_transforms import get_native_apply
from ..kernels import get_backend
from ..kernels.attention import AdditiveScore, VectorScore
from ..kernels.dropout import Dropout
from .attention import attend, create_mask
from .attention_node_scores import compute_node_scores
from .recomputation import backpropagate_by_recomputation, needs_recomputation
from .sparse_matrix import SparseMatrix

# Above this many elements of features, the separate operations gain more from their threads and from the buffer pool.
MAX_FEATURE_NUMEL = 2**17


def prefers_single_node(matrix: SparseMatrix, x: Tensor, x_dst: Tensor) -> bool:
    """Return whether :func:`attend_vectors` supports features that ``prefers_node_scores_kernel`` accepts."""
    return (
        matrix.shape == (x_dst.shape[0], x.shape[0])
        and matrix.values.dtype is x.dtype
        and matrix.values.is_cpu
        and matrix.pattern.csr.schedule is None  # splitting a long row also makes its sum more accurate
        and max(x.numel(), x_dst.numel()) <= MAX_FEATURE_NUMEL
        and get_backend(x).attention_stages.single_node is not None
    )


def attend_vectors(
    matrix: SparseMatrix, score: VectorScore, x: Tensor, dropout: Dropout | None, bias: Tensor | None
) -> Tensor:
    """Compute :func:`~semigcn.ops.attention.attend` for operands that :func:`prefers_single_node` accepts."""
    if bias is not None and (bias.shape != x.shape[1:] or not bias.is_cpu):
        return _attend_separately(matrix, score, x, dropout, bias)  # which reports the mismatch
    x_dst = None if score.x_dst is x else score.x_dst
    return _apply_function(x, x_dst, score.att_src, score.att_dst, bias, matrix, score.negative_slope, dropout)


def _attend_separately(
    matrix: SparseMatrix, score: VectorScore, x: Tensor, dropout: Dropout | None, bias: Tensor | None
) -> Tensor:
    alpha_src, alpha_dst = compute_node_scores(x, score.x_dst, score.att_src, score.att_dst)
    return attend(matrix, AdditiveScore(alpha_dst, alpha_src, score.negative_slope), x, dropout=dropout, bias=bias)


class SingleNodeFunction(torch.autograd.Function):
    """The autograd function of :func:`attend_vectors`. ``x_dst`` is ``None`` if it is ``x``."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        x_dst: Tensor | None,
        att_src: Tensor,
        att_dst: Tensor,
        bias: Tensor | None,
        matrix: SparseMatrix,
        negative_slope: float,
        dropout: Dropout | None,
    ) -> Tensor:
        score = VectorScore(x if x_dst is None else x_dst, att_src, att_dst, negative_slope)
        mask = create_mask(matrix, dropout)
        ctx.launchers = get_backend(x).attention_stages.single_node
        out, ctx.state = ctx.launchers.attend_vectors(matrix.pattern.csr, matrix.values, score, x, bias, mask)
        ctx.constants = (matrix, negative_slope, dropout)
        ctx.save_for_backward(x, x_dst, att_src, att_dst)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        matrix, negative_slope, dropout = ctx.constants
        grad_bias = grad_out.sum(0) if ctx.needs_input_grad[4] else None
        if not needs_recomputation(grad_out):
            transposed = matrix.transposed
            grads = ctx.launchers.attend_vectors_backward(
                transposed.pattern.csr, transposed.values, ctx.state, grad_out
            )
            return *grads, grad_bias, None, None, None

        def compute_output(x: Tensor, x_dst: Tensor | None, att_src: Tensor, att_dst: Tensor) -> list[Tensor]:
            score = VectorScore(x if x_dst is None else x_dst, att_src, att_dst, negative_slope)
            return [_attend_separately(matrix, score, x, dropout, bias=None)]

        return *backpropagate_by_recomputation(compute_output, tensors, [grad_out]), grad_bias, None, None, None


_apply_function = get_native_apply(SingleNodeFunction)
