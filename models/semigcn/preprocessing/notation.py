"""Infer the notation of a column of the training graph, whose type is known."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, warn
from ..io.column_names import format_names
from ..io.dates import NUM_MONTHS
from ..io.node_graph import Column
from ..io.values import (
    CURRENCY_SIGNS,
    find_symbols,
    is_integral_float_array,
    is_list_array,
    normalize_strings,
    to_numpy_mask,
)
from .column_parsing import (
    drop_missing_values,
    format_type_override,
    mark_words,
    normalize_codes,
    parse_scalar_values,
    replace_words_with_nulls,
    tokenize_values,
)
from .column_types import DATE_TYPES, NUMBER_TYPES, ColumnReason, ColumnSpec, ColumnType, Notation
from .date_order import NumericDates

# Values without a digit mark missing values in a column of numbers, dates or vectors if at most this many are distinct.
MAX_MISSING_VALUE_WORDS = 10
# The symbols that change the meaning of a number.
NUMBER_SYMBOLS = frozenset(f".,%{CURRENCY_SIGNS}")
NUM_PROBE_ROWS = 100
# Numbers that mark missing values if their distance from the other values is this multiple of the range of those.
MISSING_NUMBERS = frozenset({-99, -999, -999.9, -9999, -99999, -999999, 9999, 99999, 999999})
MIN_MISSING_NUMBER_DISTANCE = 5

_UNIT_PATTERN = r"^[-+]?\d[\d.,]*\s?(?P<unit>[\pL°][\pL/²³]{0,7})$"
_DECIMAL_COMMA_NUMBER = r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?"
_DECIMAL_COMMA_VECTOR_PATTERN = rf"^[\[({{]?\s*{_DECIMAL_COMMA_NUMBER}([\s;|]+{_DECIMAL_COMMA_NUMBER})+\s*[\])}}]?$"


def find_missing_value_words(values: pa.Array) -> list[str] | None:
    """Return the distinct words, such as ``unknown``, in a column, or ``None`` if there are none or too many."""
    if not pa.types.is_string(values.type):
        return None
    words = values.filter(mark_words(values)).unique()
    return words.to_pylist() if 0 < len(normalize_strings(words).unique()) <= MAX_MISSING_VALUE_WORDS else None


def warn_about_words(name: str, words: list[str]) -> bool:
    """Issue a warning if ``words`` has any but the standard markers of a missing value. Return whether it has."""
    unusual_words = drop_missing_values(pa.array([word for word in words if word != "[]"], pa.string())).to_pylist()
    if unusual_words:
        warn(
            f"In the column '{name}', these are read as missing values: {format_names(list(map(repr, unusual_words)))}."
        )
    return bool(unusual_words)


def find_unit(values: pa.Array) -> str:
    """Return the suffix, such as the ``kg`` of ``12.5 kg``, that all values with a digit have; or else ``""``."""
    for rows in (values.drop_null()[:NUM_PROBE_ROWS], values):
        matches = pc.extract_regex(replace_words_with_nulls(rows).drop_null(), _UNIT_PATTERN)
        units = matches.field("unit").unique()
        if matches.null_count or len(units) != 1:
            return ""
    return units[0].as_py()


def find_missing_number(numbers: np.ndarray) -> float | None:
    """Return a repeated marker such as -999 that lies far outside the range of the other ``numbers``, or ``None``."""
    for extreme in (numbers.min(), numbers.max()):
        if extreme not in MISSING_NUMBERS:
            continue
        other_values = np.unique(numbers[numbers != extreme])
        is_distant = np.abs(other_values - extreme).min() > MIN_MISSING_NUMBER_DISTANCE * np.ptp(other_values)
        if is_distant and len(other_values) > 1 and np.count_nonzero(numbers == extreme) > 1:
            return float(extreme)
    return None


def has_decimal_comma_vectors(values: pa.Array) -> bool:
    """Return whether the values are like ``0,5 1,5`` or ``0,5;1,5``: another delimiter separates their numbers."""
    if "," not in find_symbols(values):
        return False
    strings = replace_words_with_nulls(values)
    return bool(pc.all(pc.match_substring_regex(strings, _DECIMAL_COMMA_VECTOR_PATTERN)).as_py())


def mark_plain_numbers(spec: ColumnSpec, column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the absolute values of a column, and masks of the nonzero ones without and with a percent sign."""
    notation = spec.notation._replace(plain_factor=1.0, percent_factor=1.0)
    magnitudes = np.abs(parse_scalar_values(spec._replace(notation=notation), column))
    is_percentage = np.full(len(magnitudes), False)
    if pa.types.is_string(column.values.type):
        is_percentage = to_numpy_mask(pc.match_substring(column.values, "%"))
    return magnitudes, (magnitudes > 0) & ~is_percentage, (magnitudes > 0) & is_percentage


def infer_notation(spec: ColumnSpec, column: Column) -> ColumnSpec:
    """Return ``spec`` with the notation of its column.

    Raises:
        InputError: If the column has several currencies, or its dates contradict the type that the user set.

    Warns:
        SemigcnWarning: If words or a number are read as missing values.
    """
    if spec.column_type in NUMBER_TYPES:
        return _infer_number_notation(spec, column)
    if spec.column_type in DATE_TYPES:
        return _infer_date_notation(_accept_words(spec, column.values), column)
    if spec.column_type == ColumnType.VECTOR:
        spec = _accept_words(spec, column.values)
        notation = spec.notation._replace(has_decimal_comma=has_decimal_comma_vectors(column.values))
        return spec._replace(notation=notation)
    if spec.column_type in (ColumnType.CATEGORY, ColumnType.LIST):
        return _infer_token_notation(spec, column.values)
    return spec


def _accept_words(spec: ColumnSpec, values: pa.Array) -> ColumnSpec:
    """Return a spec that reads the column's words as missing values, if it has a few besides other values."""
    words = find_missing_value_words(values)
    if words is None or pc.all(mark_words(values)).as_py():
        return spec
    if warn_about_words(spec.name, words) and spec.reason == ColumnReason.INFERRED:
        spec = spec._replace(reason=ColumnReason.WORDS_ARE_MISSING)
    return spec._replace(notation=spec.notation._replace(words_are_missing=True))


def _infer_number_notation(spec: ColumnSpec, column: Column) -> ColumnSpec:
    values = column.values
    symbols = find_symbols(values)
    if pa.types.is_floating(values.type) and not is_integral_float_array(values):
        symbols = {"."}
    spec = spec._replace(notation=spec.notation._replace(symbols="".join(sorted(symbols & NUMBER_SYMBOLS))))
    if spec.notation.missing_number is not None:
        warn(
            f"In the column '{spec.name}', {spec.notation.missing_number:g} is read as a missing value; to read it as "
            f"a number, pass {format_type_override(spec.name, spec.column_type)}."
        )
    if not symbols <= {".", ","}:
        spec = _accept_words(spec, values)
        spec = spec._replace(notation=spec.notation._replace(unit=find_unit(values)))

    currencies = sorted(symbols.intersection(CURRENCY_SIGNS))
    if len(currencies) > 1 and spec.reason != ColumnReason.SET_BY_USER:
        row = int(to_numpy_mask(pc.match_substring(values, currencies[1])).argmax())
        raise InputError(
            f"{column.format_location(row)}: '{values[row]}' is in another currency than the values with "
            f"{currencies[0]}; convert them, or pass {format_type_override(spec.name, spec.column_type)} to ignore "
            "the signs"
        )
    return _infer_percent_notation(spec, column) if "%" in symbols else spec


def _infer_percent_notation(spec: ColumnSpec, column: Column) -> ColumnSpec:
    """In a column such as ``67%, 0.45``, where the numbers without a sign are fractions, make all of them fractions."""
    magnitudes, is_plain, is_percentage = mark_plain_numbers(spec, column)
    notation = spec.notation._replace(has_only_percentages=not is_plain.any())
    if is_plain.any() and is_percentage.any():
        # The ratio is about 1 or 100.
        ratio = np.median(magnitudes[is_percentage]) / np.median(magnitudes[is_plain])
        if ratio > 10:
            notation = notation._replace(percent_factor=0.01)
    return spec._replace(notation=notation)


def _infer_date_notation(spec: ColumnSpec, column: Column) -> ColumnSpec:
    dates = NumericDates.from_column(column)
    certain_types = dates.find_certain_types()
    if certain_types and spec.column_type not in certain_types:
        example = dates.format_example(np.maximum(dates.first, dates.second) > NUM_MONTHS)
        raise InputError(
            f"{example} contradicts {format_type_override(spec.name, spec.column_type)}; "
            f"pass {format_type_override(spec.name, certain_types.pop())}"
        )
    symbols = "".join(sorted(set(dates.separators)))
    return spec._replace(notation=spec.notation._replace(symbols=symbols, has_days_over_12=bool(certain_types)))


def _infer_token_notation(spec: ColumnSpec, values: pa.Array) -> ColumnSpec:
    """Infer the notation of categories or lists. Leading zeros are removed unless they distinguish two tokens."""
    notation = Notation(removes_zero_fractions=True)
    strings = pc.list_flatten(values) if is_list_array(values) else values
    has_spaces_or_padding = (
        pa.types.is_string(strings.type) and pc.match_substring_regex(strings, r" |(^|\D)0\d").true_count > 0
    )
    if has_spaces_or_padding:
        tokens = tokenize_values(spec, values if is_list_array(values) else values.unique())[0].unique()
        has_spaces = spec.column_type == ColumnType.LIST and pc.match_substring(tokens, " ").true_count > 0
        notation = notation._replace(items_have_spaces=has_spaces)
        num_codes = len(normalize_codes(tokens, notation).unique())
        if len(normalize_codes(tokens, notation._replace(removes_leading_zeros=True)).unique()) < num_codes:
            return spec._replace(notation=notation)
    return spec._replace(notation=notation._replace(removes_leading_zeros=True))
