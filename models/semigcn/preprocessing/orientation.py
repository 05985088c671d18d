"""Find out whether the order of each edge's endpoints is a direction, or only an artifact of how it was listed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..io.adjacency import Adjacency
from ..io.node_graph import NodeGraph
from ..io.values import parse_numbers
from ..utils.chunks import split_rows

MAX_SAMPLED_EDGES = 20_000
MIN_COMPARED_EDGES = 20
# An order of the nodes determines the orientation if this fraction of the edges follow it, or follow its reverse.
MIN_DETERMINED_FRACTION = 0.95
# It influences the orientation if this fraction of the edges within a class do.
MIN_INFLUENCED_FRACTION = 0.6


def _mix_bits(hashes: np.ndarray) -> np.ndarray:
    """Apply the finalizer of SplitMix64 to uint64 values."""
    hashes = (hashes ^ hashes >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ hashes >> 27) * np.uint64(0x94D049BB133111EB)
    return hashes ^ hashes >> 31


def _iter_edge_hashes(
    edge_index: np.ndarray, attributes: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield for each chunk a hash of each edge's unordered endpoints and attributes, and its sign. Loops get 0."""
    for chunk in split_rows(edge_index.shape[1], 4):
        sources, targets = edge_index[:, chunk].astype(np.uint64)
        hashes = _mix_bits(np.minimum(sources, targets) << 32 | np.maximum(sources, targets))
        for values in attributes:
            hashes = _mix_bits(hashes ^ np.nan_to_num(values[chunk].astype(float) + 0.0, nan=np.pi).view(np.uint64))
        yield hashes * (sources != targets), sources < targets


def is_symmetric(edge_index: np.ndarray, adjacency: Adjacency, attributes: Sequence[np.ndarray]) -> bool:
    """Return whether each edge has a reverse edge with the same ``attributes``."""
    in_degree, out_degree = adjacency.weighted_degree.T
    if not np.allclose(in_degree, out_degree, rtol=1e-3):
        return False
    chunks = _iter_edge_hashes(edge_index, attributes)
    return (
        sum(int(hashes[is_forward].sum()) - int(hashes[~is_forward].sum()) for hashes, is_forward in chunks) % 2**64
        == 0
    )


def lists_edges_twice(edge_index: np.ndarray, attributes: Sequence[np.ndarray]) -> bool:
    """Return whether each undirected edge occurs an even number of times with the same ``attributes``."""
    chunk_hashes = [np.bitwise_xor.reduce(hashes) for hashes, _ in _iter_edge_hashes(edge_index, attributes)]
    return bool(np.bitwise_xor.reduce(chunk_hashes) == 0)


class NodeOrder(NamedTuple):
    """An order of the nodes that the orientation of the edges depends on.

    Args:
        description: What messages call the order.
        is_determining: Whether nearly all edges follow it.
        keys: The sort key of each of the nodes that were asked for, or NaN.
    """

    description: str
    is_determining: bool
    keys: np.ndarray


def _find_first_edges(graph: NodeGraph) -> np.ndarray:
    """Return the index of the first edge that has each node as its source, or NaN."""
    first_edges = np.full(graph.num_nodes, np.inf)
    for chunk in split_rows(graph.edge_index.shape[1]):
        np.minimum.at(first_edges, graph.edge_index[0, chunk], np.arange(chunk.start, chunk.stop, dtype=float))
    first_edges[np.isinf(first_edges)] = np.nan
    return first_edges


def _iter_sort_keys(graph: NodeGraph, y: np.ndarray, nodes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the orders by which programs write one direction of an undirected edge."""
    ids = graph.ids.take(nodes)
    yield "the order of the node ids", parse_numbers(pc.replace_substring_regex(ids, r"^\D+", ""))[0]
    yield "the order of the node ids", pc.rank(ids, tiebreaker="dense").to_numpy().astype(float)
    yield "the order of the nodes", nodes.astype(float)
    yield "the order in which their sources are listed", _find_first_edges(graph)[nodes]
    yield "which of their endpoints has a label", (y[nodes] >= 0).astype(float)


def _compute_majority_fraction(differences: np.ndarray) -> float:
    """Return the fraction of the nonzero ``differences`` with the more frequent sign, or 0 if there are too few."""
    counts = np.count_nonzero(differences > 0), np.count_nonzero(differences < 0)
    return max(counts) / sum(counts) if sum(counts) >= MIN_COMPARED_EDGES else 0.0


def find_node_orders(graph: NodeGraph, y: np.ndarray, nodes: np.ndarray) -> list[NodeOrder]:
    """Return the orders of the nodes that the orientation depends on, so that in-degrees and out-degrees reveal them.

    Args:
        graph: The graph.
        y: The class index of each node, or -1, shape ``[num_nodes]``.
        nodes: The nodes whose sort keys are returned.
    """
    num_edges = graph.edge_index.shape[1]
    edges = np.random.default_rng(0).choice(num_edges, min(num_edges, MAX_SAMPLED_EDGES), replace=False)
    sources, targets = graph.edge_index[:, np.sort(edges)]
    is_within_class = (y[sources] >= 0) & (y[sources] == y[targets])
    orders = []
    for description, keys in _iter_sort_keys(graph, y, np.concatenate([sources, targets, nodes])):
        source_keys, target_keys, node_keys = np.split(keys, [len(edges), 2 * len(edges)])
        differences = source_keys - target_keys
        is_determining = _compute_majority_fraction(differences) >= MIN_DETERMINED_FRACTION
        if is_determining or _compute_majority_fraction(differences[is_within_class]) >= MIN_INFLUENCED_FRACTION:
            orders.append(NodeOrder(description, is_determining, node_keys))
    return orders
