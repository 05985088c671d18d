"""Infer the type of a column from its name and values."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..io.column_names import is_identifier_name
from ..io.dates import DATE_PATTERN, DAY_FIRST_SEPARATOR, MONTH_NAME_PATTERN
from ..io.decimal_marks import DecimalMarkEvidence
from ..io.node_graph import Column
from ..io.values import find_symbols, infer_decimal_marks, is_list_array, parse_numbers, to_numpy_mask
from .column_parsing import (
    are_boolean_strings,
    drop_missing_values,
    format_type_override,
    remove_unit,
    replace_words_with_nulls,
    split_into_lists,
)
from .column_types import DATE_TYPES, NUMBER_TYPE_BY_DECIMAL_MARK, ColumnReason, ColumnSpec, ColumnType, Notation
from .date_order import NumericDates
from .notation import (
    NUM_PROBE_ROWS,
    find_missing_number,
    find_missing_value_words,
    find_unit,
    has_decimal_comma_vectors,
    infer_notation,
)

# Returns the decimal marks that the numeric columns of the table certainly have.
_TableMarksGetter = Callable[[], frozenset[str]]

# The type of a string column is inferred from a sample of this size.
MAX_SAMPLED_VALUES = 5000
# A column with no more distinct strings than this is not free text, or numbers with a few invalid values.
MAX_LOW_CARDINALITY_VALUES = 20
# A column of numbers with at most this many other distinct values, such as "<5", has invalid values.
MAX_DISTINCT_INVALID_VALUES = 5
MIN_IDENTIFIER_VALUES = 20
MIN_IDENTIFIER_UNIQUE_FRACTION = 0.95

_NUMBER = r"[-+]?\.?\d[-+\d.eE]*"
_NUMBERS_PATTERN = rf"^[({{]?\s*{_NUMBER}([\s,;]+{_NUMBER})+\s*[)}}]?$"
_LEADING_NUMBER_PATTERN = rf"(?i)^(\PL*|{MONTH_NAME_PATTERN} )\d"
# Matches "<5", "65+", "12.5 kg" and "unknown", but not a code such as "V43.0" or "7.0.1".
_QUALIFIED_NUMBER_PATTERN = r"^([^\d\pL]*\d+([.,]\d+)?)?\D*$"
_PHONE_NUMBER_PATTERN = r"^((\+[1-9]|0\d)[\d ]{8,}|\d{3} \d{3} \d{4})$"
# Matches "101 205 333", which is a list of three-digit items or one number.
_THREE_DIGIT_GROUPS_PATTERN = r"^[1-9]\d\d( [1-9]\d\d)*$"
# Among this many distinct numbers with spaces between thousands, some group would start with a zero: 0.9 ** 44 < 0.01.
MIN_THREE_DIGIT_LISTS = 44
# Such numbers are not quantities, and a model file would reveal their median.
_PERSONAL_NUMBER_NAME = re.compile(r"(?i)phone|(^|[\W_])(tel|mobile|cell|fax|msisdn|ssn)([\W_]?(num|number))?\d?$")
MIN_PERSONAL_NUMBER = 10**6


def infer_column_specs(columns: Mapping[str, Column], overrides: Mapping[str, ColumnType]) -> tuple[ColumnSpec, ...]:
    """Infer the type and the notation of each column. A constant, empty or identifier column is ignored.

    Args:
        columns: The columns of the node table, by name.
        overrides: The types that the user sets, by column name.

    Raises:
        InputError: If the notation of a column is ambiguous or inconsistent.
    """

    @cache
    def get_table_marks() -> frozenset[str]:
        numeric_columns = [column for column in columns.values() if _starts_with_numbers(column.values)]
        return frozenset(filter(None, (DecimalMarkEvidence(column).certain_mark for column in numeric_columns)))

    specs = []
    for name, column in columns.items():
        if name in overrides:
            spec = ColumnSpec(name, overrides[name], ColumnReason.SET_BY_USER)
        else:
            spec = infer_column_type(name, column, get_table_marks)
        specs.append(infer_notation(spec, column))
    return tuple(specs)


def infer_column_type(name: str, column: Column, get_table_marks: _TableMarksGetter = frozenset) -> ColumnSpec:
    """Infer the type of one column, which :func:`infer_notation` completes. By default, other columns are unused."""
    values = column.values
    if is_list_array(values):
        return ColumnSpec(name, _infer_sequence_type(values))
    if pa.types.is_boolean(values.type):
        return ColumnSpec(name, ColumnType.BOOLEAN)
    return (
        _infer_type_of_numbers(name, column, get_table_marks)
        or _infer_type_without_words(name, column, get_table_marks)
        or _infer_string_type(name, column)
    )


def _has_leading_zeros(values: pa.Array) -> bool:
    """Return whether the leading rows have a code such as ``007``, which is not a number."""
    if not pa.types.is_string(values.type):
        return False
    return pc.match_substring_regex(values[:NUM_PROBE_ROWS], r"^0\d+$").true_count > 0


def _starts_with_numbers(values: pa.Array) -> bool:
    """Return whether the leading rows are numbers under one decimal mark, or missing."""
    if is_list_array(values) or _has_leading_zeros(values):
        return False
    return bool(infer_decimal_marks(values[:NUM_PROBE_ROWS]))


def _infer_type_of_numbers(name: str, column: Column, get_table_marks: _TableMarksGetter) -> ColumnSpec | None:
    """Infer the type of a column if all its values are numbers or missing, and otherwise return ``None``."""
    values = column.values
    if not _starts_with_numbers(values):
        return None
    symbols = find_symbols(values)
    evidence = DecimalMarkEvidence(column)
    numbers, is_invalid = parse_numbers(values, evidence.certain_mark or ".")
    if is_invalid.any():
        return None
    if (" " in symbols and _are_three_digit_lists(name, column)) or ("," in symbols and _are_tuples(values)):
        return ColumnSpec(name, _infer_sequence_type(values))

    decimal_mark = evidence.certain_mark or "."
    if evidence.certain_mark is None and evidence.has_ambiguous_values:
        remedy = (
            f"pass {format_type_override(name, ColumnType.DECIMAL_COMMA)} for a decimal comma, "
            f"or {format_type_override(name, ColumnType.NUMBER)} for a decimal point"
        )
        decimal_mark = evidence.choose_mark(remedy, get_table_marks())
        numbers, _ = parse_numbers(values, decimal_mark)
    return _infer_numeric_type(name, numbers, decimal_mark)


def _are_tuples(values: pa.Array) -> bool:
    """Return whether all values are in parentheses, like ``(3,17)``, which would otherwise be a negative number."""
    return bool(pc.all(pc.match_substring_regex(drop_missing_values(values), r"^\(\d+,\d+\)$")).as_py())


def _are_three_digit_lists(name: str, column: Column) -> bool:
    """Return whether the values are lists such as ``101 205``, rather than numbers with spaces between thousands."""
    values = drop_missing_values(column.values.unique())
    if _compute_match_rate(values, _THREE_DIGIT_GROUPS_PATTERN) < 1:
        return False
    if pc.match_substring(values, " ").true_count >= MIN_THREE_DIGIT_LISTS:
        return True
    row = int(to_numpy_mask(pc.match_substring(column.values, " ")).argmax())
    raise InputError(
        f"{column.format_location(row)}: '{column.values[row]}' could be one number or several; "
        f"pass {format_type_override(name, ColumnType.NUMBER)} or {format_type_override(name, ColumnType.LIST)}"
    )


def _infer_type_without_words(name: str, column: Column, get_table_marks: _TableMarksGetter) -> ColumnSpec | None:
    """Infer the type of numbers, dates or vectors that have a unit, or a few words for missing values.

    Returns:
        ``None`` for another column, and for few distinct numbers, which are categories as the words are.
    """
    values = column.values
    sample = replace_words_with_nulls(_sample_present_values(values)).drop_null()
    if len(sample) == 0 or _compute_match_rate(sample, _LEADING_NUMBER_PATTERN) < 0.95:
        return None
    unit = find_unit(values)
    if not unit and find_missing_value_words(values) is None:
        return None
    column = column._replace(values=remove_unit(replace_words_with_nulls(values), unit))

    if len(sample.unique()) > min(MAX_LOW_CARDINALITY_VALUES, len(sample) / 2):
        spec = _infer_type_of_numbers(name, column, get_table_marks)
        if spec is not None:
            return None if spec.reason == ColumnReason.CONSTANT else spec
    if unit:
        return None
    spec = _infer_string_type(name, column)
    return spec if spec.column_type in DATE_TYPES | {ColumnType.VECTOR} else None


def _infer_sequence_type(values: pa.Array) -> ColumnType:
    """Return ``VECTOR`` for lists of numbers that nearly all have the same length, and otherwise ``LIST``."""
    has_decimal_comma = has_decimal_comma_vectors(values)
    lists = split_into_lists(values, Notation(has_decimal_comma=has_decimal_comma))
    length_histogram = np.bincount(pc.list_value_length(lists).drop_null().to_numpy(), minlength=1)
    has_fixed_length = length_histogram.argmax() > 1 and length_histogram.max() > 0.95 * length_histogram.sum()
    if not has_fixed_length:
        return ColumnType.LIST
    _, is_invalid = parse_numbers(pc.list_flatten(lists[:MAX_SAMPLED_VALUES]), "," if has_decimal_comma else ".")
    return ColumnType.LIST if is_invalid.any() else ColumnType.VECTOR


def _infer_numeric_type(name: str, numbers: np.ndarray, decimal_mark: str) -> ColumnSpec:
    """Infer the type of a column from its ``numbers``, which are NaN for missing values."""
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) == 0:
        return ColumnSpec(name, ColumnType.IGNORE, ColumnReason.EMPTY)
    if numbers.min() == numbers.max():
        return ColumnSpec(name, ColumnType.IGNORE, ColumnReason.CONSTANT)

    is_personal_number = _PERSONAL_NUMBER_NAME.search(name) is not None and numbers.max() >= MIN_PERSONAL_NUMBER
    has_identifier_name = is_personal_number or is_identifier_name(name)
    if _is_numeric_identifier(numbers, has_identifier_name=has_identifier_name):
        return ColumnSpec(name, ColumnType.IGNORE, ColumnReason.IDENTIFIER)
    if has_identifier_name and _are_integers(numbers):  # a foreign key
        return ColumnSpec(name, ColumnType.CATEGORY)
    notation = Notation(missing_number=find_missing_number(numbers))
    return ColumnSpec(name, NUMBER_TYPE_BY_DECIMAL_MARK[decimal_mark], notation=notation)


def _are_integers(numbers: np.ndarray) -> bool:
    return bool((numbers == np.floor(numbers)).all())


def _is_numeric_identifier(numbers: np.ndarray, *, has_identifier_name: bool) -> bool:
    """Return whether numbers are nearly unique integers that are named like an id, consecutive, or very large."""
    value_range = numbers.max() - numbers.min()
    min_unique_values = MIN_IDENTIFIER_UNIQUE_FRACTION * len(numbers)
    if len(numbers) < MIN_IDENTIFIER_VALUES or value_range < min_unique_values or not _are_integers(numbers):
        return False
    if len(np.unique(numbers)) < min_unique_values:
        return False
    is_consecutive = value_range == len(numbers) - 1
    return bool(has_identifier_name or is_consecutive or numbers.min() > 1e13)


def _infer_string_type(name: str, column: Column) -> ColumnSpec:
    """Infer the type of a column that is not entirely numeric, mostly from a sample of its values."""
    values = column.values
    sample = _sample_present_values(values)
    num_unique = len(sample.unique())
    if (len(values.drop_null().unique()) <= 1 and not values.null_count) or num_unique == 0:
        return ColumnSpec(name, ColumnType.IGNORE, ColumnReason.CONSTANT)
    if are_boolean_strings(values):
        return ColumnSpec(name, ColumnType.BOOLEAN)
    if _compute_match_rate(sample, DATE_PATTERN) > 0.95:
        return ColumnSpec(name, _infer_date_type(name, column))
    _check_one_decimal_mark(name, column, sample)
    is_phone_number = _compute_match_rate(sample, _PHONE_NUMBER_PATTERN) > 0.95
    if not is_phone_number and _are_delimited_lists(sample):
        return ColumnSpec(name, _infer_sequence_type(values))

    if not is_phone_number and num_unique > MAX_LOW_CARDINALITY_VALUES:
        for decimal_mark, column_type in NUMBER_TYPE_BY_DECIMAL_MARK.items():
            if not _has_leading_zeros(values) and _are_mostly_numbers(sample, decimal_mark):
                return ColumnSpec(name, column_type)  # so that parsing reports the few invalid values
        if num_unique > 0.3 * len(sample) and _compute_match_rate(sample, r"\s") > 0.3:
            return ColumnSpec(name, ColumnType.TEXT)
    if num_unique >= max(MIN_IDENTIFIER_VALUES, MIN_IDENTIFIER_UNIQUE_FRACTION * len(sample)):
        return ColumnSpec(name, ColumnType.IGNORE, ColumnReason.IDENTIFIER)
    return ColumnSpec(name, ColumnType.CATEGORY)


def _sample_present_values(values: pa.Array) -> pa.Array:
    """Return at most ``MAX_SAMPLED_VALUES`` evenly spaced values that are not missing."""
    if len(values) - values.null_count > MAX_SAMPLED_VALUES:
        values = values[:: math.ceil(len(values) / MAX_SAMPLED_VALUES)]
    return drop_missing_values(values)


def _compute_match_rate(strings: pa.Array, pattern: str) -> float:
    """Return the fraction of ``strings`` that contain a match of the regular expression ``pattern``."""
    return float(to_numpy_mask(pc.match_substring_regex(strings, pattern)).mean())


def _mark_non_numbers(strings: pa.Array) -> np.ndarray:
    """Return whether each string is a number under neither decimal mark."""
    return parse_numbers(strings, ".")[1] & parse_numbers(strings, ",")[1]


def _check_one_decimal_mark(name: str, column: Column, sample: pa.Array) -> None:
    """Raise :class:`InputError` if all values are numbers, but some have a decimal point and others a comma."""
    if not {".", ","} <= find_symbols(sample):
        return
    if _mark_non_numbers(sample).any():
        return
    _, is_invalid_with_point = parse_numbers(column.values, ".")
    _, is_invalid_with_comma = parse_numbers(column.values, ",")
    has_decimal_comma = is_invalid_with_point & ~is_invalid_with_comma
    has_decimal_point = is_invalid_with_comma & ~is_invalid_with_point
    if has_decimal_comma.any() and has_decimal_point.any():
        row = int(has_decimal_comma.argmax())
        raise InputError(
            f"{column.format_location(row)}: '{column.values[row]}' has a decimal comma, but "
            f"'{column.values[int(has_decimal_point.argmax())]}' in the same column has a decimal point; "
            f"use one of the two, or pass {format_type_override(name, ColumnType.CATEGORY)}"
        )


def _are_mostly_numbers(sample: pa.Array, decimal_mark: str) -> bool:
    """Return whether strings are numbers with some invalid values, rather than codes of which many are digits."""
    numbers, is_invalid = parse_numbers(sample, decimal_mark)
    if is_invalid.mean() < 0.05:
        return True
    invalid_values = sample.filter(is_invalid).unique()
    if _compute_match_rate(invalid_values, _QUALIFIED_NUMBER_PATTERN) < 1:
        return False
    has_few_invalid_values = len(invalid_values) <= MAX_DISTINCT_INVALID_VALUES
    has_fractions = np.mean(numbers % 1 > 0) > 0.5
    return bool(has_few_invalid_values or has_fractions)


def _are_delimited_lists(sample: pa.Array) -> bool:
    """Return whether strings look like ``[3, 17]``, ``a;b`` or ``0.5 1.5``."""
    if _compute_match_rate(sample, r"^\[.*\]$") > 0.9:
        return True
    # Prose may contain a delimiter without a following space by accident.
    is_prose = _compute_match_rate(sample, r"\w \w+ \w") > 0.5
    delimiter_threshold = 0.95 if is_prose else 0.05
    is_invalid = _mark_non_numbers(sample)
    # The comma in a number such as "1,200" is no delimiter, unless other values show that it is.
    has_delimiter = to_numpy_mask(pc.match_substring_regex(sample, r"\S[,;|]\S"))
    if has_delimiter.mean() > delimiter_threshold and (has_delimiter & is_invalid).any():
        return True
    is_sequence = to_numpy_mask(pc.match_substring_regex(sample, _NUMBERS_PATTERN)) & is_invalid
    # In a column of lists, most may have one item.
    return bool(is_sequence.mean() > (0.05 if np.array_equal(is_sequence, is_invalid) else 0.5))


def _infer_date_type(name: str, column: Column) -> ColumnType:
    """Infer whether numeric dates have the day or the month first, from the field that exceeds 12.

    If neither does, dates separated by periods have the day first, and other dates are an error.
    """
    remedy = (
        f"write the dates as in 2023-03-25, or pass {format_type_override(name, ColumnType.DATE)} "
        f"or {format_type_override(name, ColumnType.DATE_DAY_FIRST)}"
    )
    dates = NumericDates.from_column(column)
    return dates.infer_type({DAY_FIRST_SEPARATOR: ColumnType.DATE_DAY_FIRST}, remedy) or ColumnType.DATE
