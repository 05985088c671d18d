"""All that the layers need to know about CUDA streams. Call it as ``streams.name``, so that a test can replace it."""

import torch
from torch import Tensor


def is_async(value: object) -> bool:
    """Return whether ``value`` is a tensor whose kernels are queued, so that launches and synchronizations are slow."""
    return getattr(value, "is_cuda", False)


def is_capturing(tensor: Tensor) -> bool:
    """Return whether kernels on ``tensor`` are being captured in a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class HostFlag:
    """A boolean on the device, which is copied to pinned memory in stream order without blocking the host."""

    def __init__(self, flag: Tensor) -> None:
        self._stream = torch.cuda.current_stream(flag.device)
        self._host_copy = flag.to("cpu", non_blocking=True)
        self._event = self._stream.record_event()

    def wait_for_value(self) -> bool:
        """Wait for the copy, but not for the kernels that were queued after it, and return the flag."""
        self._event.synchronize()
        return bool(self._host_copy)

    def wait_for_stream(self) -> None:
        """Wait for all kernels on the stream that computed the flag."""
        self._stream.synchronize()
