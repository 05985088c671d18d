from functools import partial

import pytest
import torch

from semigcn.kernels import get_backend, streams
from semigcn.nn import attention_call


@pytest.fixture
def kernel_calls(monkeypatch):
    """A list that gains an entry for each SpMM or attention call on the device's default backend."""
    backend = get_backend(torch.empty(0))
    calls = []

    def record_call(kernel, *args, **kwargs):
        calls.append(1)
        return kernel(*args, **kwargs)

    def record_call_with_matrix(kernel, matrix, *args):
        return kernel(matrix, *args) if matrix is None else record_call(kernel, matrix, *args)

    for name in ("spmm", "attention"):
        monkeypatch.setattr(backend, name, partial(record_call, getattr(backend, name)))
    stages = backend.attention_stages
    monkeypatch.setattr(stages, "edge_softmax", partial(record_call, stages.edge_softmax))
    monkeypatch.setattr(attention_call, "attend_vectors", partial(record_call, attention_call.attend_vectors))
    if (kernels := backend.edge_list_kernels) is not None:
        for name in ("scatter_messages", "small_attention"):
            monkeypatch.setattr(kernels, name, partial(record_call, getattr(kernels, name)))
        for name in ("small_conv", "small_conv_backward"):
            monkeypatch.setattr(kernels, name, partial(record_call_with_matrix, getattr(kernels, name)))
    return calls


@pytest.fixture
def stream_events(monkeypatch):
    """Treat every tensor as a CUDA tensor, and return a list that receives each operation on a ``HostFlag``."""
    events = []
    cuda_host_flag = streams.HostFlag

    class RecordingHostFlag:
        def __init__(self, flag):
            events.append("copy flag")
            self.flag = cuda_host_flag(flag) if flag.is_cuda else flag.numpy()

        def wait_for_value(self):
            events.append("wait for flag")
            return self.flag.wait_for_value() if isinstance(self.flag, cuda_host_flag) else bool(self.flag)

        def wait_for_stream(self):
            events.append("wait for stream")
            if isinstance(self.flag, cuda_host_flag):
                self.flag.wait_for_stream()

    monkeypatch.setattr(streams, "HostFlag", RecordingHostFlag)
    monkeypatch.setattr(streams, "is_async", torch.is_tensor)
    return events
