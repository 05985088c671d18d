"""The peak memory usage of a function call in this process."""

import ctypes
import gc
import platform
import threading
from collections.abc import Callable

import psutil
import torch

from semigcn.kernels import clear_buffer_pool

POLL_INTERVAL_SECONDS = 0.0005


def _release_free_heap_memory() -> None:
    """Return the memory that glibc has kept to the system. A call could otherwise reuse it without raising the RSS."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def measure_peak_memory(function: Callable[[], object], device: torch.device) -> int:
    """Call ``function`` and return the peak increase in bytes: of process RSS on the CPU, of tensors on a GPU."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        initial_bytes = torch.cuda.memory_allocated(device)
        function()
        return torch.cuda.max_memory_allocated(device) - initial_bytes

    clear_buffer_pool()
    _release_free_heap_memory()
    process = psutil.Process()
    stop_polling = threading.Event()
    rss_samples = [process.memory_info().rss]

    def poll_rss() -> None:
        while not stop_polling.wait(POLL_INTERVAL_SECONDS):
            rss_samples.append(process.memory_info().rss)

    polling_thread = threading.Thread(target=poll_rss)
    polling_thread.start()
    try:
        function()
    finally:
        stop_polling.set()
        polling_thread.join()
    return max(rss_samples) - rss_samples[0]
