"""All metrics of a classifier's predictions: in cross-validation, on a test split, or on a new graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from .metric_names import METRIC_TITLES, MetricKey
from .precision_recall import compute_precision_recall_curves
from .results import CalibrationBin, ClassificationMetrics, ClassMetrics, Label, Scores
from .scores import RANKING_METRICS, LabeledPredictions, compute_score, compute_score_interval, skip_sklearn_checks

NUM_CALIBRATION_BINS = 10


def compute_classification_metrics(
    predictions: LabeledPredictions,
    *,
    classes: Sequence[Label],
    class_prior: np.ndarray,
    label_counts: np.ndarray,
    headline_key: MetricKey,
) -> ClassificationMetrics:
    """Score predictions against their labels.

    Args:
        predictions: The predictions and the labels.
        classes: The label of each class index.
        class_prior: The class frequencies in training, which the majority baseline predicts.
        label_counts: The number of labeled nodes in each class, held out or not, shape ``[num_classes]``.
        headline_key: The metric to report first.
    """
    scores = cast(Scores, {key: compute_score(predictions, key) for key in METRIC_TITLES})
    baseline_scores = _compute_baseline_scores(predictions, class_prior)
    calibration_bins = []
    confusion = []
    if predictions.has_estimate:
        confidence = predictions.probabilities[np.arange(len(predictions.y_pred)), predictions.y_pred]
        calibration_bins = compute_calibration_bins(confidence, predictions.is_correct)
        confusion = _compute_confusion_entries(predictions)
    return {
        "headline": {
            "metric": headline_key,
            "value": scores[headline_key],
            "interval": compute_score_interval(predictions, headline_key, scores[headline_key]),
            "baseline": baseline_scores[headline_key],
        },
        **scores,
        "baseline": baseline_scores,
        "positive_class": None if predictions.positive_class is None else classes[predictions.positive_class],
        "accuracy_interval": compute_score_interval(predictions, "accuracy", scores["accuracy"]),
        "held_out_labels": len(predictions.y_true),
        "calibration_error": compute_calibration_error(calibration_bins) if calibration_bins else None,
        "calibration": calibration_bins,
        "classes": _compute_class_metrics(predictions, classes, label_counts),
        "confusion": confusion,
        "precision_recall": compute_precision_recall_curves(predictions, classes),
    }


def predict_majority_class(predictions: LabeledPredictions, class_prior: np.ndarray) -> LabeledPredictions:
    """Replace each row's prediction by the majority class, with the probabilities ``class_prior``."""
    return replace(
        predictions,
        y_pred=np.full_like(predictions.y_pred, class_prior.argmax()),
        probabilities=np.broadcast_to(class_prior, predictions.probabilities.shape),
    )


def _compute_baseline_scores(predictions: LabeledPredictions, class_prior: np.ndarray) -> Scores:
    baseline = predict_majority_class(predictions, class_prior)
    scores = {key: compute_score(baseline, key) for key in METRIC_TITLES if key not in RANKING_METRICS}
    # The scores of a constant ranking are known, which saves a sort per class.
    ranked_support = baseline.support[baseline.select_classes("roc_auc")]
    is_ranked = baseline.has_estimate and len(ranked_support) > 0
    scores["roc_auc"] = 0.5 if is_ranked else None
    scores["average_precision"] = float(ranked_support.mean() / len(baseline.y_true)) if is_ranked else None
    return cast(Scores, scores)


def _compute_class_metrics(
    predictions: LabeledPredictions, classes: Sequence[Label], label_counts: np.ndarray
) -> list[ClassMetrics]:
    def to_optional(score: float) -> float | None:
        return None if np.isnan(score) else float(score)

    scores = predictions.class_scores
    return [
        {
            "class": label,
            "held_out": int(predictions.support[index]),
            "precision": to_optional(scores.precision[index]),
            "recall": to_optional(scores.recall[index]),
            "f1": to_optional(scores.f1[index]),
            "labels": int(label_counts[index]),
        }
        for index, label in enumerate(classes)
    ]


def _compute_confusion_entries(predictions: LabeledPredictions) -> list[list[int]]:
    """Return the nonzero entries of the confusion matrix as ``[true class, predicted class, count]``."""
    from sklearn.metrics import confusion_matrix

    with skip_sklearn_checks():
        matrix = confusion_matrix(predictions.y_true, predictions.y_pred, labels=np.arange(predictions.num_classes))
    true_classes, predicted_classes = matrix.nonzero()
    return np.stack([true_classes, predicted_classes, matrix[true_classes, predicted_classes]], axis=1).tolist()


def compute_calibration_bins(confidence: np.ndarray, is_correct: np.ndarray) -> list[CalibrationBin]:
    """Group predictions into equal-width bins of confidence, and summarize each bin that is not empty.

    scikit-learn's ``calibration_curve`` returns no counts, and puts a value on a boundary in the lower bin.

    Args:
        confidence: The probability of each predicted class, shape ``[num_predictions]``.
        is_correct: Whether each prediction is correct, in the same shape.
    """
    bin_index = np.minimum((confidence * NUM_CALIBRATION_BINS).astype(int), NUM_CALIBRATION_BINS - 1)
    bin_masks = (bin_index == index for index in np.unique(bin_index))
    return [
        {
            "count": int(is_in_bin.sum()),
            "confidence": float(confidence[is_in_bin].mean()),
            "accuracy": float(is_correct[is_in_bin].mean()),
        }
        for is_in_bin in bin_masks
    ]


def compute_calibration_error(bins: Sequence[CalibrationBin]) -> float:
    """Compute the expected calibration error: the mean of ``|accuracy - confidence|``, weighted by bin size."""
    total_error = sum(row["count"] * abs(row["accuracy"] - row["confidence"]) for row in bins)
    return total_error / sum(row["count"] for row in bins)
