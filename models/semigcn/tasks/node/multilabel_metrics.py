"""The metrics of predicted label sets: in cross-validation, on a test split, or on a new graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ...reporting.intervals import Z_95, compute_mean_half_width, compute_wilson_interval
from .metrics import compute_calibration_bins, compute_calibration_error
from .precision_recall import MAX_CURVES, compute_curve
from .results import Label
from .scores import MIN_PROBABILITY, NUM_JACKKNIFE_BLOCKS, compute_ranking_scores, skip_sklearn_checks

METRIC_KEYS = ("micro_f1", "macro_f1", "micro_f1_at_k", "average_precision", "roc_auc", "log_loss")


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide, with NaN for a denominator of zero."""
    return numerators / np.where(denominators > 0, denominators, np.nan)


def _to_optional(score: Any) -> float | None:
    return None if np.isnan(score) else float(score)


def _compute_defined_mean(scores: np.ndarray) -> float | None:
    is_defined = ~np.isnan(scores)
    return float(scores[is_defined].mean()) if is_defined.any() else None


@dataclass(frozen=True, eq=False, kw_only=True)
class LabeledSets:
    """Predictions for nodes whose label sets are known.

    Args:
        y_true: The boolean indicators, shape ``[num_rows, num_labels]``.
        y_pred: The predicted indicators, in the same shape.
        probabilities: The predicted probabilities, in the same shape.
        group_index: Equal for rows that are not independent, such as duplicates; ``None`` if all rows are.
    """

    y_true: np.ndarray
    y_pred: np.ndarray
    probabilities: np.ndarray
    group_index: np.ndarray | None = None

    @cached_property
    def support(self) -> np.ndarray:
        """The number of rows that have each label."""
        return self.y_true.sum(axis=0)

    @cached_property
    def num_predicted(self) -> np.ndarray:
        return self.y_pred.sum(axis=0)

    @cached_property
    def num_true_positives(self) -> np.ndarray:
        return (self.y_true & self.y_pred).sum(axis=0)

    @property
    def f1_scores(self) -> np.ndarray:
        """The F1 of each label, or NaN if no row has it."""
        return _divide(2 * self.num_true_positives, (self.support + self.num_predicted) * (self.support > 0))

    @cached_property
    def log_losses(self) -> np.ndarray:
        """The negative log-likelihood of each row's label set, which is a sum over the labels."""
        likelihoods = np.where(self.y_true, self.probabilities, 1 - self.probabilities)
        return -np.log(likelihoods.clip(MIN_PROBABILITY, 1)).sum(axis=1, dtype=float)

    @cached_property
    def ranking_scores(self) -> np.ndarray:
        """Each label's ROC AUC and average precision, or NaN if all rows or none have it, shape ``[num_labels, 2]``."""
        num_rows = len(self.y_true)
        is_ranked = (self.support > 0) & (self.support < num_rows)
        is_constant = np.ptp(self.probabilities, axis=0) == 0
        scores = np.stack([np.full(len(is_ranked), 0.5), self.support / num_rows], axis=1)
        with skip_sklearn_checks():
            for index in np.flatnonzero(is_ranked & ~is_constant):
                scores[index] = compute_ranking_scores(self.y_true[:, index], self.probabilities[:, index])
        return np.where(is_ranked[:, None], scores, np.nan)

    def count_top_ranked_labels(self) -> int:
        """Return the number of true positives if each row is predicted as many labels as it has (Tang & Liu, 2009)."""
        order = np.argsort(-self.probabilities, axis=1, kind="stable")
        is_predicted = np.arange(order.shape[1]) < self.y_true.sum(axis=1, keepdims=True)
        return int((np.take_along_axis(self.y_true, order, axis=1) & is_predicted).sum())

    def select_rows(self, mask: np.ndarray) -> "LabeledSets":
        """Return the rows under ``mask``, without their groups."""
        return LabeledSets(y_true=self.y_true[mask], y_pred=self.y_pred[mask], probabilities=self.probabilities[mask])


def compute_set_score(predictions: LabeledSets, key: str) -> float | None:
    """Compute one of ``METRIC_KEYS``, or return ``None`` if the labels do not allow an estimate."""
    num_positives = predictions.support.sum()
    match key:
        case "micro_f1":
            denominator = num_positives + predictions.num_predicted.sum()
            return _to_optional(_divide(2 * predictions.num_true_positives.sum(), denominator))
        case "macro_f1":
            return _compute_defined_mean(predictions.f1_scores)
        case "micro_f1_at_k":
            return float(predictions.count_top_ranked_labels() / num_positives) if num_positives else None
        case "roc_auc":
            return _compute_defined_mean(predictions.ranking_scores[:, 0])
        case "average_precision":
            return _compute_defined_mean(predictions.ranking_scores[:, 1])
        case "log_loss":
            return float(predictions.log_losses.mean())
    raise AssertionError(f"{key} is not a multi-label metric")


def _compute_interval(predictions: LabeledSets, key: str, score: float | None) -> list[float] | None:
    """Return the 95% interval: for a proportion, the Wilson interval with the variance of a jackknife over blocks."""
    num_rows = len(predictions.y_true)
    if score is None or num_rows < 2:
        return None
    if key == "log_loss":
        half_width = compute_mean_half_width(predictions.log_losses, predictions.group_index)
        return [max(score - half_width, 0.0), score + half_width]

    groups = np.arange(num_rows) if predictions.group_index is None else predictions.group_index
    group_index = np.unique(groups, return_inverse=True)[1]
    sample_size = float(group_index.max() + 1)
    num_blocks = min(NUM_JACKKNIFE_BLOCKS, int(sample_size))
    if num_blocks > 1 and 0 < score < 1:
        blocks = group_index % num_blocks
        scores = [compute_set_score(predictions.select_rows(blocks != block), key) for block in range(num_blocks)]
        variance = (num_blocks - 1) * np.array(scores, float).var() * (stdtrit(num_blocks - 1, 0.975) / Z_95) ** 2
        if variance > np.finfo(float).eps:
            sample_size = score * (1 - score) / variance
    return compute_wilson_interval(score * sample_size, sample_size)


def compute_baseline_score(predictions: LabeledSets, prior: np.ndarray, key: str) -> float | None:
    """Score the label frequencies ``prior``, with the constant label set that has the highest expected score."""
    is_predicted = prior > 0
    if key == "micro_f1":
        sorted_prior = np.sort(prior)[::-1]
        expected_f1 = sorted_prior.cumsum() / (np.arange(1, len(prior) + 1) + prior.sum())
        is_predicted = prior >= sorted_prior[expected_f1.argmax()]
    shape = predictions.y_true.shape
    baseline = replace(
        predictions, y_pred=np.broadcast_to(is_predicted, shape), probabilities=np.broadcast_to(prior, shape)
    )
    return compute_set_score(baseline, key)


def _tabulate_labels(predictions: LabeledSets, labels: Sequence[Label], counts: np.ndarray) -> list[dict[str, Any]]:
    scores_by_key = {
        "precision": _divide(predictions.num_true_positives, predictions.num_predicted),
        "recall": _divide(predictions.num_true_positives, predictions.support),
        "f1": predictions.f1_scores,
        "average_precision": predictions.ranking_scores[:, 1],
        "prevalence": predictions.support / len(predictions.y_true),
    }
    return [
        {
            "class": label,
            "labels": int(counts[index]),
            "held_out": int(predictions.support[index]),
            **{key: _to_optional(scores[index]) for key, scores in scores_by_key.items()},
        }
        for index, label in enumerate(labels)
    ]


def compute_multilabel_metrics(
    predictions: LabeledSets, *, labels: Sequence[Label], prior: np.ndarray, label_counts: np.ndarray, headline_key: str
) -> dict[str, Any]:
    """Return the contents of ``metrics.json`` that describe one set of predictions.

    Args:
        predictions: The predictions and the label sets.
        labels: The label of each column.
        prior: The label frequencies in training, which the baseline predicts.
        label_counts: The number of nodes that have each label, held out or not.
        headline_key: The metric to report first.
    """
    scores = {key: compute_set_score(predictions, key) for key in METRIC_KEYS}
    baseline_scores = {key: compute_baseline_score(predictions, prior, key) for key in METRIC_KEYS}
    calibration_bins = compute_calibration_bins(predictions.probabilities.ravel(), predictions.y_true.ravel())
    ranked_labels = np.flatnonzero(~np.isnan(predictions.ranking_scores[:, 0]))
    curve_labels = ranked_labels[np.argsort(-predictions.support[ranked_labels], kind="stable")[:MAX_CURVES]]
    return {
        "headline": {
            "metric": headline_key,
            "value": scores[headline_key],
            "interval": _compute_interval(predictions, headline_key, scores[headline_key]),
            "baseline": baseline_scores[headline_key],
        },
        **scores,
        "baseline": baseline_scores,
        "held_out_labels": len(predictions.y_true),
        "labels_per_node": float(predictions.support.sum() / len(predictions.y_true)),
        "predicted_labels_per_node": float(predictions.num_predicted.sum() / len(predictions.y_true)),
        "calibration_error": compute_calibration_error(calibration_bins),
        "calibration": calibration_bins,
        "classes": _tabulate_labels(predictions, labels, label_counts),
        "precision_recall": [
            compute_curve(labels[index], predictions.y_true[:, index], predictions.probabilities[:, index])
            for index in curve_labels
        ],
    }
