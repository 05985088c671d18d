"""Select the nodes that are closest to some seed nodes, within bounds on the size of their subgraph."""

import numpy as np
from scipy import sparse

# Closeness is personalized PageRank, from this many steps of a random walk.
NUM_WALK_STEPS = 10
WALK_DECAY = 0.5
MIN_WEIGHTED_DEGREE = 1e-30


def select_neighborhood(adjacency: sparse.csr_array, seeds: np.ndarray, *, max_nodes: int, max_nnz: int) -> np.ndarray:
    """Return ``seeds``, their neighbors, and then other nodes, each in the order of decreasing closeness.

    Args:
        adjacency: The symmetric adjacency.
        seeds: Distinct node indices, which are always included.
        max_nodes: The limit on the length of the result.
        max_nnz: The limit on the nonzeros of the adjacency between the selected nodes.
    """
    closeness = np.zeros(adjacency.shape[0])
    walk_nodes = seeds
    walk_probabilities = np.full(len(seeds), 1 / len(seeds))
    for step in range(NUM_WALK_STEPS):
        rows = adjacency[walk_nodes]
        probabilities = (walk_probabilities / rows.sum(axis=1).clip(min=MIN_WEIGHTED_DEGREE)) @ rows
        closeness += WALK_DECAY**step * probabilities
        if step == 0:
            closeness[rows.indices] += 2  # more than all steps can add
        walk_nodes = _select_largest(probabilities, max_nodes)
        walk_probabilities = probabilities[walk_nodes]
    closeness[seeds] = 0
    nodes = np.append(seeds, _select_largest(closeness, max_nodes - len(seeds)))

    # An edge is in the subgraph of the first k nodes if its later endpoint is.
    later_endpoints = np.maximum(*adjacency[nodes][:, nodes].tocoo().coords)
    cumulative_nnz = np.bincount(later_endpoints, minlength=len(nodes)).cumsum()
    return nodes[: max(len(seeds), np.searchsorted(cumulative_nnz, max_nnz, side="right"))]


def _select_largest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of at most ``count`` positive scores, from the largest."""
    indices = np.flatnonzero(scores > 0)
    return indices[np.argsort(-scores[indices], kind="stable")[: max(0, count)]]
