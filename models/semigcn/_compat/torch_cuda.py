"""Private functions of torch's CUDA caching allocator. They exist only in CUDA builds of torch."""

import torch

# The result of `torch.cuda.graph_pool_handle`.
type MemoryPoolHandle = torch.cuda._POOL_HANDLE


def release_memory_pool(device_index: int, pool: MemoryPoolHandle) -> None:
    """Stop routing allocations to a CUDA graph's private memory pool, and drop the graph's reference to the pool.

    Raises:
        RuntimeError: If torch has already ended the allocation to ``pool``. Nothing is released then.
    """
    torch._C._cuda_endAllocateToPool(device_index, pool)
    torch._C._cuda_releasePool(device_index, pool)
