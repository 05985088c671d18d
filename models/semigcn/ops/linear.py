"""Dense matrix multiplication for layers: with fused bias and ReLU, and batched over runs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..errors import InputError
from ..kernels import get_backend, streams
from .bias import compute_grad_bias
from .function import KernelFunction
from .modes import is_transform_active
from .relu import relu_backward

# Below this size, torch's lower Python overhead outweighs the kernel's tiling.
MIN_KERNEL_MULTIPLY_ADDS = 2**21
# With fewer rows, torch was as fast as the kernel up to eight times that size, for widths from 28 to 128.
MIN_TALL_ROWS = 2000


def is_large_product(num_rows: int, in_channels: int, out_channels: int) -> bool:
    """Return whether the CPU's GEMM kernel is faster than torch for a product of these sizes."""
    min_multiply_adds = MIN_KERNEL_MULTIPLY_ADDS if num_rows >= MIN_TALL_ROWS else 8 * MIN_KERNEL_MULTIPLY_ADDS
    return num_rows * (in_channels + 16) * (out_channels + 16) >= min_multiply_adds


def prefers_addmm(addend: Tensor, x: Tensor, weight: Tensor) -> bool:
    """Return whether one cuBLAS call can add ``x @ weight.T`` to ``addend``, which is a bias or a matrix."""
    return (
        streams.is_async(x)
        and x.dim() == weight.dim() == 2
        and x.layout is torch.strided
        and x.dtype is weight.dtype is addend.dtype
        and x.size(1) == weight.size(1)
        and addend.shape in (weight.shape[:1], (x.size(0), weight.size(0)))
        and not (is_transform_active() or torch.is_autocast_enabled("cuda"))
    )


def prefers_linear_kernel(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Return whether :func:`linear` supports these operands of a single run, and is faster for them than torch."""
    return (
        x.dim() == 2
        and x.is_cpu
        and is_large_product(x.shape[0], x.shape[1], weight.shape[0])
        and {type(x), type(weight)} <= {Tensor, Parameter}
        and x.layout is torch.strided
        and x.dtype in (torch.float32, torch.float64)
        and weight.dtype is x.dtype
        and (bias is None or bias.dtype is x.dtype)
        and not (is_transform_active() or torch.is_autocast_enabled("cpu"))
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """Compute ``x @ weight.mT + bias``, optionally followed by ReLU, in one kernel.

    Args:
        x: The input, shape ``[num_nodes, in_channels]`` or ``[num_runs, num_nodes, in_channels]``.
        weight: Shape ``[out_channels, in_channels]`` or ``[num_runs, out_channels, in_channels]``.
        bias: Shape ``weight.shape[:-1]``.
        relu: Whether to apply ReLU.

    Returns:
        The output, shape ``[num_nodes, out_channels]``, with a leading run dimension if an operand has one.

    Raises:
        InputError: If the shapes or dtypes of the operands do not match.
    """
    run_shape = weight.shape[:-2]
    if (
        x.dtype is not weight.dtype
        or x.size(-1) != weight.size(-1)
        or x.shape[:-2] not in ((), run_shape, (1,))
        or (bias is not None and (bias.dtype is not x.dtype or bias.shape != weight.shape[:-1]))
    ):
        raise InputError(format_mismatch(x, weight))
    if streams.is_async(x) and x.dim() == weight.dim() == 2:  # cuBLAS adds the bias, and torch's node has no Python
        out = torch.nn.functional.linear(x, weight, bias)
        return out.relu_() if relu else out
    return MatmulFunction.call(x, weight.mT, bias, relu)


def format_mismatch(x: Tensor, weight: Tensor) -> str:
    """Return the error message for operands whose shapes or dtypes do not match."""
    return f"x ({x.dtype} {list(x.shape)}) does not match the weight ({weight.dtype} {list(weight.shape)})"


class MatmulFunction(KernelFunction):
    """``left @ right + bias``, optionally followed by ReLU."""

    @staticmethod
    def forward(left: Tensor, right: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        return get_backend(left, right).matmul(left, right, bias, relu)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        left, right, _, relu = inputs
        ctx.save_for_backward(left, right, out if relu else None)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        left, right, relu_out = ctx.saved_tensors
        needs_grad_left, needs_grad_right, needs_grad_bias, _ = ctx.needs_input_grad
        if relu_out is not None:
            grad_out = relu_backward(grad_out, relu_out)
        grad_right = None
        if needs_grad_right:
            # Computed in the memory layout of ``right``, so that autograd need not copy it.
            if right.is_contiguous():
                grad_right = MatmulFunction.call(left.mT, grad_out, None, False)
            else:
                grad_right = MatmulFunction.call(grad_out.mT, left, None, False).mT
        grad_left = MatmulFunction.call(grad_out, right.mT, None, False) if needs_grad_left else None
        grad_bias = compute_grad_bias(grad_out) if needs_grad_bias else None
        return grad_left, grad_right, grad_bias, None

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Tensor, int]:
        return MatmulFunction.vmap_sequentially(info, in_dims, args)
