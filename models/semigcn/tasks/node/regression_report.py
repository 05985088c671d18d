"""Render the self-contained HTML report of a regression."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...preprocessing.column_types import ColumnSpec
from . import regression_summary
from .prediction_intervals import COVERAGE
from .regression_metrics import REGRESSION_METRIC_TITLES
from .regression_predictions import RegressionPredictions
from .report_page import MAX_PLOTTED_NODES, NodeColors, build_embedding_plot, render_page
from .results import Metrics

# From low to high predictions, sampled from viridis.
QUANTILE_COLORS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#d8c50f")


class PredictionPlot(NamedTuple):
    """The range of both axes, and each node's point in the unit square, its id, and whether its interval covers it."""

    minimum: float
    maximum: float
    nodes: list[tuple[float, float, str, bool]]


def _build_prediction_plot(predictions: RegressionPredictions) -> PredictionPlot:
    """Plot a sample of the held-out targets against their out-of-fold predictions, on the scale of the transform."""
    out_of_fold = predictions.out_of_fold
    assert out_of_fold is not None
    assert out_of_fold.y is not None
    transform = predictions.task.transform
    num_rows = len(out_of_fold.node_index)
    rows = np.random.default_rng(0).choice(num_rows, min(num_rows, MAX_PLOTTED_NODES), replace=False)
    targets = transform.decode(out_of_fold.y[rows])
    y_pred, lower, upper = out_of_fold.values[rows].T
    points = transform.compress(np.stack([y_pred, targets]))
    x, y = ((points - points.min()) / (np.ptp(points) or 1)).tolist()
    ids = predictions.graph.ids.take(out_of_fold.node_index[rows]).to_pylist()
    is_covered = ((lower <= targets) & (targets <= upper)).tolist()
    return PredictionPlot(float(points.min()), float(points.max()), list(zip(x, y, ids, is_covered, strict=True)))


def _color_by_prediction(predictions: RegressionPredictions) -> NodeColors:
    bounds = np.quantile(predictions.prediction, np.linspace(0, 1, len(QUANTILE_COLORS) + 1))
    titles = [" to ".join(map(regression_summary.format_number, pair)) for pair in pairwise(bounds)]

    def get_colors(nodes: np.ndarray) -> list[str]:
        return [QUANTILE_COLORS[index] for index in np.searchsorted(bounds[1:-1], predictions.prediction[nodes])]

    return NodeColors("prediction", list(zip(titles, QUANTILE_COLORS, strict=True)), get_colors)


def render_regression_report(
    metrics: Metrics, predictions: RegressionPredictions | None, columns: Sequence[ColumnSpec]
) -> str:
    """Return the HTML page. ``predictions`` are those on the training graph, or ``None`` for a loaded model."""
    embedding_plot = None
    prediction_plot = None
    if predictions is not None:
        prediction_plot = _build_prediction_plot(predictions)
        embedding_plot = build_embedding_plot(
            predictions.graph.ids,
            predictions.embeddings,
            _color_by_prediction(predictions),
            num_candidates=len(metrics["candidates"]),
        )
    return render_page(
        "regression.html",
        metrics,
        columns,
        candidate_table=regression_summary.tabulate_candidates(metrics),
        embedding_plot=embedding_plot,
        prediction_plot=prediction_plot,
        summary=regression_summary,
        metric_keys=list(REGRESSION_METRIC_TITLES),
        nominal_coverage=COVERAGE,
    )
