"""The backward pass of fused ReLUs, and a ReLU that saves memory on large graphs."""

from typing import Any

import torch
from torch import Tensor

from ..kernels import get_backend, reference
from .modes import is_transform_active

# Below this size, torch's operator costs less than the Python overhead of the kernel.
MIN_KERNEL_NUMEL = 2**16
# From this size on, freeing a layer's output sooner is worth the extra pass of ``MaskedReluFunction``.
MIN_MASKED_RELU_NUMEL = 2**26


def relu_backward(grad_out: Tensor, out: Tensor) -> Tensor:
    """Return ``grad_out`` where ``out`` is positive and zero elsewhere; ``out`` is a ReLU's output or a mask of it."""
    # The reference backend consists of torch's operators, so it is differentiable.
    use_reference = grad_out.numel() < MIN_KERNEL_NUMEL or torch.is_grad_enabled() or is_transform_active()
    backend = reference if use_reference else get_backend(grad_out)
    return backend.relu_backward(grad_out, out)


class MaskedReluFunction(torch.autograd.Function):
    """An in-place ReLU that saves a boolean mask for its backward pass, not its output.

    The mask has a quarter of the size of a float32 output, and is freed before the backward pass of the preceding SpMM.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(x > 0)
        return x.relu_()

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> Tensor:
        (is_positive,) = ctx.saved_tensors
        return relu_backward(grad_out, is_positive)
