"""EASE and item-kNN against their definitions, and their selection, limits and model file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

from semigcn import Recommender
from semigcn.tasks.recommendation import item_weights, ranking
from semigcn.tasks.recommendation.item_weights import compute_ease_weights, compute_knn_weights
from semigcn.tasks.recommendation.model_selection import get_ease_skip_reason
from semigcn.utils import chunks

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
NUM_ITEMS = 25
INTERACTIONS = sparse.random_array((60, NUM_ITEMS), density=0.2, rng=0, format="csr", dtype=np.float32).sign()


def make_ring_interactions():
    """Return 6 interactions for each of 80 users, with consecutive items on a ring of 40."""
    rows = [(user, (user + offset) % 40) for user in range(80) for offset in range(6)]
    return pd.DataFrame(rows, columns=["user", "item"])


@pytest.mark.parametrize("num_users", [12, 60])
def test_ease_is_a_ridge_regression_of_each_item_on_the_others(monkeypatch, num_users):
    monkeypatch.setattr(chunks, "CHUNK_NUMEL", 100)
    interactions = INTERACTIONS[:num_users]
    x = interactions.toarray().astype(float)
    expected = np.zeros((NUM_ITEMS, NUM_ITEMS))
    for item in range(NUM_ITEMS):
        is_other = np.arange(NUM_ITEMS) != item
        expected[is_other, item] = Ridge(alpha=5, fit_intercept=False).fit(x[:, is_other], x[:, item]).coef_
    assert compute_ease_weights(interactions, 5, NUM_ITEMS).toarray() == pytest.approx(expected, abs=1e-5)

    pruned_magnitudes = np.abs(compute_ease_weights(interactions, 5, 3).toarray())
    assert np.count_nonzero(pruned_magnitudes, axis=1).max() == 3
    assert np.sort(pruned_magnitudes)[:, -3:] == pytest.approx(np.sort(np.abs(expected))[:, -3:], abs=1e-5)


def test_knn_keeps_the_largest_cosine_similarities(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_NUMEL", 100)
    expected = cosine_similarity(INTERACTIONS.T) - np.eye(NUM_ITEMS)
    assert compute_knn_weights(INTERACTIONS, 0, NUM_ITEMS).toarray() == pytest.approx(expected, abs=1e-5)
    actual = compute_knn_weights(INTERACTIONS, 0, 3)
    assert actual.nnz == 3 * NUM_ITEMS
    assert np.sort(actual.toarray())[:, -3:] == pytest.approx(np.sort(expected)[:, -3:], abs=1e-5)


def test_knn_samples_the_items_of_a_very_active_user(monkeypatch):
    monkeypatch.setattr(item_weights, "MAX_KNN_ITEMS_PER_USER", 4)
    weights = compute_knn_weights(sparse.csr_array(np.ones((1, 30), np.float32)), shrinkage=1, num_neighbors=30)
    assert weights.data.tolist() == [0.5] * 12


def test_items_without_a_weight_are_ranked_by_popularity(monkeypatch):
    monkeypatch.setattr(ranking, "MAX_BLOCK_NUMEL", 4)
    seen = sparse.csr_array(np.array([[1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]], np.float32))
    model = ranking.ItemItemWeights(sparse.csr_array(([np.float32(0.5)], ([0], [1])), shape=(4, 4)))
    items, _ = model.rank_unseen_items(seen, np.array([0, 1]), 2)
    assert items.tolist() == [[1, 3], [0, 1]]


def test_an_item_item_model_is_selected_on_validation_and_saved(tmp_path):
    recommender = Recommender(top=2, epochs=1).fit(make_ring_interactions())
    recall_by_model = {row["model"]: row["validation_recall"] for row in recommender.metrics_["candidates"]}
    assert recommender.metrics_["model"] == max(recall_by_model, key=recall_by_model.get)
    assert recommender.metrics_["model"] in ("item-knn", "ease")
    assert set(recommender.recommend([10]).item) == {9, 16}
    recommender.save(tmp_path / "model")
    pd.testing.assert_frame_equal(Recommender.load(tmp_path / "model").recommend(), recommender.recommend())


def test_ease_is_skipped_over_the_memory_limit_or_for_a_large_catalog():
    metrics = Recommender(top=2, epochs=1, max_memory="10kB").fit(make_ring_interactions()).metrics_
    assert [row["model"] for row in metrics["candidates"]] == ["popularity", "mf", "lightgcn", "item-knn"]
    assert "more than `max_memory`" in metrics["notes"][-1]
    assert "cubic" in get_ease_skip_reason(sparse.eye_array(50_000, format="csr"), max_bytes=10**12)


def test_a_stored_recommender_of_version_3_gives_its_stored_recommendations():
    """The stored files must never be regenerated. They are from ``make_ring_interactions``."""
    actual = Recommender.load(STORED_DIRECTORY / "recommender3.safetensors").recommend()
    expected = pd.read_csv(STORED_DIRECTORY / "recommendations3.csv")
    # The two items next to a user's range have equal scores.
    actual, expected = (
        table.drop(columns="rank").sort_values(["user", "item"], ignore_index=True) for table in (actual, expected)
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)
