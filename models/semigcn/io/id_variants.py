"""Merge the nodes of an edge list whose ids are spellings of one id, such as ``7``, ``7.0`` and ``007``."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from ..errors import format_argument, warn
from ..utils.spill import SpillContext
from .arrow_spill import spill_array
from .id_spaces import find_endpoint_roles
from .node_graph import NodeGraph
from .node_ids import are_integer_strings, fold_case_and_padding, group_equal_keys, normalize_ids, normalize_notation
from .values import find_indices

# Spellings are merged if, were they different nodes, the table would list so few pairs of them with this probability.
MAX_CHANCE_PROBABILITY = 0.01
# The two endpoint columns follow different conventions only if at least this fraction of the ids has two spellings.
MIN_CONVENTION_FRACTION = 0.1


class _SpellingGroups(NamedTuple):
    """The nodes of a graph and the ids of a table, grouped by their normalized id.

    Args:
        group_by_node: The group index of each node.
        node_counts: The number of nodes in each group.
        listed_counts: The number of the table's ids in each group.
    """

    group_by_node: np.ndarray
    node_counts: np.ndarray
    listed_counts: np.ndarray

    @property
    def is_mergeable(self) -> np.ndarray:
        return (self.node_counts > 1) & (self.listed_counts <= 1)

    @property
    def num_distinguished(self) -> int:
        """The number of groups of which the table lists several spellings."""
        return int(np.count_nonzero(self.listed_counts > 1))


def _group_spellings(
    ids: pa.Array, keys: pa.Array, listed_ids: pa.Array, normalize: Callable[[pa.Array], pa.Array]
) -> _SpellingGroups | None:
    """Group ``ids`` by their ``keys``, which ``normalize`` gives. Return ``None`` if no nodes could be merged."""
    if keys.equals(ids) or len(keys.unique()) == len(keys):
        return None
    group_by_node, listed_groups, num_groups = group_equal_keys(keys, normalize(listed_ids.unique()))
    counts = (np.bincount(groups, minlength=num_groups) for groups in (group_by_node, listed_groups))
    groups = _SpellingGroups(group_by_node, *counts)
    return groups if groups.is_mergeable.any() else None


def _table_lists_one_spelling(groups: _SpellingGroups) -> bool:
    """Return whether the table covers so many nodes that it would list both spellings if they were different nodes."""
    coverage = np.minimum(groups.listed_counts, groups.node_counts).sum() / groups.node_counts.sum()
    if (groups.node_counts == 1).any():
        coverage = max(coverage, (groups.listed_counts[groups.node_counts == 1] > 0).mean())
    num_pairs = np.count_nonzero(groups.is_mergeable) + groups.num_distinguished
    return bool(special.bdtr(groups.num_distinguished, num_pairs, coverage**2) < MAX_CHANCE_PROBABILITY)


def _columns_have_one_spelling(graph: NodeGraph, groups: _SpellingGroups) -> bool:
    """Return whether many ids have two spellings, one only as a source and the other only as a target."""
    if np.count_nonzero(groups.is_mergeable) < MIN_CONVENTION_FRACTION * np.count_nonzero(groups.node_counts):
        return False
    return all(np.bincount(groups.group_by_node[occurs]).max() == 1 for occurs in find_endpoint_roles(graph))


def _format_example(graph: NodeGraph, groups: _SpellingGroups) -> str:
    """Format how many ids have several spellings, with an example."""
    first, second = np.flatnonzero(groups.group_by_node == groups.is_mergeable.argmax())[:2]
    num_ids = np.count_nonzero(groups.is_mergeable)
    example = f"'{graph.ids[first]}' and '{graph.ids[second]}'"
    return f"{num_ids:,} node ids have several spellings in the edges, such as {example}"


def _merge_groups(graph: NodeGraph, groups: _SpellingGroups, listed_ids: pa.Array, spill: SpillContext) -> NodeGraph:
    """Replace the nodes of each mergeable group by one, with the table's spelling or else the shortest."""
    nodes = np.flatnonzero(groups.is_mergeable[groups.group_by_node])
    ids = graph.ids.take(nodes)
    nodes = nodes[np.lexsort([pc.binary_length(ids).to_numpy(), find_indices(ids, listed_ids) < 0])]
    _, first_indices, group_indices = np.unique(groups.group_by_node[nodes], return_index=True, return_inverse=True)
    representatives = np.arange(graph.num_nodes)
    representatives[nodes] = nodes[first_indices][group_indices]
    kept_nodes, new_index = np.unique(representatives, return_inverse=True)

    note = f"{_format_example(graph, groups)}; each is one node unless you pass {format_argument('exact_ids', True)}."
    edge_index = graph.remap_edges(new_index, spill)
    return replace(graph, ids=spill_array(graph.ids.take(kept_nodes), spill), edge_index=edge_index).add_notes(note)


def merge_id_variants(
    graph: NodeGraph, listed_ids: pa.Array | None, exact_ids: bool | None, spill: SpillContext
) -> NodeGraph:
    """Merge the nodes of an edge list whose ids differ only in spelling, unless a table lists both spellings.

    Differences in notation are always merged. Case and zero padding may be significant, as in hashes, so they are
    merged only if the table or the endpoint columns show that they are not.

    Args:
        graph: A graph without columns or features.
        listed_ids: The ids of the node table or of the labels, or ``None`` if there are none.
        exact_ids: ``True`` to merge nothing, or ``False`` to merge without evidence.
        spill: Where large results are stored.

    Warns:
        SemigcnWarning: If ids differ only in case or padding, and there is no evidence either way.
    """
    if exact_ids or are_integer_strings(graph.ids):
        return graph
    if listed_ids is None:
        listed_ids = graph.ids[:0]

    keys = normalize_notation(graph.ids)
    groups = _group_spellings(graph.ids, keys, listed_ids, normalize_notation)
    if groups is not None:
        graph = _merge_groups(graph, groups, listed_ids, spill)
        keys = normalize_notation(graph.ids)
        if not groups.num_distinguished and len(listed_ids) == 0 and are_integer_strings(keys):
            graph = replace(graph, ids=keys)  # some nodes occur only in the column of floats

    groups = _group_spellings(graph.ids, fold_case_and_padding(keys), listed_ids, normalize_ids)
    if groups is None:
        return graph
    has_evidence = _table_lists_one_spelling(groups) or _columns_have_one_spelling(graph, groups)
    if exact_ids is False or (has_evidence and np.count_nonzero(groups.is_mergeable) > groups.num_distinguished):
        return _merge_groups(graph, groups, listed_ids, spill)
    if not groups.num_distinguished:
        warn(
            f"{_format_example(graph, groups)}, which are read as different nodes. "
            f"Pass {format_argument('exact_ids', False)} to merge them, "
            f"or {format_argument('exact_ids', True)} if they differ."
        )
    return graph
