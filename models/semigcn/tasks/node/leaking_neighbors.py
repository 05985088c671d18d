"""Find nodes whose edges reveal the label, such as a node for each class that only labeled nodes are linked to."""

import numpy as np
from scipy import sparse

from ...preprocessing.distribution_shift import find_shifted_features
from ...preprocessing.leakage import encode_compared_classes
from ...preprocessing.node_samples import MIN_SAMPLED_NODES, NodeSamples

# A candidate is adjacent to this many times more of the labeled nodes than of the target nodes, as a fraction.
MIN_FREQUENCY_RATIO = 20
# The leaking nodes are reported if together they are adjacent to this fraction of the labeled nodes.
MIN_COVERAGE = 0.2


def find_leaking_neighbors(adjacency: sparse.csr_array, is_labeled: np.ndarray, samples: NodeSamples) -> np.ndarray:
    """Return the unlabeled nodes to which an edge predicts the label, and that few target nodes have an edge to."""
    labeled_rows = adjacency[samples.labeled_nodes]
    neighbors, counts = np.unique(labeled_rows.indices, return_counts=True)
    is_frequent = (counts >= MIN_SAMPLED_NODES) & ~is_labeled[neighbors]
    hubs = neighbors[is_frequent]
    target_rows = adjacency[samples.target_nodes][:, hubs] != 0
    labeled_frequency = counts[is_frequent] / len(samples.labeled_nodes)
    is_candidate = labeled_frequency >= MIN_FREQUENCY_RATIO * target_rows.sum(0) / len(samples.target_nodes)
    y = encode_compared_classes(samples.y)
    if labeled_frequency[is_candidate].sum() < MIN_COVERAGE or y.max() == 0:
        return hubs[:0]

    hubs = hubs[is_candidate]
    block = sparse.vstack([labeled_rows[:, hubs] != 0, target_rows[:, np.flatnonzero(is_candidate)]], format="csr")
    is_leaking = find_shifted_features([block], y)[0].is_leaking
    return hubs[is_leaking] if labeled_frequency[is_candidate][is_leaking].sum() >= MIN_COVERAGE else hubs[:0]
