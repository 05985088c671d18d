"""Format the metrics of a multi-label task as sentences and tables, for the terminal and the report."""

from .metric_names import get_metric_title
from .multilabel_metrics import METRIC_KEYS
from .multilabel_validation import CANDIDATE_METRIC_KEYS
from .results import Metrics
from .summary import NO_ESTIMATE, format_estimate, format_score, format_title


def list_metric_keys(metrics: Metrics) -> list[str]:
    """Return the keys of all scalar metrics, the headline first."""
    return list(dict.fromkeys([metrics["headline"]["metric"], *METRIC_KEYS]))


def format_headline(metrics: Metrics, prefix: str) -> str:
    """Format the headline metric with its interval and the baseline, as a sentence that ``prefix`` starts."""
    headline = metrics["headline"]
    key = headline["metric"]
    subject = f"{prefix} {get_metric_title(key)}"
    if headline["value"] is None:
        return f"{subject}: {NO_ESTIMATE} (too few scored nodes have a label)."
    return format_estimate(subject, headline, "Frequency baseline", format_score)


def format_metrics(metrics: Metrics, prefix: str) -> list[str]:
    """Return a line with the headline metric after ``prefix``, and a line with the others."""
    keys = [key for key in list_metric_keys(metrics)[1:] if metrics[key] is not None]
    sentences = [f"{format_title(key)}: {format_score(key, metrics[key])}." for key in keys]
    return [format_headline(metrics, prefix), " ".join(sentences)]


def tabulate_candidates(metrics: Metrics) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the candidates' titles, scores and ensemble weights."""
    keys = list(dict.fromkeys([metrics["headline"]["metric"], *CANDIDATE_METRIC_KEYS]))
    rows = []
    for candidate in metrics["candidates"]:
        scores = [format_score(key, candidate.get(key, candidate["score"])) for key in keys]
        rows.append([candidate["title"], *scores, f"{candidate['weight']:.2f}" if candidate["weight"] else ""])
    return ["Model", *map(format_title, keys), "Ensemble weight"], rows
