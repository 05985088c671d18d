"""Choose the rule that maps probabilities to a class, so that it maximizes a metric.

A rule is a weight per class: the prediction is the class with the highest weighted probability.
"""

from typing import NamedTuple

import numpy as np

from .metric_names import MetricKey

# Both grids start at the most probable class and move away from it, so that a tie selects the rule closest to it.
# For two classes, the log-odds of the threshold:
LOG_ODDS_GRID = np.array(sorted(np.arange(-70, 71) / 10, key=abs))
# For more classes, the exponent of the class prior that divides the probabilities:
PRIOR_EXPONENT_GRID = np.arange(11) / 10


class DecisionRule(NamedTuple):
    """The class ``weights`` that all held-out labels select, and each row's class under the other folds' selection."""

    weights: np.ndarray
    y_pred: np.ndarray


def apply_decision_weights(probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the index of each row's class with the highest weighted probability."""
    return (probabilities * weights.astype(probabilities.dtype)).argmax(axis=1)


def list_decision_weights(key: MetricKey | None, class_prior: np.ndarray) -> np.ndarray | None:
    """Return the rules to choose from, shape ``[num_rules, num_classes]``, or ``None`` if the metric ignores the rule.

    The first rule is the default. It is the only one for accuracy and for balanced accuracy, whose best rule is known
    if the probabilities are calibrated.
    """
    match key:
        case "accuracy":
            return np.ones((1, len(class_prior)))
        case "balanced_accuracy":
            return 1 / class_prior[None]
        case "f1" | "macro_f1" if len(class_prior) == 2:
            return np.exp(LOG_ODDS_GRID[:, None] * [0, 1])
        case "f1" | "macro_f1":
            return class_prior ** -PRIOR_EXPONENT_GRID[:, None]
    return None


def select_decision_rule(
    rules: np.ndarray, y_true: np.ndarray, probabilities: np.ndarray, fold_index: np.ndarray, classes: np.ndarray
) -> DecisionRule:
    """Select the rule with the highest mean F1 score, and cross-validate that selection.

    The scores come from counts that all folds share. A call to scikit-learn per rule and fold would take seconds.

    Args:
        rules: The result of :func:`list_decision_weights`.
        y_true: The class indices of the held-out labels, shape ``[num_held_out]``.
        probabilities: Their out-of-fold probabilities, shape ``[num_held_out, num_classes]``.
        fold_index: Their folds.
        classes: The indices of the classes whose F1 scores are averaged.
    """
    num_classes = probabilities.shape[1]
    num_folds = fold_index.max() + 1

    def count_by_fold(y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        counts = np.bincount(fold_index * num_classes + y, weights, minlength=num_folds * num_classes)
        return counts.reshape(num_folds, num_classes)[:, classes]

    def select_rule(true_positives: np.ndarray, totals: np.ndarray) -> np.ndarray:
        return (true_positives / totals.clip(min=1)).sum(axis=-1).argmax(axis=0)

    y_pred_by_rule = np.stack([apply_decision_weights(probabilities, weights) for weights in rules])
    # Both have the shape [num_rules, num_folds, len(classes)], and F1 is twice their ratio.
    true_positives = np.stack([count_by_fold(y_true, y_pred == y_true) for y_pred in y_pred_by_rule])
    totals = np.stack([count_by_fold(y_pred) for y_pred in y_pred_by_rule]) + count_by_fold(y_true)
    all_true_positives = true_positives.sum(axis=1, keepdims=True)
    all_totals = totals.sum(axis=1, keepdims=True)

    [best_rule] = select_rule(all_true_positives, all_totals)
    rule_by_fold = select_rule(all_true_positives - true_positives, all_totals - totals)
    return DecisionRule(rules[best_rule], y_pred_by_rule[rule_by_fold[fold_index], np.arange(len(y_true))])
