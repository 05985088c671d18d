"""Valid seeds, and seeded random initialization that leaves the caller's generator state unchanged."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import torch

from ..errors import InputError, format_argument

# The largest seed that every generator in use accepts.
MAX_SEED = 2**63 - 1

_generator_lock = threading.Lock()


def check_seed(seed: object, max_seed: int = MAX_SEED) -> None:
    """Raise ``InputError`` unless ``seed`` is an integer from 0 to ``max_seed``."""
    if not (isinstance(seed, Integral) and 0 <= int(seed) <= max_seed):
        raise InputError(f"{format_argument('seed', seed)} is out of range; use an integer from 0 to {max_seed}")


@contextmanager
def fork_rng(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator within the ``with`` block, and restore its state afterward.

    The generator is global, so only one thread at a time enters the block.
    """
    with _generator_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
