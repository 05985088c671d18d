"""Sum the rows of a matrix: the gradient of a bias, and the partial results of a split reduction."""

import numpy as np
from numba.extending import register_jitable
from torch import Tensor

from .. import reference
from .comparisons import is_less_or_equal
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import CACHE_LINE_BYTES, to_array
from .parallel import parallel_for
from .simd import DEFAULT_LANES, load, prefetch, store, zero_where, zeros

# The rows that stay in the cache while a sum visits all their channels.
BLOCK_ROWS = 32
# Each chunk of rows has its own partial sum, so that no sum depends on the number of threads.
CHUNK_ROWS = 512
# The kernel divides only rows among threads, so torch is faster for a matrix of few rows that is larger than this.
MAX_SERIAL_NUMEL = 2**17


@register_jitable
def mask_and_sum_rows(grad: np.ndarray, relu_out: np.ndarray, out: np.ndarray, total: np.ndarray) -> None:
    """Write ``grad`` to ``out`` with zeros where ``relu_out`` is not positive, and write the sum of those rows.

    If ``relu_out`` is empty, the sum is that of ``grad``, and ``out`` is not written.
    """
    num_rows, num_channels = grad.shape
    zero = zeros(grad, DEFAULT_LANES)
    for block_start in range(0, num_rows, BLOCK_ROWS):
        for channel in range(0, num_channels, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, num_channels - channel)
            block_sum = zero
            for row in range(block_start, min(block_start + BLOCK_ROWS, num_rows)):
                offset = row * num_channels + channel
                prefetch(grad, offset + BLOCK_ROWS * num_channels, DEFAULT_LANES)
                tile = load(grad, offset, num_active, DEFAULT_LANES)
                if len(relu_out):
                    tile = zero_where(is_less_or_equal(load(relu_out, offset, num_active, DEFAULT_LANES), zero), tile)
                    store(out, offset, num_active, tile)
                block_sum = block_sum + tile
            previous_sum = load(total, channel, num_active, DEFAULT_LANES) if block_start else zero
            store(total, channel, num_active, previous_sum + block_sum)


@jit_kernel()
def sum_chunks_kernel(x: np.ndarray, out: np.ndarray, task_index: int, num_tasks: int) -> None:
    """Write the sum of each of the task's chunks of the matrix ``x`` to its row of ``out``."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    for chunk in range(len(out) * task_index // num_tasks, len(out) * (task_index + 1) // num_tasks):
        mask_and_sum_rows(x[chunk * CHUNK_ROWS : (chunk + 1) * CHUNK_ROWS], x[:0], out, out[chunk])


def sum_rows(x: Tensor) -> Tensor:
    """Return ``x.sum(-2)``."""
    if x.ndim != 2 or x.element_size() < 4 or not x.is_contiguous():
        return reference.sum_rows(x)
    array = to_array(x)
    if array.size == 0 or (len(array) <= CHUNK_ROWS and array.size > MAX_SERIAL_NUMEL):
        return reference.sum_rows(x)
    num_channels = array.shape[1]
    while len(array) > CHUNK_ROWS:
        partial_sums = x.new_empty(-(-len(array) // CHUNK_ROWS), num_channels).numpy()
        parallel_for(sum_chunks_kernel, 2 * array.nbytes // CACHE_LINE_BYTES, array, partial_sums)
        array = partial_sums
    out = x.new_empty(num_channels)
    parallel_for(sum_chunks_kernel, 0, array, out.numpy()[None])
    return out
