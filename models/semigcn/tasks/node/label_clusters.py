"""Hold out connected regions, if labeled nodes have labeled neighbors and the nodes to predict do not."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from ...data.matrices import concatenate_rows
from ...io.adjacency import Adjacency
from ...preprocessing.duplicates import can_validate_by_group
from ...preprocessing.node_samples import MIN_SAMPLED_NODES, MIN_Z_SCORE, NodeSamples
from ...utils.chunks import split_csr_rows
from ...utils.spill import IN_MEMORY
from .folds import NUM_FOLDS, assign_folds

# Labels are clustered if the fraction of labeled neighbors is larger for labeled nodes by this difference and factor.
MIN_EXCESS_FRACTION = 0.1
MIN_FRACTION_RATIO = 2
# The numbers of clusters that are tried, as fractions of the number of labels. There are at least MIN_CLUSTERS.
CLUSTER_FRACTIONS = (1 / 4, 1 / 16, 1 / 64, 0)
MIN_CLUSTERS = 2 * NUM_FOLDS
NUM_SMOOTHING_ROUNDS = 20
# The subgraph of the labeled nodes is thinned to about this many edges.
MAX_SUBGRAPH_EDGES = 2**22


class LabelClusters(NamedTuple):
    """Folds that consist of connected clusters, and the mean fractions of neighbors that have a training label.

    Args:
        fold_index: The fold of each labeled node; ``None`` if the labels cannot be divided into clusters.
        group_index: The cluster of each labeled node, likewise.
        labeled_fraction: The fraction for labeled nodes.
        target_fraction: The fraction for the nodes to predict.
        held_out_fraction: The fraction for a node whose fold is held out.
    """

    fold_index: np.ndarray | None
    group_index: np.ndarray | None
    labeled_fraction: float
    target_fraction: float
    held_out_fraction: float

    @property
    def is_optimistic(self) -> bool:
        """Whether held-out nodes still have clearly more training labels around them than the nodes to predict."""
        return _exceeds(self.held_out_fraction, self.target_fraction)


def find_label_clusters(
    adjacency: Adjacency, y: np.ndarray, samples: NodeSamples, duplicate_groups: np.ndarray | None, seed: int
) -> LabelClusters | None:
    """Return the smallest clusters that make held-out nodes like the target nodes, or ``None`` if they are already.

    Args:
        adjacency: The graph.
        y: The class index of each node, or -1, shape ``[num_nodes]``.
        samples: The nodes to compare.
        duplicate_groups: Equal for labeled nodes that must be in one cluster, shape ``[num_labeled]``.
        seed: The seed of the clusters and the folds.
    """
    is_labeled = y >= 0
    samples = _drop_isolated_nodes(samples, adjacency.degree)
    if min(len(samples.labeled_nodes), len(samples.target_nodes)) < 3 * MIN_SAMPLED_NODES:
        return None
    labeled_fractions = _compute_labeled_fractions(adjacency.matrix[samples.labeled_nodes], is_labeled)
    target_fraction = float(_compute_labeled_fractions(adjacency.matrix[samples.target_nodes], is_labeled).mean())
    if not _exceeds(samples.compute_class_means(labeled_fractions).min(), target_fraction):
        return None
    labeled_fraction = float(labeled_fractions.mean())
    if labeled_fraction - target_fraction < MIN_Z_SCORE * labeled_fractions.std() / len(labeled_fractions) ** 0.5:
        return None

    labeled_nodes = np.flatnonzero(is_labeled)
    labels = y[labeled_nodes]
    subgraph = _extract_subgraph(adjacency, labeled_nodes)
    sources, targets = subgraph.tocoo().coords
    best = LabelClusters(None, None, labeled_fraction, target_fraction, labeled_fraction * (1 - 1 / NUM_FOLDS))
    # Each node takes the fold of the first of its duplicates.
    group_leaders = np.arange(len(labels))
    if duplicate_groups is not None:
        _, first_nodes, groups = np.unique(duplicate_groups, return_index=True, return_inverse=True)
        group_leaders = first_nodes[groups]
    for num_clusters in dict.fromkeys(max(MIN_CLUSTERS, int(fraction * len(labels))) for fraction in CLUSTER_FRACTIONS):
        cluster_index = _grow_clusters(subgraph, num_clusters, seed)
        initial_folds = assign_folds(labels, NUM_FOLDS, seed, cluster_index)
        for folds in (initial_folds, _smooth_folds(subgraph, initial_folds)):
            fold_index = folds[group_leaders]
            is_cut = fold_index[sources] != fold_index[targets]
            held_out_fraction = labeled_fraction * float(is_cut.mean())
            if held_out_fraction < best.held_out_fraction and can_validate_by_group(fold_index, labels):
                best = best._replace(
                    fold_index=np.unique(fold_index, return_inverse=True)[1],
                    group_index=cluster_index * NUM_FOLDS + fold_index,
                    held_out_fraction=held_out_fraction,
                )
            if best.held_out_fraction <= target_fraction:
                return best
    return best


def _exceeds(fraction: float, target_fraction: float) -> bool:
    return fraction >= max(target_fraction + MIN_EXCESS_FRACTION, MIN_FRACTION_RATIO * target_fraction)


def _drop_isolated_nodes(samples: NodeSamples, degree: np.ndarray) -> NodeSamples:
    is_connected = degree[samples.labeled_nodes] > 0
    target_nodes = samples.target_nodes[degree[samples.target_nodes] > 0]
    return NodeSamples(samples.labeled_nodes[is_connected], samples.y[is_connected], target_nodes)


def _compute_labeled_fractions(rows: sparse.csr_array, is_labeled: np.ndarray) -> np.ndarray:
    """Return the fraction of labeled neighbors for each row of the adjacency. No row may be empty."""
    return np.add.reduceat(is_labeled[rows.indices], rows.indptr[:-1], dtype=int) / np.diff(rows.indptr)


def _extract_subgraph(adjacency: Adjacency, nodes: np.ndarray) -> sparse.csr_array:
    """Return the unweighted adjacency among ``nodes``, with a random subset of the edges if there are too many."""
    indptr = np.append(0, adjacency.degree[nodes].cumsum())
    keep_probability = MAX_SUBGRAPH_EDGES / indptr[-1]
    rng = np.random.default_rng(0)

    def extract_rows(rows: slice) -> sparse.csr_array:
        block = adjacency.matrix[nodes[rows]][:, nodes]
        block.data = (rng.random(block.nnz) < keep_probability).astype(np.float32)
        block.eliminate_zeros()
        return block

    subgraph = sparse.csr_array(concatenate_rows(map(extract_rows, split_csr_rows(indptr)), IN_MEMORY))
    return subgraph.maximum(subgraph.T).tocsr()


def _grow_clusters(subgraph: sparse.csr_array, num_clusters: int, seed: int) -> np.ndarray:
    """Assign each node to the nearest of some random nodes. A component without one is a cluster of its own."""
    num_nodes = subgraph.shape[0]
    centers = np.random.default_rng(seed).choice(num_nodes, num_clusters, replace=False)
    _, _, nearest_center = dijkstra(subgraph, indices=centers, min_only=True, return_predecessors=True)
    _, component = connected_components(subgraph, directed=False)
    return np.where(nearest_center >= 0, nearest_center, num_nodes + component).astype(np.int64)


def _smooth_folds(subgraph: sparse.csr_array, fold_index: np.ndarray) -> np.ndarray:
    """Move each node to the most common fold of its neighbors, repeatedly, so that fewer edges join two folds."""
    for _ in range(NUM_SMOOTHING_ROUNDS):
        one_hot = np.eye(NUM_FOLDS, dtype=np.float32)[fold_index]
        fold_index = (subgraph @ one_hot + one_hot / 2).argmax(axis=1)
    return fold_index
