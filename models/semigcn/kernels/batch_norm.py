"""The operands of the fused batch normalization, and its implementation in torch operators."""

from typing import NamedTuple

import torch
from torch import Tensor

from .dropout import DropoutMask, materialize_mask


class ChannelNorm(NamedTuple):
    """The map ``(x - mean) * inverse_std * weight + bias``. Each tensor has the shape ``[num_runs, num_channels]``."""

    mean: Tensor
    inverse_std: Tensor
    weight: Tensor
    bias: Tensor


class BatchNormGradients(NamedTuple):
    """The gradients of a batch normalization's input, and of its ``weight`` and ``bias``."""

    x: Tensor
    weight: Tensor
    bias: Tensor


def compute_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance over the nodes."""
    variance, mean = torch.var_mean(x, dim=-2, correction=0)
    return mean, variance


def normalize_channels(x: Tensor, norm: ChannelNorm) -> Tensor:
    """Apply ``norm`` to each row of ``x``."""
    return (x - norm.mean.unsqueeze(-2)) * (norm.inverse_std * norm.weight).unsqueeze(-2) + norm.bias.unsqueeze(-2)


def batch_norm_relu(x: Tensor, norm: ChannelNorm, mask: DropoutMask | None, residual: Tensor) -> Tensor:
    """Compute ``residual + dropout(relu(norm(x)))``."""
    out = normalize_channels(x, norm).relu()
    return residual + (out if mask is None else out * materialize_mask(mask, x))


def batch_norm_relu_backward(
    grad_out: Tensor, x: Tensor, norm: ChannelNorm, mask: DropoutMask | None, uses_batch_statistics: bool
) -> BatchNormGradients:
    """Backpropagate ``grad_out`` through :func:`batch_norm_relu`."""
    grad = grad_out * (normalize_channels(x, norm) > 0)
    if mask is not None:
        grad = grad * materialize_mask(mask, x)
    standardized = (x - norm.mean.unsqueeze(-2)) * norm.inverse_std.unsqueeze(-2)
    grad_weight = (grad * standardized).sum(-2)
    grad_bias = grad.sum(-2)
    if uses_batch_statistics:
        grad = grad - (grad_bias.unsqueeze(-2) + standardized * grad_weight.unsqueeze(-2)) / x.size(-2)
    return BatchNormGradients(grad * (norm.inverse_std * norm.weight).unsqueeze(-2), grad_weight, grad_bias)
