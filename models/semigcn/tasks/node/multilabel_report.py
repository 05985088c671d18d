"""Render the HTML report of a multi-label classifier."""

from collections.abc import Sequence

from ...preprocessing.column_types import ColumnSpec
from . import multilabel_summary
from .predictions import NodePredictions
from .report_page import build_embedding_plot, color_by_class, render_page
from .results import Metrics
from .summary import format_score, format_title


def render_multilabel_report(
    metrics: Metrics, predictions: NodePredictions | None, columns: Sequence[ColumnSpec]
) -> str:
    """Return the HTML page. For a model that was loaded from a file, ``predictions`` is ``None``."""
    embedding_plot = None
    if predictions is not None:
        colors = color_by_class(
            "most probable label",
            [row["class"] for row in metrics["classes"]],
            [row["labels"] for row in metrics["classes"]],
            lambda nodes: predictions.values[nodes].argmax(axis=1),
            others_title="other labels",
        )
        embedding_plot = build_embedding_plot(
            predictions.graph.ids, predictions.embeddings, colors, num_candidates=len(metrics["candidates"])
        )
    return render_page(
        "multilabel.html",
        metrics,
        columns,
        candidate_table=multilabel_summary.tabulate_candidates(metrics),
        embedding_plot=embedding_plot,
        summary=multilabel_summary,
        format_score=format_score,
        format_title=format_title,
    )
