"""Node features that are computed from the edges alone: degrees, statistics of neighbors' degrees, and PageRank."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..data.matrices import concatenate_rows
from ..io.adjacency import Adjacency, build_csr_by_bucket, split_into_buckets
from ..io.node_graph import FeatureMatrix, NodeGraph
from ..utils.chunks import split_rows
from ..utils.spill import SpillContext, concatenate_chunks

PAGERANK_ITERATIONS = 20
PAGERANK_DAMPING = 0.85
# Separates the direction from the edge type in the name of a feature, as in "out: cites".
EDGE_TYPE_SEPARATOR = ": "


def is_edge_type_feature(name: str) -> bool:
    """Return whether the structural feature ``name`` is the degree for one edge type."""
    return EDGE_TYPE_SEPARATOR in name


def compute_structural_features(
    graph: NodeGraph, adjacency: Adjacency, *, directed: bool, spill: SpillContext, type_names: Sequence[str] = ()
) -> FeatureMatrix:
    """Compute each node's degrees by direction and edge type, statistics of its neighbors' degrees, and its PageRank.

    Args:
        graph: The graph, for its edge types.
        adjacency: The symmetric adjacency of ``graph``.
        directed: Whether to add separate features for incoming and outgoing edges.
        spill: Where a large result is stored.
        type_names: The names of the edge types in the result, instead of those of ``graph.encode_edge_types``.

    Returns:
        Named float32 features of shape ``[num_nodes, num_features]``, with degrees and PageRank on a log scale. They
        are CSR if the graph has edge types, and otherwise dense.
    """
    untyped_features = _compute_untyped_features(adjacency, directed=directed, spill=spill)
    if graph.edge_type is None:
        return untyped_features
    return _append_degrees_by_edge_type(untyped_features, graph, type_names, directed=directed, spill=spill)


def _compute_pagerank(matrix: sparse.csr_array, inverse_degree: np.ndarray) -> np.ndarray:
    """Compute PageRank, multiplied by the number of nodes, by power iteration on a symmetric adjacency matrix."""
    pagerank = np.ones(matrix.shape[0], np.float32)
    for _ in range(PAGERANK_ITERATIONS):
        pagerank = 1 - PAGERANK_DAMPING + PAGERANK_DAMPING * (matrix @ (inverse_degree * pagerank))
    return pagerank


def _compute_neighbor_min_max(
    adjacency: Adjacency, node_values: np.ndarray, has_neighbors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the maximum of ``node_values`` over each node's neighbors, or 0 for an isolated node."""
    indptr = adjacency.matrix.indptr
    minimum = np.zeros_like(node_values)
    maximum = np.zeros_like(node_values)
    for rows, neighbors in adjacency.iter_neighbors():
        neighbor_values = node_values[neighbors]
        is_nonempty_row = has_neighbors[rows]
        row_starts = indptr[rows][is_nonempty_row] - indptr[rows.start]
        minimum[rows][is_nonempty_row] = np.minimum.reduceat(neighbor_values, row_starts)
        maximum[rows][is_nonempty_row] = np.maximum.reduceat(neighbor_values, row_starts)
    return minimum, maximum


def _compute_untyped_features(adjacency: Adjacency, *, directed: bool, spill: SpillContext) -> FeatureMatrix:
    """Compute the dense structural features that do not depend on edge types."""
    matrix = adjacency.matrix
    log_degree = np.log1p(adjacency.degree, dtype=np.float32)
    weighted_degree = matrix.sum(1)
    has_neighbors = adjacency.degree > 0
    inverse_degree = 1 / weighted_degree.clip(min=1e-30)

    pagerank = _compute_pagerank(matrix, inverse_degree)
    neighbor_mean = inverse_degree * (matrix @ log_degree)
    neighbor_variance = inverse_degree * (matrix @ log_degree**2) - neighbor_mean**2
    neighbor_min, neighbor_max = _compute_neighbor_min_max(adjacency, log_degree, has_neighbors)

    # serialization/classifier.py maps each of these names to its key in a model file.
    features = {
        "degree": log_degree,
        "weighted_degree": np.log1p(weighted_degree),
        "is_isolated": ~has_neighbors,
        "pagerank": np.log(pagerank),
        "neighbor_degree_mean": neighbor_mean,
        "two_hop_degree_mean": inverse_degree * (matrix @ neighbor_mean),
        "neighbor_degree_std": np.sqrt(neighbor_variance.clip(min=0)),
        "neighbor_degree_min": neighbor_min,
        "neighbor_degree_max": neighbor_max,
    }
    if directed:
        features["in"], features["out"] = np.log1p(adjacency.weighted_degree.T)
    chunks = (
        np.stack([values[rows] for values in features.values()], axis=1, dtype=np.float32)
        for rows in split_rows(len(log_degree), len(features))
    )
    return FeatureMatrix(concatenate_chunks(chunks, spill), list(features))


def _append_degrees_by_edge_type(
    features: FeatureMatrix, graph: NodeGraph, type_names: Sequence[str], *, directed: bool, spill: SpillContext
) -> FeatureMatrix:
    """Append a sparse column with the log degree for each edge type and, if ``directed``, each direction."""
    type_codes, graph_type_names = graph.encode_edge_types()
    type_names = type_names or graph_type_names
    directions = ["out", "in"] if directed else ["any"]
    degree_names = [
        f"{direction}{EDGE_TYPE_SEPARATOR}{type_name}" for type_name in type_names for direction in directions
    ]
    target_column_offset = 1 if directed else 0

    def get_entries(edge_range: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return COO entries that count each edge once for its source and once for its target."""
        source_columns = len(directions) * type_codes[edge_range]
        columns = np.concatenate([source_columns, source_columns + target_column_offset])
        return graph.edge_index[:, edge_range].ravel(), columns, np.ones(len(columns), np.float32)

    buckets = split_into_buckets(graph.edge_index, len(graph), spill)
    degree_chunks = build_csr_by_bucket(get_entries, len(type_codes), buckets, len(degree_names), spill)
    chunks = (
        sparse.hstack([sparse.csr_array(features.values[rows]), degrees.log1p()], format="csr")
        for rows, degrees in zip(buckets, degree_chunks, strict=True)
    )
    return FeatureMatrix(concatenate_rows(chunks, spill), [*(features.names or ()), *degree_names])
