"""Copy a dense operand so that a gathered row occupies the fewest cache lines.

The time of an SpMM is proportional to the cache lines that it gathers. A row of 25 floats spans 2.5 of them on average,
and 2 once it is padded to 32. Its vector loads then also stop crossing cache lines.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from torch import Tensor

from .buffer_pool import allocate_tensor
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import CACHE_LINE_BYTES
from .parallel import parallel_for
from .row_tile import RowTiling, choose_row_tiling, load_tile, store_tile, zero_tile

# The copy takes as long as gathering this many times its cache lines, because the cores then exchange the new lines.
COPY_COST = 12
MIN_PADDED_BYTES = 2**18  # a smaller operand stays in each core's own cache


@cache
def _compute_saved_fraction(num_channels: int, itemsize: int) -> float:
    """Return the cache lines that padding saves in each gathered row, as a fraction of those in a padded row."""
    row_bytes = num_channels * itemsize
    if row_bytes < CACHE_LINE_BYTES or not choose_row_tiling(num_channels, itemsize).has_single_tile:
        return 0.0  # narrower rows are bound by arithmetic, and wider ones lose few lines
    mean_lines = 1 + (row_bytes - math.gcd(row_bytes, CACHE_LINE_BYTES)) / CACHE_LINE_BYTES
    return mean_lines / math.ceil(row_bytes / CACHE_LINE_BYTES) - 1


def choose_padded_width(x: np.ndarray, nnz: int) -> int:
    """Return the width to pad ``x`` to before ``nnz`` of its rows are gathered in each run; 0 for no padding."""
    _, num_rows, num_channels = x.shape
    itemsize = x.itemsize
    if num_rows * num_channels * itemsize < MIN_PADDED_BYTES:
        return 0
    if nnz * _compute_saved_fraction(num_channels, itemsize) <= COPY_COST * num_rows:
        return 0
    return num_channels + -num_channels % (CACHE_LINE_BYTES // itemsize)


@cache
def build_pad_rows_kernel(tiling: RowTiling) -> Callable[..., None]:
    """Build a kernel that copies each row of ``x``, which is one tile, to the start of a row of ``out``."""
    num_lanes, num_vectors, _, _ = tiling

    @jit_kernel(num_lanes, num_vectors)
    def pad_rows_kernel(x: np.ndarray, out: np.ndarray, task_index: int, num_tasks: int) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_runs, num_rows, num_channels = x.shape
        total_rows = num_runs * num_rows
        zero = zero_tile(x, num_lanes, num_vectors)
        for row in range(total_rows * task_index // num_tasks, total_rows * (task_index + 1) // num_tasks):
            store_tile(out, row * out.shape[2], num_channels, load_tile(x, row * num_channels, num_channels, zero))

    return pad_rows_kernel


def pad_rows(x: np.ndarray, padded_width: int, like: Tensor) -> np.ndarray:
    """Copy ``x``, shape ``[num_runs, num_rows, num_channels]``, to wider rows. The padding is not initialized."""
    num_runs, num_rows, num_channels = x.shape
    out = allocate_tensor(like, num_runs, num_rows, padded_width).numpy()
    kernel = build_pad_rows_kernel(choose_row_tiling(num_channels, x.itemsize))
    parallel_for(kernel, 4 * out.nbytes // CACHE_LINE_BYTES, x, out)
    return out
