"""``semigcn bench limits``: the time of ``GCNConv`` and of Table 2's training, against the CPU's roofline bound."""

import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict

import torch

from semigcn import GCN, GCNConv, train
from semigcn.data import load_planetoid, normalise_rows
from semigcn.reporting.tables import TextTable
from semigcn.training import Execution, Settings

from .cpu_runner import run_cpu_benchmark
from .layer_cases import Graph, LayerCase, list_gcn_cases
from .options import CITATION_DATASETS
from .roofline_model import Roofline, compute_lower_bound_seconds, measure_min_seconds, measure_roofline

HIDDEN_CHANNELS = 16
NUM_EPOCHS = 200
MIN_LAYER_EDGES = 80_000
_EPOCH_CASE_PREFIX = "An epoch on "


class RooflineRow(TypedDict):
    """A row of ``limits.json``.

    Attributes:
        memory: The read bandwidth of main memory, in bytes per second.
        cache: The read bandwidth of the cores' private caches, in bytes per second.
        arithmetic: The peak FLOP/s.
        seconds: The measured time of the case.
        least_seconds: Its roofline bound.
    """

    memory: float
    cache: float
    arithmetic: float
    case: str
    seconds: float
    least_seconds: float


def _build_row(roofline: Roofline, case_name: str, seconds: float, lower_bound_seconds: float) -> RooflineRow:
    return RooflineRow(
        memory=roofline.memory_bytes_per_second,
        cache=roofline.cache_bytes_per_second,
        arithmetic=roofline.flops_per_second,
        case=case_name,
        seconds=seconds,
        least_seconds=lower_bound_seconds,
    )


def measure_training_epoch(dataset_name: str, data_directory: Path, roofline: Roofline, num_runs: int) -> RooflineRow:
    """Measure the GCN's time per epoch and run when ``num_runs`` runs train together, and its roofline bound."""
    data = normalise_rows(load_planetoid(dataset_name, data_directory).data)
    model = GCN(data.num_features, HIDDEN_CHANNELS, int(data.y.max()) + 1)

    def train_runs(num_seeds: int, num_epochs: int, replay: bool) -> None:
        settings = Settings(num_epochs, stopping=None)
        execution = Execution(replay=replay)
        train(model, data, range(num_seeds), settings, predict=data.test_mask, keep_weights=False, execution=execution)

    # The difference cancels setup and prediction. Replay is off because it would bypass the recording launchers.
    one_epoch_bound = compute_lower_bound_seconds(partial(train_runs, 1, num_epochs=1, replay=False), roofline)
    two_epoch_bound = compute_lower_bound_seconds(partial(train_runs, 1, num_epochs=2, replay=False), roofline)
    total_seconds = measure_min_seconds(partial(train_runs, num_runs, NUM_EPOCHS, replay=True), num_repeats=1)
    return _build_row(
        roofline,
        case_name=_EPOCH_CASE_PREFIX + dataset_name,
        seconds=total_seconds / (num_runs * NUM_EPOCHS),
        lower_bound_seconds=two_epoch_bound - one_epoch_bound,
    )


def measure_layer(case: LayerCase, graph: Graph, roofline: Roofline) -> RooflineRow:
    """Measure the time of one forward and backward pass of ``GCNConv``, and its roofline bound."""
    edge_index, num_nodes = graph
    layer = GCNConv(case.in_channels, case.out_channels)
    x = torch.randn(num_nodes, case.in_channels, requires_grad=True)
    grad_out = torch.randn(num_nodes, case.out_channels)

    def run_forward_backward() -> None:
        torch.autograd.grad(layer(x, edge_index), [x, *layer.parameters()], grad_out)

    return _build_row(
        roofline,
        case_name=f"{case.graph_name}, {edge_index.size(1):,} entries, {case.in_channels}/{case.out_channels}",
        seconds=measure_min_seconds(run_forward_backward),
        lower_bound_seconds=compute_lower_bound_seconds(run_forward_backward, roofline),
    )


def measure_cases(graphs_directory: Path, max_edges: int, num_runs: int) -> Iterator[RooflineRow]:
    """Measure the roofline, then an epoch on each citation dataset, then ``GCNConv`` on the larger static graphs."""
    roofline = measure_roofline()
    planetoid_directory = graphs_directory / "planetoid"
    if planetoid_directory.is_dir():
        for dataset_name in CITATION_DATASETS:
            yield measure_training_epoch(dataset_name, planetoid_directory, roofline, num_runs)
    for case in list_gcn_cases(graphs_directory, max_edges):
        if case.has_static_graph:
            graph = case.load_graph()
            if graph.edge_index.size(1) >= MIN_LAYER_EDGES:
                yield measure_layer(case, graph, roofline)


def build_table(rows: Sequence[RooflineRow], environment_note: str) -> TextTable:
    """Tabulate each case's time, its roofline bound and their ratio, with the geometric mean over the layer cases."""
    table_rows = []
    layer_ratios = []
    for row in rows:
        ratio = row["seconds"] / row["least_seconds"]
        milliseconds = f"{1e3 * row['seconds']:.3f}"
        bound_milliseconds = f"{1e3 * row['least_seconds']:.3f}"
        table_rows.append([row["case"], milliseconds, bound_milliseconds, f"{ratio:.1f}×"])
        if not row["case"].startswith(_EPOCH_CASE_PREFIX):
            layer_ratios.append(ratio)
    if layer_ratios:
        table_rows.append(["Geometric mean of the layers", "", "", f"{statistics.geometric_mean(layer_ratios):.1f}×"])
    first_row = rows[0]
    roofline_note = (
        f"Memory bandwidth: {first_row['memory'] / 1e9:.0f} GB/s. "
        f"Private cache bandwidth: {first_row['cache'] / 1e9:.0f} GB/s. "
        f"Peak compute: {first_row['arithmetic'] / 1e9:.0f} GFLOP/s."
    )
    return TextTable(
        title="Measured time against the roofline bound",
        header=["Case", "Time (ms)", "Roofline bound (ms)", "Ratio"],
        rows=table_rows,
        notes=[roofline_note, environment_note],
        num_text_columns=1,
    )


def run_benchmark(graphs_directory: Path, *, max_edges: int, num_runs: int, output_directory: Path) -> None:
    """Measure every case, and save ``limits.json`` and its table."""
    run_cpu_benchmark("limits", measure_cases(graphs_directory, max_edges, num_runs), build_table, output_directory)
