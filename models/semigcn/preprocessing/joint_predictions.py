"""Cheap linear classifiers that predict labeled and unlabeled rows alike, each from the labels of the other folds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse, to_dense
from .bin_counts import count_by_class, encode_one_hot

NUM_FOLDS = 4
# The pseudo-count with which naive Bayes shrinks each token's class distribution to the prior.
SMOOTHING_COUNT = 5
# Discriminant analysis ignores the correlations among more features than this.
MAX_CORRELATED_FEATURES = 128
MAX_Z_SCORE = 4


class JointPrediction(NamedTuple):
    """The out-of-fold predictions for all rows.

    Args:
        classes: Each row's predicted class.
        margins: The difference between its two largest class scores.
        lost_evidence: Each feature's mean term in the score of the predicted class, in the labeled rows minus that in
            the unlabeled rows.
    """

    classes: np.ndarray
    margins: np.ndarray
    lost_evidence: np.ndarray


# Predicts all rows of a matrix, given the class indices of its leading rows and the fold of each row.
Predictor = Callable[[Any, np.ndarray, np.ndarray], JointPrediction]


def predict_from_numbers(values: np.ndarray, y: np.ndarray, fold_index: np.ndarray) -> JointPrediction:
    """Predict with linear discriminant analysis. The first ``len(y)`` rows are labeled, and NaN is missing."""
    is_missing = np.isnan(values)
    x = np.where(is_missing, 0, values).astype(float)
    x -= x.sum(axis=0) / (~is_missing).sum(axis=0).clip(min=1)
    x[is_missing] = 0
    x = (x / x.std(axis=0).clip(min=1e-30)).clip(-MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32)
    x -= x[: len(y)].mean(axis=0)
    one_hot_labels = np.eye(y.max() + 1, dtype=np.float32)[y]
    num_features = x.shape[1]

    def fit_weights(rows: np.ndarray) -> np.ndarray:
        """Return the weights with the bias as a last row."""
        class_means = one_hot_labels[rows].T @ x[rows] / (one_hot_labels[rows].sum(axis=0)[:, None] + 1)
        weights = class_means.T
        if num_features <= MAX_CORRELATED_FEATURES:
            residuals = x[rows] - class_means[y[rows]]
            covariance = (residuals.T @ residuals + num_features * np.eye(num_features)) / len(rows)
            weights = np.linalg.solve(covariance, weights)
        return np.vstack([weights, -(class_means.T * weights).sum(axis=0) / 2])

    prediction = _predict_out_of_fold(np.hstack([x, np.ones_like(x[:, :1])]), y, fold_index, fit_weights)
    return prediction._replace(lost_evidence=prediction.lost_evidence[:-1])


def predict_from_tokens(indicators: sparse.csr_array, y: np.ndarray, fold_index: np.ndarray) -> JointPrediction:
    """Predict with naive Bayes. Margins are per token, so that a short text is no less confident than a long one."""
    num_classes = y.max() + 1

    def fit_weights(rows: np.ndarray) -> np.ndarray:
        counts = count_by_class(indicators[rows], y[rows], num_classes)
        prior = (counts.sum(axis=0) + 1) / (counts.sum() + num_classes)
        totals = counts.sum(axis=1, keepdims=True)
        ratios = counts / prior
        chi_squared = (counts * ratios).sum(axis=1, keepdims=True) / totals.clip(min=1) - totals
        # This factor removes the tokens whose association with the class is no stronger than by chance.
        shrinkage = (1 - 2 * (num_classes - 1) / chi_squared.clip(min=1e-9)).clip(min=0)
        return shrinkage * np.log((ratios + SMOOTHING_COUNT) / (totals + SMOOTHING_COUNT))

    prediction = _predict_out_of_fold(indicators, y, fold_index, fit_weights)
    return prediction._replace(margins=prediction.margins / np.diff(indicators.indptr).clip(min=1))


def _predict_out_of_fold(
    x: DenseOrSparse, y: np.ndarray, fold_index: np.ndarray, fit_weights: Callable[[np.ndarray], np.ndarray]
) -> JointPrediction:
    """Score each fold with the weights, shape ``[num_features, num_classes]``, of the other folds' labeled rows."""
    num_rows, num_features = x.shape
    num_labeled = len(y)
    num_classes = y.max() + 1
    row_weights = np.where(np.arange(num_rows) < num_labeled, 1 / num_labeled, -1 / (num_rows - num_labeled))
    scores = np.empty((num_rows, num_classes), np.float32)
    lost_evidence = np.zeros(num_features)
    for fold in range(NUM_FOLDS):
        weights = fit_weights(np.flatnonzero(fold_index[:num_labeled] != fold)).astype(np.float32)
        rows = np.flatnonzero(fold_index == fold)
        fold_x = x[rows]
        scores[rows] = fold_x @ weights
        signed_classes = encode_one_hot(scores[rows].argmax(axis=1), num_classes) * row_weights[rows, None]
        lost_evidence += (to_dense(signed_classes.T.tocsr() @ fold_x).T * weights).sum(axis=1)
    top_scores = np.partition(scores, -2, axis=1)
    return JointPrediction(scores.argmax(axis=1), top_scores[:, -1] - top_scores[:, -2], lost_evidence)
