"""Aggregate statistics of the training features, with which a model compares the features of another graph."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse, to_dense
from ..io.node_graph import FeatureMatrix
from .column_types import DATE_TYPES, TOKEN_TYPES, ColumnType
from .feature_groups import FeatureGroup
from .scaling import FeatureScaler, round_to_power_of_ten, select_columns

QUANTILE_LEVELS = np.array([0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1])
# Indices in QUANTILE_LEVELS.
MINIMUM, LOWER_DECILE, LOWER_QUARTILE, MEDIAN, UPPER_QUARTILE, UPPER_DECILE, MAXIMUM = 0, 3, 4, 5, 6, 7, 10
# The quantiles of fewer values would be those values, so they are not stored.
MIN_SUMMARIZED_VALUES = 10

# Bounds on the sample of rows from which statistics are computed.
MIN_SAMPLE_ROWS = 200
MAX_SAMPLE_ROWS = 2000
MAX_SAMPLE_VALUES = 2**20
MAX_COUNT_FREQUENCIES = 2**16


def sample_rows(num_rows: int, num_columns: int = 1) -> np.ndarray:
    """Return a sorted, deterministic random sample of the rows of a table."""
    sample_size = np.clip(MAX_SAMPLE_VALUES // max(1, num_columns), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
    if num_rows <= sample_size:
        return np.arange(num_rows)
    return np.sort(np.random.default_rng(0).choice(num_rows, sample_size, replace=False))


def compute_resolution(quantiles: np.ndarray) -> np.ndarray:
    """Return the precision to which each quantile is stored: about two digits of its column's range, at most six."""
    value_range = np.ptp(quantiles, axis=1, keepdims=True)
    return np.maximum(np.minimum(np.abs(quantiles), value_range) / 100, np.abs(quantiles) * 1e-5)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberStatistics:
    """The distribution of each column in a sample of rows. Zeros are counted, and excluded from the quantiles.

    Args:
        num_values: The number of values that are not missing, shape ``[num_columns]``.
        num_nonzeros: The number of those that are not zero.
        quantiles: The ``QUANTILE_LEVELS`` of the nonzeros, shape ``[num_columns, num_levels]``.
        magnitudes: The same for their absolute values.
        means: The mean of the values, shape ``[num_columns]``.
        mean_magnitudes: The mean of their absolute values.
        deviations: Their standard deviation.
    """

    num_values: np.ndarray
    num_nonzeros: np.ndarray
    quantiles: np.ndarray
    magnitudes: np.ndarray
    means: np.ndarray
    mean_magnitudes: np.ndarray
    deviations: np.ndarray

    @classmethod
    def from_sample(cls, sample: np.ndarray) -> Self:
        """Summarize a matrix of shape ``[num_rows, num_columns]``, with at least one row and NaN for missing values."""
        is_present = np.isfinite(sample)
        num_values = is_present.sum(0)
        values = np.where(is_present, sample, 0).astype(float)
        num_nonzeros = np.count_nonzero(values, axis=0)
        nonzeros = np.where(values != 0, values, np.nan)
        means = values.sum(0) / num_values.clip(min=1)
        return cls(
            num_values=num_values,
            num_nonzeros=num_nonzeros,
            quantiles=compute_quantiles(nonzeros, num_nonzeros),
            magnitudes=compute_quantiles(np.abs(nonzeros), num_nonzeros),
            means=means,
            mean_magnitudes=np.abs(values).sum(0) / num_values.clip(min=1),
            deviations=np.sqrt(np.square((values - means) * is_present).sum(0) / num_values.clip(min=1)),
        )

    def round_for_storage(self) -> Self:
        """Round the statistics, so that none is a node's exact value, and clear those of very few values."""
        is_summarized = self.num_nonzeros >= MIN_SUMMARIZED_VALUES
        moment_resolution = np.maximum(self.deviations / 1000, self.mean_magnitudes * 1e-5)

        def round_quantiles(quantiles: np.ndarray) -> np.ndarray:
            return np.where(is_summarized[:, None], round_to_power_of_ten(quantiles, compute_resolution(quantiles)), 0)

        def round_moments(moments: np.ndarray) -> np.ndarray:
            return np.where(is_summarized, round_to_power_of_ten(moments, moment_resolution), 0)

        return replace(
            self,
            quantiles=round_quantiles(self.quantiles),
            magnitudes=round_quantiles(self.magnitudes),
            means=round_moments(self.means),
            mean_magnitudes=round_moments(self.mean_magnitudes),
            deviations=round_moments(self.deviations),
        )


def compute_quantiles(values: np.ndarray, counts: np.ndarray, levels: np.ndarray = QUANTILE_LEVELS) -> np.ndarray:
    """Return the nearest-rank quantiles of each column's ``counts`` values other than NaN, or zeros if it has none."""
    ranks = np.rint(levels * (counts[:, None] - 1).clip(min=0)).astype(int)
    return np.nan_to_num(np.take_along_axis(np.sort(values.T, axis=1), ranks, axis=1))


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupStatistics:
    """The statistics of one ``FeatureGroup`` of the training graph.

    Args:
        num_rows: The size of the sample of nodes.
        num_present: The number of them that have a value: per column for the scalar columns, and otherwise one number.
        numbers: The distribution of the columns that :func:`select_numbers` returns.
        count_frequencies: The result of :func:`compute_count_frequencies`.
        known_fraction: For tokens and named features, the fraction of a new node's that the model is expected to know.
    """

    num_rows: int
    num_present: np.ndarray
    numbers: NumberStatistics
    count_frequencies: np.ndarray
    known_fraction: float | None

    @classmethod
    def from_group(cls, group: FeatureGroup, scaler: FeatureScaler, rows: np.ndarray) -> Self:
        """Summarize the sample ``rows`` of a group of the training graph, to which ``scaler`` has been fitted."""
        known_fraction = None
        if group.has_hashed_names:
            counts = count_nonzeros(group.matrix.values)
            known_fraction = estimate_known_fraction(counts, mark_known_columns(group.matrix, scaler))
        sample = group._replace(matrix=FeatureMatrix(group.matrix.values[rows], group.matrix.names))
        return cls(
            num_rows=len(rows),
            num_present=count_present_rows(sample),
            numbers=NumberStatistics.from_sample(select_numbers(sample, scaler)).round_for_storage(),
            count_frequencies=compute_count_frequencies(sample, scaler).round(4),
            known_fraction=known_fraction,
        )


def count_nonzeros(values: DenseOrSparse) -> np.ndarray:
    """Return the number of nonzeros in each column."""
    return np.asarray((values != 0).sum(0))


def mark_known_columns(matrix: FeatureMatrix, scaler: FeatureScaler) -> np.ndarray:
    """Return whether ``scaler`` reads each column of ``matrix``."""
    source_columns = scaler.find_source_columns(matrix)
    is_known = np.full(matrix.values.shape[1], False)
    is_known[source_columns[source_columns >= 0]] = True
    return is_known


def estimate_known_fraction(counts: np.ndarray, is_known: np.ndarray | bool = True) -> float:
    """Estimate, by leaving one out, the fraction of new occurrences whose token is known from two occurrences."""
    return round(float(counts[is_known & (counts > 2)].sum() / max(1, counts.sum())), 3)


def count_present_rows(group: FeatureGroup) -> np.ndarray:
    """Count the nodes with a value: per column for the scalar columns, and otherwise as an array of length 1."""
    values = group.matrix.values
    if group.column_type == ColumnType.NUMBER:
        return np.isfinite(values).sum(0)
    if sparse.issparse(values):
        return np.array([np.count_nonzero(np.diff(values.indptr))])
    return np.array([np.isfinite(values).any(axis=1).sum()])


def select_numbers(group: FeatureGroup, scaler: FeatureScaler) -> np.ndarray:
    """Return the dense columns to summarize: every scalar column, the day of a date, or a matrix's numeric columns."""
    if group.column_type == ColumnType.NUMBER:
        return group.matrix.values
    if group.column_type in DATE_TYPES:
        return group.matrix.values[:, :1]
    if group.column_type in TOKEN_TYPES:
        return np.zeros((group.matrix.values.shape[0], 0))
    return to_dense(select_columns(group.matrix, scaler.numeric_columns))


def compute_count_frequencies(group: FeatureGroup, scaler: FeatureScaler) -> np.ndarray:
    """Return the frequency of each known category, or of nonzeros in evenly spaced columns of an unnamed matrix."""
    if group.column_type == ColumnType.CATEGORY:
        return count_nonzeros(select_columns(group.matrix, scaler.count_columns)) / max(1, count_present_rows(group)[0])
    if scaler.num_unnamed_columns is None or not scaler.count_columns:
        return np.zeros(0)
    counts = np.asarray((abs(group.matrix.values) > 0).sum(0))  # NaN is not counted
    return counts[:: math.ceil(len(counts) / MAX_COUNT_FREQUENCIES)] / max(1, count_present_rows(group)[0])
