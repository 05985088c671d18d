"""Distribute runs among worker threads that never synchronize with one another."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple

import torch

from ..nn import GCN
from ..nn.run_buffers import get_run_buffers
from ..utils.devices import synchronize_stream
from .config import Execution
from .training_data import ForwardInputs, TrainingData

BYTES_PER_ELEMENT = 4
MAX_TOTAL_BYTES = 2**30  # for the runs of all workers

# Measured on the citation datasets: with fewer runs per worker the interpreter is the bottleneck, and more runs do not
# fit in the CPU cache.
MAX_CACHED_BYTES = 6 * 2**20  # for the runs of one worker
MAX_CPU_RUNS_AT_ONCE = 5
# The kernels of a smaller run are too short between synchronizations to gain from a second intra-op thread.
MIN_MULTITHREADED_RUN_BYTES = 2**24

# Estimated, not measured: enough runs to saturate a GPU, and enough epochs to hide the latency of reading the losses.
MAX_GPU_RUNS_AT_ONCE = 128
MAX_GPU_EPOCHS_AT_ONCE = 10
MIN_GPU_SLOT_OCCUPANCY = 0.25


class WorkerPlan(NamedTuple):
    """How the runs of one call to ``train`` are scheduled.

    Args:
        num_workers: The number of worker threads.
        num_slots: The number of runs that each worker trains together.
        threads_per_worker: The number of intra-op threads that each worker may use.
        epochs_at_once: The number of epochs between two reads of the losses.
        min_slot_occupancy: Empty slots are dropped when less than this fraction of a worker's slots hold a run. The
            epoch must then be recorded again.
    """

    num_workers: int
    num_slots: int = 1
    threads_per_worker: int = 1
    epochs_at_once: int = 1
    min_slot_occupancy: float = 1.0


def _count_activations(model: GCN, data: TrainingData) -> int:
    """Estimate the number of activation elements in one run's full-batch training and validation passes."""
    num_elements = 0
    for labeled_nodes in (data.train, data.validation):
        if labeled_nodes is not None and isinstance(labeled_nodes.inputs, ForwardInputs):
            for view, layer in zip(labeled_nodes.inputs.views, model.layers, strict=True):
                num_elements += view.num_nodes * getattr(layer, "out_channels", model.hidden_channels)
    return 2 * num_elements if get_run_buffers(model) else num_elements  # a batch normalization keeps its input


def plan_workers(model: GCN, data: TrainingData, num_runs: int, execution: Execution) -> WorkerPlan:
    """Choose the number of workers and of runs per worker from the memory that one run accesses in an epoch."""
    weight_bytes = BYTES_PER_ELEMENT * sum(parameter.numel() for parameter in model.parameters())
    activation_bytes = BYTES_PER_ELEMENT * _count_activations(model, data)
    # Weights, gradients and two Adam moments; each layer's input and output.
    run_bytes = 4 * weight_bytes + 2 * activation_bytes

    is_sampled = not isinstance(data.train.inputs, ForwardInputs)
    is_cpu = data.device.type == "cpu"
    if not (is_sampled or is_cpu):
        return _plan_gpu_worker(weight_bytes, run_bytes, execution)

    num_threads = torch.get_num_threads()
    if is_cpu and data.distributed_context.world_size == 1:
        num_workers = max(1, min(num_threads, num_runs, MAX_TOTAL_BYTES // (2 * run_bytes)))
    else:  # one worker drives a GPU, and the processes of a distributed job must train the runs in the same order
        num_workers = 1
    if is_sampled:  # each run samples its own batches
        return WorkerPlan(num_workers, num_slots=1, threads_per_worker=max(1, num_threads // num_workers))

    default_num_slots = max(1, min(MAX_CPU_RUNS_AT_ONCE, MAX_CACHED_BYTES // run_bytes))
    return WorkerPlan(
        num_workers,
        num_slots=execution.runs_at_once or default_num_slots,
        threads_per_worker=num_threads // num_workers if run_bytes > MIN_MULTITHREADED_RUN_BYTES else 1,
        epochs_at_once=execution.epochs_at_once or 1,
    )


def _plan_gpu_worker(weight_bytes: int, run_bytes: int, execution: Execution) -> WorkerPlan:
    """Plan full-batch training on a GPU. A copy of the weights is stored for each epoch between two loss reads."""
    epochs_at_once = execution.epochs_at_once or max(2, min(MAX_GPU_EPOCHS_AT_ONCE, MAX_TOTAL_BYTES // weight_bytes))
    slot_bytes = run_bytes + weight_bytes * epochs_at_once
    default_num_slots = max(1, min(MAX_GPU_RUNS_AT_ONCE, 2 * MAX_TOTAL_BYTES // slot_bytes))
    return WorkerPlan(
        num_workers=1,
        num_slots=execution.runs_at_once or default_num_slots,
        epochs_at_once=epochs_at_once,
        min_slot_occupancy=MIN_GPU_SLOT_OCCUPANCY,
    )


def run_workers(plan: WorkerPlan, work: Callable[[int, threading.Event], None], device: torch.device) -> None:
    """Call ``work(worker_index, cancel_event)`` in each worker thread, and wait for all of them.

    An exception in one worker, or Ctrl-C, sets ``cancel_event`` for the others and is then raised to the caller.
    """
    cancel_event = threading.Event()
    original_num_threads = torch.get_num_threads()
    device_index = device.index
    if device.type == "cuda" and device_index is None:
        device_index = torch.cuda.current_device()

    def run_worker(worker_index: int) -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device_index)  # the current device is thread-local
        torch.get_num_threads()  # a thread's first query resets its thread count to that of the process
        torch.set_num_threads(plan.threads_per_worker)
        work(worker_index, cancel_event)
        synchronize_stream(device)

    synchronize_stream(device)  # the caller may use a different stream from the workers
    try:
        with ThreadPoolExecutor(plan.num_workers, thread_name_prefix="semigcn-training") as pool:
            try:
                futures = [pool.submit(run_worker, worker_index) for worker_index in range(plan.num_workers)]
                wait(futures, return_when=FIRST_EXCEPTION)
            finally:
                cancel_event.set()
        for future in futures:
            future.result()
    finally:
        # The workers' thread count would otherwise be the default of threads that start later.
        torch.set_num_threads(original_num_threads)


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], device: torch.device
) -> list[Result]:
    """Apply ``function`` to each item, in one thread per CPU core or a single thread for a GPU. Keep the order."""
    results: dict[int, Result] = {}
    pending_indices = iter(range(len(items)))  # shared by all workers

    def process_items(_worker_index: int, cancel_event: threading.Event) -> None:
        for index in pending_indices:
            if not cancel_event.is_set():
                results[index] = function(items[index])

    num_workers = max(1, min(torch.get_num_threads(), len(items))) if device.type == "cpu" else 1
    run_workers(WorkerPlan(num_workers), process_items, device)
    return [results[index] for index in range(len(items))]
