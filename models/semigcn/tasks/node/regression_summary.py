"""Format the metrics of a regression as sentences and tables, for the terminal and the report."""

import math

from .prediction_intervals import COVERAGE
from .regression_metrics import REGRESSION_METRIC_TITLES, RegressionGain
from .results import Metrics
from .summary import NO_ESTIMATE, format_estimate, format_percent
from .target_transform import TargetTransform


def format_number(value: float | None) -> str:
    """Format a quantity with at least three significant digits.

    >>> format_number(51441.2), format_number(0.012345), format_number(-3.0), format_number(2e20)
    ('51,441', '0.0123', '-3.00', '2e+20')
    """
    if value is None:
        return NO_ESTIMATE
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:z.3g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def format_score(key: str, score: float | None) -> str:
    """Format the value of a metric."""
    return f"{score:z.3f}" if key == "r2" and score is not None and score > -1000 else format_number(score)


def format_interval(key: str, interval: list[float] | None) -> str:
    """Format the bounds of a metric's confidence interval."""
    return NO_ESTIMATE if interval is None else " to ".join(format_score(key, bound) for bound in interval)


def format_title(key: str, scale: str) -> str:
    """Return a metric's title, with the formula ``scale`` unless that is ``y``."""
    title = REGRESSION_METRIC_TITLES[key]  # type: ignore[index]
    return title if scale == "y" else f"{title} of {scale}"


def list_scales(metrics: Metrics) -> list[tuple[str, Metrics]]:
    """Return the formula and the metrics of each scale, the transformed one first."""
    if metrics["transformed"] is None:
        return [("y", metrics)]
    return [(metrics["transform"], metrics["transformed"]), ("y", metrics)]


def format_headline(metrics: Metrics, prefix: str) -> str:
    """Format the headline metric with its interval and the mean baseline, as a sentence that ``prefix`` starts."""
    headline = metrics["headline"]
    key = headline["metric"]
    subject = f"{prefix} {format_title(key, headline['scale'])}"
    if headline["value"] is None:
        return f"{subject}: {NO_ESTIMATE} (the scored targets are all equal)."
    return format_estimate(subject, headline, "Mean baseline", format_score)


def format_metrics(metrics: Metrics, prefix: str) -> list[str]:
    """Return lines for the terminal: the headline, the other metrics on each scale, and the intervals' coverage."""
    headline = metrics["headline"]
    lines = [format_headline(metrics, prefix)]
    for scale, scores in list_scales(metrics):
        sentences = [
            f"{title}: {format_score(key, scores[key])} (mean baseline {format_score(key, scores['baseline'][key])})."
            for key, title in REGRESSION_METRIC_TITLES.items()
            if (key, scale) != (headline["metric"], headline["scale"])
        ]
        if metrics["transformed"] is not None:
            sentences.insert(0, "In the target's units:" if scale == "y" else f"For {scale}:")
        lines.append(" ".join(sentences))
    lines.append(
        f"The {COVERAGE:.0%} intervals cover {format_percent(metrics['coverage'])} of the held-out targets, with a "
        f"median width of {format_number(metrics['interval_width'])}."
    )
    return lines


def tabulate_candidates(metrics: Metrics) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the candidates' titles, scores and ensemble weights."""
    rows = [
        [
            candidate["title"],
            *(format_score(key, candidate[key]) for key in REGRESSION_METRIC_TITLES),
            f"{candidate['weight']:.2f}" if candidate["weight"] else "",
            f"{candidate['residual_weight']:.2f}" if candidate["residual_weight"] else "",
        ]
        for candidate in metrics["candidates"]
    ]
    titles = [format_title(key, metrics["transform"] or "y") for key in REGRESSION_METRIC_TITLES]
    header = ["Model", *titles, "Ensemble weight", "Residual weight"]
    if any(row[-1] for row in rows):
        return header, rows
    return header[:-1], [row[:-1] for row in rows]


def describe_predictions(transform: TargetTransform, *, propagates_residuals: bool) -> str:
    """Return sentences that say what ``prediction`` estimates, and how."""
    description = "The prediction estimates a node's expected target."
    if not transform.is_linear:
        description = (
            f"The target is long-tailed, so the models predict {transform.formula}. The prediction is converted back "
            "to the target's units, where it estimates the median and not the mean."
        )
    if propagates_residuals:
        description += " It is corrected by the residuals of the labeled nodes nearby."
    return description


def _format_change(gain: RegressionGain) -> str:
    assert gain["interval"] is not None
    lower, upper = gain["interval"]
    return f"{gain['gain']:+z.3f} (95% CI {lower:+z.3f} to {upper:+z.3f})"


def format_verdict(graph_gain: RegressionGain, neighbor_gain: RegressionGain, scale: str, *, has_features: bool) -> str:
    """State whether the graph improves the predictions and, if so, whether structural features explain the gain."""
    inconclusive = "There are too few labels to tell whether the graph helps"
    if graph_gain["gain"] is None or graph_gain["baseline_score"] is None:
        return f"{inconclusive}: the held-out targets are all equal."
    baseline = "models that use only node features" if has_features else "the mean"
    before = graph_gain["baseline_score"]
    comparison = (
        f"compared with {baseline}, {format_title('r2', scale)} changes by {_format_change(graph_gain)}, "
        f"from {format_score('r2', before)} to {format_score('r2', before + graph_gain['gain'])}"
    )
    if graph_gain["helps"] is None:
        return f"{inconclusive}: {comparison}."
    if not graph_gain["helps"]:
        return f"The graph does not help: {comparison}."
    if neighbor_gain["helps"]:
        return f"The graph helps: {comparison}. A node's neighbors are predictive of its target."
    return (
        f"The graph helps: {comparison}. Structural features such as degree and PageRank may explain all of it: "
        f"aggregating over neighbors changes R² by {_format_change(neighbor_gain)}."
    )
