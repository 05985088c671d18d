"""Batch normalization with fused ReLU, dropout and residual, batched over runs."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..kernels import get_backend
from ..kernels.batch_norm import ChannelNorm
from ..kernels.dropout import DropoutMask


class BatchNormReluFunction(torch.autograd.Function):
    """``residual + dropout(relu((x - mean) * inverse_std * weight + bias))``. It saves only ``x``.

    ``x`` and ``residual`` have the shape ``[num_runs, num_nodes, num_channels]``, and the other tensors
    ``[num_runs, num_channels]``. With ``uses_batch_statistics``, the gradient treats ``mean`` and ``inverse_std`` as
    functions of ``x``, and otherwise as constants.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        inverse_std: Tensor,
        mask: DropoutMask | None,
        uses_batch_statistics: bool,
    ) -> Tensor:
        norm = ChannelNorm(mean, inverse_std, weight, bias)
        ctx.save_for_backward(x, *norm)
        ctx.mask = mask
        ctx.uses_batch_statistics = uses_batch_statistics
        return get_backend(x).batch_norm_relu(x, norm, mask, residual)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, *norm = ctx.saved_tensors
        grads = get_backend(grad_out).batch_norm_relu_backward(
            grad_out, x, ChannelNorm(*norm), ctx.mask, ctx.uses_batch_statistics
        )
        return grads.x, grad_out, grads.weight, grads.bias, None, None, None, None
