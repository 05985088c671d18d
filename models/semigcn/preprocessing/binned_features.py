"""Discretize features of any type into bins, so that one test compares all their distributions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse, to_dense

NUM_QUANTILE_BINS = 8
# Quantiles and modes are estimated from this many labeled rows, and as many unlabeled ones.
MAX_QUANTILE_ROWS = 256
# A feature with a smaller fraction of nonzeros has only the bins "zero" and "nonzero".
MIN_DENSE_FRACTION = 0.2


class BinnedFeatures(NamedTuple):
    """The bin of each feature in each row.

    Every feature also has a default bin, which is not stored: the value that is most common in the unlabeled rows, such
    as zero, a missing value or a placeholder.

    Args:
        indicators: One where a row is in a bin, shape ``[num_rows, num_bins]``.
        feature_by_bin: The feature that each bin belongs to, shape ``[num_bins]``.
        is_dense: Whether each feature has quantile bins, or else a single stored bin, shape ``[num_features]``.
    """

    indicators: sparse.csr_array
    feature_by_bin: np.ndarray
    is_dense: np.ndarray

    @property
    def num_features(self) -> int:
        return len(self.is_dense)

    def select_bins(self, bin_index: np.ndarray) -> "BinnedFeatures":
        """Keep only some bins. The features keep their indices."""
        return BinnedFeatures(self.indicators[:, bin_index], self.feature_by_bin[bin_index], self.is_dense)


def bin_features(values: DenseOrSparse, num_labeled: int) -> BinnedFeatures:
    """Discretize each column of ``values``, whose first ``num_labeled`` rows are the labeled ones.

    The rows of both kinds must be in random order. NaN is a missing value, and a boolean matrix holds tokens.
    """
    num_rows = values.shape[0]
    is_nonzero = values != 0
    labeled_density = is_nonzero[:num_labeled].sum(0) / num_labeled
    unlabeled_density = is_nonzero[num_labeled:].sum(0) / (num_rows - num_labeled)
    is_dense = (np.maximum(labeled_density, unlabeled_density) >= MIN_DENSE_FRACTION) & (values.dtype != bool)
    sparse_index = np.flatnonzero(~is_dense)
    dense_index = np.flatnonzero(is_dense)

    sparse_indicators = sparse.csr_array(is_nonzero[:, sparse_index], dtype=np.float32)
    dense_indicators = _bin_by_quantiles(to_dense(values[:, dense_index]), num_labeled)
    return BinnedFeatures(
        indicators=sparse.hstack([sparse_indicators, dense_indicators], format="csr"),
        feature_by_bin=np.append(sparse_index, dense_index.repeat(NUM_QUANTILE_BINS)),
        is_dense=is_dense,
    )


def concatenate_binned_features(blocks: Sequence[BinnedFeatures]) -> BinnedFeatures:
    """Concatenate the features of blocks that have the same rows."""
    offsets = np.cumsum([0, *(block.num_features for block in blocks)])
    return BinnedFeatures(
        indicators=sparse.hstack([block.indicators for block in blocks], format="csr"),
        feature_by_bin=np.concatenate([block.feature_by_bin + offsets[index] for index, block in enumerate(blocks)]),
        is_dense=np.concatenate([block.is_dense for block in blocks]),
    )


def _bin_by_quantiles(values: np.ndarray, num_labeled: int) -> sparse.csr_array:
    """Return ``NUM_QUANTILE_BINS`` indicator columns for each column, which hold all but its default value."""
    num_rows, num_features = values.shape
    values = np.where(np.isnan(values), -np.inf, values)
    is_stored = values != _compute_modes(values[num_labeled:][:MAX_QUANTILE_ROWS])

    # Labeled and unlabeled rows have equal weight in the quantiles.
    sample_size = min(MAX_QUANTILE_ROWS, num_labeled, num_rows - num_labeled)
    sample_rows = np.append(np.arange(sample_size), num_labeled + np.arange(sample_size))
    sorted_sample = np.sort(np.where(is_stored[sample_rows], values[sample_rows], np.inf), axis=0)
    num_stored = is_stored[sample_rows].sum(axis=0)
    features = np.arange(num_features)
    codes = np.zeros(values.shape, np.uint8)
    for quantile_index in range(1, NUM_QUANTILE_BINS):
        codes += values >= sorted_sample[num_stored * quantile_index // NUM_QUANTILE_BINS, features]

    indices = (codes + NUM_QUANTILE_BINS * features.astype(np.int32))[is_stored]
    indptr = np.append(0, is_stored.sum(axis=1).cumsum()).astype(np.int32)
    shape = (num_rows, NUM_QUANTILE_BINS * num_features)
    return sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr), shape=shape)


def _compute_modes(values: np.ndarray) -> np.ndarray:
    """Return the most common value of each column, or NaN if no value repeats."""
    sorted_values = np.sort(values, axis=0)
    positions = np.arange(len(values))[:, None]
    is_run_start = np.ones(values.shape, bool)
    is_run_start[1:] = sorted_values[1:] != sorted_values[:-1]
    num_repeats = positions - np.maximum.accumulate(positions * is_run_start, axis=0)
    modes = sorted_values[num_repeats.argmax(axis=0), np.arange(values.shape[1])]
    return np.where(num_repeats.any(axis=0), modes, np.nan)
