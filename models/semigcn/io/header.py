"""Detect the title rows and the header of a table."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .column_names import (
    ID_COLUMN_NAMES,
    LABEL_COLUMN_NAMES,
    SOURCE_COLUMN_NAMES,
    TARGET_COLUMN_NAMES,
    are_endpoint_names,
    deduplicate_column_names,
    normalize_column_name,
)
from .table import Table
from .values import find_indices, parse_numbers, to_string_array

MAX_TITLE_ROWS = 10
# The extent of the search for a numeric column with a non-numeric first value.
MAX_INSPECTED_ROWS = 1000
MAX_INSPECTED_COLUMNS = 50


@dataclass(frozen=True)
class HeaderHints:
    """What distinguishes a header from a row of data in one kind of table.

    Args:
        parameter: The Python parameter that overrides the detection, for the error message.
        keywords: Normalized column names that indicate a header.
        num_id_columns: How many leading values of a data row are node ids: 2 for an edge, 1 for a node.
        iter_known_ids: Given the table, yields arrays of node ids that are known from anywhere but its first row.
            The arrays after the first are requested only if the first row is still ambiguous.
    """

    parameter: str
    keywords: Collection[str]
    num_id_columns: int
    iter_known_ids: Callable[[Table], Iterable[pa.Array]]


def _contains_keyword(row: Sequence[str], keywords: Collection[str]) -> bool:
    return any(normalize_column_name(value) in keywords for value in row if value)


def _looks_numeric(values: pa.Array) -> bool:
    """Return whether there is at least one value, and all consist of digits and the punctuation of numbers."""
    if values.null_count == len(values):
        return False
    return bool(pc.all(pc.match_substring_regex(to_string_array(values), r"^[-+\d.,eE]*\d$")).as_py())


def _count_title_rows(table: Table, keywords: Collection[str]) -> int:
    """Count the leading rows with at most one value, if a header follows them or each contains a space."""
    rows = [table.get_row(index) for index in range(min(len(table), MAX_TITLE_ROWS + 1))]
    multi_value_indices = (index for index, row in enumerate(rows) if sum(map(bool, row)) > 1)
    num_title_rows = next(multi_value_indices, 0)
    if _contains_keyword(rows[num_title_rows], keywords):
        return num_title_rows
    if all(" " in "".join(row) for row in rows[:num_title_rows]):
        return num_title_rows
    return 0


def _fits_column_name(name: str, values: Sequence[str]) -> bool:
    """Return whether ``values`` could be those of a column called ``name``: ids are unique, and are not fractions."""
    if _contains_keyword([name], ("id", "nodeid")) and len(set(values)) < len(values):
        return False
    is_endpoint = _contains_keyword([name], (*SOURCE_COLUMN_NAMES, *TARGET_COLUMN_NAMES))
    return not (is_endpoint and any(re.fullmatch(r"-?\d+\.\d*[1-9]\d*", value) for value in values))


def lacks_index_name(names: list[str], rows: list[list[str]], *, is_quoted: bool, is_space_delimited: bool) -> bool:
    """Return whether a line is a header without a name above the row names, as R's ``write.table`` writes it.

    Args:
        names: The values of the line, which may also be a title.
        rows: The leading rows below it, each of which has one more value.
        is_quoted: Whether ``names`` are quoted.
        is_space_delimited: Whether the delimiter is whitespace, so that ``names`` may be the words of a title.
    """
    keywords = {*SOURCE_COLUMN_NAMES, *TARGET_COLUMN_NAMES, *ID_COLUMN_NAMES, *LABEL_COLUMN_NAMES}
    if not rows or _contains_keyword(rows[0], keywords):
        return False
    row_names, *columns = zip(*rows, strict=True)
    if len(set(row_names)) < len(rows) or not all(map(_fits_column_name, names, columns)):
        return False
    if is_quoted and len(names) > 1:
        return True
    if not all(re.fullmatch(r"[^\W\d][\w.]*", name) for name in names):  # R's syntactic names
        return False
    has_default_row_names = all(row_name == str(number) for number, row_name in enumerate(row_names, start=1))
    if len(names) == 2 and are_endpoint_names(names[0], names[1], names):
        return has_default_row_names  # otherwise the missing name may be that of the weights
    has_header_layout = len(names) > 1 and not is_space_delimited
    return is_quoted or has_header_layout or has_default_row_names or _contains_keyword(names, keywords)


def _has_numbered_columns(table: Table, hints: HeaderHints) -> bool:
    """Return whether the first row is pandas' default column names, 0, 1 and so on, above ids of another form."""
    first_row = table.get_row(0)
    if len(table) < 2 or first_row != [str(index) for index in range(table.num_columns)]:
        return False
    id_samples = (to_string_array(values[1:MAX_INSPECTED_ROWS]) for values in table.arrays[: hints.num_id_columns])
    if any(pc.match_substring_regex(ids, r"^\d\d?$").true_count for ids in id_samples):
        return False
    id_values = first_row[: hints.num_id_columns]
    return not any((find_indices(known_ids, id_values) >= 0).any() for known_ids in hints.iter_known_ids(table))


def _detect_header(table: Table, hints: HeaderHints) -> bool:
    """Return whether the first row of ``table`` is a header.

    Raises:
        InputError: If the evidence is conflicting or absent.
    """
    first_row = table.get_row(0)
    id_values = first_row[: hints.num_id_columns]
    _, is_non_numeric = parse_numbers(pa.array(first_row, pa.string()))

    has_numeric_ids = all(id_values) and not is_non_numeric[: hints.num_id_columns].any()
    non_integer_values = [value for value in first_row if not value.isdecimal()]
    if has_numeric_ids and not _contains_keyword(non_integer_values, hints.keywords):
        return _has_numbered_columns(table, hints)
    if not first_row[0] and all(first_row[1:]):  # pandas writes an empty name above its index
        return True

    id_matches = ((find_indices(known_ids, id_values) >= 0).any() for known_ids in hints.iter_known_ids(table))
    has_known_id = next(id_matches)
    has_text_above_numbers = len(table) > 1 and any(
        is_non_numeric[index] and first_row[index] and _looks_numeric(values[1:MAX_INSPECTED_ROWS])
        for index, values in enumerate(table.arrays[:MAX_INSPECTED_COLUMNS])
    )
    keyword_candidates = id_values if has_known_id and not has_text_above_numbers else first_row
    has_keyword = _contains_keyword(keyword_candidates, hints.keywords)

    if not has_known_id and (has_keyword or has_text_above_numbers):
        return True
    if not has_keyword and (has_known_id or any(id_matches)):
        return False
    row_meaning = "an edge" if hints.num_id_columns == 2 else "a node"
    raise InputError(
        f"{table.format_location(0)} ('{', '.join(first_row[:4])}') could be a header or {row_meaning}; "
        f"pass {format_argument(hints.parameter, True)} or {format_argument(hints.parameter, False)}"
    )


def drop_repeated_headers(table: Table, column_name: str, spill: SpillContext) -> Table:
    """Drop the rows that repeat the header, as concatenated files do. Only rows with ``column_name`` are compared."""
    values = table.get_column(column_name).values
    if not pa.types.is_string(values.type) or column_name.isdecimal():  # the columns of a file without a header
        return table
    candidate_rows = pc.indices_nonzero(pc.equal(values, column_name)).to_pylist()
    header_rows = [
        row
        for row in candidate_rows
        if deduplicate_column_names(table.get_row(row), has_header=True) == table.column_names
    ]
    if not header_rows:
        return table
    note = f"{table.format_location(header_rows[0])} repeats the header; all such rows are skipped."
    table = table.take_rows(np.delete(np.arange(len(table)), header_rows), spill)
    return replace(table, notes=(*table.notes, note))


def apply_header(table: Table, has_header: bool | None, hints: HeaderHints) -> Table:
    """Name the columns of a table, and drop its title rows, its header row and its unnamed empty columns.

    Args:
        table: The table. If it has column names already, they are only made unique.
        has_header: Whether the first row after any title is a header, or ``None`` to detect it.
        hints: What distinguishes a header from data.
    """
    empty_names = [""] * table.num_columns
    if table.column_names is not None or len(table) == 0:
        return replace(table, column_names=deduplicate_column_names(table.column_names or empty_names, has_header=True))

    table = table.skip_rows(_count_title_rows(table, hints.keywords))
    if has_header is None:
        has_header = _detect_header(table, hints)
    names = table.get_row(0) if has_header else (table.commented_header or empty_names)
    table = table.skip_rows(int(has_header))

    used_indices = [
        index for index, values in enumerate(table.arrays) if names[index] or values.null_count < len(values)
    ]
    column_names = deduplicate_column_names([names[index] for index in used_indices], has_header=has_header)
    return replace(table.select_columns(used_indices), column_names=column_names)
