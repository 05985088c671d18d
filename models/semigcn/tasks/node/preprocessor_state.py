"""The fitted state that preprocesses any graph like the training graph, and the nodes that it refers to by id."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from ...preprocessing.encoder import FeatureEncoder
from ...preprocessing.scaling import FeatureScaler
from .derived_features import DerivedFeatures
from .edge_statistics import EdgeStatistics
from .stored_ids import find_hashed_ids, hash_ids, view_digests

MAX_REFERENCE_EDGES = 1000
# A graph counts as a different one if it has both endpoints of at least MIN_COMPARABLE_EDGES reference edges, but
# contains less than MIN_MATCHING_EDGE_FRACTION of those edges.
MIN_COMPARABLE_EDGES = 10
MIN_MATCHING_EDGE_FRACTION = 0.25


@dataclass(frozen=True, kw_only=True)
class PreprocessorState:
    """What preprocessing learned from the training graph. Ids are concatenated digests, salted by ``encoder.salt``.

    Args:
        encoder: Encodes the node columns.
        directed: Whether edge direction is meaningful.
        weight_scale: The divisor of the edge weights.
        num_nodes: The size of the training graph, or 0 if the model file does not record it.
        node_ids: The nodes that models identify by id: the labeled ones or, with one-hot id features, all.
        y: The class index or stratum of each of ``node_ids``, or -1. It is empty if no model reads labels.
        training_ids: The nodes whose labels were trained on, or ``None`` if the model file does not record them.
        reference_edges: The source ids and the target ids of a sample of edges. They show whether the stored ids refer
            to the same nodes in another graph.
        structure_scaler: Scales the structural features; ``None`` if no model has read them.
        allows_one_hot_ids: Whether nodes without features get one-hot id features, or else structural features.
        edge_types: The hashes of the edge types, in the order of their names.
        edge_statistics: ``None`` if no model reads the edges, or the model file does not record them.
        targets: The float32 targets of ``node_ids``, with NaN if unlabeled, or ``None`` if the targets are classes.
            It has no rows if no model reads labels.
        derived_features: The state of the features that are derived from the encoded columns and from the edges.
    """

    encoder: FeatureEncoder
    directed: bool
    weight_scale: float
    num_nodes: int
    node_ids: bytes
    y: list[int]
    training_ids: bytes | None
    reference_edges: list[bytes]
    structure_scaler: FeatureScaler | None
    allows_one_hot_ids: bool
    edge_types: list[str]
    edge_statistics: EdgeStatistics | None
    targets: np.ndarray | None = None
    derived_features: DerivedFeatures = field(default_factory=DerivedFeatures)

    @property
    def num_relations(self) -> int:
        """The number of R-GCN relations. In a directed graph, the reverse of each edge type is a relation too."""
        return len(self.edge_types) * (2 if self.directed else 1)


def sample_reference_edges(node_ids: pa.Array, adjacency: sparse.csr_array, salt: str) -> list[bytes]:
    """Return the hashed source ids and target ids of evenly spaced nonzeros of ``adjacency``."""
    num_edges = min(MAX_REFERENCE_EDGES, adjacency.nnz)
    positions = np.linspace(0, adjacency.nnz - 1, num_edges).astype(adjacency.indptr.dtype)
    sources = np.searchsorted(adjacency.indptr, positions, side="right") - 1
    targets = adjacency.indices[positions]
    return [hash_ids(node_ids.take(sources), salt), hash_ids(node_ids.take(targets), salt)]


class StoredIdIndices(NamedTuple):
    """The index in a graph, or -1, of each id in ``reference_edges``, ``node_ids`` and ``training_ids``."""

    sources: np.ndarray
    targets: np.ndarray
    nodes: np.ndarray
    training_nodes: np.ndarray

    @classmethod
    def find(cls, state: PreprocessorState, graph_ids: pa.Array) -> Self:
        """Look up the ids of ``state``, hashing ``graph_ids`` only once."""
        digests = [*state.reference_edges, state.node_ids, state.training_ids or b""]
        indices = find_hashed_ids(b"".join(digests), graph_ids, state.encoder.salt)
        ends = np.cumsum([len(view_digests(part)) for part in digests])
        return cls(*np.split(indices, ends[:-1]))

    def lacks_reference_edges(self, adjacency: sparse.csr_array) -> bool:
        """Return whether the graph has the endpoints of enough reference edges, but few of those edges."""
        is_comparable = (self.sources >= 0) & (self.targets >= 0)
        if is_comparable.sum() < MIN_COMPARABLE_EDGES:
            return False
        has_edge = adjacency[self.sources[is_comparable], self.targets[is_comparable]] > 0
        return bool(has_edge.mean() < MIN_MATCHING_EDGE_FRACTION)
