"""Conformal prediction intervals, whose width may grow or shrink with the prediction."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

COVERAGE = 0.9
# The least number of calibration residuals for which a conformal interval is finite.
MIN_CALIBRATION_ROWS = 9
# The width depends on the prediction only with this many residuals, and this gain in their Laplace log-likelihood.
MIN_SLOPE_ROWS = 100
MIN_SLOPE_LOG_LIKELIHOOD_GAIN = 2
MAX_SLOPE = 1
# The width is constant beyond this many standard deviations from the mean target.
MAX_Z_SCORE = 3


class IntervalWidth(NamedTuple):
    """The half-width ``radius · exp(slope · prediction)``, with all three on the standardized scale."""

    radius: float = 0.0
    slope: float = 0.0

    @classmethod
    def fit(cls, predictions: np.ndarray, residuals: np.ndarray) -> Self:
        """Calibrate on out-of-sample ``predictions``. The conformal score is the residual over the relative width."""
        slope = _fit_slope(predictions.clip(-MAX_Z_SCORE, MAX_Z_SCORE), np.abs(residuals))
        return cls(compute_interval_radius(residuals / cls(1, slope).compute_radii(predictions)), slope)

    def compute_radii(self, predictions: np.ndarray) -> np.ndarray:
        """Return the half-width of each prediction's interval."""
        return self.radius * np.exp(self.slope * predictions.clip(-MAX_Z_SCORE, MAX_Z_SCORE))


def _fit_slope(predictions: np.ndarray, errors: np.ndarray) -> float:
    """Fit the logarithm of the scale of Laplace errors as a linear function, and return its slope if significant."""
    from scipy.optimize import minimize_scalar

    if len(errors) < MIN_SLOPE_ROWS or not errors.any():
        return 0.0
    centered_predictions = predictions - predictions.mean()

    def compute_profile_loss(slope: float) -> float:
        return len(errors) * math.log(np.mean(errors * np.exp(-slope * centered_predictions)))

    result = minimize_scalar(compute_profile_loss, bounds=(-MAX_SLOPE, MAX_SLOPE), method="bounded")
    return float(result.x) if compute_profile_loss(0) - result.fun > MIN_SLOPE_LOG_LIKELIHOOD_GAIN else 0.0


def compute_interval_radius(residuals: np.ndarray) -> float:
    """Return the half-width of a conformal interval with ``COVERAGE``, from out-of-sample ``residuals``.

    With under ``MIN_CALIBRATION_ROWS`` of them, it is that of Student's t prediction interval.

    >>> compute_interval_radius(np.arange(1.0, 20))
    18.0
    """
    num_rows = len(residuals)
    if num_rows < MIN_CALIBRATION_ROWS:
        deviation = np.sqrt(np.mean(residuals**2)) if num_rows else 1.0
        return float(stdtrit(max(1, num_rows), (1 + COVERAGE) / 2) * deviation)
    rank = math.ceil(round(COVERAGE * (num_rows + 1), 6))
    return float(np.partition(np.abs(residuals), rank - 1)[rank - 1])
