"""The parts of the self-contained HTML report that all tasks share. The templates are in ``templates/``."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pyarrow as pa

from ...preprocessing.column_types import ColumnReason, ColumnSpec
from .summary import format_percent

MAX_PLOTTED_NODES = 800
MAX_LISTED_COLUMNS = 40
# Up to this many points, PCA is used even where t-SNE is allowed.
MAX_PCA_ONLY_POINTS = 100

PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6a3d9a", "#b5a800", "#8c564b", "#222222")
OTHER_CLASSES_COLOR = "#b8bec5"


class NodeColors(NamedTuple):
    """The coloring of the embedding plot.

    Args:
        title: What the colors show, such as ``predicted class``.
        legend: The title and the CSS color of each legend entry.
        get_colors: Returns the CSS color of each of the given node indices.
    """

    title: str
    legend: list[tuple[str, str]]
    get_colors: Callable[[np.ndarray], list[str]]


class EmbeddingPlot(NamedTuple):
    """The name of the projection, each plotted node's coordinates, id and color, and the meaning of the colors."""

    method: str
    nodes: list[tuple[list[float], Any, str]]
    color_title: str
    legend: list[tuple[str, str]]


def _project_embeddings(embeddings: np.ndarray, *, allow_tsne: bool) -> tuple[str, np.ndarray]:
    """Project embeddings into the unit square. Return the method's name and the points, shape ``[num_nodes, 2]``."""
    centered = embeddings - embeddings.mean(axis=0)
    left_vectors, singular_values, _ = np.linalg.svd(centered, full_matrices=False)
    method = "PCA"
    points = np.pad(left_vectors * singular_values, [(0, 0), (0, 2)])[:, :2]  # there may be fewer than 2 components
    if allow_tsne and len(points) > MAX_PCA_ONLY_POINTS and points.std(axis=0).min() > 1e-6:
        from sklearn.manifold import TSNE

        method = "t-SNE"
        points = TSNE(max_iter=350, random_state=0).fit_transform(centered)
    return method, (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(min=1e-6)


def build_embedding_plot(
    ids: pa.Array, embeddings: np.ndarray, colors: NodeColors, *, num_candidates: int
) -> EmbeddingPlot:
    """Project a sample of ``embeddings``, shape ``[num_nodes, embedding_dim]``, to two dimensions."""
    nodes = np.random.default_rng(0).choice(len(ids), min(len(ids), MAX_PLOTTED_NODES), replace=False)
    # t-SNE takes a second or two, which is negligible only next to a search.
    method, points = _project_embeddings(embeddings[nodes], allow_tsne=num_candidates > 1)
    plotted_nodes = zip(points.tolist(), ids.take(nodes).to_pylist(), colors.get_colors(nodes), strict=True)
    return EmbeddingPlot(method, list(plotted_nodes), colors.title, colors.legend)


def color_by_class(
    title: str,
    classes: Sequence[Any],
    class_sizes: Sequence[int],
    get_class_index: Callable[[np.ndarray], np.ndarray],
    *,
    others_title: str = "other classes",
) -> NodeColors:
    """Give each of the largest ``classes`` a color. ``get_class_index`` maps node indices to class indices."""
    class_indices = sorted(range(len(classes)), key=lambda index: -class_sizes[index])
    color_by_index = dict(zip(class_indices, PALETTE, strict=False))
    legend = [(str(classes[index]), color) for index, color in color_by_index.items()]
    if len(legend) < len(classes):
        legend.append((others_title, OTHER_CLASSES_COLOR))

    def get_colors(nodes: np.ndarray) -> list[str]:
        return [color_by_index.get(index, OTHER_CLASSES_COLOR) for index in get_class_index(nodes).tolist()]

    return NodeColors(title, legend, get_colors)


def _get_column_sort_key(column: ColumnSpec) -> int:
    """Order the columns that need attention first, then the constant ones, then those without a remark."""
    return {ColumnReason.CONSTANT: 1, ColumnReason.INFERRED: 2}.get(column.reason, 0)


def _format_tick(value: float, num_digits: int) -> str:
    """Format a value for the narrow margin of a chart, with ``num_digits`` significant digits.

    >>> _format_tick(0.5, 2), _format_tick(-21_900, 3), _format_tick(107_000, 2), _format_tick(2.5e6, 2)
    ('0.5', '-21.9k', '110k', '2.5M')
    """
    rounded = float(f"{value:.{num_digits}g}")
    for unit, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(rounded) >= unit:
            return f"{rounded / unit:g}{suffix}"
    return f"{rounded:g}"


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
    )
    environment.globals.update(palette=PALETTE, format_percent=format_percent, format_tick=_format_tick)
    return environment


def render_page(
    template_name: str,
    metrics: Mapping[str, Any],
    columns: Sequence[ColumnSpec],
    *,
    candidate_table: tuple[list[str], list[list[str]]],
    embedding_plot: EmbeddingPlot | None,
    **variables: Any,
) -> str:
    """Return the HTML page, in which all text from the user's data is escaped.

    Args:
        template_name: The task's template, which extends ``base.html``.
        metrics: The metrics of the fit. The template sees them as ``metrics``, and each key as a variable. The sections
            on the data appear only if they include the diagnostics.
        columns: How the encoder treats each node column.
        candidate_table: The header and the rows of the candidates' titles, scores and ensemble weights.
        embedding_plot: ``None`` for a model that was loaded from a file.
        **variables: The other variables of the task's template.
    """
    template = _get_environment().get_template(template_name)
    return template.render(
        metrics,
        metrics=metrics,
        candidate_table=candidate_table,
        embedding_plot=embedding_plot,
        num_columns=len(columns),
        listed_columns=sorted(columns, key=_get_column_sort_key)[:MAX_LISTED_COLUMNS],
        **variables,
    )
