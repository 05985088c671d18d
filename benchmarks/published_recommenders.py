"""Recall and time per epoch of LightGCN on Last.fm, against PyG's LightGCN and two simpler recommenders."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import NamedTuple, TypedDict, final

import numpy as np
import torch
from scipy import sparse
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from semigcn.tasks.recommendation.bpr import (
    BPRConfig,
    build_bipartite_edge_index,
    iter_training_epochs,
    sample_bpr_batches,
)
from semigcn.tasks.recommendation.metrics import compute_ranking_metrics
from semigcn.tasks.recommendation.ranking import UserItemEmbeddings, build_popularity_baseline
from semigcn.utils.seeding import fork_rng

RECALL_CUTOFF = 20

# Takes a seed and trains indefinitely, yielding the embeddings after each epoch.
type Trainer = Callable[[int], Iterator[UserItemEmbeddings]]


@final
class RecommenderRow(TypedDict):
    """A row of ``further-models.json``: a model's test recall in each run, and its median time per epoch."""

    model: str
    recalls: list[float]
    epochs: int
    seconds_per_epoch: float


class _InteractionSplit(NamedTuple):
    """Training and test interactions, each of shape ``[num_users, num_items]``."""

    train: sparse.csr_array
    test: sparse.csr_array


def _load_lastfm(graphs_directory: Path) -> _InteractionSplit:
    train_pairs = np.loadtxt(graphs_directory / "lastfm-listens/data1.txt", int, usecols=(0, 1)).T
    test_pairs = np.loadtxt(graphs_directory / "lastfm-listens/test1.txt", int, usecols=(0, 1)).T
    shape = tuple(np.hstack([train_pairs, test_pairs]).max(axis=1) + 1)

    def build_matrix(pairs: np.ndarray) -> sparse.csr_array:
        users, items = pairs
        return sparse.csr_array((np.ones(len(users), np.float32), (users, items)), shape=shape)

    return _InteractionSplit(train=build_matrix(train_pairs), test=build_matrix(test_pairs))


def _iter_pyg_epochs(
    interactions: sparse.csr_array, config: BPRConfig, seed: int, prenormalize: bool
) -> Iterator[UserItemEmbeddings]:
    """Train PyG's LightGCN on the same initial weights and batches as semigcn's, yielding after each epoch.

    With ``prenormalize``, the model receives a normalized CSR tensor instead of ``edge_index``.
    """
    graph = build_bipartite_edge_index(interactions)
    generator = np.random.default_rng(seed)
    num_nodes = sum(interactions.shape)
    model = pyg.LightGCN(num_nodes, config.dimensions, config.layers, normalize=not prenormalize)
    with fork_rng(seed):
        torch.nn.init.xavier_uniform_(model.embedding.weight)
    if prenormalize:
        edge_index, edge_weight = gcn_norm(graph, add_self_loops=False)
        graph = to_torch_csr_tensor(edge_index, edge_weight, num_nodes)
    optimizer = torch.optim.Adam(model.parameters(), lr=config.learning_rate, fused=True)
    while True:
        for triples in sample_bpr_batches(interactions, generator):  # rows: user, positive item, negative item
            optimizer.zero_grad()
            edge_label_index = torch.cat([triples[:2], triples[::2]], dim=1)
            positive_scores, negative_scores = model(graph, edge_label_index).chunk(2)
            model.recommendation_loss(positive_scores, negative_scores, triples.flatten(), config.penalty).backward()
            optimizer.step()
        with torch.no_grad():
            embedding = model.get_embedding(graph)
        users, items = embedding.split(list(interactions.shape))
        yield UserItemEmbeddings(users, items)


def _evaluate_recommender(
    title: str, trainer: Trainer, split: _InteractionSplit, seeds: Sequence[int], num_epochs: int
) -> RecommenderRow:
    """Train for ``num_epochs`` epochs per seed, timing all but the first, and compute the final test recall."""
    test_users = np.flatnonzero(split.test.sum(axis=1))
    recalls = []
    seconds_per_epoch = []
    for seed in seeds:
        epochs = trainer(seed)
        embeddings = next(epochs)
        start = time.perf_counter()
        for _ in range(num_epochs - 1):
            embeddings = next(epochs)
        seconds_per_epoch.append((time.perf_counter() - start) / max(1, num_epochs - 1))
        recalls.append(compute_ranking_metrics(embeddings, split.train, split.test, test_users, RECALL_CUTOFF).recall)
    return RecommenderRow(
        model=title, recalls=recalls, epochs=num_epochs, seconds_per_epoch=float(np.median(seconds_per_epoch))
    )


def evaluate_recommenders(graphs_directory: Path, seeds: Sequence[int], num_epochs: int) -> Iterator[RecommenderRow]:
    """Train each recommender on Last.fm and yield its results.

    The popularity baseline and PyG's LightGCN on ``edge_index`` use only the first seed.
    """
    split = _load_lastfm(graphs_directory)
    config = BPRConfig()
    cpu = torch.device("cpu")

    def repeat_popularity_baseline(seed: int) -> Iterator[UserItemEmbeddings]:
        return repeat(build_popularity_baseline(split.train))

    train_matrix_factorization = partial(iter_training_epochs, split.train, replace(config, layers=0), device=cpu)
    train_lightgcn = partial(iter_training_epochs, split.train, config, device=cpu)
    train_pyg_on_csr = partial(_iter_pyg_epochs, split.train, config, prenormalize=True)
    train_pyg_on_edge_index = partial(_iter_pyg_epochs, split.train, config, prenormalize=False)

    # The titles identify the rows in stored results.
    yield _evaluate_recommender("Popularity on Last.fm", repeat_popularity_baseline, split, seeds[:1], num_epochs)
    yield _evaluate_recommender("Matrix factorisation", train_matrix_factorization, split, seeds, num_epochs)
    yield _evaluate_recommender("LightGCN", train_lightgcn, split, seeds, num_epochs)
    yield _evaluate_recommender(
        "PyG's LightGCN, on a normalised CSR tensor", train_pyg_on_csr, split, seeds, num_epochs
    )
    yield _evaluate_recommender("PyG's, on edge_index; one run", train_pyg_on_edge_index, split, seeds[:1], num_epochs)
