"""The wall time and the GPU time of a step that is repeated in a loop."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from semigcn.utils.devices import synchronize_stream

CPU = torch.device("cpu")
MAX_STEPS_PER_ROUND = 500
SLOW_STEP_FACTOR = 20  # a step that takes this multiple of a round's duration is too slow to repeat
NUM_PROFILER_WARMUP_STEPS = 2
NUM_PROFILED_STEPS = 10
# CUPTI can lose the first kernels of a profile, up to one for each earlier profile in the process (pytorch#192021).
# Each profile therefore starts with padding kernels, of an operator that no workload uses.
NUM_PADDING_KERNELS = 200
PADDING_KERNEL_NAME = "logical_xor"


class Workload(NamedTuple):
    """The code to time.

    Attributes:
        run_step: Runs one step. On a GPU it does not have to wait for its kernels.
        prepare_step: Called before each step. It is not timed on the CPU, but is on a GPU, where the steps overlap.
    """

    run_step: Callable[[], object]
    prepare_step: Callable[[], None] = lambda: None

    def run_steps(self, num_steps: int) -> None:
        """Prepare and run ``num_steps`` steps, without synchronizing."""
        for _ in range(num_steps):
            self.prepare_step()
            self.run_step()


class LoopLimits(NamedTuple):
    """A loop ends after ``max_steps`` steps, or after ``max_seconds`` once it has run ``min_steps`` steps."""

    min_steps: int
    max_steps: int
    max_seconds: float


class LoopTiming(NamedTuple):
    """The wall time per step. On a GPU, single steps are not timed, so ``median_seconds`` equals ``mean_seconds``."""

    num_steps: int
    mean_seconds: float
    median_seconds: float


def time_loop(workload: Workload, device: torch.device, limits: LoopLimits) -> LoopTiming:
    """Measure the wall time per step of a loop. A GPU is synchronized only before and after the loop."""
    if device.type == "cpu":
        return _time_each_step(workload, limits)
    # The host runs ahead of the GPU, so its clock cannot end the loop. A short loop sets the length of the timed one.
    timing = _time_queued_steps(workload, device, min(limits.min_steps, limits.max_steps))
    num_steps = min(limits.max_steps, math.ceil(limits.max_seconds / timing.mean_seconds))
    return _time_queued_steps(workload, device, num_steps) if num_steps > timing.num_steps else timing


def time_call(function: Callable[[], object], device: torch.device = CPU) -> float:
    """Return the wall time of one call, including the kernels that it queues on ``device``."""
    return time_loop(Workload(function), device, LoopLimits(min_steps=1, max_steps=1, max_seconds=0)).mean_seconds


def _time_each_step(workload: Workload, limits: LoopLimits) -> LoopTiming:
    samples: list[float] = []
    total_seconds = 0.0
    while len(samples) < limits.max_steps and (len(samples) < limits.min_steps or total_seconds < limits.max_seconds):
        workload.prepare_step()
        start = time.perf_counter()
        workload.run_step()
        samples.append(time.perf_counter() - start)
        total_seconds += samples[-1]
    return LoopTiming(len(samples), total_seconds / len(samples), statistics.median(samples))


def _time_queued_steps(workload: Workload, device: torch.device, num_steps: int) -> LoopTiming:
    synchronize_stream(device)
    start = time.perf_counter()
    workload.run_steps(num_steps)
    synchronize_stream(device)
    mean_seconds = (time.perf_counter() - start) / num_steps
    return LoopTiming(num_steps, mean_seconds, mean_seconds)


def _time_round(workload: Workload, device: torch.device, seconds_per_round: float) -> float:
    """Repeat the step for about ``seconds_per_round`` and return the median seconds per step.

    The first step after another workload's incurs page faults, so it is discarded unless it is too slow to repeat.
    """
    workload.prepare_step()
    first_step_seconds = time_call(workload.run_step, device)
    if first_step_seconds >= SLOW_STEP_FACTOR * seconds_per_round:
        return first_step_seconds
    limits = LoopLimits(min_steps=1, max_steps=MAX_STEPS_PER_ROUND, max_seconds=seconds_per_round)
    return time_loop(workload, device, limits).median_seconds


def time_in_rounds(
    workloads: Mapping[str, Workload], device: torch.device, num_rounds: int, seconds_per_round: float
) -> dict[str, float]:
    """Time the warmed-up ``workloads`` in alternating rounds, and return the seconds per step of each median round."""
    round_seconds: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(num_rounds):
        for name, workload in workloads.items():
            round_seconds[name].append(_time_round(workload, device, seconds_per_round))
    return {name: statistics.median(samples) for name, samples in round_seconds.items()}


def measure_gpu_seconds(
    workload: Workload,
    device: torch.device,
    num_steps: int = NUM_PROFILED_STEPS,
    num_warmup_steps: int = NUM_PROFILER_WARMUP_STEPS,
) -> float | None:
    """Return the summed duration of a step's kernels, copies and memsets, or None if the profile is incomplete.

    CUPTI stays attached after profiling and slows every later launch, so a process must measure wall times first.
    """
    workload.run_steps(num_warmup_steps)
    padding = torch.zeros(1, dtype=torch.bool, device=device)
    synchronize_stream(device)
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(NUM_PADDING_KERNELS):
            padding.logical_xor(padding)
        workload.run_steps(num_steps)
        synchronize_stream(device)

    # A user annotation, such as that of an optimizer step, spans kernels that are also listed on their own.
    events = [
        event for event in profiler.events() if event.device_type == DeviceType.CUDA and not event.is_user_annotation
    ]
    step_events = [event for event in events if PADDING_KERNEL_NAME not in event.name]
    if len(step_events) in (0, len(events)):  # the step's kernels, or all the padding kernels, were lost
        return None
    return sum(event.time_range.elapsed_us() for event in step_events) / 1e6 / num_steps
