"""Differentiable fused attention: a softmax of scores over each row of a sparse matrix, and the aggregation with it."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..kernels import get_backend
from ..kernels.attention import (
    AdditiveScore,
    AttentionInputs,
    AttentionMask,
    DotProductScore,
    DynamicScore,
    EdgeFeatures,
    Score,
    count_heads,
)
from ..kernels.dropout import Dropout
from .attention_pattern import get_attention_pattern
from .dtypes import get_accumulation_dtype
from .recomputation import get_backward_backend
from .sparse_matrix import SparseMatrix
from .staged_attention import AttentionOperands, WeightsOutput, attend_in_stages


def attend(
    matrix: SparseMatrix,
    score: Score,
    x: Tensor,
    *,
    edges: EdgeFeatures | None = None,
    dropout: Dropout | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Compute ``out[i] = Σ_j dropout(softmax_j score(i, j)) x[j] + bias`` for each head, as one autograd node.

    The sum is over the entries ``(i, j)`` of ``matrix`` that are not zero. A duplicate entry counts twice, and a row
    without such entries gives ``bias``.

    An additive score without edge features is cheap to recompute, so nothing is stored for each entry. It also accepts
    a matrix with more than ``num_dst`` rows or ``num_src`` columns, and ignores those. Any other call stores one
    coefficient for each entry and head.

    Args:
        matrix: The adjacency matrix, shape ``[num_dst, num_src]``.
        score: The score function, whose tensors determine ``num_dst`` and ``num_heads``.
        x: The source features, shape ``[num_src, num_heads * num_channels]``. Half precision is summed in float32.
        edges: The features of the entries, in the order of the list that ``matrix`` was built from.
        dropout: Dropout on the attention coefficients, for one run. Its mask depends on the global ids of ``matrix``.
        bias: Shape ``[num_heads * num_channels]``.

    Returns:
        Shape ``[num_dst, num_heads * num_channels]``, with the dtype of ``x``.

    Raises:
        InputError: If the shapes, devices or dtypes of the operands do not match, or ``dropout`` is invalid.
    """
    if edges is not None or not isinstance(score, AdditiveScore):
        out, _ = attend_with_weights(matrix, AttentionOperands(score, x, edges, bias), dropout, WeightsOutput.NONE)
        return out

    _check_additive_shapes(matrix, score, x, bias)
    _check_dtype_and_devices(matrix, x, score.alpha_dst, score.alpha_src, bias)
    mask = None if dropout is None else create_mask(matrix, dropout)
    dtype = matrix.values.dtype
    alpha_dst = _cast_tensor(score.alpha_dst, dtype)
    alpha_src = _cast_tensor(score.alpha_src, dtype)
    bias = None if bias is None else _cast_tensor(bias, dtype)
    negative_slope = float(score.negative_slope)
    operands = (x, alpha_dst, alpha_src, bias)
    requires_grad = x.requires_grad or alpha_dst.requires_grad or alpha_src.requires_grad
    if torch.is_grad_enabled() and (requires_grad or (bias is not None and bias.requires_grad)):
        return AttentionFunction.apply(*operands, matrix, negative_slope, mask)
    inputs = AttentionInputs(AdditiveScore(alpha_dst, alpha_src, negative_slope), x, mask)
    out, _ = get_backend(x).attention(matrix.pattern.csr, matrix.values, inputs, bias, save_state=False)
    return out


def attend_with_weights(
    matrix: SparseMatrix, operands: AttentionOperands, dropout: Dropout | None, weights_output: WeightsOutput
) -> tuple[Tensor, Tensor | None]:
    """Compute :func:`attend` with stored coefficients, and return those too unless ``weights_output`` is ``NONE``.

    Returns:
        The output, and the differentiable coefficients of shape ``[nnz, num_heads]``. They are in the order of the list
        that ``matrix`` was built from, and zero for its zero entries. Both have the dtype of ``operands.x``.
    """
    check_operands(matrix, operands)
    pattern = get_attention_pattern(matrix)
    mask = create_mask(matrix, dropout)
    out, weights = attend_in_stages(pattern, operands.to(matrix.values.dtype), mask, weights_output)
    dtype = operands.x.dtype
    return _cast_tensor(out, dtype), None if weights is None else _cast_tensor(weights, dtype)


def create_mask(matrix: SparseMatrix, dropout: Dropout | None) -> AttentionMask | None:
    """Check ``dropout``, and return its mask on the entries of ``matrix``."""
    if dropout is None:
        return None
    check_dropout(dropout)
    dst_ids, src_ids = matrix.pattern.global_ids or (None, None)
    return AttentionMask(dropout, dst_ids, src_ids)


def _cast_tensor(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def check_operands(matrix: SparseMatrix, operands: AttentionOperands) -> None:
    """Raise ``InputError`` for operands that would make a stage read out of bounds."""
    score, x, edges, bias = operands
    num_dst, num_src = matrix.shape
    width = x.shape[-1]
    num_heads = count_heads(score)
    if num_heads < 1 or width < 1 or width % num_heads:
        raise InputError(f"attention needs a positive multiple of its {num_heads} heads as channels, got {width}")

    projected_width = width
    shapes: dict[str, tuple[Tensor, tuple[int, ...]]] = {"x": (x, (num_src, width))}
    match score:
        case AdditiveScore():
            shapes["alpha_dst"] = (score.alpha_dst, (num_dst, num_heads))
            shapes["alpha_src"] = (score.alpha_src, (num_src, num_heads))
            projected_width = num_heads
        case DynamicScore():
            shapes["x_dst"] = (score.x_dst, (num_dst, width))
            shapes["att"] = (score.att, (1, num_heads, width // num_heads))
        case DotProductScore():
            shapes["query"] = (score.query, (num_dst, width))
            shapes["key"] = (score.key, (num_src, width))
    if edges is not None:
        edge_dim = max(1, edges.weight.shape[-1])
        shapes["edge_attr"] = (edges.edge_attr, (matrix.values.shape[0], edge_dim))
        shapes["the weight of edge_attr"] = (edges.weight, (projected_width, edge_dim))
    if bias is not None:
        shapes["bias"] = (bias, (width,))

    for name, (tensor, expected_shape) in shapes.items():
        if tensor.shape != expected_shape:
            raise InputError(
                f"attention on a matrix of shape {list(matrix.shape)} needs {name} of shape {list(expected_shape)}, "
                f"got {list(tensor.shape)}"
            )
    _check_dtype_and_devices(matrix, x, score[0], score[1], bias, *(edges or ()))


def _check_additive_shapes(matrix: SparseMatrix, score: AdditiveScore, x: Tensor, bias: Tensor | None) -> None:
    """Raise ``InputError`` for operands that would make the recomputing kernels read out of bounds."""
    alpha_dst, alpha_src, _ = score
    if not (
        x.dim() == alpha_dst.dim() == alpha_src.dim() == 2
        and alpha_dst.size(0) <= matrix.shape[0]
        and alpha_src.size(0) == x.size(0) <= matrix.shape[1]
        and alpha_dst.size(1) == alpha_src.size(1) > 0
        and x.size(1) % alpha_src.size(1) == 0
        and (bias is None or bias.shape == x.shape[1:])
    ):
        raise InputError(
            f"attention on a matrix of shape {list(matrix.shape)} needs alpha_dst [num_dst, num_heads], alpha_src "
            "[num_src, num_heads], x [num_src, num_heads * num_channels] and bias [num_heads * num_channels], got "
            f"{list(alpha_dst.shape)}, {list(alpha_src.shape)}, {list(x.shape)} and "
            f"{None if bias is None else list(bias.shape)}"
        )


def _check_dtype_and_devices(matrix: SparseMatrix, x: Tensor, *others: Tensor | None) -> None:
    """Raise ``InputError`` unless ``x`` is summed in the dtype of ``matrix``, and all operands are on its device."""
    values = matrix.values
    if not x.is_floating_point() or get_accumulation_dtype(x.dtype) is not values.dtype:
        raise InputError(f"x has dtype {x.dtype}, which is not summed in the matrix's dtype {values.dtype}")
    device = values.device
    for tensor in (x, *others):
        if tensor is not None and tensor.device != device:
            raise InputError(f"the operands of attention must be on the graph's device {device}, got {tensor.device}")


def check_dropout(dropout: Dropout) -> None:
    """Raise ``InputError`` unless ``dropout`` has a valid probability and the generator state of one run."""
    p, seeds, steps, _ = dropout
    if not (0 <= p <= 1 and seeds.dtype is steps.dtype is torch.int32 and seeds.shape == steps.shape == (1,)):
        raise InputError(
            "attention dropout requires p from 0 to 1, and int32 seeds and steps of shape [1], got "
            f"p={p}, seeds {seeds.dtype} {list(seeds.shape)} and steps {steps.dtype} {list(steps.shape)}"
        )


class AttentionFunction(torch.autograd.Function):
    """The autograd function of an additive score. It saves no tensor of entries, and does not save its output."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        alpha_dst: Tensor,
        alpha_src: Tensor,
        bias: Tensor | None,
        matrix: SparseMatrix,
        negative_slope: float,
        mask: AttentionMask | None,
    ) -> Tensor:
        inputs = AttentionInputs(AdditiveScore(alpha_dst, alpha_src, negative_slope), x, mask)
        out, state = get_backend(x).attention(matrix.pattern.csr, matrix.values, inputs, bias, save_state=True)
        ctx.matrix = matrix
        ctx.negative_slope = negative_slope
        ctx.mask = mask
        ctx.save_for_backward(x, alpha_dst, alpha_src, *state)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, alpha_dst, alpha_src, *state = ctx.saved_tensors
        matrix = ctx.matrix
        transposed = matrix.transposed
        inputs = AttentionInputs(AdditiveScore(alpha_dst, alpha_src, ctx.negative_slope), x, ctx.mask)
        # The reference backend consists of torch's operators, so it supports higher derivatives and transforms.
        backend = get_backward_backend(grad_out)
        grads = backend.attention_backward(
            matrix.pattern.csr, matrix.values, transposed.pattern.csr, transposed.values, inputs, tuple(state), grad_out
        )
        grad_bias = grad_out.sum(0, dtype=alpha_dst.dtype) if ctx.needs_input_grad[3] else None
        return *grads, grad_bias, None, None, None
