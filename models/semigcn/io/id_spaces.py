"""Keep apart the sources and the targets of a bipartite graph whose two sides are numbered independently."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from ..utils.chunks import split_rows
from ..utils.spill import SpillContext, concatenate_chunks
from .arrow_spill import spill_array
from .column_names import are_different_entities, find_column, get_entity_name
from .node_graph import NodeGraph


def find_endpoint_roles(graph: NodeGraph) -> np.ndarray:
    """Return whether each node occurs as a source and whether it occurs as a target, shape ``[2, num_nodes]``."""
    occurs = np.zeros((2, graph.num_nodes), dtype=bool)
    for chunk in split_rows(graph.edge_index.shape[1]):
        for side in (0, 1):
            occurs[side, graph.edge_index[side, chunk]] = True
    return occurs


def _get_prefix(column_name: str) -> str:
    return f"{get_entity_name(column_name) or column_name}:"


def _prefix_one_side(graph: NodeGraph, side: int, prefix: str, spill: SpillContext) -> NodeGraph:
    """Give the sources (side 0) or the targets (side 1) their own nodes, whose ids start with ``prefix``."""
    occurs = find_endpoint_roles(graph)
    ids = [graph.ids.filter(mask) for mask in occurs]
    ids[side] = pc.binary_join_element_wise(prefix, ids[side], "")
    new_index = (occurs.ravel().cumsum(dtype=np.int32) - 1).reshape(occurs.shape)
    chunks = (
        np.take_along_axis(new_index, graph.edge_index[:, chunk], axis=1).T
        for chunk in split_rows(graph.edge_index.shape[1], 2)
    )
    return replace(graph, ids=spill_array(pa.concat_arrays(ids), spill), edge_index=concatenate_chunks(chunks, spill).T)


def separate_id_spaces(
    graph: NodeGraph,
    source_name: str,
    endpoint_names: Sequence[str],
    bipartite: str | None,
    node_id_names: Sequence[str],
    spill: SpillContext,
) -> NodeGraph:
    """Prefix the ids of one endpoint column if, as with ``userId`` and ``movieId``, equal ids are different nodes.

    Args:
        graph: The graph of an edge table, in which equal ids are one node.
        source_name: The path or a description of the table, for messages.
        endpoint_names: The names of the source column and the target column.
        bipartite: The endpoint column that keeps its ids, ``"none"`` for one id space, or ``None`` to infer it.
        node_id_names: The possible names of the node table's id column.
        spill: Where large results are stored.

    Raises:
        InputError: If the columns share ids and name different entities, and no node table says which it describes.
    """
    source, target = endpoint_names
    kept_name: str | None
    if bipartite is None:
        if not are_different_entities(source, target):
            return graph
        is_shared = find_endpoint_roles(graph).all(axis=0)
        if not is_shared.any():
            return graph
        described_entities = set(map(get_entity_name, node_id_names))
        described_names = [name for name in endpoint_names if get_entity_name(name) in described_entities]
        if len(described_names) != 1:
            raise InputError(
                f"{source_name} has the id '{graph.ids[int(is_shared.argmax())]}' in both '{source}' and '{target}', "
                f"which could be one node or two; pass {format_argument('bipartite', source)} or "
                f"{format_argument('bipartite', target)}, whichever has the ids of the labeled nodes, "
                f"or {format_argument('bipartite', 'none')} if it is one node"
            )
        kept_name = described_names[0]
    elif bipartite.lower() == "none":
        return graph
    elif (kept_name := find_column(bipartite, endpoint_names)) is None:
        raise InputError(
            f"{format_argument('bipartite')} must be the endpoint column '{source}' or '{target}' of {source_name}, "
            f"or 'none', got '{bipartite}'"
        )
    side = 1 - endpoint_names.index(kept_name)
    prefix = _get_prefix(endpoint_names[side])
    note = f"{source_name}: the graph is bipartite; the ids in {endpoint_names[side]} get the prefix '{prefix}'."
    return _prefix_one_side(graph, side, prefix, spill).add_notes(note)


def add_id_space_prefix(ids: pa.Array, id_column: str, node_ids: pa.Array) -> pa.Array:
    """Prefix the ids of a table that describes the side to which :func:`separate_id_spaces` gave a prefix."""
    prefix = _get_prefix(id_column)
    if get_entity_name(id_column) is None or not pc.starts_with(node_ids, prefix).true_count:
        return ids
    return pc.if_else(pc.starts_with(ids, prefix), ids, pc.binary_join_element_wise(prefix, ids, ""))
