"""Recognize the row of totals at the end of a table."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from .column_names import normalize_column_name
from .table import Table
from .values import parse_numbers

# A last row whose first value normalizes to one of these is a footer, unless the value is a node id.
FOOTER_MARKERS = ("total", "totals", "grandtotal", "sum", "```")


def _contains(values: pa.Array | None, value: str) -> bool:
    return values is not None and pa.types.is_string(values.type) and bool(pc.any(pc.equal(values, value)).as_py())


def _is_marker(value: str) -> bool:
    """Return whether ``value`` is one of ``FOOTER_MARKERS``, perhaps followed by a remark in parentheses."""
    return normalize_column_name(re.sub(r"\s\(.*\)$", "", value)) in FOOTER_MARKERS


def has_node_footer(table: Table, node_ids: pa.Array) -> bool:
    """Return whether the last row of a node table starts with a marker that is not one of ``node_ids``."""
    first_value = next((value for value in table.get_row(len(table) - 1) if value), "")
    return _is_marker(first_value) and not _contains(node_ids, first_value)


def has_edge_footer(table: Table, node_ids: pa.Array | None) -> bool:
    """Return whether the last row of an edge table has only numbers and a marker that occurs nowhere else."""
    values = [value for value in table.get_row(len(table) - 1) if value] if len(table) else []
    if not values or not _is_marker(values[0]):
        return False
    totals = [re.sub(r"(?<=\d) [a-z]+$", "", value) for value in values if not _is_marker(value)]  # as in "240 edges"
    _, is_non_numeric = parse_numbers(pa.array(totals, pa.string()))
    other_rows = (column[:-1] for column in table.arrays)
    return not is_non_numeric.any() and not any(_contains(ids, values[0]) for ids in (node_ids, *other_rows))


def drop_last_row(table: Table) -> Table:
    """Return the table without its footer, and with a note that says so."""
    note = f"{table.format_location(len(table) - 1)} is skipped as a footer."
    return replace(table, arrays=[values[:-1] for values in table.arrays], notes=(*table.notes, note))
