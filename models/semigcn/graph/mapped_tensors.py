"""CPU tensors that may be backed by read-only memory-mapped files."""

import warnings
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ..utils.spill import SpillContext, concatenate_chunks


def view_as_tensor(array: np.ndarray) -> Tensor:
    """Return a tensor that shares the memory of ``array``. The tensor of a read-only array must not be written."""
    with warnings.catch_warnings(action="ignore"):  # torch warns about read-only arrays
        return torch.from_numpy(array)


def concatenate_tensors(chunks: Iterable[Tensor], spill: SpillContext) -> Tensor:
    """Concatenate tensors along dimension 0 on the CPU. If ``spill`` is enabled, a large result is memory-mapped."""
    arrays = (chunk.numpy(force=True) for chunk in chunks)
    return view_as_tensor(concatenate_chunks(arrays, spill))
