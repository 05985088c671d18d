"""``semigcn bench tasks``: ``fit`` with many labels, against published scores and a baseline on the same splits."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple, TypedDict

import numpy as np
from sklearn import metrics

from semigcn import NodeClassifier, NodeRegressor
from semigcn.cli.output import create_progress_bar, save_results
from semigcn.errors import SemigcnWarning
from semigcn.reporting.tables import TextTable
from semigcn.utils.devices import resolve_device
from semigcn.utils.environment import collect_environment, format_environment

from .task_baselines import predict_with_boosted_trees, predict_with_spectral_embedding
from .task_datasets import PUBLIC_TASKS, Metric, TaskData


class TaskRow(TypedDict):
    """A row of ``tasks.json``: one split of one task. Scores are on the test nodes, in percent.

    Attributes:
        labels: The number of nodes whose labels ``fit`` was given.
        baseline: The score of LightGBM on aggregated features, or for label sets of a spectral embedding.
        coverage: For regression, the percentage of targets inside the 90% intervals.
        model: The model or ensemble that ``fit`` selected.
        seconds: The duration of ``fit``.
    """

    task: str
    split: int
    labels: int
    score: float
    baseline: float
    coverage: float | None
    model: str
    seconds: float


class _Fit(NamedTuple):
    """Predictions for all nodes in the form that :func:`compute_score` takes, and for regression their coverage."""

    outputs: np.ndarray
    is_covered: np.ndarray | None
    model: str


def compute_score(metric: Metric, y: np.ndarray, outputs: np.ndarray) -> float:
    """Return a metric in percent. ``outputs`` are numbers or probabilities; of two classes, only the second one's."""
    match metric:
        case Metric.ACCURACY:
            score = metrics.accuracy_score(y, outputs.argmax(axis=1))
        case Metric.ROC_AUC:
            score = metrics.roc_auc_score(y, outputs)
        case Metric.AVERAGE_PRECISION:
            score = metrics.average_precision_score(y, outputs)
        case Metric.R_SQUARED:
            score = metrics.r2_score(y, outputs)
        case Metric.MICRO_F1:
            # As in Tang & Liu (2009), each node is predicted as many labels as it has.
            ranks = (-outputs).argsort(axis=1).argsort(axis=1)
            score = metrics.f1_score(y, ranks < y.sum(axis=1, keepdims=True), average="micro")
    return 100 * float(score)


def _fit_default_estimator(data: TaskData, metric: Metric, train_mask: np.ndarray, device_name: str) -> _Fit:
    """Fit with default settings on a node table whose label is missing outside ``train_mask``."""
    nodes = data.node_columns.reindex(range(len(data.y))).reset_index(names="id")
    if metric is Metric.MICRO_F1:
        nodes["label"] = [";".join(f"g{label:03}" for label in np.flatnonzero(row)) for row in data.y]
    else:
        nodes["label"] = data.y if metric is Metric.R_SQUARED else [f"c{label:03}" for label in data.y]
    nodes["label"] = nodes["label"].where(train_mask)

    estimator = NodeRegressor(device=device_name) if metric is Metric.R_SQUARED else NodeClassifier(device=device_name)
    estimator.fit(data.edges, nodes=nodes, features=data.feature_matrix, id="id", label="label")
    predictions = estimator.answers().to_frame()
    model = estimator.metrics_["model"]
    if metric is Metric.R_SQUARED:
        is_covered = (predictions["lower"] <= data.y) & (data.y <= predictions["upper"])
        return _Fit(predictions["prediction"].to_numpy(), is_covered.to_numpy(), model)
    probabilities = predictions.filter(regex="^p_").sort_index(axis=1).to_numpy()
    is_binary = metric in (Metric.ROC_AUC, Metric.AVERAGE_PRECISION)
    return _Fit(probabilities[:, 1] if is_binary else probabilities, None, model)


def evaluate_split(task_name: str, data: TaskData, split_index: int, device_name: str) -> TaskRow:
    """Fit semigcn and the baseline on one split of a task, and score the test nodes."""
    metric = PUBLIC_TASKS[task_name].metric
    train_mask, test_mask = data.splits[split_index]

    start = time.perf_counter()
    fit = _fit_default_estimator(data, metric, train_mask, device_name)
    seconds = time.perf_counter() - start

    if metric is Metric.MICRO_F1:
        baseline_outputs = predict_with_spectral_embedding(data, train_mask)
    else:
        baseline_outputs = predict_with_boosted_trees(data, train_mask, is_regression=metric is Metric.R_SQUARED)
    return TaskRow(
        task=task_name,
        split=split_index,
        labels=int(train_mask.sum()),
        score=compute_score(metric, data.y[test_mask], fit.outputs[test_mask]),
        baseline=compute_score(metric, data.y[test_mask], baseline_outputs[test_mask]),
        coverage=None if fit.is_covered is None else 100 * float(fit.is_covered[test_mask].mean()),
        model=fit.model,
        seconds=seconds,
    )


def build_table(rows: Sequence[TaskRow], environment_note: str) -> TextTable:
    """Tabulate the means over the splits of each task."""
    table_rows = []
    for task_name in dict.fromkeys(row["task"] for row in rows):
        task = PUBLIC_TASKS[task_name]
        task_rows = [row for row in rows if row["task"] == task_name]
        scores = [row["score"] for row in task_rows]
        coverages = [row["coverage"] for row in task_rows if row["coverage"] is not None]
        table_row = [
            task_name,
            task.metric.value,
            str(len(task_rows)),
            f"{fmean(scores):.1f}" + (f" ± {stdev(scores):.1f}" if len(scores) > 1 else ""),
            f"{fmean(row['baseline'] for row in task_rows):.1f}",
            "" if task.published_score is None else f"{task.published_score:.1f}",
            f"{fmean(coverages):.1f}" if coverages else "",
            f"{fmean(row['seconds'] for row in task_rows):.0f}",
        ]
        table_rows.append(table_row)

    method_note = (
        "Test scores in percent: mean and standard deviation over the splits. Tasks with a published score use the "
        "published splits, with the training and validation labels; the others use a random 60% of the labels. "
        "Baseline: LightGBM on aggregated features, or for micro-F1 logistic regression on a spectral embedding."
    )
    return TextTable(
        title="semigcn fit with default settings and many labels",
        header=["Task", "Metric", "Splits", "semigcn", "Baseline", "Best published", "90% coverage", "Seconds"],
        rows=table_rows,
        notes=[method_note, environment_note],
        num_text_columns=2,
    )


def run_benchmark(
    task_names: Sequence[str], graphs_directory: Path, *, max_splits: int, device_name: str, output_directory: Path
) -> None:
    """Evaluate up to ``max_splits`` splits of each task, and save ``tasks.json`` and its table, even if interrupted."""
    environment = collect_environment(resolve_device(device_name))
    data_by_task = {name: PUBLIC_TASKS[name].load(graphs_directory) for name in task_names}
    cases = [
        (name, split_index)
        for split_index in range(max_splits)
        for name, data in data_by_task.items()
        if split_index < len(data.splits)
    ]
    rows: list[TaskRow] = []
    try:
        with create_progress_bar() as progress, warnings.catch_warnings(action="ignore", category=SemigcnWarning):
            for name, split_index in progress.track(cases, description="Fitting"):
                row = evaluate_split(name, data_by_task[name], split_index, device_name)
                rows.append(row)
    finally:
        if rows:
            table = build_table(rows, format_environment(environment))
            save_results(output_directory, "tasks", environment, rows, table)
