"""The baselines of ``semigcn bench tasks``, which share no code with semigcn."""

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

from .task_datasets import TaskData

NUM_TREES = 300
LEARNING_RATE = 0.05
# Over more columns, which are word indicators here, only means are aggregated.
MAX_EXTREMA_COLUMNS = 100
NUM_EIGENVECTORS = 256


def _build_adjacency(data: TaskData) -> sparse.csr_array:
    """Return the symmetric 0/1 adjacency matrix without self-loops."""
    edges = data.edges[data.edges["source"] != data.edges["target"]]
    num_nodes = len(data.y)
    adjacency = sparse.csr_array((np.ones(len(edges)), (edges["source"], edges["target"])), (num_nodes, num_nodes))
    return ((adjacency + adjacency.T) > 0).astype(np.float32)


def _aggregate_features(x: np.ndarray, adjacency: sparse.csr_array) -> list[np.ndarray]:
    """Return the one-hop and two-hop means of ``x``, and its one-hop maximum and minimum if it has few columns."""
    mean_adjacency = normalize(adjacency, norm="l1")
    one_hop_mean = mean_adjacency @ x
    blocks = [one_hop_mean, mean_adjacency @ one_hop_mean]
    if x.shape[1] <= MAX_EXTREMA_COLUMNS:
        rows, columns = adjacency.nonzero()
        extrema = pd.DataFrame(x[columns]).groupby(rows).agg(["max", "min"])
        blocks.append(extrema.reindex(range(len(x))).to_numpy())
    return blocks


def _aggregate_edge_attributes(data: TaskData) -> list[np.ndarray]:
    """Return statistics of each edge attribute over a node's outgoing edges, and over its incoming edges."""
    attribute_names = list(data.edges.columns[2:])
    blocks = []
    for endpoint in ("source", "target") if attribute_names else ():
        statistics = data.edges.groupby(endpoint)[attribute_names].agg(["count", "sum", "mean", "std", "min", "max"])
        blocks.append(statistics.reindex(range(len(data.y))).to_numpy())
    return blocks


def predict_with_boosted_trees(data: TaskData, train_mask: np.ndarray, *, is_regression: bool) -> np.ndarray:
    """Train LightGBM on own and aggregated features, degree and neighbors' labels.

    Returns:
        Numbers of shape ``[num_nodes]``, or class probabilities; of two classes, only the second one's.
    """
    adjacency = _build_adjacency(data)
    x = data.feature_matrix
    if x is None:
        x = data.node_columns.fillna(data.node_columns.mean()).to_numpy()

    targets = data.y[:, None] if is_regression else np.eye(data.y.max() + 1)[data.y]
    label_sums = adjacency @ np.where(train_mask[:, None], targets, 0)
    label_counts = adjacency @ train_mask.astype(np.float32)
    label_means = label_sums / np.where(label_counts > 0, label_counts, np.nan)[:, None]
    blocks = [x, adjacency.sum(axis=1), label_means, *_aggregate_features(x, adjacency)]
    features = np.column_stack(blocks + _aggregate_edge_attributes(data))

    estimator_class = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    model = estimator_class(n_estimators=NUM_TREES, learning_rate=LEARNING_RATE, colsample_bytree=0.5, verbose=-1)
    model.fit(features[train_mask], data.y[train_mask])
    return np.asarray(model.booster_.predict(features))


def predict_with_spectral_embedding(data: TaskData, train_mask: np.ndarray) -> np.ndarray:
    """Return per-label probabilities by logistic regression on the normalized adjacency's leading eigenvectors."""
    adjacency = _build_adjacency(data)
    scale = sparse.diags_array(np.maximum(adjacency.sum(axis=1), 1) ** -0.5)
    start_vector = np.random.default_rng(0).standard_normal(len(data.y))
    _, eigenvectors = eigsh(scale @ adjacency @ scale, NUM_EIGENVECTORS, which="LA", v0=start_vector)
    embedding = normalize(eigenvectors)
    model = OneVsRestClassifier(LogisticRegression()).fit(embedding[train_mask], data.y[train_mask])
    return model.predict_proba(embedding)
