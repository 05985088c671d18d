"""The scalar metrics of a classifier's predictions, and their confidence intervals.

``sklearn.metrics`` is imported inside the functions, because it loads ``scipy.stats``, which ``predict`` does not need.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ...reporting.intervals import Z_95, compute_design_effect, compute_mean_half_width, compute_wilson_interval
from .metric_names import MetricKey

# The lower bound of a probability in the log loss, as in scikit-learn.
MIN_PROBABILITY = np.finfo(np.float32).eps
NUM_JACKKNIFE_BLOCKS = 20
# A jackknife of a ranking metric sorts each class's probabilities once per block, which is too slow for more classes.
MAX_JACKKNIFE_RANKED_CLASSES = 10
RANKING_METRICS = ("roc_auc", "average_precision")


class ClassScores(NamedTuple):
    """Each class's scores, shape ``[num_classes]``. An undefined score is NaN."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


@contextmanager
def skip_sklearn_checks() -> Iterator[None]:
    """Skip scikit-learn's argument checks, and its warning of a regression target if classes have under two labels."""
    from sklearn import config_context

    with (
        config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


@dataclass(frozen=True, eq=False, kw_only=True)
class LabeledPredictions:
    """Predictions for nodes whose labels are known.

    Args:
        y_true: The class indices, shape ``[num_rows]``.
        y_pred: The predicted class indices.
        probabilities: The predicted probabilities, shape ``[num_rows, num_classes]``.
        is_estimable: Whether each class's scores can be estimated, shape ``[num_classes]``. In cross-validation they
            cannot for a class with one label, since no model that is trained without the label knows the class.
        positive_class: For two classes, the one that F1, ROC AUC and average precision refer to. Otherwise ``None``,
            and they are means over the classes.
        group_index: Equal for rows that are not independent, such as duplicates; ``None`` if all rows are.
    """

    y_true: np.ndarray
    y_pred: np.ndarray
    probabilities: np.ndarray
    is_estimable: np.ndarray
    positive_class: int | None
    group_index: np.ndarray | None = None

    @property
    def num_classes(self) -> int:
        return len(self.is_estimable)

    @cached_property
    def support(self) -> np.ndarray:
        """The number of rows of each class."""
        return np.bincount(self.y_true, minlength=self.num_classes)

    @property
    def has_estimate(self) -> bool:
        """Whether most rows are of an estimable class. Otherwise a score would say nothing about the model."""
        return bool(2 * self.support[self.is_estimable].sum() > len(self.y_true))

    @property
    def is_correct(self) -> np.ndarray:
        return self.y_pred == self.y_true

    @property
    def log_losses(self) -> np.ndarray:
        """The negative log-likelihood of each row's label."""
        true_class_probabilities = self.probabilities[np.arange(len(self.y_true)), self.y_true]
        return -np.log(true_class_probabilities.clip(MIN_PROBABILITY, 1), dtype=float)

    @cached_property
    def class_scores(self) -> ClassScores:
        from sklearn.metrics import precision_recall_fscore_support

        if not self.has_estimate:
            return ClassScores(*np.full((3, self.num_classes), np.nan))
        with skip_sklearn_checks():
            precision, recall, f1, _ = precision_recall_fscore_support(
                self.y_true, self.y_pred, labels=np.arange(self.num_classes), average=None, zero_division=np.nan
            )
        is_scored = self.is_estimable & (self.support > 0)
        return ClassScores(*np.where(is_scored, [precision, recall, f1], np.nan))

    @cached_property
    def ranking_scores(self) -> np.ndarray:
        """The one-vs-rest ROC AUC and average precision of each class that they average, shape ``[num_ranked, 2]``."""
        with skip_sklearn_checks():
            scores = [
                compute_ranking_scores(self.y_true == index, self.probabilities[:, index])
                for index in self.select_classes("roc_auc")
            ]
        return np.reshape(scores, (-1, 2))

    def select_classes(self, key: MetricKey) -> np.ndarray:
        """Return the indices of the classes whose scores the metric averages."""
        is_selected = self.is_estimable & (self.support > 0)
        if key in RANKING_METRICS:
            is_selected &= self.support < len(self.y_true)
        if self.positive_class is not None and key in ("f1", *RANKING_METRICS):
            is_selected &= np.arange(self.num_classes) == self.positive_class
        return np.flatnonzero(is_selected)

    def select_rows(self, mask: np.ndarray) -> "LabeledPredictions":
        """Return the rows under ``mask``, without their groups."""
        return replace(
            self,
            y_true=self.y_true[mask],
            y_pred=self.y_pred[mask],
            probabilities=self.probabilities[mask],
            group_index=None,
        )


def compute_score(predictions: LabeledPredictions, key: MetricKey) -> float | None:
    """Compute one metric, or return ``None`` if the labels do not allow an estimate."""
    if not predictions.has_estimate:
        return None
    terms = _compute_terms(predictions, key)
    return float(terms.mean()) if len(terms) else None


def _compute_terms(predictions: LabeledPredictions, key: MetricKey) -> np.ndarray:
    """Return the values whose mean is the metric: one per row for accuracy and log loss, otherwise one per class."""
    classes = predictions.select_classes(key)
    match key:
        case "accuracy":
            return predictions.is_correct
        case "log_loss":
            return predictions.log_losses
        case "balanced_accuracy":
            return predictions.class_scores.recall[classes]
        case "f1" | "macro_f1":
            return predictions.class_scores.f1[classes]
        case "roc_auc":
            return predictions.ranking_scores[:, 0]
        case "average_precision":
            return predictions.ranking_scores[:, 1]


def compute_ranking_scores(is_positive: np.ndarray, probabilities: np.ndarray) -> tuple[float, float]:
    """Compute ROC AUC and average precision from one ROC curve. Their own functions take five times as long."""
    from sklearn.metrics import roc_curve

    false_positive_rate, recall, _ = roc_curve(is_positive, probabilities, drop_intermediate=False)
    num_true_positives = recall[1:] * is_positive.sum()
    precision = num_true_positives / (num_true_positives + false_positive_rate[1:] * (~is_positive).sum())
    return float(np.trapezoid(recall, false_positive_rate)), float((np.diff(recall) * precision).sum())


def compute_score_interval(predictions: LabeledPredictions, key: MetricKey, score: float | None) -> list[float] | None:
    """Compute the 95% confidence interval of the result of :func:`compute_score`, as ``[lower, upper]``.

    A metric between 0 and 1 gets the Wilson interval of a proportion with the same variance (Korn & Graubard, 1998).
    """
    num_rows = len(predictions.y_true)
    if score is None or num_rows < 2:
        return None
    if key == "log_loss":
        half_width = compute_mean_half_width(predictions.log_losses, predictions.group_index)
        return [max(score - half_width, 0.0), score + half_width]
    sample_size = num_rows if key == "accuracy" else _estimate_sample_size(predictions, key, score)
    sample_size /= compute_design_effect(predictions.is_correct, predictions.group_index)
    return compute_wilson_interval(score * sample_size, sample_size)


def _estimate_sample_size(predictions: LabeledPredictions, key: MetricKey, score: float) -> float:
    """Return the number of trials at which a proportion of ``score`` has the variance of the metric."""
    classes = predictions.select_classes(key)
    # This is exact for a mean of equal recalls, and serves where the sample shows no variance.
    nominal_size = float(len(classes) ** 2 / (1 / predictions.support[classes]).sum())
    if key in RANKING_METRICS and len(classes) > MAX_JACKKNIFE_RANKED_CLASSES:
        return nominal_size
    variance = _estimate_jackknife_variance(predictions, key)
    if not (0 < score < 1 and variance > np.finfo(float).eps):
        return nominal_size
    sample_size = score * (1 - score) / variance
    # With few positives, the jackknife understates the variance of average precision; see Boyd et al. (2013).
    return min(sample_size, nominal_size) if key == "average_precision" else sample_size


def _estimate_jackknife_variance(predictions: LabeledPredictions, key: MetricKey) -> float:
    """Estimate the variance of a metric by leaving out stratified blocks of rows, or return 0 if that is impossible.

    The result includes the factor that widens a normal interval to Student's t interval.
    """
    num_rows = len(predictions.y_true)
    num_blocks = min(NUM_JACKKNIFE_BLOCKS, num_rows)
    block_index = np.empty(num_rows, int)
    block_index[predictions.y_true.argsort(kind="stable")] = np.arange(num_rows) % num_blocks
    scores = [compute_score(predictions.select_rows(block_index != block), key) for block in range(num_blocks)]
    if None in scores:
        return 0.0
    return float((num_blocks - 1) * np.array(scores).var() * (stdtrit(num_blocks - 1, 0.975) / Z_95) ** 2)
