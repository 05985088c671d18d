"""Find features that predict the label on the labeled nodes, but are distributed differently on the unlabeled ones.

The null hypothesis is label shift: on the unlabeled nodes, each feature's distribution is a mixture of its
distributions in the labeled classes, with the same class proportions for all features. An honest feature satisfies it
however strong it is, and whatever the class balance of the labels.

Features that are too weak to test one by one are tested together, through the confidence of a linear classifier.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse, to_dense
from .bin_counts import BinCounts
from .binned_features import BinnedFeatures, bin_features, concatenate_binned_features
from .duplicates import find_duplicate_groups
from .joint_predictions import NUM_FOLDS, Predictor, predict_from_numbers, predict_from_tokens
from .margin_tests import (
    MIN_HIGH_SKILL,
    NUMBER_THRESHOLD,
    SIBLING_THRESHOLD,
    TOKEN_THRESHOLD,
    MarginThreshold,
    compute_skill,
    has_unexplained_margins,
)
from .neighbor_agreement import NeighborAgreement
from .time_order import mark_trending_features

# A bin with fewer rows is merged into its feature's default bin.
MIN_BIN_ROWS = 3
# The most frequent bins are used, up to this number of bins times classes.
MAX_TABLE_SIZE = 2**21

# The probability of a false alarm in any of the tests for shift.
SHIFT_SIGNIFICANCE_LEVEL = 1e-3
# The associations with the class from which a feature is predictive, and strongly so.
MIN_ASSOCIATION = 0.05
MIN_STRONG_ASSOCIATION = 0.2
# The total variation distances from the fitted mixture that are small, moderate and too large to be a side effect.
MIN_RESIDUAL = 0.1
MIN_MODERATE_RESIDUAL = 0.13
MIN_LARGE_RESIDUAL = 0.5
MIN_UNSUPPORTED_MASS = 0.25
MIN_VANISHING_MASS = 0.2
# Some unlabeled nodes lack a feature if its default bin has this much more of their mass.
MIN_DEFAULT_EXCESS = 0.1
# Features whose residual is at least this fraction of the largest are removed before the mixture is fitted again.
REMOVED_RESIDUAL_FRACTION = 0.6
MAX_REMOVAL_ROUNDS = 8

MAX_JOINT_ROUNDS = 4
# A failed joint test removes the features that lose at least this fraction of the largest loss of evidence.
REMOVED_EVIDENCE_FRACTION = 0.02
# If more features of a block are shifted, the neighbors' labels confirm them in groups.
MAX_CONFIRMATION_TESTS = 16
# The neighbors' labels cannot single out the leaking tokens of a larger vocabulary.
MAX_REFUTED_TOKENS = 128


class ShiftedFeatures(NamedTuple):
    """Masks over the features of one block.

    Args:
        is_leaking: The features to leave out.
        is_suspect: Predictive features with a smaller unexplained shift.
        is_vanishing: The features, predictive or not, many of whose labeled values occur in no unlabeled row.
    """

    is_leaking: np.ndarray
    is_suspect: np.ndarray
    is_vanishing: np.ndarray


def find_shifted_features(
    blocks: Sequence[DenseOrSparse],
    y: np.ndarray,
    neighbors: NeighborAgreement | None = None,
    times: np.ndarray | None = None,
) -> list[ShiftedFeatures]:
    """Test the features one by one, and then the remaining features of each block together.

    Args:
        blocks: Matrices with the same rows: labeled rows and then unlabeled rows, each in random order. A boolean
            matrix holds tokens.
        y: The class index of each labeled row. Every class up to the largest index occurs.
        neighbors: The labels of the rows' neighbors, if they are informative. They overrule the distributions.
        times: The time of each labeled row, if the unlabeled rows are later or earlier. A trend explains a shift.

    Returns:
        The result for each block.
    """
    max_bins = MAX_TABLE_SIZE // (y.max() + 1) // len(blocks)
    binned_blocks = [_select_frequent_bins(bin_features(block, len(y)), max_bins) for block in blocks]
    counts = BinCounts.from_features(concatenate_binned_features(binned_blocks), y)
    shifted = _test_each_feature(counts)
    is_partly_missing = counts.compute_default_excess() >= MIN_DEFAULT_EXCESS

    results = []
    start = 0
    for block, binned in zip(blocks, binned_blocks, strict=True):
        features = slice(start, start + binned.num_features)
        start = features.stop
        is_leaking = shifted.is_leaking[features].copy()
        is_suspect = shifted.is_suspect[features].copy()

        numbers = np.flatnonzero(binned.is_dense & ~is_partly_missing[features])
        is_leaking[numbers], is_suspect[numbers] = _test_numbers(
            to_dense(block[:, numbers]), y, is_leaking[numbers], is_suspect[numbers], neighbors, times
        )
        token_bins = np.flatnonzero((~binned.is_dense & ~is_leaking)[binned.feature_by_bin])
        is_leaking[binned.feature_by_bin[token_bins]] = _test_tokens(binned.indicators[:, token_bins], y, neighbors)
        results.append(ShiftedFeatures(is_leaking, is_suspect & ~is_leaking, shifted.is_vanishing[features]))
    return results


def _test_numbers(
    x: np.ndarray,
    y: np.ndarray,
    is_leaking: np.ndarray,
    is_suspect: np.ndarray,
    neighbors: NeighborAgreement | None,
    times: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Revise the masks from the tests of single features, for dense features that the unlabeled rows do not lack."""

    def is_confirmed(columns: np.ndarray) -> bool:
        if neighbors is None or len(columns) == 0:
            return False
        return neighbors.confirms_features(x[:, columns], predict_from_numbers)

    def mark_confirmed(columns: np.ndarray) -> np.ndarray:
        mask = np.zeros(x.shape[1], bool)
        for group in np.array_split(columns, MAX_CONFIRMATION_TESTS):
            mask[group] = is_confirmed(group)
        return mask

    is_explained = np.zeros(x.shape[1], bool) if times is None else mark_trending_features(x, y, times)
    is_explained |= mark_confirmed(np.flatnonzero((is_leaking | is_suspect) & ~is_explained))
    is_leaking = is_leaking & ~is_explained
    is_suspect = is_suspect & ~is_explained

    threshold = SIBLING_THRESHOLD if (is_leaking | is_suspect).any() else NUMBER_THRESHOLD
    columns = np.flatnonzero(~is_leaking & ~is_explained)
    columns = columns[_test_jointly(x[:, columns], y, predict_from_numbers, threshold)]
    if not is_confirmed(columns):
        is_leaking[columns] = ~mark_confirmed(columns)[columns]
    if neighbors is not None:
        is_leaking[~is_leaking] = neighbors.find_refuted_features(x[:, ~is_leaking], predict_from_numbers)
    return is_leaking, is_suspect


def _test_tokens(indicators: sparse.csr_array, y: np.ndarray, neighbors: NeighborAgreement | None) -> np.ndarray:
    """Return the mask of the tokens that leak together."""
    is_leaking = _test_jointly(indicators, y, predict_from_tokens, TOKEN_THRESHOLD)
    if neighbors is None or is_leaking.any() or not 0 < len(is_leaking) <= MAX_REFUTED_TOKENS:
        return is_leaking
    # A classifier is less accurate on rows with fewer tokens, however honest these are.
    row_lengths = np.diff(indicators.indptr)
    if row_lengths[len(y) :].mean() < (1 - MIN_DEFAULT_EXCESS) * row_lengths[: len(y)].mean():
        return is_leaking
    return neighbors.find_refuted_features(indicators, predict_from_tokens)


def _select_frequent_bins(features: BinnedFeatures, max_bins: int) -> BinnedFeatures:
    bin_sizes = np.bincount(features.indicators.indices, minlength=len(features.feature_by_bin))
    largest_bins = np.argsort(-bin_sizes, kind="stable")[:max_bins]
    return features.select_bins(np.sort(largest_bins[bin_sizes[largest_bins] >= MIN_BIN_ROWS]))


def _test_each_feature(counts: BinCounts) -> ShiftedFeatures:
    """Remove the predictive features that label shift explains least, until it explains the rest."""
    associations = counts.compute_associations()
    is_predictive = associations >= MIN_ASSOCIATION
    max_p_value = SHIFT_SIGNIFICANCE_LEVEL / len(associations)
    is_shifted = counts.compute_p_values(counts.class_prior) < max_p_value
    is_vanishing = is_shifted & (counts.compute_vanishing_mass() >= MIN_VANISHING_MASS)
    is_shifted &= is_predictive
    if not is_shifted.any():
        return ShiftedFeatures(is_shifted, is_shifted, is_vanishing)

    is_continuous = np.bincount(counts.feature_by_bin) > 2
    is_complete = counts.compute_default_excess() < MIN_DEFAULT_EXCESS
    is_unsupported = counts.compute_unsupported_mass(counts.class_prior) >= MIN_UNSUPPORTED_MASS

    def compute_unexplained_residuals(proportions: np.ndarray) -> np.ndarray:
        """Return the residuals of the features that leak if the classes have ``proportions``, and 0 for the others."""
        is_significant = counts.compute_p_values(proportions) < max_p_value
        residuals = counts.compute_residuals(proportions) * is_significant
        is_mostly_missing = counts.compute_unsupported_mass(proportions) >= MIN_UNSUPPORTED_MASS
        is_strong = (associations >= MIN_STRONG_ASSOCIATION) & (residuals >= MIN_MODERATE_RESIDUAL)
        is_severe = np.where(
            is_complete, is_unsupported | (is_strong & is_continuous), is_unsupported & is_mostly_missing
        )
        return residuals * (is_shifted & is_severe & (residuals >= MIN_RESIDUAL))

    # One-hot columns of the label contradict each other, but once some are removed, their classes explain the rest.
    is_leaking = compute_unexplained_residuals(counts.fit_proportions(is_predictive)) >= MIN_LARGE_RESIDUAL
    for _ in range(MAX_REMOVAL_ROUNDS):
        # The absence of a class would explain a vanishing feature, so only other features are evidence of that absence.
        is_used = is_predictive & ~is_vanishing & ~is_leaking
        proportions = counts.fit_proportions(is_used)
        residuals = compute_unexplained_residuals(proportions) * is_used
        if not residuals.any():
            break
        is_leaking |= residuals >= REMOVED_RESIDUAL_FRACTION * residuals.max()

    is_unexplained = is_shifted & (counts.compute_p_values(proportions) < max_p_value)
    is_leaking |= (residuals > 0) | (is_vanishing & is_unexplained)
    is_suspect = is_unexplained & (counts.compute_total_variation(proportions) >= MIN_MODERATE_RESIDUAL)
    return ShiftedFeatures(is_leaking, is_suspect, is_vanishing)


def _test_jointly(
    x: DenseOrSparse,
    y: np.ndarray,
    predict: Predictor,
    threshold: MarginThreshold,
) -> np.ndarray:
    """Return the mask of the columns of ``x`` without which ``predict`` has the expected margins on unlabeled rows."""
    num_rows, num_features = x.shape
    is_leaking = np.zeros(num_features, bool)
    if num_features < 2:
        return is_leaking
    fold_index = np.arange(num_rows) % NUM_FOLDS
    prediction = predict(x, y, fold_index)
    if not has_unexplained_margins(prediction, y, threshold):
        return is_leaking

    # Duplicated labeled nodes have the same effect, but then the features are not at fault.
    finite_x = x if sparse.issparse(x) else np.nan_to_num(x)
    groups = find_duplicate_groups(finite_x.__getitem__, np.arange(len(y)), y, np.arange(len(y), num_rows))
    if groups is not None:
        fold_index[: len(y)] = groups % NUM_FOLDS
        prediction = predict(x, y, fold_index)
        if not has_unexplained_margins(prediction, y, threshold):
            return is_leaking

    for _ in range(MAX_JOINT_ROUNDS):
        changes = prediction.lost_evidence * np.sign(prediction.lost_evidence.sum())
        is_leaking[~is_leaking] = changes >= REMOVED_EVIDENCE_FRACTION * changes.max()
        if is_leaking.all():
            break
        prediction = predict(x[:, np.flatnonzero(~is_leaking)], y, fold_index)
        skill = compute_skill(prediction, y, min_z_score=1)
        # The margins of a weak classifier are mostly noise, so they cannot show that its features are honest.
        if skill == 0 or (skill >= MIN_HIGH_SKILL and not has_unexplained_margins(prediction, y, SIBLING_THRESHOLD)):
            return is_leaking
    return np.ones_like(is_leaking)
