"""A contiguous copy of a transposed matrix, faster than torch's for large matrices."""

from typing import Any

from torch import Tensor

from ..kernels import get_backend
from .function import KernelFunction
from .modes import is_transform_active

# Below this size, torch's operator costs less than the Python overhead of the kernel.
MIN_KERNEL_NUMEL = 2**13


def transpose_contiguous(weight: Tensor) -> Tensor:
    """Return ``weight.mT`` in the row-major layout that kernels read. The gradient is transposed in the same way.

    A small or non-contiguous ``weight``, or one under a function transform, is returned as a view.
    """
    if weight.numel() < MIN_KERNEL_NUMEL or not weight.is_contiguous() or is_transform_active():
        return weight.mT
    return TransposeFunction.call(weight)


class TransposeFunction(KernelFunction):
    """``matrix.mT.contiguous()``."""

    @staticmethod
    def forward(matrix: Tensor) -> Tensor:
        return get_backend(matrix).transpose_dense(matrix)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> Tensor:
        return transpose_contiguous(grad_out)
