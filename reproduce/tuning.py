"""Sensitivity of the GCN on Cora to its hyperparameters and to edge noise: one change at a time, over many seeds."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from semigcn.baselines import PlainGCN
from semigcn.data import Dataset
from semigcn.reporting.intervals import format_mean_with_interval
from semigcn.reporting.tables import TextTable

from .experiment import ExperimentContext, StepCallback, Summary, format_unpublished_note
from .protocol import Measurement, evaluate_method

NUM_RUNS = 100
# The keys of these two tables are the `method` values in tuning.json.
SETTING_OVERRIDES: dict[str, dict[str, Any]] = {
    "base": {},
    "hidden 8": {"hidden": 8},
    "hidden 32": {"hidden": 32},
    "dropout 0.3": {"dropout": 0.3},
    "dropout 0.7": {"dropout": 0.7},
    "rate 0.005": {"learning_rate": 0.005},
    "rate 0.02": {"learning_rate": 0.02},
    "decay 1e-3": {"weight_decay": 1e-3},
    "decay 1e-4": {"weight_decay": 1e-4},
    "L2 rows": {"scaling": "l2"},
    "three layers": {"layers": 3},
    "three layers, residual": {"layers": 3, "residual": True},
    "PCA to 500": {"components": 500},
    "boosted trees": {"trees": 100},
    "perceptron": {"graph": False},
}
REWIRED_PERCENTAGES = {f"{percent}% of edges rewired": percent for percent in (25, 50, 75, 100)}
NOTE = (
    "Accuracy in percent with 95% intervals; a change is paired by seed. The base has 16 hidden units, dropout 0.5, "
    "learning rate 0.01, weight decay 5e-4, L1-normalized rows, and early stopping with a patience of 20 epochs."
)


class TuningRow(Measurement):
    """One change to the base configuration."""

    method: str
    dataset: str
    unpublished_files: list[str]
    mean: float


def rewire_edges(data: Data, percent: int, seed: int) -> Data:
    """Return a copy of ``data`` in which both endpoints of ``percent``% of the edges are uniformly random nodes."""
    generator = np.random.default_rng(seed)
    data = copy(data)
    source, target = data.edge_index
    edges = data.edge_index[:, source < target].numpy(force=True)
    num_edges = edges.shape[1]
    rewired_indices = generator.permutation(num_edges)[: num_edges * percent // 100]
    edges[:, rewired_indices] = generator.integers(data.num_nodes, size=(2, len(rewired_indices)))
    data.edge_index = to_undirected(torch.as_tensor(edges, device=data.y.device))
    return data


def compute_cell(
    name: str, dataset: Dataset, seeds: Sequence[int], device: torch.device, on_step: StepCallback
) -> TuningRow:
    """Train the GCN with the change ``name``, once per seed."""
    data = copy(dataset.data).to(device)
    if name in REWIRED_PERCENTAGES:
        data = rewire_edges(data, REWIRED_PERCENTAGES[name], seeds[0])
    measurement = evaluate_method(PlainGCN(**SETTING_OVERRIDES.get(name, {})), data, seeds, on_step)
    return {
        "method": name,
        "dataset": dataset.name,
        "unpublished_files": list(dataset.unpublished),
        "mean": fmean(measurement["accuracies"]),
        **measurement,
    }


def compute_rows(context: ExperimentContext) -> Iterator[TuningRow]:
    """Yield the base configuration's row, and then one row per change."""
    dataset = context.load_dataset("cora")
    seeds = context.get_seeds(NUM_RUNS)
    for name in [*SETTING_OVERRIDES, *REWIRED_PERCENTAGES]:
        compute = partial(compute_cell, name, dataset, seeds, context.device)
        yield context.run_cell(f"Tuning: {name}", [dataset.checksum, *seeds], len(seeds), compute)


def _format_paired_difference(row: TuningRow, base_row: TuningRow) -> str:
    """Format the mean difference in test accuracy between runs of the same seed, with its interval."""
    pairs = zip(row["accuracies"], base_row["accuracies"], strict=True)
    return format_mean_with_interval([accuracy - base_accuracy for accuracy, base_accuracy in pairs], show_sign=True)


def summarize_rows(rows: Sequence[TuningRow]) -> Summary:
    """Build the table of accuracies and of their differences from the base configuration."""
    base_row = rows[0]
    table_rows = [
        [
            row["method"],
            str(len(row["accuracies"])),
            format_mean_with_interval(row["validation_accuracies"]),
            format_mean_with_interval(row["accuracies"]),
            "" if row is base_row else _format_paired_difference(row, base_row),
        ]
        for row in rows
    ]
    notes = [NOTE]
    if base_row["unpublished_files"]:
        notes.append(format_unpublished_note(base_row["dataset"]))
    header = ["", "Runs", "Validation", "Test", "Change"]
    return Summary(TextTable("Hyperparameter sensitivity on Cora", header, table_rows, notes, num_text_columns=1))
