"""Convert tables that do not have one edge per row: an ``edge_index`` of two rows, and lists of neighbors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..utils.spill import IN_MEMORY
from .column_names import SOURCE_COLUMN_NAMES, TARGET_COLUMN_NAMES, find_default_columns
from .node_ids import are_integer_strings, normalize_notation
from .table import Table
from .values import find_indices, is_list_array, to_string_array

# With fewer columns than this, a table of two rows is two edges with their attributes.
MIN_EDGE_INDEX_COLUMNS = 7
# Rows of non-integer ids are sources and targets only if this fraction of the sources are also targets.
MIN_COMMON_ID_FRACTION = 0.2
NUM_SAMPLE_ROWS = 1000

_LIST_DELIMITER_PATTERN = r"""['"]?\s*[,;|]\s*['"]?"""
_LIST_PATTERN = r"^\[.*\]$|[,;|]|^\d+( \d+)+$"
_THOUSANDS_PATTERN = r"^\d{1,3}([, ]\d{3})+$"


def has_endpoint_header(table: Table) -> bool:
    """Return whether the column names, or else the first row, contain default names of both endpoints."""
    first_row = table.column_names or table.get_row(0)
    return all(find_default_columns(first_row, names) for names in (SOURCE_COLUMN_NAMES, TARGET_COLUMN_NAMES))


def _count_from_zero(values: Sequence[str]) -> bool:
    return all(value == str(number) for number, value in enumerate(values))


def transpose_edge_index(table: Table) -> Table:
    """Transpose a table that has a row of sources, a row of targets and perhaps a row of weights.

    The column numbers and the row numbers that pandas adds are dropped. Any other table is returned unchanged.
    """
    is_wide = table.num_columns >= MIN_EDGE_INDEX_COLUMNS and 2 <= len(table) <= 4
    if not is_wide or table.iter_remaining_chunks is not None or has_endpoint_header(table):
        return table
    rows = [table.get_row(index) for index in range(len(table))]
    if table.column_names is None and _count_from_zero(rows[0][1:]) and not rows[0][0]:
        rows = [row[1:] if _count_from_zero([row[0] for row in rows[1:]]) else row for row in rows[1:]]
    elif table.column_names is None and _count_from_zero(rows[0]) and len(rows) > 2:
        rows = rows[1:]
    if len(rows) not in (2, 3):
        return table

    arrays = [pa.array([value or None for value in row], pa.string()) for row in rows]
    sources, targets = (normalize_notation(values[1:].drop_null()) for values in arrays[:2])
    has_integer_ids = are_integer_strings(sources) and are_integer_strings(targets)
    num_common_ids = np.count_nonzero(find_indices(sources, targets) >= 0)
    if not has_integer_ids and num_common_ids <= MIN_COMMON_ID_FRACTION * len(sources):
        return table
    note = f"{table.source_name}: each column is read as an edge."
    return Table(table.source_name, arrays, format_position=lambda row: f"column {row + 1}", notes=(note,))


def _split_lists(values: pa.Array) -> pa.Array:
    """Convert strings such as ``a;b``, ``['a', 'b']`` or ``1 2`` to lists. A list array is returned unchanged."""
    if is_list_array(values):
        return values
    strings = pc.replace_substring_regex(values, r"""^\[\s*['"]?|['"]?\s*\]$""", "")
    strings = pc.if_else(
        pc.match_substring_regex(strings, r"^[\d ]+$"), pc.replace_substring(strings, " ", ","), strings
    )
    return pc.split_pattern_regex(strings, _LIST_DELIMITER_PATTERN)


def contains_neighbor_lists(values: pa.Array, other_endpoints: pa.Array, node_ids: pa.Array | None) -> bool:
    """Return whether each value of an endpoint column is a list of nodes, rather than one node.

    Args:
        values: The column.
        other_endpoints: The other endpoint column.
        node_ids: Strings that are probably node ids, or ``None``.
    """
    if is_list_array(values):
        return not is_list_array(other_endpoints)  # tuples in both columns are ids
    if not pa.types.is_string(values.type):
        return False
    sample = values[:NUM_SAMPLE_ROWS]
    lists = sample.filter(pc.match_substring_regex(sample, _LIST_PATTERN))
    if len(lists) == 0 or pc.all(pc.match_substring_regex(lists, _THOUSANDS_PATTERN)).as_py():
        return False
    known_ids = pa.concat_arrays([to_string_array(other_endpoints), *([] if node_ids is None else [node_ids])])
    if pc.any(pc.is_in(known_ids, lists)).as_py():
        return False
    items = _split_lists(lists).flatten().unique()
    return len(known_ids.filter(pc.is_in(known_ids, items)).unique()) >= len(items) / 2


def expand_neighbor_lists(table: Table, column_name: str) -> Table:
    """Repeat each row once for each item of its list in a column, and replace the list by that item."""
    lists = _split_lists(table.get_column(column_name).values)
    items = pc.utf8_trim_whitespace(to_string_array(pc.list_flatten(lists)))
    is_present = pc.not_equal(items, "")
    # Dropping the lists first avoids repeating each of them once per item.
    index = (table.column_names or []).index(column_name)
    table = replace(table, arrays=[*table.arrays[:index], pa.nulls(len(table)), *table.arrays[index + 1 :]])
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    table = table.take_rows(pa.array(rows).filter(is_present).to_numpy(), IN_MEMORY)
    return replace(table, arrays=[*table.arrays[:index], items.filter(is_present), *table.arrays[index + 1 :]])
