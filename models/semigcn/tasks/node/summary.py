"""Format metrics as sentences, for the terminal and the report."""

from collections.abc import Callable
from typing import cast

from .metric_names import METRIC_TITLES, MetricKey, get_metric_title
from .results import ClassificationMetrics, CrossValidationMetrics, Metrics

NO_ESTIMATE = "n/a"


def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage, or ``None`` as ``NO_ESTIMATE``."""
    return NO_ESTIMATE if fraction is None else f"{fraction:.1%}"


def format_score(key: str, score: float | None) -> str:
    """Format the value of a metric.

    >>> format_score("roc_auc", 0.771), format_score("log_loss", 0.25), format_score("f1", None)
    ('77.1%', '0.250', 'n/a')
    """
    if key == "log_loss" and score is not None:
        return f"{score:.3f}"
    return format_percent(score)


def format_title(key: str) -> str:
    """Return a metric's title for the start of a sentence or for a table header."""
    title = get_metric_title(key)
    return title[0].upper() + title[1:]


def format_estimate(
    subject: str, headline: Metrics, baseline_title: str, format_value: Callable[[str, float | None], str]
) -> str:
    """Format a headline's value, interval and baseline. ``format_value`` takes the metric's key and a score."""
    key = headline["metric"]
    score = format_value(key, headline["value"])
    if headline["interval"] is not None:
        lower, upper = headline["interval"]
        score += f" (95% interval {format_value(key, lower)} to {format_value(key, upper)})"
    return f"{subject}: {score}. {baseline_title}: {format_value(key, headline['baseline'])}."


def format_headline(metrics: ClassificationMetrics, prefix: str) -> str:
    """Format the headline metric with its interval and the majority baseline, as a sentence that ``prefix`` starts."""
    headline = metrics["headline"]
    key = headline["metric"]
    subject = f"{prefix} {get_metric_title(key)}"
    if key in ("f1", "average_precision") and metrics["positive_class"] is not None:
        subject += f" for class '{metrics['positive_class']}'"
    if headline["value"] is None:
        return f"{subject}: {NO_ESTIMATE} (too few labels per class)."
    return format_estimate(subject, headline, "Majority baseline", format_score)


def format_metrics(metrics: ClassificationMetrics, prefix: str) -> list[str]:
    """Return lines for the terminal: the headline metric after ``prefix``, such as ``"Test"``, and then the others."""
    headline_key = metrics["headline"]["metric"]
    sentences = []
    for key in list_distinct_metrics(metrics):
        if key == headline_key or metrics[key] is None:
            continue
        sentence = f"{format_title(key)}: {format_score(key, metrics[key])}"
        if key == "accuracy":
            sentence += f" (majority baseline {format_score(key, metrics['baseline'][key])})"
        sentences.append(f"{sentence}.")
    lines = [format_headline(metrics, prefix)]
    if sentences:
        lines.append(" ".join(sentences))
    return lines


def list_distinct_metrics(metrics: ClassificationMetrics) -> list[MetricKey]:
    """Return the keys of the metrics to show, the headline first. With over two classes, F1 equals macro-F1."""
    keys = [key for key in METRIC_TITLES if key != "f1" or metrics["positive_class"] is not None]
    return list(dict.fromkeys([metrics["headline"]["metric"], *keys]))


def tabulate_candidates(metrics: CrossValidationMetrics) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the candidates' titles, scores and ensemble weights."""
    headline_key = metrics["headline"]["metric"]
    keys: list[MetricKey] = ["accuracy", "macro_f1", "log_loss"]
    keys = list(dict.fromkeys([headline_key, *keys]))
    rows = []
    for candidate in metrics["candidates"]:
        scores = [cast(float | None, candidate.get(key, candidate.get("score"))) for key in keys]
        weight = f"{candidate['weight']:.2f}" if candidate["weight"] else ""
        rows.append([candidate["title"], *map(format_score, keys, scores), weight])
    return ["Model", *map(format_title, keys), "Ensemble weight"], rows
