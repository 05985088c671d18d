"""Test whether a classifier is as confident on the unlabeled rows as some mixture of the labeled classes."""

from typing import NamedTuple

import numpy as np

from .bin_counts import BinCounts, encode_one_hot
from .binned_features import BinnedFeatures, bin_features, concatenate_binned_features
from .joint_predictions import JointPrediction

# The values of Cohen's kappa from which a classifier predicts the labels, and predicts them well.
MIN_SKILL = 0.1
MIN_HIGH_SKILL = 0.7


class MarginThreshold(NamedTuple):
    """When the unlabeled rows' mean margin is unexplained.

    Args:
        min_ratio: It is too small below this fraction of the expected mean.
        max_ratio: It is too large above this multiple.
        min_z_score: The difference must be at least this many standard errors.
    """

    min_ratio: float
    max_ratio: float
    min_z_score: float


NUMBER_THRESHOLD = MarginThreshold(min_ratio=0.7, max_ratio=2, min_z_score=4)
TOKEN_THRESHOLD = MarginThreshold(min_ratio=0.4, max_ratio=np.inf, min_z_score=4)
# For the features beside one that is known to leak, weaker evidence suffices.
SIBLING_THRESHOLD = MarginThreshold(min_ratio=0.87, max_ratio=2, min_z_score=2)


def compute_skill(prediction: JointPrediction, y: np.ndarray, min_z_score: float) -> float:
    """Return Cohen's kappa of the predictions for the labeled rows, or 0 if it is under ``min_z_score``."""
    labeled_classes = prediction.classes[: len(y)]
    chance = np.bincount(y) @ np.bincount(labeled_classes, minlength=y.max() + 1) / len(y) ** 2
    excess = (labeled_classes == y).mean() - chance
    return float(excess / (1 - chance)) if excess > min_z_score * np.sqrt(chance * (1 - chance) / len(y)) else 0.0


def has_unexplained_margins(prediction: JointPrediction, y: np.ndarray, threshold: MarginThreshold) -> bool:
    """Return whether the classifier predicts the labels, and the class balance does not explain its other margins."""
    skill = compute_skill(prediction, y, min_z_score=3)
    if skill < MIN_SKILL:
        return False
    labeled_margins, unlabeled_margins = np.split(prediction.margins.astype(float), [len(y)])
    actual_mean = unlabeled_margins.mean()
    class_sizes = np.bincount(y)
    class_means = np.bincount(y, labeled_margins) / class_sizes
    variance = (labeled_margins - class_means[y]).var()

    def is_unexplained(proportions: np.ndarray) -> bool:
        expected_mean = proportions @ class_means
        squared_error = variance * (proportions**2 / class_sizes).sum() + unlabeled_margins.var() / len(
            unlabeled_margins
        )
        if abs(actual_mean - expected_mean) <= threshold.min_z_score * np.sqrt(squared_error):
            return False
        # Larger margins are honest if the hard cases were labeled, as in active learning, but those are unpredictable.
        is_too_large = skill >= MIN_HIGH_SKILL and actual_mean / threshold.max_ratio > expected_mean
        return bool(is_too_large or actual_mean < threshold.min_ratio * expected_mean)

    return is_unexplained(class_sizes / len(y)) and is_unexplained(_fit_proportions(prediction, y))


def _fit_proportions(prediction: JointPrediction, y: np.ndarray) -> np.ndarray:
    """Estimate the class proportions of the unlabeled rows from their predicted classes and margins."""
    num_classes = y.max() + 1
    margins = bin_features(prediction.margins[:, None], len(y))
    class_indicators = encode_one_hot(prediction.classes, num_classes)
    classes = BinnedFeatures(class_indicators, np.zeros(num_classes, int), is_dense=np.ones(1, bool))
    counts = BinCounts.from_features(concatenate_binned_features([margins, classes]), y)
    return counts.fit_proportions(np.ones(2, bool))
