import sys
import time

import pytest
import torch

from semigcn.kernels import clear_buffer_pool
from semigcn.kernels.cpu import buffer_pool


def allocate_matrix(num_rows=1000):
    """Allocate a float32 matrix that takes a block of two huge pages."""
    return buffer_pool.allocate_tensor(torch.empty(0, device="cpu"), num_rows, 1000)


@pytest.fixture
def pool(monkeypatch):
    empty_pool = buffer_pool.BufferPool()
    monkeypatch.setattr(buffer_pool, "pool", empty_pool)
    return empty_pool


def test_block_is_reused_only_after_its_last_view_is_freed():
    tensor = allocate_matrix().fill_(1)
    address = tensor.data_ptr()
    views = [tensor[3:].T, tensor.numpy()]
    del tensor
    while views:
        new_tensor = allocate_matrix().fill_(2)
        assert new_tensor.data_ptr() != address
        assert (views.pop() == 1).all()
    assert allocate_matrix(num_rows=999).data_ptr() == address


def test_pool_is_bounded_and_cleared_after_the_idle_timeout(pool, monkeypatch):
    monkeypatch.setattr(buffer_pool, "IDLE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(buffer_pool, "MAX_POOL_BYTES", 5 * buffer_pool.HUGE_PAGE_BYTES)
    tensors = [allocate_matrix() for _ in range(4)]
    tensors.clear()
    assert len(pool._free_blocks) <= 2

    deadline = time.monotonic() + 30
    while pool._free_blocks and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not pool._free_blocks


def test_clear_buffer_pool_frees_the_unused_blocks_only(pool):
    live_tensor = allocate_matrix().fill_(1)
    allocate_matrix()
    assert len(pool._free_blocks) == 1
    clear_buffer_pool()
    assert len(pool._free_blocks) == 0
    assert (live_tensor == 1).all()


def test_clear_buffer_pool_does_not_import_the_cpu_backend(monkeypatch):
    # Importing a module whose entry is None raises ImportError.
    monkeypatch.setitem(sys.modules, "semigcn.kernels.cpu", None)
    monkeypatch.delitem(sys.modules, buffer_pool.__name__)
    clear_buffer_pool()
    assert buffer_pool.__name__ not in sys.modules
