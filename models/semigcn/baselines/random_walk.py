"""Weighted random walks for the skip-gram baselines."""

import numpy as np
from torch_geometric.data import Data

from ..data.matrices import to_scipy_adjacency


class RandomWalkSampler:
    """Samples walks in which each step follows an incoming edge, with probability proportional to its weight.

    A walk stays at a node that has no incoming edges.
    """

    def __init__(self, data: Data) -> None:
        adjacency = to_scipy_adjacency(data)
        adjacency.eliminate_zeros()
        self._indptr = adjacency.indptr
        self._indices = np.append(adjacency.indices, 0)  # padded, so that an empty last row can be indexed
        self._cumulative_weight = None  # not needed if all weights are equal
        if len(np.unique(adjacency.data)) > 1:
            self._cumulative_weight = np.append(0, adjacency.data.cumsum(dtype=float))

    def sample_walks(self, start_nodes: np.ndarray, length: int, generator: np.random.Generator) -> np.ndarray:
        """Return one walk from each start node, as node indices ``[len(start_nodes), length]``."""
        nodes_by_step = [start_nodes]
        for _ in range(length - 1):
            nodes_by_step.append(self._sample_next_nodes(nodes_by_step[-1], generator))
        return np.stack(nodes_by_step, axis=1)

    def _sample_next_nodes(self, nodes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        row_start = self._indptr[nodes]
        row_end = self._indptr[nodes + 1]
        uniform = generator.random(len(nodes))
        cumulative_weight = self._cumulative_weight
        if cumulative_weight is None:
            edge_ids = row_start + (uniform * (row_end - row_start)).astype(int)
        else:  # inverse transform sampling
            row_weight = cumulative_weight[row_end] - cumulative_weight[row_start]
            threshold = cumulative_weight[row_start] + uniform * row_weight
            edge_ids = np.minimum(np.searchsorted(cumulative_weight, threshold, side="right"), row_end) - 1
        return np.where(row_end > row_start, self._indices[edge_ids], nodes)
