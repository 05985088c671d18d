"""BPR training against PyG, and top-K ranking against dense scores."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics import ndcg_score
from torch.testing import assert_close
from torch_geometric import nn as pyg

from semigcn.nn import LightGCN
from semigcn.tasks.recommendation import ranking
from semigcn.tasks.recommendation.bpr import build_bipartite_edge_index, sample_bpr_batches
from semigcn.tasks.recommendation.metrics import compute_ranking_metrics

NUM_USERS = 30
NUM_ITEMS = 25
INTERACTIONS = sparse.random_array((NUM_USERS, NUM_ITEMS), density=0.2, rng=0, format="csr", dtype=np.float32).sign()


def test_embeddings_and_bpr_gradient_match_pyg():
    model = LightGCN(NUM_USERS + NUM_ITEMS, 8, 3)
    pyg_model = pyg.LightGCN(NUM_USERS + NUM_ITEMS, 8, 3)
    pyg_model.embedding.weight.data.copy_(model.weight)
    edge_index = build_bipartite_edge_index(INTERACTIONS)

    [triples] = sample_bpr_batches(INTERACTIONS, np.random.default_rng(0))
    users, positive_nodes, negative_nodes = triples.numpy(force=True)
    assert INTERACTIONS[users, positive_nodes - NUM_USERS].all()
    assert INTERACTIONS[users, negative_nodes - NUM_USERS].mean() < 0.05

    penalty = 0.1
    positive_scores = pyg_model(edge_index, triples[[0, 1]])
    negative_scores = pyg_model(edge_index, triples[[0, 2]])
    pyg_model.recommendation_loss(positive_scores, negative_scores, triples.flatten(), penalty).backward()
    actual_grad = model.compute_bpr_gradient(edge_index, triples, penalty)
    assert_close(actual_grad, pyg_model.embedding.weight.grad, atol=1e-8, rtol=1e-4)
    assert_close(model(edge_index), pyg_model.get_embedding(edge_index))


def test_blockwise_ranking_and_metrics_match_dense_scores(monkeypatch):
    monkeypatch.setattr(ranking, "MAX_BLOCK_NUMEL", 60)
    k = 5
    embeddings = ranking.UserItemEmbeddings(torch.randn(NUM_USERS, 4), torch.randn(NUM_ITEMS, 4))
    random_interactions = sparse.random_array((NUM_USERS, NUM_ITEMS), density=0.3, rng=1, format="csr").sign()
    held_out = (random_interactions > INTERACTIONS).astype(float)
    users = np.flatnonzero(held_out.sum(1))

    all_scores = (embeddings.users @ embeddings.items.T).cpu()
    scores = np.where(INTERACTIONS.toarray(), -1e9, all_scores)[users]
    expected_items = np.argsort(-scores)[:, :k]
    actual_items, _ = embeddings.rank_unseen_items(INTERACTIONS, users, k)
    assert (actual_items == expected_items).all()

    relevance = held_out.toarray()[users]
    num_hits = np.take_along_axis(relevance, expected_items, axis=1).sum(1)
    actual = compute_ranking_metrics(embeddings, INTERACTIONS, held_out, users, k)
    assert actual.recall == pytest.approx((num_hits / relevance.sum(1)).mean())
    assert actual.ndcg == pytest.approx(ndcg_score(relevance, scores, k=k))
