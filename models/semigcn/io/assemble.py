"""Assemble a graph from its edges, node table, features and labels, in any supported format."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch_geometric.data import Data

from ..errors import InputError
from ..utils.spill import IN_MEMORY, SpillContext
from .adjacency_table import read_adjacency_table
from .alignment import align_matrix_rows
from .edge_attributes import select_requested_attributes
from .edge_objects import contains_node_ids, convert_edge_array, convert_edge_frame
from .edge_table import read_edge_table
from .files import LINQS_LABEL_COLUMN, TableRole, get_format_suffix, read_table
from .graph_files import read_graph_file
from .id_variants import merge_id_variants
from .joins import add_columns, add_nodes, detect_long_format, pivot_long_table, sort_numbered_nodes
from .label_alignment import align_labels, check_label_shape, get_label_ids
from .labels import extract_labels, merge_repeated_labels
from .matrix_files import MATRIX_SUFFIXES, read_feature_matrix
from .node_graph import FeatureMatrix, NodeGraph
from .node_ids import are_integer_strings
from .node_table import (
    MAX_ID_CANDIDATE_COLUMNS,
    NodeHints,
    drop_duplicate_rows,
    drop_index_column,
    guess_node_ids,
    has_only_row_numbers,
    match_node_ids,
)
from .objects import (
    convert_adjacency_matrix,
    convert_dataframe,
    convert_feature_matrix,
    convert_graph_array,
    convert_networkx_graph,
    convert_pyg_data,
    is_dataframe,
)
from .options import ReadOptions
from .table import Table


class _JoinedGraph(NamedTuple):
    """A graph, and the id in each row of its node table, duplicates included, or ``None`` if it has no table."""

    graph: NodeGraph
    table_ids: pa.Array | None


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _has_format_suffix(value: Any, suffix: str) -> bool:
    """Return whether ``value`` is a path with ``suffix``, ignoring case and a final ``.gz``."""
    return _is_path(value) and get_format_suffix(Path(value)) == suffix


def _is_networkx_graph(value: Any) -> bool:
    """Return whether ``value`` is a networkx graph, without importing networkx."""
    return hasattr(value, "is_multigraph")


def load_table(path_or_frame: Any, role: TableRole, spill: SpillContext) -> Table:
    """Read a table file, or convert a DataFrame. The index of a DataFrame becomes a column, unless it numbers edges."""
    if _is_path(path_or_frame):
        return read_table(Path(path_or_frame).expanduser(), role, spill)
    if is_dataframe(path_or_frame):
        if role == "edges":
            return convert_edge_frame("the edges", path_or_frame)
        return convert_dataframe(f"the {role}", path_or_frame, include_index=True)
    raise InputError(f"the {role} must be a path or a DataFrame, got {type(path_or_frame).__name__}")


def _load_edge_table(edges: Any, node_hints: NodeHints | None, options: ReadOptions, spill: SpillContext) -> NodeGraph:
    """Read edges from a table file, a DataFrame or an array of node ids."""
    if isinstance(edges, np.ndarray):
        table = convert_edge_array("the edge array", edges)
    else:
        table = load_table(edges, "edges", spill)
    if _has_format_suffix(edges, ".cites"):
        graph = read_edge_table(table, replace(options, header=False), spill)
        return replace(graph.declare_direction(directed=True), is_edge_list=True)
    matrix_graph = read_adjacency_table(table, options, spill)
    if matrix_graph is not None:
        return matrix_graph
    return replace(read_edge_table(table, options, spill, node_hints=node_hints), is_edge_list=True)


def _load_edges(
    edges: Any, node_table: Table | None, label_ids: pa.Array | None, options: ReadOptions, spill: SpillContext
) -> NodeGraph:
    """Read or convert the ``edges`` of :func:`read_graph`. The node table and the label ids only help to do so."""
    if isinstance(edges, Data):
        return convert_pyg_data(edges, spill, options.array_markers)
    if sparse.issparse(edges):
        return convert_adjacency_matrix("the adjacency matrix", edges, spill)
    if _is_networkx_graph(edges):
        graph = convert_networkx_graph("the graph", edges, options)
        return replace(graph, has_integer_ids=all(isinstance(node, Integral) for node in edges))
    if isinstance(edges, torch.Tensor):
        edges = edges.numpy(force=True)
    if isinstance(edges, np.ndarray) and not contains_node_ids(edges, node_table):
        return convert_graph_array("the edge array", edges, spill)

    known_ids = [] if label_ids is None else [label_ids]
    if node_table is not None:
        known_ids = node_table.arrays[:MAX_ID_CANDIDATE_COLUMNS]
    if _is_path(edges):
        file_graph = read_graph_file(Path(edges).expanduser(), options, spill, known_ids)
        if file_graph is not None:
            return file_graph
    node_hints = guess_node_ids(node_table, options.id) if node_table else None
    return _load_edge_table(edges, node_hints, options, spill)


def _apply_edge_options(graph: NodeGraph, options: ReadOptions, *, require_edge_attributes: bool) -> NodeGraph:
    """Apply the options that hold for the edges of every format, a store included."""
    if options.directed is not None:
        graph = graph.declare_direction(directed=options.directed)
    if options.edge_attributes is not None and require_edge_attributes:
        graph = select_requested_attributes(graph, options.edge_attributes)
    if options.weight is not None:
        graph = replace(graph, is_weight_requested=True)
    if (options.weight or "").lower() == "none" and graph.edge_weight is not None:
        graph = replace(graph, edge_weight=None, weight_name=None, adjacency=None)
        graph = graph.add_notes("The edge weights are ignored, as requested.")
    if (options.edge_type or "").lower() == "none" and graph.edge_type is not None:
        graph = replace(graph, edge_type=None, edge_type_name=None).add_notes(
            "The edge types are ignored, as requested."
        )
    return graph


def _load_features(features: Any, spill: SpillContext) -> Table | FeatureMatrix:
    """Read or convert the ``features`` of :func:`read_graph`."""
    if _is_path(features):
        path = Path(features).expanduser()
        if get_format_suffix(path) in MATRIX_SUFFIXES:
            return read_feature_matrix(path, spill)
    if _is_path(features) or is_dataframe(features):
        return load_table(features, "features", spill)
    return convert_feature_matrix("the feature matrix", features, spill)


def _check_row_counts(graph: NodeGraph) -> None:
    """Raise :class:`InputError` unless every column and the feature matrix have one row per node."""
    row_counts = [len(column.values) for column in graph.columns.values()]
    if graph.feature_matrix is not None:
        row_counts.append(graph.feature_matrix.values.shape[0])
    for row_count in row_counts:
        if row_count != graph.num_nodes:
            raise InputError(
                f"the graph has {graph.num_nodes} nodes, but its features or labels have {row_count} rows; "
                "they need one row per node"
            )


def _has_fixed_node_order(graph: NodeGraph) -> bool:
    """Return whether the graph came from a matrix or a store, whose node order a table must not change."""
    return graph.has_implicit_ids or graph.adjacency is not None


def _load_edges_and_nodes(
    edges: Any, nodes: Any, label_ids: pa.Array | None, options: ReadOptions, spill: SpillContext
) -> _JoinedGraph:
    """Load the edges, and join the node table if there is one."""
    node_table = None if nodes is None else load_table(nodes, "nodes", spill)
    graph = _load_edges(edges, node_table, label_ids, options, spill)
    _check_row_counts(graph)
    if graph.has_implicit_ids:
        graph = replace(graph, has_integer_ids=True)
    if node_table is None:
        return _JoinedGraph(graph, None)

    use_table_order = not _has_fixed_node_order(graph)
    graph, keyed_table = match_node_ids(graph, node_table, options, spill)
    del node_table  # keyed_table may be a copy
    table_ids = keyed_table.ids
    keyed_table = merge_repeated_labels(keyed_table, options)
    keyed_table = drop_duplicate_rows(keyed_table, options.duplicates, spill)
    graph, table_rows = add_nodes(graph, keyed_table.ids, spill, use_table_order=use_table_order)
    return _JoinedGraph(add_columns(graph, keyed_table.table, table_rows, spill), table_ids)


def _load_and_join_inputs(
    edges: Any, nodes: Any, features: Any, label_ids: pa.Array | None, options: ReadOptions, spill: SpillContext
) -> _JoinedGraph:
    """Load the edges, and join the node table and the features to them.

    The steps rebind ``graph`` in this one frame, so that each intermediate graph is freed as early as possible.
    """
    graph, table_ids = _load_edges_and_nodes(edges, nodes, label_ids, options, spill)
    feature_data = None if features is None else _load_features(features, spill)
    if graph.is_edge_list and not isinstance(feature_data, Table):
        graph = merge_id_variants(graph, label_ids, options.exact_ids, spill)
    if feature_data is None:
        return _JoinedGraph(graph, table_ids)

    if isinstance(feature_data, FeatureMatrix):
        source_name = str(features) if _is_path(features) else "the feature matrix"
        graph = replace(graph, feature_matrix=None)
        graph, rows = align_matrix_rows(graph, feature_data.values.shape[0], table_ids, options, source_name, spill)
        return _JoinedGraph(replace(graph, feature_matrix=feature_data.take(rows, spill)), table_ids)

    num_rows = len(feature_data)
    if (
        table_ids is not None
        and len(table_ids) == num_rows
        and has_only_row_numbers(feature_data, graph.ids, options.id)
    ):
        graph, rows = align_matrix_rows(graph, num_rows, table_ids, options, feature_data.source_name, spill)
        return _JoinedGraph(add_columns(graph, drop_index_column(feature_data), rows, spill), table_ids)

    is_primary = nodes is None
    use_table_order = is_primary and not _has_fixed_node_order(graph)
    graph, keyed_table = match_node_ids(graph, feature_data, options, spill, is_primary=is_primary)
    del feature_data  # keyed_table may be a copy
    long_table = detect_long_format(keyed_table)
    if long_table is not None:
        ids, feature_matrix = pivot_long_table(long_table, options.duplicates, spill)
        graph = replace(graph, feature_matrix=None)
        graph, rows = add_nodes(graph, ids, spill)
        return _JoinedGraph(replace(graph, feature_matrix=feature_matrix.take(rows, spill)), table_ids)

    if is_primary:
        table_ids = keyed_table.ids
    keyed_table = drop_duplicate_rows(keyed_table, options.duplicates, spill)
    graph, rows = add_nodes(graph, keyed_table.ids, spill, use_table_order=use_table_order)
    return _JoinedGraph(add_columns(graph, keyed_table.table, rows, spill), table_ids)


def _assemble(
    edges: Any, nodes: Any, features: Any, label_ids: pa.Array | None, options: ReadOptions, spill: SpillContext
) -> _JoinedGraph:
    """Join the inputs, and apply the conventions that do not depend on their formats."""
    graph, table_ids = _load_and_join_inputs(edges, nodes, features, label_ids, options, spill)
    if graph.is_edge_list:
        graph = sort_numbered_nodes(graph, spill)
    if _has_format_suffix(nodes, ".content") or _has_format_suffix(features, ".content"):
        graph = replace(graph, builtin_label_name=LINQS_LABEL_COLUMN)
    if graph.has_integer_ids and not are_integer_strings(graph.ids):  # another input has added other ids
        graph = replace(graph, has_integer_ids=False)
    return _JoinedGraph(graph, table_ids)


def assemble_graph(edges: Any, nodes: Any, features: Any, options: ReadOptions, spill: SpillContext) -> NodeGraph:
    """Read a graph as :func:`read_graph` does, but leave the label column in ``columns``."""
    graph = _assemble(edges, nodes, features, None, options, spill).graph
    return _apply_edge_options(graph, options, require_edge_attributes=True)


def read_graph(
    edges: Any,
    nodes: Any = None,
    features: Any = None,
    y: Any = None,
    *,
    options: ReadOptions = ReadOptions(),
    require_labels: bool = True,
    require_edge_attributes: bool = True,
    spill: SpillContext = IN_MEMORY,
) -> NodeGraph:
    """Read a graph with its node attributes and labels from files or in-memory objects.

    Args:
        edges: The path of a file, directory or store; a DataFrame of edges; a PyG ``Data``; a networkx graph; an
            adjacency matrix; or an array or tensor of shape ``[2, num_edges]`` or ``[num_edges, 2]``.
        nodes: The path or DataFrame of a table with one row per node. It may omit nodes.
        features: Another such table, a table in long format (node, feature, value), or a matrix of shape
            ``[num_nodes, num_features]``.
        y: The labels, instead of a label column: a dict or Series keyed by node id, or a sequence in node order.
        options: The options that override what is inferred from the input.
        require_labels: Whether a missing label column is an error. It never is if ``y`` is passed.
        require_edge_attributes: Whether the edges must have all of ``options.edge_attributes``. If not, that option
            only selects the columns of a table to parse.
        spill: Where large results are stored.

    Returns:
        The graph. Its nodes are in the order of the node table, followed by those that occur only in the edges or the
        features. A graph from a matrix, a ``Data`` or a store keeps its own order.

    Raises:
        InputError: If an input cannot be read, is ambiguous, or is inconsistent with another.
    """
    if y is not None:
        check_label_shape(y, is_regression=bool(options.regression))
    elif require_labels and options.regression and options.label is None and isinstance(edges, Data) and "y" in edges:
        check_label_shape(edges.y, is_regression=True)
    label_ids = get_label_ids(y) if nodes is None else None
    graph, table_ids = _assemble(edges, nodes, features, label_ids, options, spill)
    graph = _apply_edge_options(graph, options, require_edge_attributes=require_edge_attributes)
    if y is None:
        return extract_labels(graph, options.label, required=require_labels)
    graph, labels = align_labels(graph, y, nodes, table_ids, options, spill)
    graph = extract_labels(graph, options.label, required=False)
    # The column from which a Series was taken would leak the labels.
    columns = {name: column for name, column in graph.columns.items() if name != getattr(y, "name", None)}
    return replace(graph, labels=labels, columns=columns)
