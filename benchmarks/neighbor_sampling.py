"""``semigcn bench sampling``: neighbor sampling against full-batch accuracy and the speed of PyG's NeighborLoader."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_TORCH_SPARSE

from semigcn import GCN, SAGEConv, train
from semigcn.reporting.intervals import format_mean_with_interval
from semigcn.reporting.tables import TextTable
from semigcn.tasks.node.inputs import GraphInputs
from semigcn.training import Sampling, Settings
from semigcn.utils.spill import IN_MEMORY
from semigcn.zoo.spec import FeatureSet

from .cpu_runner import run_cpu_benchmark
from .public_graphs import PUBLIC_GRAPHS, GraphFiles, encode_graph_labels
from .timing import time_call

GRAPHS = {"facebook": PUBLIC_GRAPHS["facebook"], "pubmed": GraphFiles(edges="planetoid/ind.pubmed.x")}
SAMPLING = Sampling(fanout=10, batch_size=512)
GCN_HIDDEN_CHANNELS = 16
SAGE_CHANNELS = 64  # both input and hidden
NUM_TIMED_EPOCHS = 10


class SamplingRow(TypedDict):
    """A row of ``sampling.json``.

    Attributes:
        full: The GCN's test accuracy in percent in each full-batch run.
        sampled: The same with neighbor sampling.
        seconds_per_epoch: The time of a sampled GraphSAGE epoch in semigcn.
        pyg_seconds_per_epoch: The same with PyG's NeighborLoader, or None if torch-sparse is not installed.
    """

    graph: str
    full: list[float]
    sampled: list[float]
    seconds_per_epoch: float
    pyg_seconds_per_epoch: float | None


def _load_with_random_split(files: GraphFiles, graphs_directory: Path) -> Data:
    """Read and preprocess a graph, and split its nodes at random: 10% training, 5% validation and 85% test."""
    graph = files.read_graph(graphs_directory)
    _, y = encode_graph_labels(graph)
    inputs = GraphInputs.from_training_graph(graph, y, column_types={}, device=torch.device("cpu"), spill=IN_MEMORY)
    data = inputs.to_data(FeatureSet.NODE_FEATURES)
    data.y = torch.from_numpy(y)
    uniform_samples = torch.from_numpy(np.random.default_rng(0).random(len(y)))
    data.train_mask = uniform_samples < 0.1
    data.val_mask = uniform_samples > 0.95
    data.test_mask = ~(data.train_mask | data.val_mask)
    return data


def _evaluate_gcn(data: Data, num_classes: int, num_runs: int, sampling: Sampling | None) -> list[float]:
    """Train the GCN ``num_runs`` times and return each run's test accuracy in percent."""
    model = GCN(data.num_features, GCN_HIDDEN_CHANNELS, num_classes)
    runs = train(model, data, range(num_runs), Settings(sampling=sampling), predict=data.test_mask)
    y_test = data.y[data.test_mask]
    return [100 * (run.logits.argmax(dim=1) == y_test).float().mean().item() for run in runs]


def _time_semigcn_epoch(data: Data, num_classes: int, num_epochs: int) -> float:
    """Return the mean seconds per epoch of sampled GraphSAGE training in semigcn, including its setup."""
    model = GCN(SAGE_CHANNELS, SAGE_CHANNELS, num_classes, dropout=[0, 0.5], bias=True, layer=SAGEConv)
    settings = Settings(num_epochs, stopping=None, sampling=SAMPLING)
    return time_call(lambda: train(model, data, settings=settings, predict=torch.arange(1))) / num_epochs


def _time_pyg_epoch(data: Data, num_classes: int) -> float:
    """Return the median seconds per epoch of GraphSAGE training with PyG's NeighborLoader."""
    model = pyg.GraphSAGE(SAGE_CHANNELS, SAGE_CHANNELS, num_layers=2, out_channels=num_classes, dropout=0.5)
    loader = NeighborLoader(
        data,
        num_neighbors=[SAMPLING.fanout, SAMPLING.fanout],
        input_nodes=data.train_mask,
        batch_size=SAMPLING.batch_size,
        shuffle=True,
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)

    def run_epoch() -> None:
        for batch in loader:
            optimizer.zero_grad()
            logits = model(batch.x, batch.edge_index)[: batch.batch_size]
            cross_entropy(logits, batch.y[: batch.batch_size]).backward()
            optimizer.step()

    return float(np.median([time_call(run_epoch) for _ in range(NUM_TIMED_EPOCHS)]))


def measure_graphs(graphs_directory: Path, num_runs: int) -> Iterator[SamplingRow]:
    """Measure the GCN's accuracy with and without sampling, and GraphSAGE's time per sampled epoch, on each graph.

    The timed epochs use random dense features and train on every node.
    """
    for graph_name, files in GRAPHS.items():
        data = _load_with_random_split(files, graphs_directory)
        num_classes = int(data.y.max()) + 1
        full_batch_accuracies = _evaluate_gcn(data, num_classes, num_runs, sampling=None)
        sampled_accuracies = _evaluate_gcn(data, num_classes, num_runs, sampling=SAMPLING)

        data = Data(
            x=torch.randn(len(data.y), SAGE_CHANNELS),
            edge_index=data.edge_index.long(),
            y=data.y,
            train_mask=torch.ones_like(data.train_mask),
        )
        _time_semigcn_epoch(data, num_classes, num_epochs=1)  # compiles the kernels
        yield SamplingRow(
            graph=graph_name,
            full=full_batch_accuracies,
            sampled=sampled_accuracies,
            seconds_per_epoch=_time_semigcn_epoch(data, num_classes, NUM_TIMED_EPOCHS),
            pyg_seconds_per_epoch=_time_pyg_epoch(data, num_classes) if WITH_TORCH_SPARSE else None,
        )


def build_table(rows: Sequence[SamplingRow], environment_note: str) -> TextTable:
    """Tabulate both accuracies, the time per epoch and the speedup over NeighborLoader for each graph."""
    table_rows = []
    for row in rows:
        pyg_seconds = row["pyg_seconds_per_epoch"]
        table_row = [
            row["graph"],
            format_mean_with_interval(row["full"]),
            format_mean_with_interval(row["sampled"]),
            f"{1e3 * row['seconds_per_epoch']:.0f}",
            f"{pyg_seconds / row['seconds_per_epoch']:.1f}×" if pyg_seconds else "no torch-sparse",
        ]
        table_rows.append(table_row)
    method_note = "GCN test accuracy in percent, with its 95% confidence interval. Times are for sampled GraphSAGE."
    return TextTable(
        title="Training with neighbor sampling",
        header=["Graph", "Full batch", "Sampled", "Time per epoch (ms)", "Speedup over NeighborLoader"],
        rows=table_rows,
        notes=[method_note, environment_note],
        num_text_columns=1,
    )


def run_benchmark(graphs_directory: Path, *, num_runs: int, output_directory: Path) -> None:
    """Measure sampled training on each graph, and save ``sampling.json`` and its table."""
    run_cpu_benchmark("sampling", measure_graphs(graphs_directory, num_runs), build_table, output_directory)
