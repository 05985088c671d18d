"""Standard errors and confidence intervals of means and proportions."""

from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np
from scipy.special import stdtrit

Z_95 = 1.96  # the normal quantile of a two-sided 95% interval


def compute_standard_error(values: Sequence[float]) -> float | None:
    """Return the standard error of the mean of ``values``, or ``None`` for a single value."""
    return stdev(values) / len(values) ** 0.5 if len(values) > 1 else None


def format_mean_with_interval(values: Sequence[float], show_sign: bool = False) -> str:
    """Format the mean of ``values`` and the half-width of its 95% Student's t interval.

    >>> format_mean_with_interval([80.0, 81.0, 82.0])
    '81.0 ± 2.5'
    """
    mean = format(fmean(values), "+z.1f" if show_sign else "z.1f")
    if len(values) < 2:
        return mean
    return f"{mean} ± {compute_mean_half_width(np.array(values)):.1f}"


def compute_wilson_interval(num_successes: float, num_trials: float) -> list[float]:
    """Compute the 95% Wilson score interval of a proportion, as ``[lower, upper]``."""
    center = num_successes + Z_95**2 / 2
    half_width = Z_95 * np.sqrt(num_successes * (num_trials - num_successes) / num_trials + Z_95**2 / 4)
    bounds = np.array([center - half_width, center + half_width]) / (num_trials + Z_95**2)
    return bounds.clip(0, 1).tolist()


def compute_design_effect(values: np.ndarray, group_index: np.ndarray | None) -> float:
    """Return the factor, at least 1, by which correlation within groups inflates the variance of the mean.

    >>> compute_design_effect(np.array([0, 0, 1, 1]), group_index=np.array([0, 0, 1, 1]))
    2.0
    """
    if group_index is None:
        return 1.0
    residuals = values - values.mean()
    if not residuals.any():  # the correlation is unknown, so assume that it is perfect
        return float((np.bincount(group_index) ** 2).sum() / len(values))
    return max(float((np.bincount(group_index, residuals) ** 2).sum() / (residuals**2).sum()), 1.0)


def compute_mean_half_width(values: np.ndarray, group_index: np.ndarray | None = None) -> float:
    """Return the half-width of the 95% Student's t interval of the mean of at least two ``values``."""
    variance = values.var(ddof=1) / len(values) * compute_design_effect(values, group_index)
    return float(stdtrit(len(values) - 1, 0.975) * np.sqrt(variance))
