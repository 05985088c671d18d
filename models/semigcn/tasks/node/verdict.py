"""Decide whether the graph helps, from the paired difference in log loss.

Log loss is a proper scoring rule: unlike accuracy, it depends on neither the class balance nor the decision rule.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import entr

from ...errors import format_argument
from ...reporting.intervals import Z_95, compute_design_effect, compute_mean_half_width
from ...zoo.registry import MODELS
from ...zoo.spec import GraphUsage, ModelSpec
from .metric_names import MetricKey, get_metric_title
from .results import GraphGain, Headline, Metrics
from .scores import LabeledPredictions, compute_score
from .summary import format_score

MIN_LABELS_FOR_VERDICT = 30
# Both are fractions of the entropy of the labels, which is the log loss of the class frequencies.
# An ensemble of more models is slightly better even on random edges, so a smaller gain is not credited to the graph.
MIN_CREDITED_GAIN = 0.01
# A gain counts as none if its whole interval is below this value.
MIN_RELEVANT_GAIN = 0.03
# Out-of-fold gains are not independent. A chance similarity of two labeled nodes counts twice, once for each node that
# is predicted from the other, which doubles the variance of the mean gain on a graph without signal.
VARIANCE_INFLATION = 2

UNMEASURED_VERDICT = "Only one model was trained, so the effect of the graph was not measured."


class LossGain(NamedTuple):
    """The mean decrease in loss, its 95% interval, and whether it is real; ``None`` if that is inconclusive."""

    mean: float
    interval: list[float]
    helps: bool | None


def can_measure_graph_gain(model_names: Collection[str]) -> bool:
    """Return whether some of the models ignore the graph, and some do not."""
    return len({MODELS[name].graph_usage is GraphUsage.NONE for name in model_names}) == 2


def compute_graph_gains[Gain: Mapping[str, Any]](
    model_names: Collection[str], compute_gain: Callable[[list[str]], Gain]
) -> tuple[Gain, Gain]:
    """Return the gain over the models that ignore the graph, and that over those that ignore the neighbors.

    Args:
        model_names: The members of the ensemble.
        compute_gain: Compares the ensemble with one of only the given models. Its result has the key ``helps``.
    """
    graph_gain, neighbor_gain = (
        compute_gain([name for name in model_names if MODELS[name].graph_usage <= max_graph_usage])
        for max_graph_usage in (GraphUsage.NONE, GraphUsage.STRUCTURAL_FEATURES)
    )
    if neighbor_gain["helps"]:  # the neighbors are part of the graph, so they help only if it does
        neighbor_gain = cast(Gain, {**neighbor_gain, "helps": graph_gain["helps"]})
    return graph_gain, neighbor_gain


def retract_incomplete_verdict(
    metrics: Metrics, planned: Collection[ModelSpec], trained: Collection[ModelSpec]
) -> Metrics:
    """Remove the verdict if a time limit skipped a baseline, or every model that learns from the neighbors."""

    def summarize_roles(specs: Collection[ModelSpec]) -> tuple[set[str], bool]:
        baseline_names = {spec.name for spec in specs if spec.graph_usage is not GraphUsage.NEIGHBORS}
        return baseline_names, any(spec.reads_inputs and spec.graph_usage is GraphUsage.NEIGHBORS for spec in specs)

    if summarize_roles(planned) == summarize_roles(trained):
        return metrics
    verdict = f"Because of {format_argument('time_limit')}, too few models ran to measure the effect of the graph."
    return {key: value for key, value in metrics.items() if key not in ("graph", "neighbours")} | {"verdict": verdict}


def compute_loss_gain(gains: np.ndarray, group_index: np.ndarray | None, *, constant_model_loss: float) -> LossGain:
    """Test each held-out row's decrease in loss, ``gains``, relative to the loss of the best constant prediction."""
    gain = float(gains.mean())
    half_width = VARIANCE_INFLATION**0.5 * compute_mean_half_width(gains, group_index)
    helps = None
    if len(gains) >= MIN_LABELS_FOR_VERDICT:
        if gain - half_width > 0 and gain > MIN_CREDITED_GAIN * constant_model_loss:
            helps = True
        elif gain + half_width < MIN_RELEVANT_GAIN * constant_model_loss:
            helps = False
    return LossGain(gain, [gain - half_width, gain + half_width], helps)


def compute_accuracy_gain_interval(
    is_correct: np.ndarray, is_baseline_correct: np.ndarray, group_index: np.ndarray | None = None
) -> list[float]:
    """Compute Agresti and Min's 95% interval for the difference in accuracy of two classifiers on the same nodes."""
    # The method adds 0.5 to each of the four cells of the contingency table.
    num_wins = (is_correct & ~is_baseline_correct).sum() + 0.5
    num_losses = (is_baseline_correct & ~is_correct).sum() + 0.5
    num_pairs = len(is_correct) + 2
    center = (num_wins - num_losses) / num_pairs
    variance = (num_wins + num_losses - (num_wins - num_losses) ** 2 / num_pairs) / num_pairs**2
    variance *= compute_design_effect(is_correct.astype(int) - is_baseline_correct, group_index)
    half_width = Z_95 * np.sqrt(variance)
    return [float(center - half_width), float(center + half_width)]


def compute_graph_gain(
    predictions: LabeledPredictions, baseline: LabeledPredictions, headline_key: MetricKey
) -> GraphGain:
    """Compare ``predictions`` with those of a ``baseline`` for the same nodes."""
    if not predictions.has_estimate:
        return {
            "gain": None,
            "interval": None,
            "log_loss_gain": None,
            "log_loss_interval": None,
            "baseline_score": None,
            "helps": None,
        }
    gains = baseline.log_losses - predictions.log_losses
    label_entropy = entr(predictions.support / len(gains)).sum()
    loss_gain = compute_loss_gain(gains, predictions.group_index, constant_model_loss=label_entropy)
    return {
        "gain": float(predictions.is_correct.mean() - baseline.is_correct.mean()),
        "interval": compute_accuracy_gain_interval(
            predictions.is_correct, baseline.is_correct, predictions.group_index
        ),
        "log_loss_gain": loss_gain.mean,
        "log_loss_interval": loss_gain.interval,
        "baseline_score": compute_score(baseline, headline_key),
        "helps": loss_gain.helps,
    }


def _format_log_loss_change(gain: GraphGain) -> str:
    assert gain["log_loss_gain"] is not None
    assert gain["log_loss_interval"] is not None
    lower, upper = gain["log_loss_interval"]
    return f"{-gain['log_loss_gain']:+z.3f} (95% CI {-upper:+z.3f} to {-lower:+z.3f})"


def format_verdict(graph_gain: GraphGain, neighbor_gain: GraphGain, headline: Headline, *, has_features: bool) -> str:
    """State whether the graph improves the predictions and, if so, whether structural features explain the gain."""
    inconclusive = "There are too few labels to tell whether the graph helps"
    if graph_gain["log_loss_gain"] is None:
        return f"{inconclusive}: most labels are the only one of their class, and cannot be held out."

    baseline = "models that use only node features" if has_features else "the class frequencies"
    comparison = f"compared with {baseline}, log loss changes by {_format_log_loss_change(graph_gain)}"
    key = headline["metric"]
    if key != "log_loss" and headline["value"] is not None:
        before = format_score(key, graph_gain["baseline_score"] if has_features else headline["baseline"])
        comparison += f", and {get_metric_title(key)} from {before} to {format_score(key, headline['value'])}"
    if graph_gain["helps"] is None:
        return f"{inconclusive}: {comparison}."
    if not graph_gain["helps"]:
        return f"The graph does not help: {comparison}."
    if neighbor_gain["helps"]:
        return f"The graph helps: {comparison}. A node's neighbors are predictive of its label."
    return (
        f"The graph helps: {comparison}. Structural features such as degree and PageRank may explain all of it: "
        f"aggregating over neighbors changes log loss by {_format_log_loss_change(neighbor_gain)}."
    )
