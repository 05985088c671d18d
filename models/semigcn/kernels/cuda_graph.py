"""Capture CUDA graphs: one at a time in a process, and without leaving state behind if a capture fails."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from .._compat.torch_cuda import MemoryPoolHandle, release_memory_pool
from ..errors import warn

# Also held during the warm-up, whose kernels would otherwise be captured by another thread's graph.
_capture_lock = threading.Lock()


class CapturedGraph(NamedTuple):
    """A CUDA graph, and the tensor that each replay overwrites."""

    graph: torch.cuda.CUDAGraph
    output: Tensor


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return the device's one side stream. cuBLAS allocates a workspace for each stream that it runs on."""
    return torch.cuda.Stream(device_index)


@contextmanager
def use_capture_stream(device: torch.device) -> Iterator[None]:
    """Run a warm-up and :func:`capture_graph` on the side stream, in order with the work on the current stream."""
    with _capture_lock, torch.cuda.device(device):
        main_stream = torch.cuda.current_stream()
        side_stream = _get_capture_stream(torch.cuda.current_device())
        side_stream.wait_stream(main_stream)
        try:
            with torch.cuda.stream(side_stream):
                yield
        finally:
            main_stream.wait_stream(side_stream)


def capture_graph(function: Callable[[], Tensor]) -> CapturedGraph | None:
    """Capture the kernels of ``function`` without running them. Call it inside :func:`use_capture_stream`.

    Returns:
        The graph, or ``None`` with a warning if the capture failed. ``function`` can then be called eagerly.
    """
    pool = torch.cuda.graph_pool_handle()
    try:
        return _capture_on_current_stream(function, pool)
    except Exception as error:  # an error that is unrelated to the capture is raised again by the eager call
        reason = str(error).partition("\n")[0]
    _reset_capture_state(pool)  # before the warning, which a filter can turn into an exception
    warn(f"CUDA graph capture failed, so training continues eagerly: {reason}")
    return None


def _capture_on_current_stream(function: Callable[[], Tensor], pool: MemoryPoolHandle | None = None) -> CapturedGraph:
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.current_stream()
    with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
        output = function()
    return CapturedGraph(graph, output)


def _reset_capture_state(pool: MemoryPoolHandle) -> None:
    """Reset the allocator and the random number generator, which torch skips when CUDA rejects a capture."""
    device_index = torch.cuda.current_device()
    with suppress(RuntimeError):  # raised if torch has already ended the allocation to `pool`
        release_memory_pool(device_index, pool)
    # The random number generator refuses eager calls until a capture has completed.
    with suppress(RuntimeError):
        _capture_on_current_stream(lambda: torch.zeros(1, device=torch.cuda.current_stream().device))
