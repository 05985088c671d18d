"""Convert tensors to the NumPy arrays that the Numba kernels take, and measure them in cache lines."""

import numpy as np
import torch
from torch import Tensor

from .buffer_pool import allocate_tensor

CACHE_LINE_BYTES = 64
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

# The widest tile whose accumulators fit in the registers. With AVX2, the masks of a partial tile take registers too.
MAX_TILE_BYTES = (8 if HAS_AVX512 else 4) * CACHE_LINE_BYTES
MAX_MASKED_TILE_BYTES = (8 if HAS_AVX512 else 2) * CACHE_LINE_BYTES

# An empty array stands for an optional argument that is absent. `None` would compile another specialization.
EMPTY_INT32_1D = np.empty(0, np.int32)
EMPTY_FLOAT_2D = {itemsize: np.empty((0, 0), f"f{itemsize}") for itemsize in (4, 8)}
EMPTY_FLOAT_3D = {itemsize: np.empty((0, 0, 0), f"f{itemsize}") for itemsize in (4, 8)}


def to_array(tensor: Tensor) -> np.ndarray:
    """View a tensor as a C-contiguous array. A tensor that is not contiguous is copied."""
    if not tensor.is_contiguous():
        tensor = allocate_tensor(tensor, *tensor.shape).copy_(tensor.detach())
    return tensor.numpy(force=True)


def count_cache_lines_per_row(x: Tensor) -> int:
    """Return the size of the last dimension of ``x`` in cache lines, rounded up."""
    return -(-x.size(-1) * x.element_size() // CACHE_LINE_BYTES)
