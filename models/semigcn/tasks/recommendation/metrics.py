"""Top-K ranking metrics."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .ranking import RankingModel


class RankingMetrics(NamedTuple):
    """Recall@K and NDCG@K, each averaged over users."""

    recall: float
    ndcg: float


def compute_ranking_metrics(
    model: RankingModel, seen: sparse.csr_array, held_out: sparse.csr_array, users: np.ndarray, k: int
) -> RankingMetrics:
    """Compute the mean Recall@K and NDCG@K on held-out interactions.

    scikit-learn's ``ndcg_score`` would need dense ``[num_users, num_items]`` scores.

    Args:
        model: Scores the items.
        seen: The training interactions, which are excluded from the rankings, shape ``[num_users, num_items]``.
        held_out: The relevant items of each user. Columns past ``num_items`` are items that the model cannot rank.
        users: The indices of the users to evaluate. Each must have a held-out interaction.
        k: The length of each ranking.
    """
    top_items, top_scores = model.rank_unseen_items(seen, users, k)
    num_ranked = top_items.shape[1]
    is_relevant = (held_out[users.repeat(num_ranked), top_items.ravel()] > 0).reshape(top_items.shape)
    is_hit = is_relevant & np.isfinite(top_scores)
    num_relevant = np.diff(held_out.indptr)[users]

    recall = is_hit.sum(1) / num_relevant
    discounts = 1 / np.log2(np.arange(k) + 2)
    dcg = is_hit @ discounts[:num_ranked]
    ideal_dcg = discounts.cumsum()[np.minimum(num_relevant, k) - 1]
    return RankingMetrics(recall=float(recall.mean()), ndcg=float((dcg / ideal_dcg).mean()))
