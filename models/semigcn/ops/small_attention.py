"""A whole GAT layer on a small graph as one autograd node on the CPU, without a sort or a projection of the sources."""

from typing import Any

import torch
from torch import Tensor

from .._compat.torch_transforms import get_native_apply
from ..kernels.attention import AdditiveScore
from ..kernels.backend import SPARSE_MULTIPLY_ADD_COST
from ..kernels.dropout import Dropout
from ..kernels.edge_list import SmallAttentionOperands, SmallAttentionSpec, list_addresses
from .addresses import are_addressable, have_addresses
from .attention import attend, check_dropout
from .edge_list_matrix import EdgeListMatrix
from .recomputation import backpropagate_by_recomputation, needs_recomputation
from .small_conv import MAX_ACTIVATION_NUMEL, MAX_WEIGHT_NUMEL

# The autograd nodes and the launchers that the kernel saves cost as much as this many dense multiply-adds.
SAVED_OVERHEAD_MULTIPLY_ADDS = 2**23
# The limit on the sums that are stored for the backward pass: the heads times the targets times the input channels.
MAX_AGGREGATED_NUMEL = 2**20


def describe_operands(
    operands: SmallAttentionOperands, num_dst: int, negative_slope: float
) -> SmallAttentionSpec | None:
    """Return the sizes of the operands, or ``None`` if they do not match or the kernels cannot read them."""
    x, x_dst, weight, dst_weight, att_src, att_dst, bias = operands
    if not are_addressable(operands, x.dtype) or x.ndim != 2 or att_src.ndim != 3:
        return None
    num_src, in_channels = x.shape
    att_shape = att_src.shape
    leading_size, num_heads, head_channels = att_shape
    width = num_heads * head_channels
    is_supported = leading_size == 1 and min(num_src, num_dst, in_channels, width) > 0
    is_supported &= weight.shape == (width, in_channels) and (bias is None or bias.shape == (width,))
    dst_channels = 0
    if x_dst is not None:
        dst_channels = x_dst.numel() // max(1, num_dst)
        is_supported &= dst_channels > 0 and x_dst.shape == (num_dst, dst_channels)
        is_supported &= dst_weight is not None and dst_weight.shape == (width, dst_channels)
        is_supported &= att_dst is not None and att_dst.shape == att_shape
    if not is_supported:
        return None
    return SmallAttentionSpec(num_src, num_dst, in_channels, dst_channels, num_heads, head_channels, negative_slope)


def prefers_small_attention(spec: SmallAttentionSpec, num_edges: int) -> bool:
    """Return whether :func:`apply_small_attention` is faster than separate operations on a sorted matrix."""
    num_src, num_dst, in_channels, _, num_heads, head_channels, _ = spec
    width = num_heads * head_channels
    # Each head aggregates all input channels, instead of its own output channels.
    extra_sparse_cost = SPARSE_MULTIPLY_ADD_COST * (num_heads * in_channels - width) * (num_edges + num_dst)
    saved_dense_cost = (num_src - num_dst) * in_channels * width
    return (
        extra_sparse_cost <= saved_dense_cost + SAVED_OVERHEAD_MULTIPLY_ADDS
        and num_heads * num_dst * in_channels <= MAX_AGGREGATED_NUMEL
        and width * in_channels <= MAX_WEIGHT_NUMEL
        and width * num_dst <= MAX_ACTIVATION_NUMEL
    )


def apply_small_attention(
    matrix: EdgeListMatrix, spec: SmallAttentionSpec, operands: SmallAttentionOperands, dropout: Dropout | None
) -> Tensor:
    """Apply a GAT layer with concatenated heads. No transform, tracer or autocast may be active.

    Args:
        matrix: Shape ``[num_dst, num_src]``, with the dtype of the operands. Its nonzero entries are attended.
        spec: The result of :func:`describe_operands`.
        operands: The features and the parameters.
        dropout: Dropout on the attention coefficients, for one run.

    Raises:
        InputError: If ``dropout`` is invalid.
    """
    if dropout is not None:
        check_dropout(dropout)
    return _apply_function(matrix, spec, dropout, *operands)


class SmallAttentionFunction(torch.autograd.Function):
    """The autograd function of :func:`apply_small_attention`."""

    @staticmethod
    def forward(
        ctx: Any, matrix: EdgeListMatrix, spec: SmallAttentionSpec, dropout: Dropout | None, *operands: Any
    ) -> Tensor:
        out, state = matrix.kernels.small_attention(matrix.entries, spec, operands, dropout)
        saved = operands[:-1]  # all but the bias
        ctx.constants = (matrix, spec, dropout, state, list_addresses(saved))
        ctx.save_for_backward(*saved)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        matrix, spec, dropout, state, addresses = ctx.constants
        needs_grads = ctx.needs_input_grad[3:]
        grad_out = grad_out.contiguous() if grad_out.layout is torch.strided else grad_out.to_dense()
        if (
            not needs_recomputation(grad_out)
            and are_addressable((grad_out,), matrix.dtype)
            and have_addresses(saved, addresses)
        ):
            grads = matrix.kernels.small_attention_backward(matrix.entries, spec, saved, state, grad_out, needs_grads)
            return None, None, None, *grads

        def compute_output(*tensors: Any) -> list[Tensor]:
            return [_attend_separately(matrix, spec, SmallAttentionOperands._make((*tensors, None)), dropout)]

        grad_bias = grad_out.sum(0) if needs_grads[-1] else None
        return None, None, None, *backpropagate_by_recomputation(compute_output, saved, [grad_out]), grad_bias


_apply_function = get_native_apply(SmallAttentionFunction)


def _attend_separately(
    matrix: EdgeListMatrix, spec: SmallAttentionSpec, operands: SmallAttentionOperands, dropout: Dropout | None
) -> Tensor:
    """Compute the layer without its bias, with operations that can be differentiated any number of times."""
    x, x_dst, weight, dst_weight, att_src, att_dst, _ = operands
    head_shape = (spec.num_heads, spec.head_channels)
    projected = x @ weight.t()
    alpha_src = torch.linalg.vecdot(projected.unflatten(1, head_shape), att_src)
    if x_dst is None or dst_weight is None or att_dst is None:
        alpha_dst = x.new_zeros(spec.num_dst, spec.num_heads)
    else:
        alpha_dst = torch.linalg.vecdot((x_dst @ dst_weight.t()).unflatten(1, head_shape), att_dst)
    return attend(matrix, AdditiveScore(alpha_dst, alpha_src, spec.negative_slope), projected, dropout=dropout)
