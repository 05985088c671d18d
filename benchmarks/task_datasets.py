"""The public prediction tasks of ``semigcn bench tasks``, read with pandas and NumPy alone."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

RANDOM_SPLIT_TRAINING_FRACTION = 0.6
MAX_RANDOM_SPLITS = 10


class Metric(StrEnum):
    """The metric of a task, which also determines its kind of target."""

    ACCURACY = "accuracy"
    ROC_AUC = "ROC AUC"
    AVERAGE_PRECISION = "average precision"
    R_SQUARED = "R²"
    MICRO_F1 = "micro-F1"


class NodeSplit(NamedTuple):
    """Boolean node masks. The training mask of a published split includes its validation nodes."""

    train_mask: np.ndarray
    test_mask: np.ndarray


@dataclass(frozen=True)
class TaskData:
    """A graph whose node ids are row indices, with its targets and splits.

    Attributes:
        edges: The columns ``source`` and ``target``, followed by any edge attributes.
        y: Class indices or numbers (NaN if unknown) of shape ``[num_nodes]``, or a 0/1 matrix with a column per label.
        splits: The published splits, or else random ones.
        node_columns: Named numeric features.
        feature_matrix: Unnamed features, shape ``[num_nodes, num_features]``.
    """

    edges: pd.DataFrame
    y: np.ndarray
    splits: list[NodeSplit]
    node_columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    feature_matrix: np.ndarray | None = None


class PublicTask(NamedTuple):
    """A task's loader, which takes the graphs directory, and its metric and best published score in percent."""

    load: Callable[[Path], TaskData]
    metric: Metric
    published_score: float | None = None


def _draw_splits(is_labeled: np.ndarray) -> list[NodeSplit]:
    splits = []
    for seed in range(MAX_RANDOM_SPLITS):
        labeled_nodes = np.random.default_rng(seed).permutation(np.flatnonzero(is_labeled))
        train_mask = np.zeros_like(is_labeled)
        train_mask[labeled_nodes[: int(RANDOM_SPLIT_TRAINING_FRACTION * len(labeled_nodes))]] = True
        splits.append(NodeSplit(train_mask, test_mask=is_labeled & ~train_mask))
    return splits


def _read_edges(path: Path, node_ids: pd.Series) -> pd.DataFrame:
    """Read an edge table whose first two columns are the endpoints, and replace their ids by row indices."""
    edges = pd.read_csv(path)
    edges.columns = ["source", "target", *edges.columns[2:]]
    node_index = pd.Index(node_ids)
    return edges.assign(source=node_index.get_indexer(edges["source"]), target=node_index.get_indexer(edges["target"]))


def _load_npz(relative_path: str, graphs_directory: Path) -> TaskData:
    with np.load(graphs_directory / relative_path) as arrays:
        train_masks = arrays["train_masks"] | arrays["val_masks"]
        return TaskData(
            edges=pd.DataFrame(arrays["edges"], columns=["source", "target"]),
            y=arrays["node_labels"],
            splits=[NodeSplit(*masks) for masks in zip(train_masks, arrays["test_masks"], strict=True)],
            feature_matrix=arrays["node_features"].astype(np.float32),
        )


def _load_transactions(graphs_directory: Path) -> TaskData:
    """Load the accounts without ``fraudStep``, which reveals the label."""
    nodes = pd.read_csv(graphs_directory / "transactions/nodes.csv")
    return TaskData(
        edges=_read_edges(graphs_directory / "transactions/transactions.csv.gz", nodes["nodeid"]),
        y=nodes["isFraud"].to_numpy(),
        splits=_draw_splits(np.ones(len(nodes), bool)),
        node_columns=nodes[["init_balance"]],
    )


def _load_counties(target_column: str, graphs_directory: Path) -> TaskData:
    nodes = pd.read_csv(graphs_directory / "counties/nodes.csv")
    y = nodes[target_column].to_numpy()
    return TaskData(
        edges=_read_edges(graphs_directory / "counties/edges.csv", nodes["fips"]),
        y=y,
        splits=_draw_splits(~np.isnan(y)),
        node_columns=nodes.drop(columns=["fips", target_column]),
    )


def _load_wiki_traffic(graphs_directory: Path) -> TaskData:
    """Load the pages, with the logarithm of their monthly visits as the target."""
    nodes = pd.read_csv(graphs_directory / "wiki-traffic/target.csv")
    words_by_id = json.loads((graphs_directory / "wiki-traffic/features.json").read_text())
    num_words = 1 + max(max(words, default=0) for words in words_by_id.values())
    feature_matrix = np.zeros((len(nodes), num_words), np.float32)
    for row, node_id in enumerate(nodes["id"]):
        feature_matrix[row, words_by_id[str(node_id)]] = 1
    return TaskData(
        edges=_read_edges(graphs_directory / "wiki-traffic/edges.csv", nodes["id"]),
        y=np.log(nodes["target"].to_numpy()),
        splits=_draw_splits(np.ones(len(nodes), bool)),
        feature_matrix=feature_matrix,
    )


def _load_blogcatalog(graphs_directory: Path) -> TaskData:
    nodes = pd.read_csv(graphs_directory / "blogcatalog/nodes.csv")
    return TaskData(
        edges=_read_edges(graphs_directory / "blogcatalog/edges.csv.gz", nodes["id"]),
        y=nodes["groups"].str.get_dummies(";").to_numpy(),
        splits=_draw_splits(np.ones(len(nodes), bool)),
    )


# The published scores are the best in tunedGNN (Luo et al., 2024) and Polynormer (Deng et al., 2024).
PUBLIC_TASKS = {
    "minesweeper": PublicTask(partial(_load_npz, "minesweeper/minesweeper.npz"), Metric.ROC_AUC, 97.9),
    "tolokers": PublicTask(partial(_load_npz, "tolokers/tolokers.npz"), Metric.ROC_AUC, 85.9),
    "photo": PublicTask(partial(_load_npz, "photo/photo.npz"), Metric.ACCURACY, 96.8),
    "chameleon": PublicTask(partial(_load_npz, "chameleon/chameleon_filtered.npz"), Metric.ACCURACY, 46.3),
    "transactions": PublicTask(_load_transactions, Metric.AVERAGE_PRECISION),
    "county-votes": PublicTask(partial(_load_counties, "vote_margin"), Metric.R_SQUARED),
    "county-income": PublicTask(partial(_load_counties, "median_income"), Metric.R_SQUARED),
    "wiki-traffic": PublicTask(_load_wiki_traffic, Metric.R_SQUARED),
    "blogcatalog": PublicTask(_load_blogcatalog, Metric.MICRO_F1),
}
