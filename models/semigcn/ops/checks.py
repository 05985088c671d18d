"""Checks on the values of tensors. They run in TorchScript, under ``torch.func`` and, as assertions, in a trace."""

import torch
from torch import Tensor

from .._compat.torch_tensors import assert_async
from .._compat.torch_transforms import is_functorch_active
from ..errors import InputError
from . import modes


def check_index_range(name: str, index: Tensor, size: int) -> None:
    """Raise ``IndexError`` unless every element of ``index`` is in ``range(size)``; ``name`` starts the message."""
    if not torch.jit.is_scripting():
        if _is_symbolic(index):
            _record_assertion((index >= 0) & (index < size), f"{name} contains an index that is out of range")
            return
        if is_functorch_active():
            index = modes.unwrap_functorch(index)
    if index.numel() > 0:
        minimum, maximum = torch.aminmax(index)
        min_index = int(minimum)
        max_index = int(maximum)
        if min_index < 0 or max_index >= size:
            invalid_index = min_index if min_index < 0 else max_index
            raise IndexError(f"{name} contains the index {invalid_index}; valid indices are 0 to {size - 1}")


def check_nonnegative_degree(degree: Tensor) -> None:
    """Raise ``InputError`` if a weighted degree is negative, so that it has no real square root."""
    if not torch.jit.is_scripting():
        if _is_symbolic(degree):
            _record_assertion(~(degree < 0), "a node has a negative degree, so D^-1/2 does not exist")
            return
        if is_functorch_active():
            degree = modes.unwrap_functorch(degree)
    is_negative = degree < 0
    if is_negative.any():
        node = int(is_negative.nonzero()[0, -1])
        node_degree = float(degree.detach()[is_negative][0])
        raise InputError(
            f"node {node} has the negative degree {node_degree}, so D^-1/2 does not exist; "
            "make the edge weights into each node sum to zero or more"
        )


def _is_symbolic(tensor: Tensor) -> bool:
    """Return whether Python cannot branch on the values of ``tensor``: in a trace, or on the meta device."""
    return modes.is_tracing() or torch.jit.is_tracing() or tensor.is_meta


def _record_assertion(conditions: Tensor, message: str) -> None:
    """Add a run-time assertion of all ``conditions`` to the traced program, if the tracer supports assertions."""
    # ONNX and vmap do not. Only torch's own operators run under them, and those check their bounds.
    if not (torch.jit.is_tracing() or is_functorch_active() or torch.onnx.is_in_onnx_export()):
        assert_async(conditions.all(), message)
