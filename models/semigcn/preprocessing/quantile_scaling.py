"""Map numeric features to a standard normal distribution through their quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special

from ..data.matrices import DenseOrSparse, to_dense
from .scaling import round_to_power_of_ten
from .statistics import compute_quantiles, compute_resolution

# The normal scores at which quantiles are stored. The first and the last stand for the minimum and the maximum.
NORMAL_SCORES = np.linspace(-3, 3, 25)
QUANTILE_LEVELS = np.concatenate([[0], special.ndtr(NORMAL_SCORES[1:-1]), [1]])
# Each quantile stands for the levels up to halfway to the next one.
_LEVEL_BOUNDS = np.concatenate([[0], special.ndtr((NORMAL_SCORES[:-1] + NORMAL_SCORES[1:]) / 2), [1]])


@dataclass(frozen=True, eq=False)
class QuantileScaler:
    """A monotone map of each numeric column to normal scores, and one factor for all other columns.

    Args:
        numeric_indices: The indices of the numeric columns, shape ``[num_numeric]``.
        quantiles: Their ``QUANTILE_LEVELS``, rounded so that none is a node's exact value, shape
            ``[num_numeric, num_levels]``.
        count_scale: The factor that gives the nonzeros of the other columns a root mean square of 1.
    """

    numeric_indices: np.ndarray
    quantiles: np.ndarray
    count_scale: float

    @classmethod
    def fit(cls, sample: DenseOrSparse, is_numeric: np.ndarray | None = None) -> Self:
        """Fit the scaler to a ``sample`` of rows. ``is_numeric`` is a mask of its columns, by default all of them."""
        if is_numeric is None:
            is_numeric = np.full(sample.shape[1], True)
        numeric_indices = np.flatnonzero(is_numeric)
        numbers = to_dense(sample[:, numeric_indices])
        quantiles = compute_quantiles(numbers, (~np.isnan(numbers)).sum(0), QUANTILE_LEVELS).astype(float)
        quantiles = np.maximum.accumulate(round_to_power_of_ten(quantiles, compute_resolution(quantiles)), axis=1)
        counts = sparse.csr_array(sample[:, np.flatnonzero(~is_numeric)]).data
        sum_of_squares = np.square(counts, dtype=float).sum()
        count_scale = float(np.sqrt(np.count_nonzero(counts) / sum_of_squares)) if sum_of_squares else 1.0
        return cls(numeric_indices, quantiles, count_scale)

    def transform(self, x: DenseOrSparse) -> DenseOrSparse:
        """Return the scaled float32 matrix, with the columns in the same order. A missing number gets the score 0."""
        numbers = to_dense(x[:, self.numeric_indices])
        scores = np.empty(numbers.shape[::-1], np.float32)
        for index, quantiles in enumerate(self.quantiles):
            scores[index] = np.interp(numbers[:, index], *_merge_tied_quantiles(quantiles))
        np.nan_to_num(scores, copy=False)
        if len(self.numeric_indices) == x.shape[1]:
            return np.ascontiguousarray(scores.T)
        if not sparse.issparse(x):
            scaled = x * np.float32(self.count_scale)
            scaled[:, self.numeric_indices] = scores.T
            return scaled
        count_indices = np.setdiff1d(np.arange(x.shape[1]), self.numeric_indices)
        scaled = sparse.hstack(
            [x[:, count_indices] * np.float32(self.count_scale), sparse.csr_array(scores.T)], format="csr"
        )
        return scaled[:, np.append(count_indices, self.numeric_indices).argsort()].sorted_indices()


def _merge_tied_quantiles(quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct quantiles, and for each the normal score of the middle of its levels."""
    values, first_index, counts = np.unique(quantiles, return_index=True, return_counts=True)
    middle_levels = (_LEVEL_BOUNDS[first_index] + _LEVEL_BOUNDS[first_index + counts]) / 2
    return values, special.ndtri(middle_levels).clip(NORMAL_SCORES[0], NORMAL_SCORES[-1])
