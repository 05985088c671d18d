"""Join node tables and feature matrices to a graph.

A join has two steps: add the nodes that the graph lacks, then attach the data. The caller rebinds its graph between
them, so that the previous ``edge_index`` is freed before the data is copied.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ..utils.spill import SpillContext
from .arrow_spill import spill_array
from .column_names import FEATURE_NAME_COLUMN_NAMES, FEATURE_VALUE_COLUMN_NAMES, normalize_column_name
from .decimal_marks import DecimalMarkEvidence
from .node_graph import FeatureMatrix, NodeGraph
from .node_ids import parse_integer_ids
from .node_table import KeyedTable, drop_duplicate_rows
from .table import Table
from .values import find_indices, parse_finite_numbers, to_string_array

# A feature table may be in long format if the ratio of distinct ids to rows is below this.
MAX_LONG_FORMAT_DISTINCT_FRACTION = 0.9


def _reindex_nodes(graph: NodeGraph, new_ids: pa.Array, new_index: np.ndarray, spill: SpillContext) -> NodeGraph:
    """Return the graph with each node at its ``new_index`` in ``new_ids``. Added nodes have missing values."""
    old_index = np.full(len(new_ids), -1, dtype=np.int32)
    old_index[new_index] = np.arange(graph.num_nodes)
    return replace(
        graph,
        edge_index=graph.remap_edges(new_index, spill),
        columns={name: column.take(old_index, spill) for name, column in graph.columns.items()},
        ids=spill_array(new_ids, spill),
        feature_matrix=None if graph.feature_matrix is None else graph.feature_matrix.take(old_index, spill),
        adjacency=None,
    )


def sort_numbered_nodes(graph: NodeGraph, spill: SpillContext) -> NodeGraph:
    """If the ids are exactly the integers from 0 or from 1, order the nodes by id, as an array of results would be."""
    numbers = parse_integer_ids(graph.ids)
    if numbers is None or len(numbers) == 0:
        return graph
    first_id = numbers.min()
    if first_id not in (0, 1) or numbers.max() != first_id + len(numbers) - 1:
        return graph
    new_index = numbers - first_id
    old_index = np.empty_like(new_index)
    old_index[new_index] = np.arange(len(new_index))
    return _reindex_nodes(graph, graph.ids.take(old_index), new_index, spill)


def add_nodes(
    graph: NodeGraph, ids: pa.Array, spill: SpillContext, *, use_table_order: bool = False
) -> tuple[NodeGraph, np.ndarray]:
    """Add the nodes of a table that are not in the graph yet.

    Args:
        graph: The graph.
        ids: The distinct node id of each row of the table.
        spill: Where large results are stored.
        use_table_order: Whether the table's nodes come first, in its order. Otherwise new nodes are appended.

    Returns:
        The new graph, and the table row of each of its nodes, or -1 for a node that has none.
    """
    first_ids, second_ids = (ids, graph.ids) if use_table_order else (graph.ids, ids)
    first_index = np.arange(len(first_ids), dtype=np.int32)
    second_index = find_indices(second_ids, first_ids).copy()
    is_new = second_index < 0
    second_index[is_new] = len(first_ids) + np.arange(np.count_nonzero(is_new))
    all_ids = pa.concat_arrays([first_ids, second_ids.filter(is_new)])
    node_by_row, new_index = (first_index, second_index) if use_table_order else (second_index, first_index)
    table_rows = np.full(len(all_ids), -1, dtype=np.int32)
    table_rows[node_by_row] = np.arange(len(ids))
    if not all_ids.equals(graph.ids):
        graph = _reindex_nodes(graph, all_ids, new_index, spill)
    if use_table_order:
        graph = replace(graph, is_edge_list=False)
    if use_table_order and graph.feature_matrix is None and not graph.columns:
        graph = replace(graph, num_edge_only_nodes=int((table_rows < 0).sum()))
    return graph, table_rows


def add_columns(graph: NodeGraph, table: Table, table_rows: np.ndarray, spill: SpillContext) -> NodeGraph:
    """Add a table's columns, replacing any of the same normalized name. ``table_rows`` is from :func:`add_nodes`."""
    replaced_names = {normalize_column_name(name) for name in table.column_names or ()}
    columns = {
        name: column for name, column in graph.columns.items() if normalize_column_name(name) not in replaced_names
    }
    is_in_node_order = np.array_equal(table_rows, np.arange(len(table)))
    for name, column in table.get_columns().items():
        columns[name] = column if is_in_node_order else column.take(table_rows, spill)
    return replace(graph, columns=columns)


def detect_long_format(keyed_table: KeyedTable) -> KeyedTable | None:
    """Detect a feature table in long format, which has one row per node and feature.

    Returns:
        The table with only its column of feature names and its column of values, if it has one; or ``None`` if the
        table has one row per node.
    """
    ids, table = keyed_table
    name_column = table.find_default_column(FEATURE_NAME_COLUMN_NAMES)
    value_column = table.find_default_column(FEATURE_VALUE_COLUMN_NAMES)
    has_repeated_ids = len(ids.unique()) < MAX_LONG_FORMAT_DISTINCT_FRACTION * len(ids)
    if name_column and (value_column or has_repeated_ids):
        column_names = [name_column, value_column] if value_column else [name_column]
        arrays = [table.get_column(name).values for name in column_names]
        return KeyedTable(ids, replace(table, arrays=arrays, column_names=column_names))
    if has_repeated_ids and table.num_columns in (1, 2):
        return keyed_table
    return None


def pivot_long_table(
    keyed_table: KeyedTable, keep_duplicate: str | None, spill: SpillContext
) -> tuple[pa.Array, FeatureMatrix]:
    """Convert the result of :func:`detect_long_format` to a sparse matrix. Without a value column, entries are 1.

    Rows with the same node and feature are reduced to one, as by :func:`~semigcn.io.node_table.drop_duplicate_rows`.

    Returns:
        The node id of each row of the matrix, and the matrix.
    """
    ids, table = keyed_table
    entry_keys = pc.binary_join_element_wise(ids, to_string_array(table.arrays[0]).fill_null(""), ", ")
    table = replace(table, arrays=[ids, *table.arrays], column_names=["", *(table.column_names or ())])
    table = drop_duplicate_rows(KeyedTable(entry_keys, table), keep_duplicate, spill).table
    id_column, name_column, *value_columns = table.get_columns().values()

    if value_columns:
        raw_values, format_location = value_columns[0]
        evidence = DecimalMarkEvidence(value_columns[0])
        decimal_mark = evidence.choose_mark("write the values with a decimal point and no thousands separator")
        remedy = "feature values in long format must be numeric"
        values = parse_finite_numbers(raw_values, decimal_mark, format_location, remedy)
    else:
        values = np.ones(len(table))

    encoded_ids = id_column.values.dictionary_encode()
    encoded_names = to_string_array(name_column.values).fill_null("").dictionary_encode()
    coordinates = (encoded_ids.indices.to_numpy(), encoded_names.indices.to_numpy())
    matrix = sparse.csr_array((np.nan_to_num(values).astype(np.float32), coordinates))
    return encoded_ids.dictionary, FeatureMatrix(matrix, encoded_names.dictionary.to_pylist())
