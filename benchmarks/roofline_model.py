"""A roofline model of the CPU: its measured peak throughput, and the resulting lower bound on a workload's time."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from semigcn.kernels import cpu
from semigcn.kernels.backend import AdamState, Csr
from semigcn.kernels.cpu.buffer_pool import allocate_tensor
from semigcn.kernels.cpu.compiler import jit_kernel
from semigcn.kernels.cpu.parallel import TASKS_PER_THREAD, parallel_for_python
from semigcn.kernels.cpu.simd import load, reduce_sum, zeros

from .timing import time_call

CORE_CACHE_BYTES = 2**18  # an array of this size stays in one core's private cache
SHARED_CACHE_BYTES = 2**25  # operands beyond this size are assumed to come from main memory
UNCACHED_BYTES = 2**29  # an array of this size exceeds every cache
FLOAT32_BYTES = 4
LANES = 64  # float32 elements per vector in the microbenchmark kernels
NUM_FMA_ACCUMULATORS = 3
_UNLIMITED_WORK = 2**40  # makes parallel_for_python create its maximum number of tasks


@jit_kernel()
def _sum_array_kernel(array: np.ndarray, num_repeats: int) -> float:
    """Sum ``array`` repeatedly with two vector accumulators, to measure read bandwidth."""
    sum1 = zeros(array, LANES)
    sum2 = zeros(array, LANES)
    for _ in range(num_repeats):
        for offset in range(0, len(array), 2 * LANES):
            sum1 = sum1 + load(array, offset, LANES, LANES)
            sum2 = sum2 + load(array, offset + LANES, LANES, LANES)
    return reduce_sum(sum1 + sum2)


@jit_kernel()
def _multiply_add_kernel(array: np.ndarray, num_repeats: int) -> float:
    """Run independent multiply-add chains on vector registers, to measure peak FLOP/s."""
    accumulator1 = load(array, 0, LANES, LANES)
    accumulator2 = load(array, LANES, LANES, LANES)
    accumulator3 = load(array, 2 * LANES, LANES, LANES)
    factor = array[3 * LANES]
    for _ in range(num_repeats):
        accumulator1 = accumulator1 + factor * accumulator1
        accumulator2 = accumulator2 + factor * accumulator2
        accumulator3 = accumulator3 + factor * accumulator3
    return reduce_sum(accumulator1 + accumulator2 + accumulator3)


def measure_min_seconds(function: Callable[[], object], num_repeats: int = 7) -> float:
    """Return the shortest time of ``num_repeats`` calls of ``function``, after one warm-up call."""
    function()
    return min(time_call(function) for _ in range(num_repeats))


class KernelCost(NamedTuple):
    """The work of one kernel launch.

    Attributes:
        flops: The number of floating-point operations.
        traffic_bytes: The bytes read and written, counting repeated accesses.
        operand_bytes: The total size of the inputs and outputs.
    """

    flops: int
    traffic_bytes: int
    operand_bytes: int


class Roofline(NamedTuple):
    """The peak throughput of all threads together."""

    memory_bytes_per_second: float
    cache_bytes_per_second: float
    flops_per_second: float

    def compute_min_seconds(self, cost: KernelCost) -> float:
        """Return the lower bound on a kernel's time: the longest of its compute, cache and main memory times."""
        return max(
            cost.flops / self.flops_per_second,
            cost.traffic_bytes / self.cache_bytes_per_second,
            max(0, cost.operand_bytes - SHARED_CACHE_BYTES) / self.memory_bytes_per_second,
        )


def _measure_repeats_per_second(
    kernel: Callable[[np.ndarray, int], float], array_bytes: int, num_repeats: int
) -> float:
    """Run a microbenchmark kernel on all threads, with one array per thread, and return its total rate of repeats."""
    num_threads = torch.get_num_threads()
    numel = array_bytes // FLOAT32_BYTES
    arrays = [allocate_tensor(torch.zeros(()), numel).zero_().numpy() for _ in range(num_threads)]

    def run_task(task_index: int, num_tasks: int) -> None:
        kernel(arrays[task_index * num_threads // num_tasks], num_repeats)

    seconds = measure_min_seconds(partial(parallel_for_python, run_task, _UNLIMITED_WORK))
    return TASKS_PER_THREAD * num_threads * num_repeats / seconds


def measure_roofline() -> Roofline:
    """Measure the read bandwidth of main memory and of the cores' private caches, and the peak FLOP/s."""
    memory_rate = _measure_repeats_per_second(_sum_array_kernel, UNCACHED_BYTES, num_repeats=1)
    cache_rate = _measure_repeats_per_second(_sum_array_kernel, CORE_CACHE_BYTES, num_repeats=2000)
    multiply_add_rate = _measure_repeats_per_second(_multiply_add_kernel, array_bytes=1024, num_repeats=2 * 10**6)
    return Roofline(
        memory_bytes_per_second=memory_rate * UNCACHED_BYTES,
        cache_bytes_per_second=cache_rate * CORE_CACHE_BYTES,
        flops_per_second=multiply_add_rate * 2 * NUM_FMA_ACCUMULATORS * LANES,
    )


# Each estimator takes the kernel's output, followed by the kernel's own arguments.


def _estimate_spmm_cost(out: Tensor, csr: Csr, values: Tensor, x: Tensor, *_: object, **__: object) -> KernelCost:
    num_gathered_elements = len(values) * out.numel() // max(1, out.size(-2))
    matrix_bytes = 2 * values.nbytes  # the values and their int32 column indices
    return KernelCost(
        flops=2 * num_gathered_elements,
        traffic_bytes=FLOAT32_BYTES * num_gathered_elements + matrix_bytes + out.nbytes,
        operand_bytes=x.nbytes + matrix_bytes + out.nbytes,
    )


def _estimate_matmul_cost(out: Tensor, left: Tensor, right: Tensor, *_: object, **__: object) -> KernelCost:
    operand_bytes = left.nbytes + right.nbytes + out.nbytes
    return KernelCost(flops=2 * out.numel() * left.size(-1), traffic_bytes=operand_bytes, operand_bytes=operand_bytes)


def _estimate_adam_cost(out: Tensor, state: AdamState, grad: Tensor, *_: object, **__: object) -> KernelCost:
    """Adam reads the gradient, and reads and writes the parameters and both moments."""
    return KernelCost(flops=0, traffic_bytes=7 * grad.nbytes, operand_bytes=4 * grad.nbytes)


_COST_ESTIMATORS: dict[str, Callable[..., KernelCost]] = {
    "spmm": _estimate_spmm_cost,
    "matmul": _estimate_matmul_cost,
    "adam_step": _estimate_adam_cost,
}


def compute_lower_bound_seconds(workload: Callable[[], object], roofline: Roofline) -> float:
    """Run ``workload`` and sum the roofline bounds of the SpMM, matmul and Adam kernels that it launches on the CPU."""
    costs = []

    def launch_and_record_cost(
        launcher: Callable[..., Tensor], estimate_cost: Callable[..., KernelCost], *args: object, **kwargs: object
    ) -> Tensor:
        out = launcher(*args, **kwargs)
        costs.append(estimate_cost(out, *args, **kwargs))
        return out

    with ExitStack() as patches:
        for name, estimate_cost in _COST_ESTIMATORS.items():
            recording_launcher = partial(launch_and_record_cost, getattr(cpu, name), estimate_cost)
            patches.enter_context(patch.object(cpu, name, recording_launcher))
        workload()
    return sum(roofline.compute_min_seconds(cost) for cost in costs)
