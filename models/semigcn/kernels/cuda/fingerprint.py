"""Hash the contents of a CUDA tensor, to detect that a cached graph has changed."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..fingerprint import TensorFingerprint
from .grid import TILE_NUMEL, ceil_div
from .launcher import BoundKernel

_INTEGER_DTYPE_BY_ITEMSIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@triton.jit(do_not_specialize=["numel"])
def hash_blocks_kernel(words_ptr: tl.tensor, out_ptr: tl.tensor, numel: tl.tensor, BLOCK_SIZE: tl.constexpr) -> None:
    """Write one 64-bit hash for each block of words: the sum of SplitMix64 of each word combined with its index.

    SplitMix64 is a bijection, so a change to any one word changes the sum.
    """
    index = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    state = tl.load(words_ptr + index, index < numel, 0).to(tl.int64) + index * -7046029254386353131
    state = (state ^ ((state >> 30) & 0x3FFFFFFFF)) * -4658895280553007687
    state = (state ^ ((state >> 27) & 0x1FFFFFFFFF)) * -7723592293110705685
    tl.store(out_ptr + tl.program_id(0), tl.sum(state ^ ((state >> 31) & 0x1FFFFFFFF)))


_bound_hash_blocks_kernel = BoundKernel(hash_blocks_kernel, BLOCK_SIZE=TILE_NUMEL)


def compute_fingerprint(tensor: Tensor) -> object:
    """Hash each block of ``TILE_NUMEL`` elements of ``tensor``. The hashes stay on the device."""
    words = tensor
    if tensor.numel():
        words = tensor.detach().contiguous().view(-1).view(_INTEGER_DTYPE_BY_ITEMSIZE[tensor.element_size()])
    num_blocks = ceil_div(words.numel(), TILE_NUMEL)
    block_hashes = torch.empty(num_blocks, dtype=torch.int64, device=tensor.device)
    _bound_hash_blocks_kernel.launch((num_blocks,), words, block_hashes, words.numel())
    return TensorFingerprint(block_hashes, tensor)
