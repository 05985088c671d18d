"""A caching allocator for the outputs of the CPU kernels.

Filling new memory from torch's allocator ran at 4 GB/s, because of page faults. NumPy's huge pages ran at 24 GB/s, but
at 1 GB/s where a hypervisor had reclaimed them. A reused block ran at 35 to 180 GB/s. Freed blocks are therefore pooled
until the pool has been idle for ``IDLE_TIMEOUT_SECONDS``.
"""

import _thread  # noqa: PLC2701 (a documented module of the standard library)
import math
import os
import threading
import time
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import psutil
import torch
from torch import Tensor

from ..replay import track_allocation

HUGE_PAGE_BYTES = 2**21
MIN_POOLED_BYTES = 2**20  # smaller tensors come from torch's allocator
MAX_POOL_BYTES = psutil.virtual_memory().total // 16
MAX_POOL_BLOCKS = 32
IDLE_TIMEOUT_SECONDS = 2.0


class BufferPool:
    """A bounded queue of free memory blocks, oldest first.

    Each operation on the deque is atomic, so threads and finalizers need no lock.
    """

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        """Start with no blocks and no idle timer. A forked child needs this, because it inherits no timer thread."""
        self._free_blocks: deque[np.ndarray] = deque(maxlen=MAX_POOL_BLOCKS)
        self._last_release_time = 0.0
        self._timer_lock = threading.Lock()  # locked while the timer thread runs

    def acquire_block(self, num_bytes: int) -> np.ndarray:
        """Return the most recently freed block of ``num_bytes``, or a new block that is aligned to a huge page."""
        with suppress(IndexError):  # another thread has emptied the queue
            for _ in range(len(self._free_blocks)):
                block = self._free_blocks.pop()
                if len(block) == num_bytes:
                    return block
                self._free_blocks.appendleft(block)
        if num_bytes > MAX_POOL_BYTES // 4:  # the system may be short of memory
            self.clear()
        memory = np.empty(num_bytes + HUGE_PAGE_BYTES, np.uint8)  # the padding is never touched, so it is not resident
        padding = -memory.ctypes.data % HUGE_PAGE_BYTES
        return memory[padding:][:num_bytes]

    def release_block(self, block: np.ndarray) -> None:
        """Return a block to the pool, evict the oldest ones beyond ``MAX_POOL_BYTES``, and start the idle timer."""
        self._free_blocks.append(block)
        self._last_release_time = time.monotonic()
        with suppress(IndexError):  # another thread has emptied the queue
            while sum(map(len, self._free_blocks.copy())) > MAX_POOL_BYTES:
                self._free_blocks.popleft()
        if self._timer_lock.acquire(blocking=False):
            # `threading.Thread` takes locks that the thread running this finalizer may already hold.
            with suppress(RuntimeError):  # the interpreter is shutting down
                _thread.start_new_thread(self._clear_when_idle, ())

    def clear(self) -> None:
        """Return every free block to the operating system."""
        self._free_blocks.clear()

    def _clear_when_idle(self) -> None:
        """Sleep until no block has been released for ``IDLE_TIMEOUT_SECONDS``, and then clear the pool."""
        while (remaining_seconds := self._last_release_time + IDLE_TIMEOUT_SECONDS - time.monotonic()) > 0:
            time.sleep(remaining_seconds)
        self._timer_lock.release()
        self.clear()


pool = BufferPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset_state)


def allocate_tensor(like: Tensor, *shape: int) -> Tensor:
    """Allocate an uninitialized CPU tensor with the dtype of ``like``.

    It is aligned to a cache line. From ``MIN_POOLED_BYTES``, it comes from the pool and is aligned to a huge page.
    """
    num_bytes = math.prod(shape) * like.element_size()
    if num_bytes < MIN_POOLED_BYTES:
        return like.new_empty(shape)
    track_allocation(num_bytes)
    padding = -num_bytes % HUGE_PAGE_BYTES
    block = pool.acquire_block(num_bytes + padding)
    buffer = block[:num_bytes]  # lives as long as the tensor's storage
    if num_bytes <= MAX_POOL_BYTES:
        finalizer = weakref.finalize(buffer, pool.release_block, block)
        finalizer.atexit = False
    return torch.frombuffer(buffer, dtype=like.dtype).view(shape).detach()
