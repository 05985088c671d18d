"""Build a graph from its nodes and edges with their attributes, as graph file formats and networkx list them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..utils.spill import IN_MEMORY
from .column_names import EDGE_TYPE_COLUMN_NAMES, WEIGHT_COLUMN_NAMES, find_default_columns
from .edge_attributes import EdgeAttributeReader
from .edge_table import NegativeWeightError, describe_signed_amount, may_be_signed_amount, parse_edge_weights
from .node_graph import NodeGraph
from .options import ReadOptions
from .table import Table
from .values import find_indices, to_string_array

# The node attributes in which file formats store names, while their ids are often only row numbers.
NAME_ATTRIBUTES = ("name", "label")

Attributes = dict[str, Any]


@dataclass(slots=True)
class EdgeRecord:
    """An edge between two node ids. If ``directed`` is ``None``, the graph's default applies."""

    source: str
    target: str
    attributes: Attributes
    directed: bool | None = None


@dataclass
class GraphRecords:
    """The content of a graph file, which its parser fills in.

    Args:
        source_name: The path or a description of the input, for messages.
        directed: Whether an edge is directed by default.
        nodes: The attributes of each node, by id. An endpoint that is not among them is a node too.
        edges: The edges.
        names: The name of each node, if the format's own reader identifies nodes by those instead of by their ids.
    """

    source_name: str
    directed: bool = False
    nodes: dict[str, Attributes] = field(default_factory=dict)
    edges: list[EdgeRecord] = field(default_factory=list)
    names: list[str] | None = None

    def add_node(self, node_id: str, attributes: Attributes) -> None:
        """Add a node, or merge its attributes with those of an earlier node with the same id.

        Raises:
            InputError: If the two nodes have different values for an attribute.
        """
        earlier_attributes = self.nodes.setdefault(node_id, attributes)
        if earlier_attributes is attributes:
            return
        for name, value in attributes.items():
            if earlier_attributes.setdefault(name, value) != value:
                raise InputError(
                    f"{self.source_name} has two nodes with the id '{node_id}' and a different '{name}'; "
                    "give each node its own id"
                )


def _make_attribute_table(source_name: str, rows: list[Attributes], format_position: Callable[[int], str]) -> Table:
    """Convert the attributes of nodes or of edges to a table, skipping values that are dicts, as GML's graphics are."""
    if any(isinstance(value, dict) for row in rows for value in row.values()):
        rows = [{name: value for name, value in row.items() if not isinstance(value, dict)} for row in rows]
    return replace(Table.from_records(source_name, rows), format_position=format_position)


def _list_directed_edges(records: GraphRecords) -> tuple[list[EdgeRecord], bool]:
    """Return the edges, and whether any is directed. In that case, an undirected edge occurs in both directions."""
    directions = {edge.directed for edge in records.edges} or {None}
    directions = {records.directed if directed is None else directed for directed in directions}
    if len(directions) == 1:
        return records.edges, True in directions
    undirected_edges = [
        edge for edge in records.edges if not (records.directed if edge.directed is None else edge.directed)
    ]
    reversed_edges = [EdgeRecord(edge.target, edge.source, edge.attributes) for edge in undirected_edges]
    return records.edges + reversed_edges, True


def _convert_edges(records: GraphRecords, options: ReadOptions) -> NodeGraph:
    """Build a graph without node columns. Edge attributes are read like the columns of an edge table."""
    edges, directed = _list_directed_edges(records)
    sources = pa.array([edge.source for edge in edges], pa.string())
    targets = pa.array([edge.target for edge in edges], pa.string())
    encoded = pa.concat_arrays([pa.array(list(records.nodes), pa.string()), sources, targets]).dictionary_encode()

    table = _make_attribute_table(
        records.source_name, [edge.attributes for edge in edges], lambda row: f"edge {sources[row]} to {targets[row]}"
    )
    weight_name = table.choose_column("weight", options.weight, WEIGHT_COLUMN_NAMES)
    type_name = table.choose_column("edge_type", options.edge_type, EDGE_TYPE_COLUMN_NAMES)
    edge_weight = None
    notes = []
    try:
        edge_weight = parse_edge_weights(table.get_column(weight_name)) if weight_name else None
    except NegativeWeightError:
        if not may_be_signed_amount(weight_name, options):
            raise
        notes.append(describe_signed_amount(weight_name))
        weight_name = None
    remaining_names = [name for name in table.column_names or () if name not in (weight_name, type_name)]
    attribute_reader = EdgeAttributeReader(remaining_names, options, IN_MEMORY)
    attribute_reader.add_chunk(table)
    columns = attribute_reader.finalize([table])
    return NodeGraph(
        ids=encoded.dictionary,
        edge_index=encoded.indices.to_numpy()[len(records.nodes) :].reshape(2, -1).copy(),
        edge_weight=edge_weight,
        edge_type=to_string_array(table.get_column(type_name).values) if type_name else None,
        directed=directed,
        is_direction_declared=True,
        weight_name=weight_name,
        edge_type_name=type_name,
        ignored_edge_columns=columns.ignored_names,
        edge_attributes=columns.attributes,
        notes=(*notes, *columns.notes),
    )


def _is_unique(values: pa.Array) -> bool:
    return values.null_count == 0 and len(values.unique()) == len(values)


def _are_row_numbers(ids: pa.Array) -> bool:
    """Return whether the ids count up from 0 or from 1, with the optional prefix ``n`` that igraph writes."""
    numbers = pc.utf8_ltrim(ids, "n")
    row_numbers = pa.array(np.arange(len(ids) + 1)).cast(pa.string())
    return bool(numbers.equals(row_numbers[:-1]) or numbers.equals(row_numbers[1:]))


def _find_best_match(ids: pa.Array, known_ids: Sequence[pa.Array]) -> tuple[int, np.ndarray]:
    """Find the array of ``known_ids`` that contains most of ``ids``. Return their count and each one's index in it."""
    best_rows = max((find_indices(ids, values) for values in known_ids), key=lambda rows: (rows >= 0).sum())
    return int((best_rows >= 0).sum()), best_rows


def _should_use_names(ids: pa.Array, names: pa.Array, known_ids: Sequence[pa.Array], *, default: bool) -> bool:
    """Return whether another input, with the columns ``known_ids``, refers to the nodes by name instead of by id."""
    if not known_ids:
        return default
    num_id_matches, id_rows = _find_best_match(ids, known_ids)
    num_name_matches, name_rows = _find_best_match(names, known_ids)
    if num_id_matches != num_name_matches:
        return num_name_matches > num_id_matches
    if np.array_equal(id_rows, name_rows):  # either gives the same join
        return default
    return default or _are_row_numbers(ids)


def _choose_node_ids(graph: NodeGraph, format_names: list[str] | None, known_ids: Sequence[pa.Array]) -> NodeGraph:
    """Identify the nodes by their names if the format or another input does. The names are then not a column."""
    known_ids = [to_string_array(values) for values in known_ids]
    if format_names is not None:
        names = pa.array(format_names, pa.string())
        is_valid = len(names) == graph.num_nodes and _is_unique(names)
        if is_valid and _should_use_names(graph.ids, names, known_ids, default=True):
            graph = replace(graph, ids=names)
    if not known_ids:
        return graph

    for attribute in find_default_columns(graph.columns, NAME_ATTRIBUTES):
        names = to_string_array(graph.columns[attribute].values)
        if _is_unique(names) and _should_use_names(graph.ids, names, known_ids, default=False):
            columns = {name: column for name, column in graph.columns.items() if name != attribute}
            graph = replace(graph, ids=names, columns=columns)
            return graph.add_notes(f"The nodes are identified by their attribute '{attribute}'.")
    return graph


def convert_graph_records(records: GraphRecords, options: ReadOptions, known_ids: Sequence[pa.Array] = ()) -> NodeGraph:
    """Convert records to a graph. Node attributes become columns, and edge attributes are read as in a table.

    Args:
        records: The nodes and edges.
        options: The edge attributes to read, where the user specified them.
        known_ids: The columns of a node table, which decide whether nodes are identified by their ids or their names.
    """
    graph = _convert_edges(records, options)
    file_ids = graph.ids
    node_attributes = [*records.nodes.values(), *({} for _ in range(len(records.nodes), graph.num_nodes))]
    node_table = _make_attribute_table(records.source_name, node_attributes, lambda row: f"node {file_ids[row]}")
    return _choose_node_ids(replace(graph, columns=node_table.get_columns()), records.names, known_ids)
