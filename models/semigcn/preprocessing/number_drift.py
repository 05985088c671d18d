"""Compare a sample of numeric columns with their statistics in ``fit``.

A subgraph, a batch of new nodes or a later period may be distributed differently, which deserves a warning at most.
A change is severe only if those do not explain it: it has the signature of another unit or another column order.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .statistics import (
    LOWER_DECILE,
    LOWER_QUARTILE,
    MAXIMUM,
    MEDIAN,
    MIN_SUMMARIZED_VALUES,
    MINIMUM,
    QUANTILE_LEVELS,
    UPPER_DECILE,
    UPPER_QUARTILE,
    NumberStatistics,
    compute_resolution,
)

# No statistical test refuses fewer values than this, unless they are out of range.
MIN_TESTED_VALUES = 20
MIN_OUT_OF_RANGE_VALUES = 3
# A graph with at least this fraction of the training graph's nodes is not a small selection of nodes.
MIN_LARGE_SIZE_RATIO = 0.5
# Typical values that change by this factor suggest another unit; by the smaller one, only if the spread changes too.
LARGE_SCALE_FACTOR = 5
SMALL_SCALE_FACTOR = 1.5
# Two distribution functions may differ by this much, plus the sampling error, without a warning.
MAX_DISTRIBUTION_DISTANCE = 0.15
# A value is extreme if it is this many times the largest absolute value in fit.
EXTREME_VALUE_FACTOR = 20

# A column's statistic has changed if it differs by this many standard errors.
MIN_CHANGE_Z_SCORE = 4
# Columns are permuted if sorting them shrinks the difference to this fraction, and their statistics are uncorrelated.
MAX_SORTED_DISTANCE_RATIO = 0.3
MAX_PERMUTED_CORRELATION = 0.5
# Fewer columns could meet these conditions by chance, so their sorted statistics must be equal up to sampling error.
MIN_WIDE_COLUMNS = 16
MAX_RESIDUAL_Z_SCORE = 1.5


class NumberChange(NamedTuple):
    """A change in the column ``column_index``. ``evidence`` is a predicate whose subject is the column."""

    column_index: int
    evidence: str
    is_severe: bool


def compute_sampling_error(num_values: np.ndarray | int, num_reference_values: np.ndarray | int) -> np.ndarray:
    """Return the standard error of the difference between two sample means, for a standard deviation of 1."""
    return np.sqrt(1 / np.maximum(num_values, 1) + 1 / np.maximum(num_reference_values, 1))


def iter_number_changes(
    sample: np.ndarray, actual: NumberStatistics, expected: NumberStatistics, size_ratio: float
) -> Iterator[NumberChange]:
    """Yield the columns that are distributed differently than in ``fit``.

    Args:
        sample: The new values, shape ``[num_rows, num_columns]``, with NaN for a missing value.
        actual: Their statistics.
        expected: The statistics in ``fit``.
        size_ratio: The number of rows from which ``sample`` is drawn, divided by that number in ``fit``.
    """
    nonzeros = np.where(sample != 0, sample, np.nan)
    is_comparable = (expected.num_nonzeros >= MIN_SUMMARIZED_VALUES) & (actual.num_nonzeros > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        has_other_unit = is_comparable & _has_other_unit(nonzeros, actual, expected, size_ratio)
    distances = np.maximum(
        _compute_distribution_distance(nonzeros, actual.num_nonzeros, expected.quantiles),
        _compute_distribution_distance(np.abs(nonzeros), actual.num_nonzeros, expected.magnitudes),
    )
    is_shifted = is_comparable & _exceeds_tolerance(distances, actual.num_nonzeros, expected.num_nonzeros)
    is_shifted |= is_comparable & _has_extreme_values(nonzeros, actual, expected)

    zero_fractions = 1 - actual.num_nonzeros / actual.num_values.clip(min=1)
    expected_zero_fractions = 1 - expected.num_nonzeros / expected.num_values.clip(min=1)
    zero_distances = np.abs(zero_fractions - expected_zero_fractions)
    has_other_zeros = _exceeds_tolerance(zero_distances, actual.num_values, expected.num_values)
    is_zeroed = (zero_fractions == 1) & (expected_zero_fractions < 0.25) & (size_ratio >= MIN_LARGE_SIZE_RATIO)

    for index in np.flatnonzero(has_other_unit | is_shifted | has_other_zeros):
        if has_other_unit[index] or is_shifted[index]:
            evidence = (
                f"has values {_format_range(actual.quantiles[index])}, "
                f"but had {_format_range(expected.quantiles[index])} in fit"
            )
            yield NumberChange(int(index), evidence, bool(has_other_unit[index]))
        else:
            evidence = f"is {zero_fractions[index]:.0%} zeros, but was {expected_zero_fractions[index]:.0%} in fit"
            yield NumberChange(int(index), evidence, bool(is_zeroed[index]))


def _format_range(quantiles: np.ndarray) -> str:
    return f"from {quantiles[MINIMUM]:.6g} to {quantiles[MAXIMUM]:.6g} with a median of {quantiles[MEDIAN]:.6g}"


def _exceeds_tolerance(distances: np.ndarray, num_values: np.ndarray, num_reference_values: np.ndarray) -> np.ndarray:
    return distances > MAX_DISTRIBUTION_DISTANCE + 2 * compute_sampling_error(num_values, num_reference_values)


def _compute_distribution_distance(values: np.ndarray, counts: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return each column's Kolmogorov-Smirnov distance from a distribution, as far as its ``quantiles`` show it."""
    resolution = compute_resolution(quantiles)
    counts = counts.clip(min=1)
    distances = np.zeros(len(counts))
    for level, quantile, tolerance in zip(QUANTILE_LEVELS, quantiles.T, resolution.T, strict=True):
        fraction_below = (values < quantile - tolerance).sum(0) / counts
        fraction_not_above = (values <= quantile + tolerance).sum(0) / counts
        distances = np.maximum(distances, np.maximum(fraction_below - level, level - fraction_not_above))
    return distances


def _has_extreme_values(nonzeros: np.ndarray, actual: NumberStatistics, expected: NumberStatistics) -> np.ndarray:
    """Return whether a column has more extreme values than the number that would exceed the maximum by chance."""
    num_extreme = (np.abs(nonzeros) > EXTREME_VALUE_FACTOR * expected.magnitudes[:, MAXIMUM]).sum(0)
    return num_extreme * expected.num_nonzeros > 3 * actual.num_nonzeros


def _differs_by_factor(ratios: np.ndarray, factor: float) -> np.ndarray:
    """Return whether all ratios in a row are at least ``factor``, or all at most its inverse."""
    return (ratios >= factor).all(axis=1) | (ratios <= 1 / factor).all(axis=1)


def _has_other_unit(
    nonzeros: np.ndarray, actual: NumberStatistics, expected: NumberStatistics, size_ratio: float
) -> np.ndarray:
    """Return whether each column seems to have been multiplied by a factor, or replaced by another quantity."""
    quartile_ratios = (actual.magnitudes / expected.magnitudes)[:, [LOWER_QUARTILE, MEDIAN, UPPER_QUARTILE]]
    median_ratios = quartile_ratios[:, 1]
    actual_spreads = actual.quantiles[:, UPPER_DECILE] - actual.quantiles[:, LOWER_DECILE]
    expected_spreads = expected.quantiles[:, UPPER_DECILE] - expected.quantiles[:, LOWER_DECILE]

    # A counter such as the week leaves its range too, but keeps its sign and its spread.
    is_scaled = _differs_by_factor(median_ratios[:, None], LARGE_SCALE_FACTOR)
    is_scaled |= (actual.num_nonzeros >= MIN_TESTED_VALUES) & _differs_by_factor(
        np.stack([median_ratios, actual_spreads / expected_spreads], axis=1), SMALL_SCALE_FACTOR
    )
    is_negated = (expected.quantiles[:, [MINIMUM, MAXIMUM]] * actual.quantiles[:, [MEDIAN]] < 0).all(axis=1)
    tolerance = compute_resolution(expected.quantiles)
    num_out_of_range = (nonzeros < (expected.quantiles - tolerance)[:, MINIMUM]).sum(0)
    num_out_of_range += (nonzeros > (expected.quantiles + tolerance)[:, MAXIMUM]).sum(0)
    is_out_of_range = (num_out_of_range >= MIN_OUT_OF_RANGE_VALUES) & (num_out_of_range > actual.num_nonzeros / 2)
    has_other_unit = is_out_of_range & (is_scaled | is_negated)

    # Within the range, a subgraph cannot have many more nodes in an interval than the training graph had.
    max_expected_fractions = _bound_fraction_between(
        expected.magnitudes, actual.magnitudes[:, LOWER_QUARTILE], actual.magnitudes[:, UPPER_QUARTILE]
    )
    has_other_unit |= (
        (actual.num_nonzeros >= MIN_TESTED_VALUES)
        & _differs_by_factor(quartile_ratios, LARGE_SCALE_FACTOR)
        & (2 * max_expected_fractions <= 0.5 * min(size_ratio, 1) + 1e-9)
    )

    if size_ratio < MIN_LARGE_SIZE_RATIO:
        # New nodes have small ages and counts, whereas a conversion to a larger unit gives fractions.
        has_other_unit &= (median_ratios > 1) | (nonzeros % 1 > 0).any(axis=0)
    return has_other_unit & (expected.num_nonzeros >= MIN_TESTED_VALUES)


def _bound_fraction_between(quantiles: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return an upper bound on the fraction of each distribution that lies between ``lower`` and ``upper``."""
    tolerance = compute_resolution(quantiles)
    lower_levels = np.where(quantiles + tolerance < lower[:, None], QUANTILE_LEVELS, 0).max(axis=1)
    upper_levels = np.where(quantiles - tolerance > upper[:, None], QUANTILE_LEVELS, 1).min(axis=1)
    return upper_levels - lower_levels


def find_permuted_numbers(actual: NumberStatistics, expected: NumberStatistics, size_ratio: float) -> np.ndarray:
    """Return the columns that seem to have exchanged their values, judging by their means or their magnitudes."""
    columns = np.flatnonzero(np.minimum(actual.num_nonzeros, expected.num_nonzeros) >= MIN_TESTED_VALUES)
    sampling_errors = compute_sampling_error(actual.num_values, expected.num_values)
    errors = np.maximum(expected.deviations, expected.mean_magnitudes * 1e-4) * sampling_errors
    for actual_means, expected_means in [
        (actual.means, expected.means),
        (actual.mean_magnitudes, expected.mean_magnitudes),
    ]:
        permuted = find_permuted_columns(actual_means[columns], expected_means[columns], errors[columns], size_ratio)
        if len(permuted):
            return columns[permuted]
    return columns[:0]


def find_permuted_columns(
    actual: np.ndarray, expected: np.ndarray, errors: np.ndarray, size_ratio: float
) -> np.ndarray:
    """Return the columns whose statistic has changed, if the changes amount to a permutation, and otherwise none.

    Args:
        actual: One statistic of each column, shape ``[num_columns]``.
        expected: That statistic in ``fit``.
        errors: The standard error of their difference.
        size_ratio: As for :func:`iter_number_changes`.
    """
    z_scores = (actual - expected) / errors
    is_changed = np.abs(z_scores) > MIN_CHANGE_Z_SCORE
    changed = np.flatnonzero(is_changed)
    if len(changed) < 2:
        return changed[:0]

    # Most columns of a wide matrix have moved. The threshold excludes columns that are too similar to be told apart.
    if (
        len(actual) >= MIN_WIDE_COLUMNS
        and _compute_rms(z_scores) > 1.2 + 5 / np.sqrt(len(actual))
        and _has_same_sorted_values(actual, expected)
        and abs(np.corrcoef(actual, expected)[0, 1]) < MAX_PERMUTED_CORRELATION
    ):
        return changed

    # Otherwise, the permutation must explain every difference up to sampling error, and not in a selection of nodes.
    if size_ratio < MIN_LARGE_SIZE_RATIO:
        return changed[:0]
    for columns in (changed, np.arange(len(actual))):
        order = columns[expected[columns].argsort()]
        is_explained = (
            _has_same_sorted_values(actual[columns], expected[columns])
            and _compute_rms((np.sort(actual[columns]) - expected[order]) / errors[order]) <= MAX_RESIDUAL_Z_SCORE
            and _compute_rms(np.delete(z_scores, columns)) <= MAX_RESIDUAL_Z_SCORE
        )
        if is_explained and np.corrcoef(actual[columns], expected[columns])[0, 1] < MAX_PERMUTED_CORRELATION:
            return changed
    return changed[:0]


def _compute_rms(values: np.ndarray) -> float:
    """Return the root mean square, which is 0 for no values."""
    return float(np.sqrt(np.square(values).sum() / max(1, len(values))))


def _has_same_sorted_values(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether sorting both arrays removes most of their difference."""
    sorted_distance = _compute_rms(np.sort(actual) - np.sort(expected))
    return sorted_distance <= MAX_SORTED_DISTANCE_RATIO * _compute_rms(actual - expected)
