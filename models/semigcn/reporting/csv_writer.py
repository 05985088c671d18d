"""Encode an Arrow table as CSV, with protection against formula injection in spreadsheets."""

import pyarrow as pa
import pyarrow.compute as pc

from ..io.values import to_string_array

MAX_BATCH_ROWS = 2**20

# A spreadsheet evaluates a field with such a prefix as a formula, unless the field is a plain number.
_FORMULA_PREFIX_PATTERN = r"^[=+\-@\t\r]"
_PLAIN_NUMBER_PATTERN = r"^[+-]?\d*\.?\d+$"
_REQUIRES_QUOTES_PATTERN = r'[",;\t\r\n]'


def encode_csv(table: pa.Table, header: bool = True) -> bytes:
    """Encode a table as UTF-8 CSV, with an apostrophe before each field that a spreadsheet would evaluate.

    Args:
        table: The rows. A null becomes an empty field, and a field is quoted only where necessary.
        header: Whether to start with a line of the column names.
    """
    chunks = []
    if header:
        names = _format_fields(pa.array(table.column_names, pa.string())).to_pylist()
        chunks.append(f"{','.join(names)}\n".encode())
    for batch in table.to_batches(MAX_BATCH_ROWS):
        lines = pc.binary_join_element_wise(*map(_format_fields, batch.columns), ",")
        lines = pc.binary_join_element_wise(lines, "", "\n")  # the last argument is the separator
        lines_as_one_list = pa.ListArray.from_arrays([0, len(lines)], lines)
        chunks.append(pc.binary_join(lines_as_one_list, "")[0].as_buffer())
    return b"".join(chunks)


def _format_fields(values: pa.Array) -> pa.Array:
    """Convert one column to escaped CSV fields."""
    if pa.types.is_dictionary(values.type):
        return _format_fields(values.dictionary).take(values.indices).fill_null("")
    fields = to_string_array(values).fill_null("")
    if _is_safe_numeric_column(values):
        return fields
    fields = _escape_formulas(fields)
    return _quote_fields(fields)


def _is_safe_numeric_column(values: pa.Array) -> bool:
    """Return whether the column needs no escaping. A negative float may need it: ``-1e-7`` is not a plain number."""
    if pa.types.is_floating(values.type):
        return not pc.any(pc.less(values, 0)).as_py()
    return pa.types.is_integer(values.type)


def _escape_formulas(fields: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each field that a spreadsheet would evaluate."""
    has_formula_prefix = pc.match_substring_regex(fields, _FORMULA_PREFIX_PATTERN)
    is_formula = pc.and_not(has_formula_prefix, pc.match_substring_regex(fields, _PLAIN_NUMBER_PATTERN))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", fields, ""), fields)


def _quote_fields(fields: pa.Array) -> pa.Array:
    """Quote each field that contains a quote, a delimiter or a line break."""
    quoted_fields = pc.binary_join_element_wise('"', pc.replace_substring(fields, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(fields, _REQUIRES_QUOTES_PATTERN), quoted_fields, fields)
