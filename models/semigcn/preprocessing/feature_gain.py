"""Test whether further features improve a simple model of the labels, by leave-one-out cross-validation."""

import numpy as np

from .quantile_scaling import QuantileScaler

# The penalties of the ridge regression, relative to the number of standardized columns.
RELATIVE_PENALTIES = (0.1, 0.3, 1, 3, 10, 30, 100)
# Features must remove this fraction of the squared error.
MIN_RELATIVE_GAIN = 0.01


def standardize_columns(x: np.ndarray) -> np.ndarray:
    """Return the columns that are not constant, in float64 with a mean of 0 and a variance of 1."""
    x = x[:, np.ptp(x, axis=0) > 0].astype(float)
    return (x - x.mean(axis=0)) / x.std(axis=0)


def expand_features(x: np.ndarray) -> np.ndarray:
    """Return a basis for an additive model of the columns of ``x``: three functions of each rank, and NaN masks."""
    scores = QuantileScaler.fit(x).transform(x)
    return standardize_columns(np.hstack([scores, np.abs(scores), np.cos(2 * scores), np.unique(np.isnan(x), axis=1)]))


def _compute_residuals(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the leave-one-out residuals of the best ridge regression on the centered columns of ``x``."""
    num_rows, num_columns = x.shape
    if num_rows < num_columns:
        eigenvalues, eigenvectors = np.linalg.eigh(x @ x.T)
        components = eigenvectors * np.sqrt(eigenvalues.clip(min=0))
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(x.T @ x)
        components = x @ eigenvectors
    targets = targets - targets.mean(axis=0)
    projections = components.T @ targets
    squared_components = np.square(components)
    residuals = [targets / (1 - 1 / num_rows)]
    for penalty in RELATIVE_PENALTIES:
        factors = 1 / (eigenvalues + penalty * num_columns)
        leverages = squared_components @ factors + 1 / num_rows
        residuals.append((targets - components @ (factors[:, None] * projections)) / (1 - leverages)[:, None])
    return min(residuals, key=lambda values: float(np.square(values).sum()))


def compute_gain_z_score(baseline: np.ndarray, additional: np.ndarray, targets: np.ndarray) -> float:
    """Return by how many standard errors more features reduce the squared error, or 0 if the gain is negligible.

    Args:
        baseline: The result of :func:`expand_features` for the features that are used anyway.
        additional: Standardized features to test.
        targets: The values to predict, shape ``[num_rows, num_outputs]``.
    """
    if additional.shape[1] == 0:
        return 0.0
    # In two stages, so that the penalty that many weak features need does not shrink the strong ones of the baseline.
    residuals = _compute_residuals(baseline, targets)
    errors = np.square(residuals).sum(axis=1)
    gains = errors - np.square(_compute_residuals(additional, residuals)).sum(axis=1)
    if gains.mean() <= MIN_RELATIVE_GAIN * errors.mean():
        return 0.0
    return float(gains.mean() / max(gains.std(), 1e-30) * np.sqrt(len(gains)))
