"""Deterministic scatter and gather on vectors. Both compile to TorchScript."""

from torch import Tensor


def scatter_sum(index: Tensor, values: Tensor, size: int) -> Tensor:
    """Sum the ``values`` that share an ``index`` into a vector of shape ``[size]``, deterministically."""
    if values.is_cuda and values.is_floating_point():  # scatter_add is atomic on CUDA, so its rounding varies
        return values.new_zeros(size).index_put([index], values, accumulate=True)
    return values.new_zeros(size).scatter_add(0, index.long(), values)


def gather_values(values: Tensor, index: Tensor) -> Tensor:
    """Return ``values[index]`` with the operator whose backward is deterministic on the device of ``values``."""
    return values[index] if values.is_cuda else values.index_select(0, index)
