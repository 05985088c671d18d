"""Counter-based dropout: a mask is a hash of (seed, step, layer, node, channel), and is never stored.

A mask does not depend on the backend, the other runs, the subgraph that is computed, or on whether the features are
sparse. The hash uses only int32 operators that wrap on overflow, so the same source runs on torch tensors, on Numba's
SIMD vectors and in Triton. For that reason its constants are literals: Triton compiles it without this module's
globals.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Dropout(NamedTuple):
    """The probability and the random number generator state of one dropout call, for several runs.

    Attributes:
        p: The probability that an element is zeroed.
        seeds: The int32 seed of each run, shape ``[num_runs]``.
        steps: The int32 training step of each run, shape ``[num_runs]``.
        layer: An index that distinguishes the dropout calls of one step.
    """

    p: float
    seeds: Tensor
    steps: Tensor
    layer: int = 0

    @property
    def threshold(self) -> int:
        """An element is zeroed if its int32 hash is less than this value."""
        return int(self.p * 2**32) - 2**31

    @property
    def scale(self) -> float:
        """The factor ``1 / (1 - p)`` for the elements that are not zeroed."""
        return 1 / (1 - self.p) if self.p < 1 else 0.0


class DropoutTarget(IntEnum):
    """The tensor in ``out = A @ x`` that dropout applies to. The kernels use 0 for no dropout."""

    VALUES = 1  # the values of A
    INPUT = 2  # x
    OUTPUT = 3  # out


class DropoutMask(NamedTuple):
    """An implicit dropout mask for one tensor of an SpMM.

    Attributes:
        dropout: The probability and the generator state.
        target: The tensor that is masked.
        rng_offsets: One int32 counter for each entry of ``A``, row of ``x`` or row of ``out``, according to ``target``.
    """

    dropout: Dropout
    target: DropoutTarget
    rng_offsets: Tensor


def compute_rng_offsets(node_ids: Tensor) -> Tensor:
    """Map node ids to random number counters. The counter of an element is its node's offset plus its channel.

    The multiplier is 2**32 / golden ratio, which distributes the offsets evenly over the range of int32.
    """
    return node_ids.int() * -1640531535


def hash_int32(x: Any, key1: Any, key2: Any) -> Any:
    """Hash int32 values elementwise with a bijection that depends on a two-word key.

    The multipliers are those of Wellons's ``triple32``. The bit masks turn arithmetic shifts into logical ones.
    """
    x = (x ^ key1) * -312814405
    x = ((x ^ ((x >> 16) & 0xFFFF)) + key2) * -1404298415
    x = (x ^ ((x >> 15) & 0x1FFFF)) * 830770091
    return x ^ ((x >> 16) & 0xFFFF)


def derive_key(seed: Any, step: Any, layer: int) -> tuple[Any, Any]:
    """Derive the two-word :func:`hash_int32` key of one dropout mask."""
    key1 = hash_int32(hash_int32(seed, 0x243F6A88, step), 0x13198A2E, layer)
    key2 = hash_int32(hash_int32(step, 0x299F31D0, seed), 0x452821E6, layer)
    return key1, key2


def materialize_mask(mask: DropoutMask, like: Tensor) -> Tensor:
    """Compute a dropout mask as a dense tensor of zeros and ``mask.dropout.scale``.

    Args:
        mask: The implicit mask.
        like: Gives the dtype, the device and, in its last dimension, ``num_channels``.

    Returns:
        Shape ``[num_runs, nnz, 1]`` if the target is ``VALUES``, and ``[num_runs, num_rows, num_channels]`` otherwise.
    """
    dropout = mask.dropout
    num_channels = 1 if mask.target is DropoutTarget.VALUES else like.size(-1)
    counters = mask.rng_offsets[:, None] + torch.arange(num_channels, dtype=torch.int32, device=like.device)
    key1, key2 = derive_key(dropout.seeds[:, None, None], dropout.steps[:, None, None], dropout.layer)
    return (hash_int32(counters, key1, key2) >= dropout.threshold).to(like.dtype) * dropout.scale
