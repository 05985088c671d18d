"""Aggregate statistics of the training graph's edges, with which a model compares the edges of another graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...io.adjacency import Adjacency
from ...io.node_graph import NodeGraph
from ...preprocessing.statistics import NumberStatistics, estimate_known_fraction, sample_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class EdgeStatistics:
    """The size of the training graph, and its edge weights and types.

    Args:
        num_edges: The number of distinct undirected edges.
        has_weights: Whether the edges had weights, or ``None`` if no model reads weights.
        weight_name: The name of their column, if they had one.
        weights: The distribution of the weights, as one column.
        edge_type_name: The name of the column of edge types, if they had one.
        known_type_fraction: The expected fraction of new edges with a known type, or ``None`` if no model reads types.
    """

    num_edges: int
    has_weights: bool | None
    weight_name: str | None
    weights: NumberStatistics | None
    edge_type_name: str | None
    known_type_fraction: float | None

    @classmethod
    def from_graph(cls, graph: NodeGraph, adjacency: Adjacency, *, reads_weights: bool, reads_types: bool) -> Self:
        """Summarize the edges of the training graph, as far as a model reads them."""
        weight_sample = sample_edge_weights(graph) if reads_weights else None
        return cls(
            num_edges=adjacency.num_undirected_edges,
            has_weights=weight_sample is not None if reads_weights else None,
            weight_name=graph.weight_name,
            weights=None if weight_sample is None else NumberStatistics.from_sample(weight_sample).round_for_storage(),
            edge_type_name=graph.edge_type_name,
            known_type_fraction=estimate_known_fraction(count_sampled_edge_types(graph)) if reads_types else None,
        )


def sample_edge_weights(graph: NodeGraph) -> np.ndarray | None:
    """Return a sample of the edge weights, shape ``[sample_size, 1]``, or ``None`` if there are none."""
    if graph.edge_weight is None or len(graph.edge_weight) == 0:
        return None
    return graph.edge_weight[sample_rows(len(graph.edge_weight)), None]


def count_sampled_edge_types(graph: NodeGraph) -> np.ndarray:
    """Count each of the graph's edge types in a sample of its edges."""
    type_codes, type_names = graph.encode_edge_types()
    return np.bincount(type_codes[sample_rows(len(type_codes))], minlength=len(type_names))
