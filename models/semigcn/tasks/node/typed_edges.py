"""The edges of a graph with the relation indices of a relational GCN."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...errors import InputError, format_argument
from ...io.column_names import format_names
from ...io.node_graph import NodeGraph
from ...io.values import find_indices
from .preprocessor_state import PreprocessorState


def check_has_edge_types(graph: NodeGraph) -> None:
    """Raise ``InputError`` if the edges of ``graph`` have no types."""
    if graph.edge_type is not None:
        return
    remedy = f"include their column, and name it with {format_argument('edge_type')} if necessary"
    if graph.other_edge_columns:
        remedy += f"; the unread columns are {format_names(graph.other_edge_columns)}"
    raise InputError(f"the model reads edge types, but these edges have none; {remedy}")


def build_typed_edges(
    graph: NodeGraph, hashed_type_names: Sequence[str], state: PreprocessorState, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return ``edge_index`` and ``edge_type`` in both directions, without duplicates, self-loops and unknown types.

    ``hashed_type_names`` are the hashes of the graph's types, in the order of ``graph.encode_edge_types``.
    """
    check_has_edge_types(graph)
    type_codes, _ = graph.encode_edge_types()
    edge_type = find_indices(pa.array(hashed_type_names, pa.string()), state.edge_types)[type_codes]
    is_used = (edge_type >= 0) & np.not_equal(*graph.edge_index)

    # Each column of these arrays is a (source, target, relation) triple.
    forward_triples = np.vstack([graph.edge_index, edge_type])[:, is_used]
    reverse_relation_offset = len(state.edge_types) if state.directed else 0
    reverse_triples = np.vstack([forward_triples[1::-1], forward_triples[2] + reverse_relation_offset])
    triples = np.hstack([forward_triples, reverse_triples])
    triples = triples[:, np.lexsort(triples)]
    is_first_occurrence = np.diff(triples, prepend=-1).any(axis=0)
    unique_triples = torch.as_tensor(triples[:, is_first_occurrence], device=device)
    return unique_triples[:2].contiguous(), unique_triples[2].contiguous()
