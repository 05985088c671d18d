"""Check the tensors that the small-graph kernels read through their addresses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..kernels.edge_list import list_addresses

_PLAIN_TENSOR_TYPES = (Tensor, Parameter)


def are_addressable(tensors: Sequence[Any], dtype: torch.dtype) -> bool:
    """Return whether each tensor that is not ``None`` has its elements at its address, as a C array of ``dtype``."""
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in _PLAIN_TENSOR_TYPES
            and tensor.dtype is dtype
            and tensor.is_cpu
            and tensor.layout is torch.strided
            and tensor.is_contiguous()
            and not tensor.is_neg()
        ):
            return False
    return True


def have_addresses(saved: Sequence[Any], addresses: Sequence[int]) -> bool:
    """Return whether the tensors that autograd has saved are still those whose ``addresses`` the forward pass listed.

    An assignment to ``.data``, or a hook on saved tensors, can replace them with tensors of any other kind.
    """
    try:
        return list_addresses(saved) == addresses
    except RuntimeError:  # a tensor has no storage
        return False
