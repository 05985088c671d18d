"""The worker process of ``semigcn bench runtime``: it measures one case and prints the result as JSON."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric import nn as pyg

import semigcn

from .runtime_records import CaseResult, WorkerRequest
from .timing import LoopLimits, Workload, measure_gpu_seconds, time_loop

HIDDEN_CHANNELS = 32
NUM_CLASSES = 2
MIN_TIMED_EPOCHS = 3
# On a small graph, the caches and the allocator need several warm-up epochs to reach a steady state.
NUM_SMALL_GRAPH_WARMUP_EPOCHS = 5
MIN_LARGE_GRAPH_EDGES = 10**6

_ALLOCATION_FAILURE_PATTERN = re.compile(
    r"DefaultCPUAllocator|std::bad_alloc|CUDA( error|\]): out of memory|CU[A-Z]+_STATUS_ALLOC_FAILED"
)


class PyGGCN(torch.nn.Module):
    """The two-layer GCN of Kipf & Welling, built from PyG's ``GCNConv``."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        conv1 = pyg.GCNConv(in_channels, HIDDEN_CHANNELS, cached=True, bias=False)
        conv2 = pyg.GCNConv(HIDDEN_CHANNELS, NUM_CLASSES, cached=True, bias=False)
        self.convs = torch.nn.ModuleList([conv1, conv2])

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = self.convs[0](x, edge_index).relu()
        return self.convs[1](hidden, edge_index)


class ModelWithInputs(NamedTuple):
    model: torch.nn.Module
    x: Tensor
    edge_index: Tensor


def create_model_with_inputs(implementation: str, num_edges: int) -> ModelWithInputs:
    """Create a GCN, sparse identity features, and ``num_edges`` random undirected edges on half as many nodes."""
    torch.manual_seed(0)
    num_nodes = max(1, num_edges // 2)
    endpoints = torch.randint(num_nodes, (2, num_edges))
    x = torch.sparse_csr_tensor(
        crow_indices=torch.arange(num_nodes + 1),
        col_indices=torch.arange(num_nodes),
        values=torch.ones(num_nodes),
        size=(num_nodes, num_nodes),
        check_invariants=False,
    )
    model: torch.nn.Module
    if implementation == "pyg":
        model = PyGGCN(num_nodes)
    else:
        model = semigcn.GCN(num_nodes, HIDDEN_CHANNELS, NUM_CLASSES, dropout=0)
    return ModelWithInputs(model, x, torch.cat([endpoints, endpoints.flip(0)], dim=1))


def compute_loss(logits: Tensor, y: Tensor) -> Tensor:
    """Return the mean cross-entropy. On CUDA, torch's own reduction runs in one thread block, so it is not used."""
    if logits.is_cuda:
        return cross_entropy(logits, y, reduction="none").mean()
    return cross_entropy(logits, y)


def time_epochs(
    implementation: str, num_edges: int, device: torch.device, max_epochs: int, max_seconds: float
) -> CaseResult:
    """Time forward, loss and backward after a warm-up, for ``max_epochs`` epochs or until ``max_seconds`` elapse."""
    with device:
        model, x, edge_index = create_model_with_inputs(implementation, num_edges)
        y = torch.zeros(len(x), dtype=torch.long)

    def run_epoch() -> None:
        model.zero_grad()
        compute_loss(model(x, edge_index), y).backward()

    workload = Workload(run_epoch)
    workload.run_steps(1 if num_edges >= MIN_LARGE_GRAPH_EDGES else NUM_SMALL_GRAPH_WARMUP_EPOCHS)
    timing = time_loop(workload, device, LoopLimits(MIN_TIMED_EPOCHS, max_epochs, max_seconds))
    result = CaseResult(
        status="ok", seconds_per_epoch=timing.mean_seconds, epochs=timing.num_steps, peak_bytes=_read_peak_bytes(device)
    )
    if device.type == "cuda":
        result["gpu_seconds_per_epoch"] = measure_gpu_seconds(workload, device, MIN_TIMED_EPOCHS, num_warmup_steps=0)
    return result


def _read_peak_bytes(device: torch.device) -> int:
    """Return the peak tensor memory on a GPU, or the peak RSS of this process on the CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(OSError):  # getrusage would include the parent's peak
        match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        if match:
            return 1024 * int(match[1])
    return psutil.Process().memory_info().rss


def is_out_of_memory(error: Exception) -> bool:
    """Return whether ``error`` is an allocation failure, of torch's allocator or any other."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return _ALLOCATION_FAILURE_PATTERN.search(str(error)) is not None


def measure_case(request: WorkerRequest) -> CaseResult:
    """Measure the requested case. On a GPU, this limits the allocator of the whole process to its memory limit."""
    device = torch.device(request["device"])
    max_memory_bytes = request["max_memory_bytes"]
    if device.type == "cuda" and max_memory_bytes:
        memory_fraction = max_memory_bytes / torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, memory_fraction), device.index)
    try:
        return time_epochs(
            implementation=request["implementation"],
            num_edges=request["edges"],
            device=device,
            max_epochs=request["max_epochs"],
            max_seconds=request["max_seconds"],
        )
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return CaseResult(status="out-of-memory", reason=f"{type(error).__name__}: {error}".splitlines()[0])


def main(request: WorkerRequest) -> None:
    """Measure the requested case, and print its :class:`CaseResult` as one line of JSON."""
    with suppress(OSError):  # make this process the OOM killer's first choice
        Path("/proc/self/oom_score_adj").write_text("1000")
    print(json.dumps(measure_case(request)))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
