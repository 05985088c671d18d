"""``semigcn bench accuracy``: ``NodeClassifier`` with default settings against three common baselines."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data
from torch_geometric.nn import LabelPropagation

from semigcn import NodeClassifier
from semigcn.baselines import PlainGCN
from semigcn.baselines.logistic_regression import fit_logistic_regression
from semigcn.cli.output import create_progress_bar, save_results
from semigcn.data.matrices import DenseOrSparse
from semigcn.errors import SemigcnWarning
from semigcn.io.node_graph import NodeGraph
from semigcn.reporting.tables import TextTable
from semigcn.tasks.node.inputs import GraphInputs
from semigcn.tasks.node.metrics import compute_calibration_bins, compute_calibration_error
from semigcn.utils.devices import resolve_device
from semigcn.utils.environment import collect_environment, format_environment
from semigcn.utils.spill import IN_MEMORY
from semigcn.zoo.spec import FeatureSet

from .public_graphs import PUBLIC_GRAPHS, encode_graph_labels

MIN_LARGE_GRAPH_NODES = 500  # a smaller graph trains on half of its labels instead of a tenth
LOGISTIC_L2_PENALTIES = (1, 1 / 30)


class AccuracyRow(TypedDict):
    """A row of ``accuracy.json``: one random split of one graph. Accuracies are percentages.

    Attributes:
        labels: The number of training labels.
        accuracy: The test accuracy of ``NodeClassifier``.
        promised: Its cross-validated estimate of that accuracy.
        gcn: The test accuracy of the Kipf & Welling GCN.
        lp: The test accuracy of PyG's label propagation.
        logistic: The test accuracy of logistic regression, at the best of ``LOGISTIC_L2_PENALTIES``.
        model: The model or ensemble that ``NodeClassifier`` selected.
        neighbours_help: Whether it found that neighbors improve the accuracy, or None if that was inconclusive.
        seconds: The duration of its ``fit``.
    """

    graph: str
    seed: int
    labels: int
    accuracy: float
    promised: float
    calibration_error: float
    gcn: float
    lp: float
    logistic: float
    model: str
    neighbours_help: bool | None
    seconds: float


class _Split(NamedTuple):
    """Boolean node masks. Unlabeled nodes are in neither."""

    train_mask: np.ndarray
    test_mask: np.ndarray


class _BaselineAccuracies(NamedTuple):
    gcn: float
    label_propagation: float
    logistic_regression: float


def _split_labeled_nodes(y: np.ndarray, seed: int) -> _Split:
    """Randomly assign a tenth of the labeled nodes (half on a small graph) to training and the rest to testing."""
    labeled_nodes = np.random.default_rng(seed).permutation(np.flatnonzero(y >= 0))
    divisor = 10 if len(y) >= MIN_LARGE_GRAPH_NODES else 2
    train_mask = np.zeros(len(y), bool)
    train_mask[labeled_nodes[: len(labeled_nodes) // divisor]] = True
    return _Split(train_mask, test_mask=(y >= 0) & ~train_mask)


def _predict_by_label_propagation(data: Data) -> np.ndarray:
    scores = LabelPropagation(num_layers=50, alpha=0.9)(data.y.clamp(min=0), data.edge_index.long(), data.train_mask)
    scores += 1e-12 * torch.bincount(data.y[data.train_mask])  # nodes that no label reaches get the majority class
    return scores.argmax(dim=1).numpy()


def _predict_by_logistic_regression(
    x: DenseOrSparse, y: np.ndarray, train_mask: np.ndarray, penalty: float
) -> np.ndarray:
    classes, y_train = np.unique(y[train_mask], return_inverse=True)
    weight, bias = fit_logistic_regression(x[train_mask], y_train, len(classes), penalty)
    return classes[(x @ weight + bias).argmax(axis=1)]


def _evaluate_baselines(graph: NodeGraph, y: np.ndarray, split: _Split, seed: int) -> _BaselineAccuracies:
    """Return each baseline's test accuracy in percent, using the features that semigcn's preprocessing produces.

    On a graph without features, logistic regression uses the log degree.
    """
    inputs = GraphInputs.from_training_graph(
        graph, np.where(split.train_mask, y, -1), column_types={}, device=torch.device("cpu"), spill=IN_MEMORY
    )
    data = inputs.to_data(FeatureSet.NODE_FEATURES)
    data.y = inputs.y
    data.train_mask = torch.from_numpy(split.train_mask)
    x = np.log1p(inputs.adjacency.degree)[:, None] if inputs.features is None else inputs.features

    def compute_test_accuracy(predicted: np.ndarray) -> float:
        return 100 * float((predicted == y)[split.test_mask].mean())

    gcn = PlainGCN(scaling="l1" if sparse.issparse(x) else "none").fit(data, [seed])
    return _BaselineAccuracies(
        gcn=compute_test_accuracy(gcn.predict().numpy()),
        label_propagation=compute_test_accuracy(_predict_by_label_propagation(data)),
        logistic_regression=max(
            compute_test_accuracy(_predict_by_logistic_regression(x, y, split.train_mask, penalty))
            for penalty in LOGISTIC_L2_PENALTIES
        ),
    )


def evaluate_split(graph_name: str, graphs_directory: Path, seed: int, device_name: str) -> AccuracyRow:
    """Fit ``NodeClassifier`` and the baselines on one random split of a public graph, and score the test nodes."""
    files = PUBLIC_GRAPHS[graph_name]
    paths = files.resolve_paths(graphs_directory)
    graph = files.read_graph(graphs_directory)
    class_names, y = encode_graph_labels(graph)
    split = _split_labeled_nodes(y, seed)

    start = time.perf_counter()
    train_labels = [
        class_names[class_index] if is_train else None
        for class_index, is_train in zip(y, split.train_mask, strict=True)
    ]
    classifier = NodeClassifier(seed=seed, device=device_name)
    classifier.fit(paths.edges, train_labels, nodes=paths.nodes, features=paths.features, label=files.label_column)
    seconds = time.perf_counter() - start

    predictions = classifier.answers()
    is_correct = (predictions.labels == np.array(class_names)[y])[split.test_mask]
    calibration_bins = compute_calibration_bins(predictions.confidence[split.test_mask], is_correct)
    baselines = _evaluate_baselines(graph, y, split, seed)
    estimate = classifier.metrics_["accuracy"]
    assert estimate is not None  # every public graph has several labels per class
    return AccuracyRow(
        graph=graph_name,
        seed=seed,
        labels=int(split.train_mask.sum()),
        accuracy=100 * float(is_correct.mean()),
        promised=100 * estimate,
        calibration_error=compute_calibration_error(calibration_bins),
        gcn=baselines.gcn,
        lp=baselines.label_propagation,
        logistic=baselines.logistic_regression,
        model=classifier.metrics_["model"],
        neighbours_help=classifier.metrics_["neighbours"]["helps"],
        seconds=seconds,
    )


def build_table(rows: Sequence[AccuracyRow], environment_note: str) -> TextTable:
    """Tabulate the mean accuracies and calibration error over the splits of each graph."""
    table_rows = []
    gains_over_gcn = []
    for graph_name in dict.fromkeys(row["graph"] for row in rows):
        graph_rows = [row for row in rows if row["graph"] == graph_name]
        accuracy = fmean(row["accuracy"] for row in graph_rows)
        estimate = fmean(row["promised"] for row in graph_rows)
        baselines = _BaselineAccuracies(
            gcn=fmean(row["gcn"] for row in graph_rows),
            label_propagation=fmean(row["lp"] for row in graph_rows),
            logistic_regression=fmean(row["logistic"] for row in graph_rows),
        )
        calibration_errors = [row["calibration_error"] for row in graph_rows]
        table_row = [
            graph_name,
            str(graph_rows[0]["labels"]),
            *(f"{percentage:.1f}" for percentage in (accuracy, estimate, *baselines)),
            f"{accuracy - max(baselines):+z.1f}",
            f"{fmean(calibration_errors):.3f} ({max(calibration_errors):.3f})",
        ]
        table_rows.append(table_row)
        gains_over_gcn.append(accuracy - baselines.gcn)

    method_note = (
        f"Test accuracy in percent, averaged over {len(rows) // len(table_rows)} random splits. "
        "CV estimate: semigcn's cross-validated estimate of its accuracy. Margin: semigcn minus the best baseline. "
        f"The mean difference from the Kipf & Welling GCN is {fmean(gains_over_gcn):+.1f} points."
    )
    return TextTable(
        title="Accuracy of semigcn fit with default settings",
        header=[
            "Graph",
            "Labels",
            "semigcn",
            "CV estimate",
            "GCN",
            "LP",
            "Logistic",
            "Margin",
            "Calibration error (max)",
        ],
        rows=table_rows,
        notes=[method_note, environment_note],
        num_text_columns=1,
    )


def run_benchmark(
    graph_names: Sequence[str],
    graphs_directory: Path,
    *,
    seeds: Sequence[int],
    device_name: str,
    output_directory: Path,
) -> None:
    """Evaluate one random split per graph and seed, and save ``accuracy.json`` and its table."""
    environment = collect_environment(resolve_device(device_name))
    cases = [(graph_name, seed) for graph_name in graph_names for seed in seeds]
    # Data quality warnings about the public graphs would repeat for every split.
    with create_progress_bar() as progress, warnings.catch_warnings(action="ignore", category=SemigcnWarning):
        rows = [
            evaluate_split(graph_name, graphs_directory, seed, device_name)
            for graph_name, seed in progress.track(cases, description="Fitting")
        ]
    table = build_table(rows, format_environment(environment))
    save_results(output_directory, "accuracy", environment, rows, table)
