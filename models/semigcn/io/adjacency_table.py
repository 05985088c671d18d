"""Recognize and read an adjacency matrix that is stored as a table, with or without row and column names."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .decimal_marks import DecimalMarkEvidence
from .edge_layouts import has_endpoint_header
from .node_graph import Column, NodeGraph, make_sequential_ids
from .node_ids import is_integer_typed, match_ids
from .objects import convert_adjacency_matrix
from .options import ReadOptions
from .table import Table
from .values import (
    find_indices,
    infer_decimal_marks,
    is_list_array,
    parse_finite_numbers,
    parse_numbers,
    to_numpy_mask,
    to_string_array,
)

MIN_MATRIX_NODES = 4
# Up to this size, a square table without ids may be an edge list, unless it is symmetric or has a zero diagonal.
MAX_AMBIGUOUS_MATRIX_NODES = 8
NUM_SAMPLE_ROWS = 1000
NUM_SAMPLE_COLUMNS = 20

_ZEROS = pa.array(["0", "0.0", "false"])


class _MatrixTable(NamedTuple):
    """An adjacency matrix that was read from a table.

    Args:
        columns: The column of each target node, in the order of the rows.
        ids: The node id of each row, or ``None`` if the table has no ids.
        first_id: The number that the file's format gives the first row if it has no ids.
    """

    columns: list[Column]
    ids: pa.Array | None
    first_id: int = 0


def _split_first_row(table: Table) -> tuple[list[str], Table]:
    """Return the column names or, if there are none, the first row; and the remaining rows."""
    if table.column_names is not None:
        return table.column_names, table
    return table.get_row(0), table.skip_rows(1)


def _get_numbered_columns(table: Table, first_index: int) -> list[Column]:
    names = [str(number) for number in range(1, table.num_columns + 1)]
    return list(replace(table, column_names=names).get_columns().values())[first_index:]


def _find_matrix_with_ids(table: Table) -> _MatrixTable | None:
    """Recognize a matrix whose header and first column list the same nodes."""
    header, body = _split_first_row(table)
    if len(body) != table.num_columns - 1 or body.arrays[0].null_count:
        return None
    ids = to_string_array(body.arrays[0])
    column_ids = pa.array(header[1:])
    if len(ids.unique()) < len(ids) or len(column_ids.unique()) < len(ids):
        return None
    column_indices = match_ids(ids, column_ids)
    if (column_indices < 0).all():  # R prefixes a numeric name with X
        column_indices = find_indices(ids, pc.utf8_ltrim(column_ids, "X"))
    columns = _get_numbered_columns(body, 1)
    if (column_indices < 0).any():
        if not _are_default_names(column_ids):
            return None
        is_r_default = ids.equals(make_sequential_ids(len(ids), 1))
        matrix = _MatrixTable(columns, None, first_id=1) if is_r_default else _MatrixTable(columns, ids)
        return matrix if _is_plausible_matrix(matrix) else None
    return _MatrixTable([columns[index] for index in column_indices], ids)


def _are_default_names(names: pa.Array) -> bool:
    """Return whether row or column names are those that pandas or R generates."""
    r_names = pc.binary_join_element_wise("V", make_sequential_ids(len(names), 1), "")
    return names.equals(make_sequential_ids(len(names))) or names.equals(r_names)


def _make_matrix(columns: list[Column], names: pa.Array) -> _MatrixTable:
    """Return the matrix whose ids are ``names``, unless these are default names."""
    ids = to_string_array(names)
    if _are_default_names(ids):
        return _MatrixTable(columns, None, first_id=int(ids[0].as_py().lstrip("V")))
    return _MatrixTable(columns, ids)


def _find_square_table(table: Table) -> _MatrixTable | None:
    """Recognize a square table that has column names, row names or neither."""
    header, body = _split_first_row(table)
    if len(body) == table.num_columns and len(set(header)) == len(header):
        return _make_matrix(_get_numbered_columns(body, 0), pa.array(header))
    if table.column_names is None and len(table) == table.num_columns:
        return _MatrixTable(_get_numbered_columns(table, 0), None)
    row_names = table.arrays[0]
    if len(table) == table.num_columns - 1 and len(row_names.drop_null().unique()) == len(table):
        return _make_matrix(_get_numbered_columns(table, 1), row_names)
    return None


def _is_plausible_matrix(matrix: _MatrixTable) -> bool:
    """Return whether a square table is numeric, and is not just an edge list with as many attributes as edges."""
    if not all(infer_decimal_marks(column.values) for column in matrix.columns[:NUM_SAMPLE_COLUMNS]):
        return False
    if len(matrix.columns) > MAX_AMBIGUOUS_MATRIX_NODES:
        return True
    values = np.nan_to_num([parse_numbers(column.values)[0] for column in matrix.columns])
    return len(values) >= MIN_MATRIX_NODES and (np.array_equal(values, values.T) or not values.diagonal().any())


def _check_not_rectangular_matrix(table: Table) -> None:
    """Raise :class:`InputError` for a wide table whose leading columns are mostly zero, as in a pivot table."""
    if table.num_columns <= MAX_AMBIGUOUS_MATRIX_NODES or len(table) < 2:
        return
    samples = [values[1:NUM_SAMPLE_ROWS] for values in table.arrays[1:NUM_SAMPLE_COLUMNS] if not is_list_array(values)]
    parsed_columns = [parse_numbers(values) for values in samples]
    if not parsed_columns or any(is_invalid.any() for _, is_invalid in parsed_columns):
        return
    # The ids in the second column of an edge list are rarely zero, whatever its further columns contain.
    values = np.nan_to_num([numbers for numbers, _ in parsed_columns])
    if (values == 0).mean() > 0.5 and all((column == 0).mean() > 0.5 for column in values[:2]):
        raise InputError(
            f"{table.source_name} looks like a matrix, but its rows and its {table.num_columns:,} columns are not "
            "the same nodes; convert it to a table with one edge per row or, if it is one, specify the columns with "
            f"{format_argument('source')} and {format_argument('target')}"
        )


def _find_matrix(table: Table, spill: SpillContext) -> _MatrixTable | None:
    """Return the matrix if a table, whose header is not yet applied, is square and numeric.

    Raises:
        InputError: If the table is a matrix that is not square.
    """
    if table.num_columns < MIN_MATRIX_NODES or len(table) == 0 or has_endpoint_header(table):
        return None
    if len(table) <= table.num_columns + 1:
        table = table.concatenate_chunks(spill)
        matrix = _find_matrix_with_ids(table)
        if matrix is not None:
            return matrix
        matrix = _find_square_table(table)
        if matrix is not None and _is_plausible_matrix(matrix):
            return matrix
    _check_not_rectangular_matrix(table)
    return None


def _parse_entries(matrix: _MatrixTable) -> sparse.coo_array:
    """Parse the columns of a matrix, in which a missing value is zero."""
    rows_by_column = []
    strings_by_column = []
    for column in matrix.columns:
        strings = pc.ascii_lower(to_string_array(column.values))
        is_entry = pc.and_(strings.is_valid(), pc.invert(pc.is_in(strings, _ZEROS)))
        rows_by_column.append(np.flatnonzero(to_numpy_mask(is_entry)))
        strings_by_column.append(strings.filter(is_entry))
    num_nodes = len(matrix.columns)
    rows = np.concatenate(rows_by_column)
    columns = np.repeat(np.arange(num_nodes), list(map(len, rows_by_column)))
    entries = Column(
        pc.replace_substring(pa.concat_arrays(strings_by_column), "true", "1"),
        lambda entry: matrix.columns[columns[entry]].format_location(int(rows[entry])),
    )
    remedy = "write the entries of an adjacency matrix as plain numbers"
    decimal_mark = DecimalMarkEvidence(entries).choose_mark(remedy)
    values = parse_finite_numbers(entries.values, decimal_mark, entries.format_location, remedy)
    return sparse.coo_array((np.nan_to_num(values), (rows, columns)), shape=(num_nodes, num_nodes))


def read_adjacency_table(table: Table, options: ReadOptions, spill: SpillContext) -> NodeGraph | None:
    """Read a table whose header is not yet applied as an adjacency matrix, or return ``None`` if it is not one.

    Raises:
        InputError: If the table is a matrix that is not square, or that has an invalid entry.
    """
    matrix = None if options.source or options.target else _find_matrix(table, spill)
    if matrix is None:
        return None
    entries = _parse_entries(matrix)
    if (options.weight or "").lower() == "none":
        entries = entries.astype(bool)
    graph = convert_adjacency_matrix(table.source_name, entries, spill)
    if matrix.ids is None:
        graph = replace(graph, ids=make_sequential_ids(graph.num_nodes, matrix.first_id))
    else:
        graph = replace(
            graph, ids=matrix.ids, has_implicit_ids=False, has_integer_ids=is_integer_typed(table.arrays[0])
        )
    return graph.add_notes(*table.notes, f"{table.source_name}: it is read as an adjacency matrix.")
