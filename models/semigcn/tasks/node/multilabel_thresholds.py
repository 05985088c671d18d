"""Select the probability thresholds at which labels are predicted, on out-of-fold predictions."""

from typing import NamedTuple

import numpy as np

DEFAULT_THRESHOLD = 0.5
# The threshold that maximizes the expected F1 of calibrated probabilities is half that F1 (Lipton et al., 2014). A tie
# goes to the earlier element.
THRESHOLDS = (0.5, 0.45, 0.4, 0.36, 0.33, 0.3, 0.27, 0.24, 0.21, 0.18, 0.15, 0.12, 0.1, 0.07, 0.05, 0.03, 0.01)
# For macro-F1, a label's threshold is multiplied by one of these powers of its frequency relative to the commonest's.
FREQUENCY_EXPONENTS = (0.0, 0.15, 0.3, 0.5)


class ThresholdSelection(NamedTuple):
    """The threshold of each label, selected on all folds, and each fold's label sets under those of the other folds."""

    thresholds: np.ndarray
    y_pred: np.ndarray


def apply_thresholds(probabilities: np.ndarray, thresholds: np.ndarray, *, allows_empty_sets: bool) -> np.ndarray:
    """Return which labels reach their threshold. Unless ``allows_empty_sets``, the nearest one always does."""
    ratios = probabilities / thresholds
    y_pred = ratios >= 1
    if not allows_empty_sets:
        y_pred[np.arange(len(ratios)), ratios.argmax(axis=1)] = True
    return y_pred


def select_thresholds(
    y_true: np.ndarray,
    probabilities: np.ndarray,
    fold_index: np.ndarray,
    prior: np.ndarray,
    *,
    is_macro: bool,
    allows_empty_sets: bool,
) -> ThresholdSelection:
    """Maximize micro-F1 with one threshold or, if ``is_macro``, macro-F1 with lower thresholds for rare labels.

    Args:
        y_true: The boolean indicators, shape ``[num_rows, num_labels]``.
        probabilities: The out-of-fold probabilities, in the same shape.
        fold_index: The fold of each row.
        prior: The frequency of each label.
        is_macro: Whether all labels count equally.
        allows_empty_sets: As for :func:`apply_thresholds`.
    """
    exponents = FREQUENCY_EXPONENTS if is_macro else (0.0,)
    rules = [
        np.float32(threshold) * (prior / prior.max()) ** exponent for exponent in exponents for threshold in THRESHOLDS
    ]
    fold_masks = [fold_index == fold for fold in np.unique(fold_index)]

    # The numerator and the denominator of F1, shape [num_folds, 2, num_rules, num_labels].
    terms = np.zeros((len(fold_masks), 2, len(rules), len(prior)))
    for fold_terms, mask in zip(terms, fold_masks, strict=True):
        fold_y = y_true[mask]
        fold_probabilities = probabilities[mask]
        for index, thresholds in enumerate(rules):
            fold_y_pred = apply_thresholds(fold_probabilities, thresholds, allows_empty_sets=allows_empty_sets)
            fold_terms[:, index] = 2 * (fold_y_pred & fold_y).sum(axis=0), fold_y_pred.sum(axis=0)
        fold_terms[1] += fold_y.sum(axis=0)

    def select_rule(summed_terms: np.ndarray) -> np.ndarray:
        numerators, denominators = summed_terms if is_macro else summed_terms.sum(axis=2, keepdims=True)
        return rules[(numerators / denominators.clip(min=1)).sum(axis=1).argmax()]

    total_terms = terms.sum(axis=0)
    y_pred = np.empty_like(y_true)
    for fold_terms, mask in zip(terms, fold_masks, strict=True):
        thresholds = select_rule(total_terms - fold_terms)
        y_pred[mask] = apply_thresholds(probabilities[mask], thresholds, allows_empty_sets=allows_empty_sets)
    return ThresholdSelection(select_rule(total_terms), y_pred)
