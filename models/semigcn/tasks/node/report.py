"""Render the HTML report of a single-label classifier."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ...preprocessing.column_types import ColumnSpec
from . import summary
from .metric_names import METRIC_TITLES
from .predictions import Predictions
from .report_page import build_embedding_plot, color_by_class, render_page
from .results import CalibrationBin, ClassificationMetrics, CrossValidationMetrics

MAX_CONFUSION_CLASSES = 20


class ConfusionTable(NamedTuple):
    """The dense confusion matrix of the largest classes, and their labels."""

    labels: list[str]
    counts: list[list[int]]


def _sort_classes_by_size(metrics: ClassificationMetrics) -> list[int]:
    """Return the class indices, from the class with the most labels to the one with the fewest."""
    return sorted(range(len(metrics["classes"])), key=lambda index: -metrics["classes"][index]["labels"])


def _build_confusion_table(metrics: ClassificationMetrics) -> ConfusionTable:
    class_indices = sorted(_sort_classes_by_size(metrics)[:MAX_CONFUSION_CLASSES])
    counts = {(true_class, predicted_class): count for true_class, predicted_class, count in metrics["confusion"]}
    return ConfusionTable(
        labels=[str(metrics["classes"][index]["class"]) for index in class_indices],
        counts=[[counts.get((row, column), 0) for column in class_indices] for row in class_indices],
    )


def _compute_coverage_curve(bins: Sequence[CalibrationBin]) -> list[tuple[float, float]]:
    """Return a ``(coverage, accuracy)`` point for each confidence threshold, from the highest to the lowest."""
    counts = np.array([row["count"] for row in reversed(bins)])
    bin_accuracy = np.array([row["accuracy"] for row in reversed(bins)])
    coverage = counts.cumsum() / counts.sum()
    accuracy = (counts * bin_accuracy).cumsum() / counts.cumsum()
    return list(zip(coverage.tolist(), accuracy.tolist(), strict=True))


def _add_missing_metrics(metrics: CrossValidationMetrics) -> dict[str, Any]:
    """Return ``metrics`` with a value for each key that a model file of version 1 or 2 lacks."""
    stored_metrics = dict(metrics)
    if "headline" in stored_metrics:
        return stored_metrics
    no_scores: dict[str, float | None] = {str(key): None for key in METRIC_TITLES}
    majority_accuracy = max(row["held_out"] for row in metrics["classes"]) / metrics["held_out_labels"]
    return {
        **no_scores,
        **stored_metrics,
        "headline": {
            "metric": "accuracy",
            "value": metrics["accuracy"],
            "interval": metrics["accuracy_interval"],
            "baseline": majority_accuracy,
        },
        "baseline": no_scores | {"accuracy": majority_accuracy},
        "positive_class": None,
        "precision_recall": [],
        "candidates": [{"log_loss": None, **row} for row in metrics["candidates"]],
    }


def render_report(
    metrics: CrossValidationMetrics, predictions: Predictions | None, columns: Sequence[ColumnSpec]
) -> str:
    """Return the HTML page, in which all text from the user's data is escaped.

    Args:
        metrics: The metrics of the fit. The sections on the data appear only if it also has the diagnostics.
        predictions: The predictions on the training graph, or ``None`` for a model that was loaded from a file.
        columns: How the encoder treats each node column.
    """
    embedding_plot = None
    if predictions is not None:
        colors = color_by_class(
            "predicted class",
            [row["class"] for row in metrics["classes"]],
            [row["labels"] for row in metrics["classes"]],
            lambda nodes: predictions.class_index[nodes],
        )
        embedding_plot = build_embedding_plot(
            predictions.graph.ids, predictions.embeddings, colors, num_candidates=len(metrics["candidates"])
        )

    complete_metrics = _add_missing_metrics(metrics)
    return render_page(
        "classification.html",
        complete_metrics,
        columns,
        candidate_table=summary.tabulate_candidates(cast(CrossValidationMetrics, complete_metrics)),
        embedding_plot=embedding_plot,
        summary=summary,
        build_confusion_table=_build_confusion_table,
        coverage_curve=_compute_coverage_curve(metrics["calibration"]),
    )
