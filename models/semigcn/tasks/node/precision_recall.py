"""One-vs-rest precision-recall curves and threshold tables."""

from collections.abc import Sequence

import numpy as np

from .results import Label, PrecisionRecallCurve, ThresholdRow
from .scores import LabeledPredictions, skip_sklearn_checks

MAX_CURVES = 10
# A curve keeps the highest threshold that reaches each of these recalls.
CURVE_RECALLS = np.arange(1, 51) / 50
TABLE_THRESHOLDS = (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.01)


def compute_precision_recall_curves(
    predictions: LabeledPredictions, classes: Sequence[Label]
) -> list[PrecisionRecallCurve]:
    """Compute the curve of the positive class or, with over two classes, the curves of the largest ones."""
    if not predictions.has_estimate:
        return []
    class_indices = predictions.select_classes("average_precision")
    class_indices = class_indices[np.argsort(-predictions.support[class_indices], kind="stable")[:MAX_CURVES]]
    return [
        compute_curve(classes[index], predictions.y_true == index, predictions.probabilities[:, index])
        for index in class_indices
    ]


def compute_curve(label: Label, is_positive: np.ndarray, probabilities: np.ndarray) -> PrecisionRecallCurve:
    from sklearn.metrics import precision_recall_curve

    with skip_sklearn_checks():
        precision, recall, thresholds = precision_recall_curve(is_positive, probabilities)
    # Recall decreases with the index.
    points = np.unique(np.searchsorted(-recall, -CURVE_RECALLS, side="right") - 1)[::-1]
    return {
        "class": label,
        "prevalence": float(is_positive.mean()),
        "threshold": thresholds[points].tolist(),
        "precision": precision[points].tolist(),
        "recall": recall[points].tolist(),
        "table": [_compute_threshold_row(threshold, is_positive, probabilities) for threshold in TABLE_THRESHOLDS],
    }


def _compute_threshold_row(threshold: float, is_positive: np.ndarray, probabilities: np.ndarray) -> ThresholdRow:
    is_predicted = probabilities >= threshold
    num_predicted = int(is_predicted.sum())
    num_true_positives = int((is_predicted & is_positive).sum())
    return {
        "threshold": threshold,
        "predicted": num_predicted,
        "precision": num_true_positives / num_predicted if num_predicted else None,
        "recall": num_true_positives / int(is_positive.sum()),
    }
