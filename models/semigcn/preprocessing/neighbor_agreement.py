"""Test whether features still predict the class on the unlabeled nodes, with their neighbors' labels as a proxy.

A distribution cannot tell a leak from an honest feature by which the labeled nodes were selected, and does not show a
leak that is noise with the same distribution on the other nodes. If edges are informative, the class that an honest
feature predicts agrees with the neighbors' labels on both sets of nodes.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse, to_dense
from .joint_predictions import NUM_FOLDS, JointPrediction, Predictor
from .margin_tests import compute_skill

# Returns the number of labeled neighbors of the given nodes in each class, shape ``[num_rows, num_classes]``.
NeighborLabelCounter = Callable[[np.ndarray], sparse.csr_array]

MIN_COMPARED_ROWS = 30
# A feature is confirmed if the unlabeled rows retain this fraction of the agreement, at this z-score above zero.
MIN_RETAINED_FRACTION = 0.7
MIN_CONFIRMATION_Z_SCORE = 3
# Features with this Cohen's kappa are refuted if the unlabeled rows retain under this fraction of the expected
# agreement. Once some are refuted, the second z-score applies to the others.
MIN_REFUTED_SKILL = 0.3
MAX_REFUTED_FRACTION = 0.5
REFUTATION_Z_SCORES = (4, 2, 2, 2)
# Each round removes the features whose squared change in correlation is at least this fraction of the largest.
REMOVED_CHANGE_FRACTION = 0.3


class _Agreement(NamedTuple):
    """The slope of a regression of the neighbors' class fractions on the one-hot predicted class."""

    slope: float
    variance: float


def count_neighbor_labels(adjacency: sparse.csr_array, y: np.ndarray, nodes: np.ndarray) -> sparse.csr_array:
    """Count the labeled neighbors of ``nodes`` by class, without self-loops. ``y`` is -1 for an unlabeled node."""
    edges = adjacency[nodes].tocoo()
    is_counted = (y[edges.col] >= 0) & (edges.col != nodes[edges.row])
    coordinates = (edges.row[is_counted], y[edges.col[is_counted]])
    return sparse.csr_array((np.ones(is_counted.sum()), coordinates), shape=(len(nodes), y.max() + 1))


class NeighborAgreement(NamedTuple):
    """The neighbors' labels of labeled rows and then unlabeled rows.

    Args:
        y: The class index of each labeled row.
        fractions: The class distribution of each row's labeled neighbors, shape ``[num_rows, num_classes]``.
        labeled_rows: The labeled rows that have a labeled neighbor.
        unlabeled_rows: The unlabeled rows that have one.
        homophily_ratio: How informative the neighbors of the unlabeled rows are, relative to those of the labeled ones.
    """

    y: np.ndarray
    fractions: np.ndarray
    labeled_rows: np.ndarray
    unlabeled_rows: np.ndarray
    homophily_ratio: float

    @classmethod
    def from_counts(cls, counts: np.ndarray, y: np.ndarray) -> Self | None:
        """Summarize the labeled neighbors by class, or return ``None`` if they do not predict the labels ``y``."""
        totals = counts.sum(axis=1)
        rows = np.flatnonzero(totals)
        labeled_rows = rows[rows < len(y)]
        unlabeled_rows = rows[rows >= len(y)]
        if min(len(labeled_rows), len(unlabeled_rows)) < MIN_COMPARED_ROWS:
            return None
        fractions = counts / totals.clip(min=1)[:, None]
        homophily = _measure_agreement(y[labeled_rows], fractions[labeled_rows])
        if homophily.slope**2 <= MIN_CONFIRMATION_Z_SCORE**2 * homophily.variance:
            return None
        # The agreement of two neighbors of a node is the square of their agreement with it.
        labeled_excess = _compute_pair_agreement(counts[labeled_rows])
        unlabeled_excess = _compute_pair_agreement(counts[unlabeled_rows])
        homophily_ratio = np.sqrt(unlabeled_excess / labeled_excess) if labeled_excess else 0.0
        return cls(y, fractions, labeled_rows, unlabeled_rows, min(1.0, homophily_ratio))

    def confirms_features(self, x: DenseOrSparse, predict: Predictor) -> bool:
        """Return whether the columns of ``x`` together predict the unlabeled rows about as well as the labeled ones."""
        labeled, unlabeled = self._measure_agreements(self._predict(x, predict))
        min_slope = max(MIN_RETAINED_FRACTION * labeled.slope, MIN_CONFIRMATION_Z_SCORE * np.sqrt(unlabeled.variance))
        return bool(labeled.slope > 0 and unlabeled.slope > min_slope)

    def find_refuted_features(self, x: DenseOrSparse, predict: Predictor) -> np.ndarray:
        """Return the mask of the columns of ``x`` that predict the class of the labeled rows only."""
        is_refuted = np.zeros(x.shape[1], bool)
        for min_z_score in REFUTATION_Z_SCORES:
            remaining = np.flatnonzero(~is_refuted)
            if len(remaining) == 0 or not self._is_refuted(self._predict(x[:, remaining], predict), min_z_score):
                break
            changes = self._compute_correlation_changes(to_dense(x[:, remaining]))
            is_refuted[remaining] = changes >= REMOVED_CHANGE_FRACTION * changes.max()
        return is_refuted

    def _predict(self, x: DenseOrSparse, predict: Predictor) -> JointPrediction:
        return predict(x, self.y, np.arange(x.shape[0]) % NUM_FOLDS)

    def _measure_agreements(self, prediction: JointPrediction) -> tuple[_Agreement, _Agreement]:
        """Return the agreements of the labeled and the unlabeled rows, with the sign that makes the first positive."""
        labeled = _measure_agreement(prediction.classes[self.labeled_rows], self.fractions[self.labeled_rows])
        unlabeled = _measure_agreement(prediction.classes[self.unlabeled_rows], self.fractions[self.unlabeled_rows])
        sign = np.sign(labeled.slope)
        return labeled._replace(slope=sign * labeled.slope), unlabeled._replace(slope=sign * unlabeled.slope)

    def _is_refuted(self, prediction: JointPrediction, min_z_score: float) -> bool:
        skill = compute_skill(prediction, self.y, min_z_score=3)
        if skill < MIN_REFUTED_SKILL:
            return False
        expected_fraction = self.homophily_ratio * self._estimate_label_shift_factor(prediction, skill)
        if expected_fraction < MIN_RETAINED_FRACTION:
            return False
        labeled, unlabeled = self._measure_agreements(prediction)
        expected_slope = expected_fraction * labeled.slope
        standard_error = np.sqrt(expected_fraction**2 * labeled.variance + unlabeled.variance)
        return bool(
            unlabeled.slope < MAX_REFUTED_FRACTION * expected_slope
            and expected_slope - unlabeled.slope >= min_z_score * standard_error
        )

    def _estimate_label_shift_factor(self, prediction: JointPrediction, skill: float) -> float:
        """Return the fraction of the agreement that an honest feature retains if only the class balance differs."""
        num_classes = self.fractions.shape[1]
        labeled_rates, unlabeled_rates, prior = (
            np.bincount(classes, minlength=num_classes) / len(classes)
            for classes in (*np.split(prediction.classes, [len(self.y)]), self.y)
        )
        proportions = (prior + (unlabeled_rates - labeled_rates) / skill).clip(min=0)
        numerator = _compute_impurity(proportions / proportions.sum()) * _compute_impurity(labeled_rates)
        denominator = _compute_impurity(prior) * _compute_impurity(unlabeled_rates)
        return min(1.0, numerator / denominator) if denominator else 0.0

    def _compute_correlation_changes(self, x: np.ndarray) -> np.ndarray:
        """Return how much each column's covariances with the neighbors' classes differ, for a variance of 1."""
        x = np.nan_to_num(x)
        labeled, unlabeled = (
            x[rows].T @ (self.fractions[rows] - self.fractions[rows].mean(axis=0)) / len(rows)
            for rows in (self.labeled_rows, self.unlabeled_rows)
        )
        return np.square(labeled - unlabeled).sum(axis=1) / x.var(axis=0).clip(min=1e-30)


def _compute_impurity(proportions: np.ndarray) -> float:
    return float(1 - proportions @ proportions)


def _measure_agreement(classes: np.ndarray, fractions: np.ndarray) -> _Agreement:
    one_hot_classes = np.eye(fractions.shape[1])[classes]
    one_hot_classes -= one_hot_classes.mean(axis=0)
    norms = np.square(one_hot_classes).sum(axis=1)
    if not norms.any():
        return _Agreement(slope=0.0, variance=np.inf)
    products = (one_hot_classes * (fractions - fractions.mean(axis=0))).sum(axis=1)
    slope = products.sum() / norms.sum()
    # Rows share neighbors, and an edge between labeled rows counts twice, which about doubles the variance.
    return _Agreement(slope, 2 * np.square(products - slope * norms).sum() / norms.sum() ** 2)


def _compute_pair_agreement(counts: np.ndarray) -> float:
    """Return the probability, above chance, that two labeled neighbors of a node have the same class."""
    counts = counts[counts.sum(axis=1) > 1]
    if len(counts) < MIN_COMPARED_ROWS:
        return 0.0
    totals = counts.sum(axis=1)
    agreement = ((counts * (counts - 1)).sum(axis=1) / (totals * (totals - 1))).mean()
    return max(0.0, agreement - np.square((counts / totals[:, None]).mean(axis=0)).sum())
