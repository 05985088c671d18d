"""List the edges of each node, for one range of nodes at a time, so that memory does not grow with the edges."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..utils.chunks import split_csr_rows
from ..utils.spill import SpillContext
from .adjacency import CooEntries, build_csr_by_bucket, split_into_buckets

# The approximate number of edges in one ``IncidentEdges``.
MAX_CHUNK_EDGES = 2**19
# The values of the incidence matrix.
_OUTGOING = 1
_INCOMING = 2


class IncidentEdges(NamedTuple):
    """The edges of some nodes, sorted by node. An edge between two of the nodes occurs twice, and a self-loop never.

    Args:
        num_rows: The number of nodes.
        rows: The position of each edge's node among those nodes.
        edges: The index of each edge in the graph.
        neighbors: The node index of its other endpoint.
        is_outgoing: Whether the node is its source.
    """

    num_rows: int
    rows: np.ndarray
    edges: np.ndarray
    neighbors: np.ndarray
    is_outgoing: np.ndarray

    def select(self, selection: np.ndarray) -> "IncidentEdges":
        """Return the edges under a mask, or at indices that keep ``rows`` sorted."""
        return IncidentEdges(self.num_rows, *(array[selection] for array in self[1:]))


def iter_incident_edges(
    edge_index: np.ndarray, num_nodes: int, spill: SpillContext, nodes: np.ndarray | None = None, num_columns: int = 1
) -> Iterator[IncidentEdges]:
    """Yield the edges of consecutive ranges of nodes.

    Args:
        edge_index: The source and target of each edge, shape ``[2, num_edges]``.
        num_nodes: The number of nodes.
        spill: Where the edges are sorted if they are many.
        nodes: The sorted indices of the nodes to list; by default, all.
        num_columns: The width of a dense result per node, which limits the length of a range.
    """
    num_edges = edge_index.shape[1]
    is_selected = np.full(num_nodes, nodes is None)
    if nodes is not None:
        is_selected[nodes] = True

    def get_entries(edge_range: slice) -> CooEntries:
        start, stop, _ = edge_range.indices(num_edges)
        endpoints = edge_index[:, start:stop]
        sides, offsets = np.nonzero(is_selected[endpoints] & np.not_equal(*endpoints))
        values = np.array([_OUTGOING, _INCOMING], np.float32)[sides]
        return endpoints[sides, offsets], start + offsets, values

    buckets = split_into_buckets(edge_index, num_nodes, spill)
    blocks = build_csr_by_bucket(get_entries, num_edges, buckets, max(1, num_edges), spill)
    for bucket, block in zip(buckets, blocks, strict=True):
        incidence = block if nodes is None else block[np.flatnonzero(is_selected[bucket])]
        for rows in split_csr_rows(incidence.indptr, MAX_CHUNK_EDGES, num_columns):
            entries = incidence[rows].tocoo()
            is_outgoing = entries.data == _OUTGOING
            neighbors = edge_index[is_outgoing.astype(np.intp), entries.col]
            yield IncidentEdges(rows.stop - rows.start, entries.row, entries.col, neighbors, is_outgoing)
