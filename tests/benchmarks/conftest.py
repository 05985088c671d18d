from types import SimpleNamespace

import pytest
from torch.profiler import DeviceType, ProfilerActivity

from semigcn_benchmarks import gpu_suite, timing


@pytest.fixture
def profile_cpu_operators(monkeypatch):
    """Make ``measure_gpu_seconds`` run the real profiler, with CPU operators in place of CUDA kernels."""
    monkeypatch.setattr(timing, "ProfilerActivity", SimpleNamespace(CUDA=ProfilerActivity.CPU))
    monkeypatch.setattr(timing, "DeviceType", SimpleNamespace(CUDA=DeviceType.CPU))
    monkeypatch.setattr(timing, "NUM_PADDING_KERNELS", 1)


@pytest.fixture
def tiny_gpu_suite(monkeypatch):
    """Shrink the graph ``small`` to 1,000 edges, so that ``--most-entries 1000`` selects only that graph."""
    monkeypatch.delenv("SEMIGCN_GRAPHS", raising=False)
    monkeypatch.setitem(gpu_suite.GRAPHS, "small", gpu_suite.RandomGraph(1000, power_law=True, num_nodes=200))
