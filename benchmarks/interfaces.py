"""``semigcn bench interfaces``: every feature through each of its interfaces, on graphs of many shapes and sizes."""

import gc
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch

from .cpu_runner import run_cpu_benchmark
from .interface_graphs import generate_labeled_graph
from .interface_workloads import (
    CallFactory,
    CommandWorkload,
    InProcessWorkload,
    iter_api_workloads,
    iter_command_workloads,
    iter_layer_workloads,
)
from .interfaces_report import STARTUP, InterfaceRow, build_table
from .peak_memory import measure_peak_memory
from .python_process import run_python
from .timing import time_call

# A call is repeated until either limit is reached, and the median is reported.
MAX_REPEAT_SECONDS = 0.3
MAX_REPEATS = 15
MIN_SLOW_CALL_SECONDS = 3  # a slower call runs once, and its time is reported as both cold and warm
NUM_STARTUP_REPEATS = 3

# The import is timed within one process, because the time to import PyG varies by more than semigcn adds to it.
_IMPORT_SCRIPT = """\
import time, torch_geometric.nn
start = time.time()
from semigcn import GCNConv
print(time.time() - start)"""


class _CallMeasurement(NamedTuple):
    peak_bytes: int
    cold_seconds: float
    warm_seconds: float


def _measure_call(create_call: CallFactory) -> _CallMeasurement:
    """Measure the peak memory of a first call, and the median time of first (cold) and repeated (warm) calls."""
    call = create_call()
    cold_samples: list[float] = []
    peak_bytes = measure_peak_memory(lambda: cold_samples.append(time_call(call)), torch.device("cpu"))
    warm_samples = cold_samples if cold_samples[0] > MIN_SLOW_CALL_SECONDS else [time_call(call)]
    num_repeats = min(MAX_REPEATS, int(MAX_REPEAT_SECONDS / warm_samples[0]))
    if num_repeats > 1:  # polling the memory distorts the time of such a short call, so time it again
        cold_samples = [time_call(create_call()) for _ in range(num_repeats)]
        warm_samples = [time_call(call) for _ in range(num_repeats)]
    return _CallMeasurement(peak_bytes, statistics.median(cold_samples), statistics.median(warm_samples))


def _measure_in_process(workload: InProcessWorkload, case: InterfaceRow) -> InterfaceRow:
    """Return ``case`` extended with the time and memory of an in-process workload and of its PyG baseline."""
    row = case.copy()
    measurement = _measure_call(workload.create_semigcn_call)
    row["bytes"] = measurement.peak_bytes
    row["cold"] = measurement.cold_seconds
    row["warm"] = measurement.warm_seconds
    if workload.create_pyg_call is not None:
        measurement = _measure_call(workload.create_pyg_call)
        row["peer_bytes"] = measurement.peak_bytes
        row["peer_cold"] = measurement.cold_seconds
        row["peer_warm"] = measurement.warm_seconds
    return row


def _measure_command(workload: CommandWorkload, case: InterfaceRow, include_cold: bool) -> InterfaceRow:
    """Return ``case`` extended with the time and memory of a command and of its PyG baseline.

    With ``include_cold``, the command is first run with an empty on-disk kernel cache.
    """
    row = case.copy()
    if include_cold:
        with tempfile.TemporaryDirectory() as empty_directory:
            row["cold"] = run_python(workload.semigcn_arguments, {"NUMBA_CACHE_DIR": empty_directory}).seconds
    result = run_python(workload.semigcn_arguments)
    row["warm"] = result.seconds
    row["bytes"] = result.peak_anonymous_bytes
    if workload.pyg_arguments is not None:
        result = run_python(workload.pyg_arguments)
        row["peer_warm"] = result.seconds
        row["peer_bytes"] = result.peak_anonymous_bytes
    return row


def _measure_startup() -> Iterator[InterfaceRow]:
    """Time ``semigcn --help`` and the import of a layer, each in new processes."""
    help_seconds = [run_python(["-m", "semigcn", "--help"]).seconds for _ in range(NUM_STARTUP_REPEATS)]
    yield InterfaceRow(way=STARTUP, feature="semigcn --help", warm=statistics.median(help_seconds))
    import_seconds = [run_python(["-c", _IMPORT_SCRIPT]).parse_printed_seconds() for _ in range(NUM_STARTUP_REPEATS)]
    yield InterfaceRow(way=STARTUP, feature="Importing GCNConv after PyG", warm=statistics.median(import_seconds))


@contextmanager
def _freeze_garbage_collector() -> Iterator[None]:
    """Exempt the existing objects from collection, which would add 0.3 s to whichever call triggered it."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()  # Triton reports objects that are still frozen at exit as leaks


def _measure_graph(
    interfaces: Sequence[str], shape: str, size: str, is_first_shape: bool, is_first_size: bool
) -> Iterator[InterfaceRow]:
    """Measure every workload of ``interfaces`` on one graph.

    An untimed call compiles the kernels first. An API workload without a baseline gets it at the first size only.
    """
    graph = generate_labeled_graph(shape, size)

    def describe_case(interface: str, feature: str) -> InterfaceRow:
        return InterfaceRow(
            way=interface,
            feature=feature,
            shape=shape,
            size=size,
            nodes=graph.data.num_nodes,
            entries=graph.data.num_edges,
        )

    with _freeze_garbage_collector(), tempfile.TemporaryDirectory() as work_directory:
        if "layer" in interfaces:
            for workload in iter_layer_workloads(graph.data):
                time_call(workload.create_semigcn_call())
                yield _measure_in_process(workload, describe_case("layer", workload.name))

        if "python" in interfaces:
            for workload in iter_api_workloads(graph, Path(work_directory)):
                if is_first_size or workload.create_pyg_call is not None:
                    time_call(workload.create_semigcn_call())
                yield _measure_in_process(workload, describe_case("python", workload.name))

        # On every small graph a command takes the time of its imports, so one small graph is enough.
        is_first_graph = is_first_shape and is_first_size
        if "command" in interfaces and (is_first_graph or size != "small"):
            for command in iter_command_workloads(graph, Path(work_directory)):
                yield _measure_command(command, describe_case("command", command.name), include_cold=is_first_graph)


def measure_interfaces(
    interfaces: Sequence[str], shapes: Sequence[str], sizes: Sequence[str]
) -> Iterator[InterfaceRow]:
    """Measure startup if commands are included, and then every workload on every combination of shape and size."""
    if "command" in interfaces:
        yield from _measure_startup()
    for shape, size in product(shapes, sizes):
        yield from _measure_graph(
            interfaces, shape, size, is_first_shape=shape == shapes[0], is_first_size=size == sizes[0]
        )


def run_benchmark(
    interfaces: Sequence[str], shapes: Sequence[str], sizes: Sequence[str], *, output_directory: Path
) -> None:
    """Measure every workload, and save ``interfaces.json`` and its table."""
    run_cpu_benchmark("interfaces", measure_interfaces(interfaces, shapes, sizes), build_table, output_directory)
