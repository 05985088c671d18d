"""Compute the sparse item-item weights of EASE and of item-kNN.

``interactions`` is always a binary CSR matrix of shape ``[num_users, num_items]``. Row ``i`` of the weights is what an
interaction with item ``i`` adds to the score of each item, and has at most ``num_neighbors`` nonzeros.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse

from ...utils.chunks import split_csr_rows, split_rows

# EASE holds two float32 item-item matrices at once, and temporaries.
EASE_BYTES_PER_ITEM_PAIR = 12
# Counting co-occurrences takes time quadratic in a user's interactions, so item-kNN samples at most this many.
MAX_KNN_ITEMS_PER_USER = 1000


def compute_ease_weights(interactions: sparse.csr_array, penalty: float, num_neighbors: int) -> sparse.csr_array:
    """Solve EASE (Steck, 2019), a ridge regression of each item on all others, and keep the largest weights.

    With ``P = (XᵀX + penalty · I)⁻¹``, the weights are ``B[i, j] = -P[i, j] / P[j, j]``, with a zero diagonal.
    """
    num_items = interactions.shape[1]
    weights = _invert_gram_matrix(interactions, penalty)
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    row_chunks = split_rows(num_items, num_items)
    blocks = [prune_rows(sparse.csr_array(weights[rows]), num_neighbors) for rows in row_chunks]
    return sparse.vstack(blocks, format="csr")


def compute_knn_weights(interactions: sparse.csr_array, shrinkage: float, num_neighbors: int) -> sparse.csr_array:
    """Return the largest cosine similarities ``n[i, j] / (sqrt(n[i] · n[j]) + shrinkage)`` of each item.

    ``n`` counts the users of an item or of a pair of items. ``shrinkage`` discounts pairs of rare items.
    """
    interactions = _limit_items_per_user(interactions)
    norms = np.sqrt(interactions.sum(axis=0))
    blocks = []
    for rows, similarities in _iter_cooccurrence_counts(interactions):
        row_items = np.arange(rows.start, rows.stop).repeat(np.diff(similarities.indptr))
        similarities.data /= norms[row_items] * norms[similarities.indices] + np.float32(shrinkage)
        similarities.data[row_items == similarities.indices] = 0
        similarities.eliminate_zeros()
        blocks.append(prune_rows(similarities, num_neighbors))
    return sparse.vstack(blocks, format="csr")


def prune_rows(matrix: sparse.csr_array, max_row_nnz: int) -> sparse.csr_array:
    """Return a copy of ``matrix`` with only the ``max_row_nnz`` values of the largest magnitude in each row.

    >>> prune_rows(sparse.csr_array([[1, -3, 2], [0, 1, 0]]), 2).toarray().tolist()
    [[0, -3, 2], [0, 1, 0]]
    """
    pruned = matrix.copy()
    for start, stop in pairwise(matrix.indptr.tolist()):
        num_dropped = stop - start - max_row_nnz
        if num_dropped > 0:
            values = pruned.data[start:stop]
            values[np.abs(values).argpartition(num_dropped)[:num_dropped]] = 0
    pruned.eliminate_zeros()
    return pruned


def _invert_gram_matrix(interactions: sparse.csr_array, penalty: float) -> np.ndarray:
    """Return a positive multiple of ``(XᵀX + penalty · I)⁻¹``, with contiguous rows."""
    num_users, num_items = interactions.shape
    if 2 * num_users > num_items:
        return torch.cholesky_inverse(_factorize_gram_matrix(interactions, penalty)).T.numpy()
    # With few users, Woodbury's identity is cheaper: the result is I - Xᵀ(XXᵀ + penalty · I)⁻¹X.
    factor = _factorize_gram_matrix(interactions.T.tocsr(), penalty)
    whitened = torch.linalg.solve_triangular(factor, torch.from_numpy(interactions.toarray()), upper=False).numpy()
    inverse = whitened.T @ whitened
    inverse *= -1
    inverse[np.diag_indices(num_items)] += 1
    return inverse


def _factorize_gram_matrix(x: sparse.csr_array, penalty: float) -> torch.Tensor:
    """Return the lower Cholesky factor of ``xᵀx + penalty · I``."""
    gram = np.empty((x.shape[1], x.shape[1]), np.float32)
    for rows, counts in _iter_cooccurrence_counts(x):
        gram[rows] = counts.toarray()
    gram[np.diag_indices(len(gram))] += penalty
    return torch.linalg.cholesky(torch.from_numpy(gram))


def _iter_cooccurrence_counts(interactions: sparse.csr_array) -> Iterator[tuple[slice, sparse.csr_array]]:
    """Yield consecutive ranges of rows of ``XᵀX``, each with a bounded number of nonzeros."""
    num_items = interactions.shape[1]
    users_by_item = interactions.T.tocsr()
    max_row_nnz = (users_by_item @ np.diff(interactions.indptr)).clip(max=num_items).astype(np.int64)
    for rows in split_csr_rows(np.append(0, max_row_nnz.cumsum())):
        yield rows, users_by_item[rows] @ interactions


def _limit_items_per_user(interactions: sparse.csr_array) -> sparse.csr_array:
    """Keep a fixed random sample of at most ``MAX_KNN_ITEMS_PER_USER`` interactions of each user."""
    priorities = interactions.copy()
    priorities.data = 1 + np.random.default_rng(0).random(interactions.nnz, np.float32)
    return prune_rows(priorities, MAX_KNN_ITEMS_PER_USER).sign()
