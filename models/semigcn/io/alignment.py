"""Decide which node each row belongs to, for inputs whose rows have no ids: matrices and label sequences.

Such rows can follow the node table, or be numbered by node id. The two differ if the table is not sorted by id.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .joins import add_nodes
from .node_graph import NodeGraph, make_sequential_ids
from .node_ids import parse_integer_ids
from .options import ReadOptions
from .values import find_indices


class RowAssignment(NamedTuple):
    """One way to assign the rows of an input to nodes.

    Args:
        rows: The row of each node, or -1 for a node that has none.
        first_id: The node id of the first row if the rows are numbered by id, and otherwise ``None``.
    """

    rows: np.ndarray
    first_id: int | None = None


def find_rows(node_ids: pa.Array, row_ids: pa.Array, keep_duplicate: str | None) -> np.ndarray:
    """Return the first row with each node's id, or the last if ``keep_duplicate`` is ``"last"``, or -1."""
    if keep_duplicate != "last":
        return find_indices(node_ids, row_ids)
    reversed_rows = find_indices(node_ids, row_ids[::-1])
    return np.where(reversed_rows < 0, -1, len(row_ids) - 1 - reversed_rows)


def assign_by_table(
    graph: NodeGraph, num_rows: int, table_ids: pa.Array | None, options: ReadOptions
) -> RowAssignment | None:
    """Assign the rows as those of the node table, whose ids are ``table_ids``, if it has as many."""
    if table_ids is None or len(table_ids) != num_rows:
        return None
    if graph.ids[:num_rows].equals(table_ids):  # as in most graphs, and then no id repeats
        node_indices = np.arange(graph.num_nodes)
        return RowAssignment(np.where(node_indices < num_rows, node_indices, -1))
    return RowAssignment(find_rows(graph.ids, table_ids, options.duplicates))


def assign_by_id(
    graph: NodeGraph, num_rows: int, by_table: RowAssignment | None, options: ReadOptions, source_name: str
) -> RowAssignment | None:
    """Assign each node the row that its id numbers, if that is possible for all nodes, or all that a table lists.

    Raises:
        InputError: If the ids could count from 0 or from 1, and nothing else determines the rows.
    """
    numbers = parse_integer_ids(graph.ids)
    if numbers is None or len(numbers) == 0:
        return None
    required_numbers = numbers if by_table is None else numbers[by_table.rows >= 0]
    first_ids = [
        first_id
        for first_id in ((0, 1) if options.first_id is None else (options.first_id,))
        if first_id <= required_numbers.min() and required_numbers.max() < first_id + num_rows
    ]
    if not first_ids:
        return None
    if len(first_ids) == 2 and by_table is None:
        raise InputError(
            f"the node ids could number the {num_rows:,} rows of {source_name} from 0 or from 1; "
            f"pass {format_argument('first_id', 0)} or {format_argument('first_id', 1)}"
        )
    rows = numbers - first_ids[0]
    return RowAssignment(np.where((rows >= 0) & (rows < num_rows), rows, -1), first_ids[0])


def apply_assignment(
    graph: NodeGraph, assignment: RowAssignment, num_rows: int, spill: SpillContext
) -> tuple[NodeGraph, np.ndarray]:
    """Add a node for each numbered row that has none, and return the graph and the row of each of its nodes."""
    rows, first_id = assignment
    if first_id is None or (np.count_nonzero(rows >= 0) == num_rows and not graph.is_edge_list):
        return graph, rows
    # The ids of existing nodes keep their spelling.
    id_indices = np.arange(num_rows)
    id_indices[rows[rows >= 0]] = num_rows + np.flatnonzero(rows >= 0)
    row_ids = pa.concat_arrays([make_sequential_ids(num_rows, first_id), graph.ids]).take(id_indices)
    graph, rows = add_nodes(graph, row_ids, spill, use_table_order=graph.is_edge_list)
    return replace(graph, is_edge_list=False), rows


def make_row_order_error(source_name: str, reason: str) -> InputError:
    """Return the error for rows that could follow the node table or the ids. ``reason`` is a clause."""
    return InputError(
        f"the rows of {source_name} can be matched to the nodes in two ways, {reason}; "
        f"pass {format_argument('row_order', 'table')} if they are in the order in which the nodes are listed, "
        f"or {format_argument('row_order', 'id')} if they are numbered by node id"
    )


def align_matrix_rows(
    graph: NodeGraph,
    num_rows: int,
    table_ids: pa.Array | None,
    options: ReadOptions,
    source_name: str,
    spill: SpillContext,
) -> tuple[NodeGraph, np.ndarray]:
    """Match the rows of a feature matrix to nodes, by id or in the order of the node table.

    Args:
        graph: The graph.
        num_rows: The number of rows of the matrix.
        table_ids: The id in each row of the node table, or ``None`` if there is no table.
        options: The row order and the first id, where the user specified them.
        source_name: The path or a description of the matrix, for messages.
        spill: Where large results are stored.

    Returns:
        The graph with any nodes that only the matrix has, and the matrix row of each node, or -1.

    Raises:
        InputError: If neither order is possible, or if both are and they differ.
    """
    if table_ids is None and not graph.is_edge_list:
        table_ids = graph.ids  # a graph file lists its nodes too
    by_table = assign_by_table(graph, num_rows, table_ids, options)
    by_id = None if options.row_order == "table" else assign_by_id(graph, num_rows, by_table, options, source_name)
    if options.row_order == "id":
        by_table = None
    if by_table is not None and by_id is not None and not np.array_equal(by_table.rows, by_id.rows):
        raise make_row_order_error(source_name, "because the ids are row numbers but are not sorted")
    assignment = by_table or by_id
    if assignment is None:
        raise InputError(
            f"{source_name} has {num_rows} rows; it needs one for each row of the node table, "
            "or the node ids must be its row numbers"
        )
    order = "by node id" if assignment is by_id else "in the order in which the nodes are listed"
    return apply_assignment(
        graph.add_notes(f"{source_name}: its rows are matched {order}."), assignment, num_rows, spill
    )
