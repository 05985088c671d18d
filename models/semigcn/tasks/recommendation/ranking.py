"""Rank items for users by the dot product of their embeddings, or by item-item weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

# Users are scored in blocks with at most this many user-item scores.
MAX_BLOCK_NUMEL = 2**23
# This multiple of its popularity is added to an item's score, to order the items that no item-item weight reaches.
POPULARITY_TIE_BREAK = 1e-6


class UserItemEmbeddings(NamedTuple):
    """A recommendation model in which the score of an item for a user is the dot product of their embeddings.

    Args:
        users: The user embeddings, shape ``[num_users, num_channels]``.
        items: The item embeddings, shape ``[num_items, num_channels]``.
    """

    users: Tensor
    items: Tensor

    def rank_unseen_items(self, seen: sparse.csr_array, users: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``k`` highest-scoring items of each user, among those that the user has not interacted with.

        Args:
            seen: The interactions to exclude, shape ``[num_users, num_items]``.
            users: The indices of the users to rank for.
            k: The number of items per user.

        Returns:
            The item indices and their descending scores, each of shape ``[len(users), min(k, num_items)]``. If a user
            has fewer unseen items than that, the remaining scores are ``-inf``.
        """
        return _rank_in_blocks(lambda block: self.users[block] @ self.items.T, seen, users, k)


class ItemItemWeights(NamedTuple):
    """A recommendation model in which a user's scores are the sum of one row per item that the user interacted with.

    Args:
        matrix: The float32 weights, shape ``[num_items, num_items]``.
    """

    matrix: sparse.csr_array

    def rank_unseen_items(self, seen: sparse.csr_array, users: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Rank as :meth:`UserItemEmbeddings.rank_unseen_items` does. ``seen`` is also the input of the model."""
        tie_breakers = POPULARITY_TIE_BREAK * build_popularity_baseline(seen).items.T.cpu()

        def compute_scores(block: np.ndarray) -> Tensor:
            return torch.from_numpy((seen[block] @ self.matrix).toarray()).add_(tie_breakers)

        return _rank_in_blocks(compute_scores, seen, users, k)


type RankingModel = UserItemEmbeddings | ItemItemWeights


def _rank_in_blocks(
    compute_scores: Callable[[np.ndarray], Tensor], seen: sparse.csr_array, users: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rank the unseen items by ``compute_scores``, which maps user indices to a new ``[block_size, num_items]``."""
    num_items = seen.shape[1]
    k = min(k, num_items)
    users_per_block = max(1, MAX_BLOCK_NUMEL // num_items)
    top_items = np.empty((len(users), k), np.int64)
    top_scores = np.empty((len(users), k), np.float32)
    for start in range(0, len(users), users_per_block):
        block = slice(start, start + users_per_block)
        scores = compute_scores(users[block])
        seen_coords = seen[users[block]].tocoo().coords
        scores[tuple(torch.as_tensor(index, device=scores.device) for index in seen_coords)] = -torch.inf
        top_k = scores.topk(k)
        top_items[block] = top_k.indices.numpy(force=True)
        top_scores[block] = top_k.values.numpy(force=True)
    return top_items, top_scores


def build_popularity_baseline(interactions: sparse.csr_array) -> UserItemEmbeddings:
    """Return one-channel embeddings that score each item by the fraction of users who interacted with it."""
    num_users, num_items = interactions.shape
    popularity = np.bincount(interactions.indices, minlength=num_items) / num_users
    return UserItemEmbeddings(
        users=torch.ones(num_users, 1),
        items=torch.tensor(popularity, dtype=torch.float32)[:, None],
    )
