"""Counter-based dropout inside Triton kernels. The masks equal those of the other backends."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..._compat.triton_internals import jit_device_function
from .. import dropout as dropout_hash
from ..dropout import Dropout, DropoutTarget

# A Triton kernel can read only globals that are `tl.constexpr`.
DROP_VALUES = tl.constexpr(int(DropoutTarget.VALUES))
DROP_INPUT = tl.constexpr(int(DropoutTarget.INPUT))
DROP_OUTPUT = tl.constexpr(int(DropoutTarget.OUTPUT))

hash_int32 = jit_device_function(dropout_hash.hash_int32)
derive_key = jit_device_function(dropout_hash.derive_key, hash_int32=hash_int32)


class DropoutArguments(NamedTuple):
    """The kernel arguments of a :class:`Dropout`. None is a ``tl.constexpr``, so another rate compiles nothing."""

    seeds: Tensor | None
    steps: Tensor | None
    layer: int
    threshold: int
    scale: float


_NO_DROPOUT = DropoutArguments(seeds=None, steps=None, layer=0, threshold=0, scale=1.0)


def get_dropout_arguments(dropout: Dropout | None) -> DropoutArguments:
    """Convert ``dropout`` to kernel arguments. Without dropout, the tensors are ``None``."""
    if dropout is None:
        return _NO_DROPOUT
    threshold = min(dropout.threshold, 2**31 - 1)  # so that it is an int32 also for p = 1
    seeds = dropout.seeds.contiguous()
    steps = dropout.steps.contiguous()
    return DropoutArguments(seeds, steps, dropout.layer, threshold, float(dropout.scale))


@triton.jit
def apply_dropout(
    values: tl.tensor, counters: tl.tensor, key1: tl.tensor, key2: tl.tensor, threshold: tl.tensor, scale: tl.tensor
) -> tl.tensor:
    """Zero the ``values`` whose counter hashes to less than ``threshold``, and multiply the others by ``scale``."""
    return tl.where(hash_int32(counters, key1, key2) < threshold, 0.0, values * scale)
