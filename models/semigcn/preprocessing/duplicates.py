"""Find labeled nodes that are near-copies of each other, where the unlabeled nodes have no such labeled copies.

A model that is validated on the copy of a training node only has to memorize it. Candidate pairs come from
locality-sensitive hashing, so the time is linear in the number of stored values.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..data.matrices import DenseOrSparse
from ..utils.chunks import split_rows

MAX_SAMPLED_ROWS = 20_000
MIN_ROWS = 10
NUM_HASHES = 24
# The numbers of hashes that two rows must share to be compared. Wide bands find copies among generally similar rows.
BAND_WIDTHS = (2, 6, NUM_HASHES)
# The fractions of equal hashes from which two rows count as duplicates. For sets, that estimates Jaccard similarity.
SIMILARITY_THRESHOLDS = (0.35, 0.65, 0.9)
# The quantization step of a random projection of dense rows, in standard deviations.
PROJECTION_STEP = 0.15
# Rows with this many columns are rarely close by chance, so a larger step is used, which finds noisier copies.
MIN_WIDE_COLUMNS = 32
WIDE_PROJECTION_STEP = 0.4
# Rows with at most this many columns are often close by chance, so a smaller step is used.
MAX_NARROW_COLUMNS = 8
NARROW_PROJECTION_STEP = 0.05
# Labeled nodes must have labeled duplicates more often than unlabeled ones by this fraction, factor and z-score.
MIN_EXCESS_FRACTION = 0.04
MIN_RATE_RATIO = 2
MIN_Z_SCORE = 4
# Returns the rows of the given nodes. A sparse row is compared as the set of its nonzero columns.
RowSelector = Callable[[np.ndarray], DenseOrSparse]


class _Pairs(NamedTuple):
    """Rows, each with a labeled row that shares a band of hashes with it, and their fraction of equal hashes."""

    rows: np.ndarray
    labeled_rows: np.ndarray
    similarity: np.ndarray


def find_duplicate_groups(
    select_rows: RowSelector, labeled_nodes: np.ndarray, y: np.ndarray, unlabeled_nodes: np.ndarray
) -> np.ndarray | None:
    """Group the labeled nodes that have nearly equal rows, unless the unlabeled nodes are duplicated likewise.

    Args:
        select_rows: Returns the features or the neighbors of some nodes.
        labeled_nodes: The labeled nodes, shape ``[num_labeled]``.
        y: Their class indices.
        unlabeled_nodes: The nodes that are to be predicted.

    Returns:
        The group index of each of ``labeled_nodes``, or ``None`` if random folds are appropriate.
    """
    rng = np.random.default_rng(0)
    sampled_labeled = rng.permutation(labeled_nodes)[:MAX_SAMPLED_ROWS]
    num_unlabeled = min(len(unlabeled_nodes), max(len(sampled_labeled), 500))
    sampled_nodes = np.append(sampled_labeled, rng.choice(unlabeled_nodes, num_unlabeled, replace=False))
    signatures, is_nonempty = _compute_signatures(select_rows, sampled_nodes)
    num_labeled = int(is_nonempty[: len(sampled_labeled)].sum())
    if min(num_labeled, len(signatures) - num_labeled) < MIN_ROWS:
        return None

    pairs = _find_candidate_pairs(signatures, num_labeled)
    max_similarity = np.zeros(len(signatures))
    np.maximum.at(max_similarity, pairs.rows, pairs.similarity)
    # A sample retains a node's duplicate with this probability.
    sampling_rate = len(sampled_labeled) / len(labeled_nodes)
    thresholds = [
        threshold
        for threshold in SIMILARITY_THRESHOLDS
        if _has_excess_duplicates(max_similarity >= threshold, num_labeled, sampling_rate)
    ]
    if not thresholds:
        return None

    signatures, is_nonempty = _compute_signatures(select_rows, labeled_nodes)
    pairs = _find_candidate_pairs(signatures, len(signatures))
    endpoints = np.flatnonzero(is_nonempty)[np.stack([pairs.rows, pairs.labeled_rows])]
    groupings = (connect_pairs(endpoints[:, pairs.similarity >= threshold], len(y)) for threshold in thresholds)
    return next((group_index for group_index in groupings if can_validate_by_group(group_index, y)), None)


def connect_pairs(pairs: np.ndarray, num_nodes: int) -> np.ndarray:
    """Return each node's connected component, given the ``pairs`` of connected nodes, shape ``[2, num_pairs]``."""
    matrix = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(num_nodes, num_nodes))
    return connected_components(matrix, directed=False)[1]


def can_validate_by_group(group_index: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the groups are small enough that holding out one leaves most labels of most classes."""
    _, cell_index, cell_sizes = np.unique(group_index * (y.max() + 1) + y, return_inverse=True, return_counts=True)
    dominates_class = cell_sizes[cell_index] > np.bincount(y)[y] / 2
    return bool(dominates_class.mean() < 0.5 and np.bincount(group_index).max() <= 0.4 * len(y))


def _has_excess_duplicates(has_copy: np.ndarray, num_labeled: int, sampling_rate: float) -> bool:
    """Return whether the first ``num_labeled`` rows have a labeled duplicate clearly more often than the others."""
    labeled_rate = has_copy[:num_labeled].mean()
    unlabeled_rate = has_copy[num_labeled:].mean()
    pooled_rate = has_copy.mean()
    # Labeled duplicates come in pairs, which doubles the variance of their rate.
    variance = pooled_rate * (1 - pooled_rate) * (2 / num_labeled + 1 / (len(has_copy) - num_labeled))
    min_excess = max(MIN_EXCESS_FRACTION * sampling_rate, MIN_Z_SCORE * np.sqrt(variance))
    return bool(labeled_rate - unlabeled_rate >= min_excess and labeled_rate >= MIN_RATE_RATIO * unlabeled_rate)


def _compute_signatures(select_rows: RowSelector, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes of the nodes' nonzero rows, shape ``[num_nonzero, num_hashes]``, and the mask of those rows."""
    first_rows = select_rows(nodes[:1000])
    hash_rows: Callable[[Any], np.ndarray]
    hash_rows = _fit_projection_hash(first_rows) if isinstance(first_rows, np.ndarray) else _fit_min_hash(first_rows)
    signature_chunks = []
    mask_chunks = []
    for chunk in split_rows(len(nodes), 1 + first_rows.size // first_rows.shape[0]):
        rows = select_rows(nodes[chunk])
        is_nonempty = rows.any(axis=1) if isinstance(rows, np.ndarray) else np.diff(rows.indptr) > 0
        signature_chunks.append(hash_rows(rows[is_nonempty]))
        mask_chunks.append(is_nonempty)
    return np.concatenate(signature_chunks), np.concatenate(mask_chunks)


def _draw_odd_multipliers() -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=NUM_HASHES, dtype=np.uint64) | np.uint64(1)


def _fit_min_hash(sample: sparse.csr_array) -> Callable[[sparse.csr_array], np.ndarray]:
    """Return a function that computes the MinHash signatures of nonempty rows. One hash identifies a category."""
    num_hashes = 1 if np.diff(sample.indptr).max() == 1 else NUM_HASHES
    multipliers = _draw_odd_multipliers().astype(np.uint32)[:num_hashes]

    def compute_min_hashes(rows: sparse.csr_array) -> np.ndarray:
        keys = (rows.indices.astype(np.uint32) + np.uint32(1)) * multipliers[0]
        keys ^= keys >> np.uint32(15)  # or else consecutive columns would have correlated hashes
        return np.stack([np.minimum.reduceat(keys * factor, rows.indptr[:-1]) for factor in multipliers], axis=1)

    return compute_min_hashes


def _fit_projection_hash(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that quantizes random projections of dense rows that are distributed like ``sample``."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((sample.shape[1], NUM_HASHES), np.float32)
    step = PROJECTION_STEP
    if sample.shape[1] <= MAX_NARROW_COLUMNS:
        step = NARROW_PROJECTION_STEP
    elif sample.shape[1] >= MIN_WIDE_COLUMNS:
        step = WIDE_PROJECTION_STEP
    directions /= step * (sample @ directions).std(axis=0).clip(min=1e-3)
    offsets = rng.random(NUM_HASHES)
    return lambda rows: np.floor(rows @ directions + offsets).astype(np.int64).astype(np.uint32)


def _iter_band_keys(signatures: np.ndarray) -> Iterator[np.ndarray]:
    """Yield one hash per row for each band of consecutive columns of ``signatures``."""
    multipliers = _draw_odd_multipliers()
    num_hashes = signatures.shape[1]
    for width in sorted({min(width, num_hashes) for width in BAND_WIDTHS}):
        for start in range(0, num_hashes, width):
            yield signatures[:, start : start + width] @ multipliers[:width]


def _find_candidate_pairs(signatures: np.ndarray, num_labeled: int) -> _Pairs:
    """In each band, pair each row with the first other labeled row of its bucket. The labeled rows come first.

    Labeled and unlabeled rows are treated alike, so that their rates of duplicates are comparable.
    """
    num_rows = len(signatures)
    pair_codes = []
    for keys in _iter_band_keys(signatures):
        order = keys.argsort(kind="stable")
        sorted_keys = keys[order]
        is_bucket_start = np.append(True, sorted_keys[1:] != sorted_keys[:-1])
        bucket_start = np.maximum.accumulate(np.where(is_bucket_start, np.arange(num_rows), 0))
        partners = order[np.minimum(bucket_start + is_bucket_start, num_rows - 1)]
        is_pair = (partners < num_labeled) & (partners != order) & (keys[partners] == sorted_keys)
        pair_codes.append(order[is_pair] * num_rows + partners[is_pair])
    rows, labeled_rows = np.divmod(np.concatenate(pair_codes), num_rows)
    similarity = np.empty(len(rows), np.float32)
    for chunk in split_rows(len(rows), NUM_HASHES):
        similarity[chunk] = (signatures[rows[chunk]] == signatures[labeled_rows[chunk]]).mean(axis=1)
    return _Pairs(rows, labeled_rows, similarity)
