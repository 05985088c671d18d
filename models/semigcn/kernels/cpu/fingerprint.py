"""Hash the contents of a CPU tensor, to detect that a cached graph has changed."""

import numpy as np
import torch
import xxhash
from numba import uint64
from torch import Tensor

from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import CACHE_LINE_BYTES
from .parallel import parallel_for

# From this size on, the blocks of a tensor are first compressed in parallel.
MIN_PARALLEL_BYTES = 2**22
WORDS_PER_BLOCK = 512

_KEYS = np.random.default_rng().integers(2**64, size=(2, WORDS_PER_BLOCK), dtype=np.uint64)


@jit_kernel()
def hash_blocks_kernel(
    blocks: np.ndarray, keys: np.ndarray, digests: np.ndarray, task_index: int, num_tasks: int
) -> None:
    """Compress each row of uint64 words to two words, with the NH hash of UMAC (Black et al., 1999) under two keys.

    With random keys, each of the two sums is equal for two different rows with a probability of about 2^-32.
    """
    if task_index < 0:
        return run_parallel_region(-task_index)
    low_bits = uint64(2**32 - 1)
    for block in range(len(blocks) * task_index // num_tasks, len(blocks) * (task_index + 1) // num_tasks):
        first_sum = uint64(0)
        second_sum = uint64(0)
        for index in range(blocks.shape[1]):
            first = blocks[block, index] + keys[0, index]
            second = blocks[block, index] + keys[1, index]
            first_sum += (first & low_bits) * (first >> uint64(32))
            second_sum += (second & low_bits) * (second >> uint64(32))
        digests[block, 0] = first_sum
        digests[block, 1] = second_sum


def compute_fingerprint(tensor: Tensor) -> object:
    """Return the memory order and a hash of the elements of ``tensor``, which is valid within this process.

    Hashing reads half as much memory as a comparison with a copy, and stores no copy.
    """
    if tensor.dtype is torch.bfloat16:  # NumPy has no such dtype
        tensor = tensor.view(torch.int16)
    array = tensor.numpy(force=True)
    is_column_major = array.flags.fnc
    flat_array = array.ravel("A")
    if flat_array.nbytes < MIN_PARALLEL_BYTES:
        return is_column_major, xxhash.xxh3_128_digest(flat_array.data)

    # The bytes before the first aligned word, and those after the last whole block, are hashed directly.
    buffer = flat_array.view(np.uint8)
    word_bytes = _KEYS.itemsize
    start = -buffer.ctypes.data % word_bytes
    num_blocks = (len(buffer) - start) // (WORDS_PER_BLOCK * word_bytes)
    end = start + num_blocks * WORDS_PER_BLOCK * word_bytes
    blocks = buffer[start:end].view(np.uint64).reshape(num_blocks, WORDS_PER_BLOCK)
    digests = np.empty((num_blocks, 2), np.uint64)
    parallel_for(hash_blocks_kernel, 2 * len(buffer) // CACHE_LINE_BYTES, blocks, _KEYS, digests)
    return is_column_major, [xxhash.xxh3_128_digest(part.data) for part in (buffer[:start], digests, buffer[end:])]
