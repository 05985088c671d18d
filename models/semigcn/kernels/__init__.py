"""Tensor-in, tensor-out kernels without autograd. Each backend is a module that implements :class:`Backend`."""

import sys
from functools import cache
from importlib import import_module
from typing import cast

from torch import Tensor

from .._compat.torch_transforms import is_legacy_batched_tensor
from .._compat.triton_internals import is_triton_usable
from . import reference
from .backend import Backend

__all__ = ["clear_buffer_pool", "get_backend"]


@cache
def _load_cpu_backend() -> Backend:
    return cast(Backend, import_module(".cpu", __name__))


@cache
def _load_cuda_backend() -> Backend:
    """Import the Triton backend, or fall back to the reference backend if Triton cannot run."""
    if not is_triton_usable():
        return reference
    return cast(Backend, import_module(".cuda", __name__))


def get_backend(tensor: Tensor, other: Tensor | None = None) -> Backend:
    """Return the fastest backend that supports one or two operands. Numba and Triton are imported on first use.

    Args:
        tensor: The operand whose device selects the backend.
        other: A second operand on the same device, if it can be a batched tensor.
    """
    # The batched tensors of `autograd.grad(is_grads_batched=True)` have no storage for a kernel to read.
    if is_legacy_batched_tensor(tensor) or (other is not None and is_legacy_batched_tensor(other)):
        return reference
    if tensor.is_cpu:
        return _load_cpu_backend()
    if tensor.is_cuda:
        return _load_cuda_backend()
    return reference


def clear_buffer_pool() -> None:
    """Free the unused output buffers that the CPU backend retains. If it is not loaded, Numba is not imported."""
    if f"{__name__}.cpu.buffer_pool" in sys.modules:
        from .cpu import buffer_pool

        buffer_pool.pool.clear()
