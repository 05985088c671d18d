"""The timing helpers on a simulated clock, GPU and profiler."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.profiler import DeviceType

from semigcn_benchmarks import timing
from semigcn_benchmarks.timing import LoopLimits, Workload, measure_gpu_seconds, time_in_rounds, time_loop

CPU = torch.device("cpu")
CUDA = torch.device("cuda")


class SimulatedMachine:
    """A host clock, and a GPU that runs the queued kernels in order."""

    def __init__(self):
        self.host_time = 0.0
        self.gpu_end_time = 0.0
        self.num_synchronizations = 0

    def run_step(self, host_seconds, gpu_seconds=0):
        self.host_time += host_seconds
        self.gpu_end_time = max(self.gpu_end_time, self.host_time) + gpu_seconds

    def synchronize(self, device):
        self.host_time = max(self.host_time, self.gpu_end_time)
        self.num_synchronizations += 1


@pytest.fixture
def machine(monkeypatch):
    machine = SimulatedMachine()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: machine.host_time))
    monkeypatch.setattr(timing, "synchronize_stream", machine.synchronize)
    return machine


def test_cpu_loop_times_each_step_without_its_preparation(machine):
    durations = iter([1, 1, 10, 1])
    workload = Workload(lambda: machine.run_step(next(durations)), prepare_step=lambda: machine.run_step(100))

    actual = time_loop(workload, CPU, LoopLimits(min_steps=1, max_steps=100, max_seconds=5))

    assert actual == (3, 4, 1)


@pytest.mark.parametrize("device", [CPU, CUDA])
@pytest.mark.parametrize(
    ("limits", "expected"), [(LoopLimits(3, 100, 0), 3), (LoopLimits(3, 2, 0), 2), (LoopLimits(3, 7, 1000), 7)]
)
def test_loop_respects_its_step_limits(machine, device, limits, expected):
    assert time_loop(Workload(lambda: machine.run_step(1)), device, limits).num_steps == expected


@pytest.mark.parametrize(("host_seconds", "gpu_seconds"), [(3, 1), (0.001, 3)])
def test_gpu_loop_overlaps_host_and_gpu_and_ends_near_max_seconds(machine, host_seconds, gpu_seconds):
    machine.run_step(0, gpu_seconds=1000)  # queued before the loop, so it must not be timed
    workload = Workload(lambda: machine.run_step(host_seconds, gpu_seconds))

    actual = time_loop(workload, CUDA, LoopLimits(min_steps=1, max_steps=10**6, max_seconds=400))

    assert actual.mean_seconds == pytest.approx(3, rel=0.01)
    assert 300 <= actual.num_steps * actual.mean_seconds <= 403
    assert machine.num_synchronizations == 4


def test_a_round_discards_its_first_step_unless_that_is_too_slow_to_repeat(machine):
    fast_durations = iter([5, 1])
    slow_durations = iter([50])
    workloads = {
        "fast": Workload(lambda: machine.run_step(next(fast_durations))),
        "slow": Workload(lambda: machine.run_step(next(slow_durations))),
    }

    assert time_in_rounds(workloads, CPU, num_rounds=1, seconds_per_round=1) == {"fast": 1, "slow": 50}


def make_event(name, microseconds, device_type=DeviceType.CUDA, is_user_annotation=False):
    time_range = SimpleNamespace(elapsed_us=lambda: microseconds)
    return SimpleNamespace(
        name=name, time_range=time_range, device_type=device_type, is_user_annotation=is_user_annotation
    )


PADDING_EVENT = make_event("void at::native::vectorized_elementwise_kernel<4, logical_xor_kernel_cuda>", 2)
STEP_EVENTS = [
    make_event("cudaLaunchKernel", 500, device_type=DeviceType.CPU),
    make_event("Optimizer.step#Adam.step", 700, is_user_annotation=True),
    make_event("spmm_kernel", 30),
    make_event("Memcpy DtoH (Device -> Pinned)", 10),
]


@pytest.mark.parametrize(
    ("events", "expected"),
    [([PADDING_EVENT, *STEP_EVENTS], 20e-6), (STEP_EVENTS, None), ([PADDING_EVENT], None), ([], None)],
    ids=["complete", "padding lost", "steps lost", "no CUPTI"],
)
def test_gpu_time_sums_the_device_events_of_a_complete_profile(monkeypatch, events, expected):
    monkeypatch.setattr(timing, "profile", lambda activities: nullcontext(SimpleNamespace(events=lambda: events)))

    assert measure_gpu_seconds(Workload(lambda: None), CPU, num_steps=2) == expected
