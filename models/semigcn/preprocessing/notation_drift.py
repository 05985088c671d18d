"""Adapt the spec of a column to another graph that writes the same quantity in another notation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..io.dates import DAY_FIRST_SEPARATOR
from ..io.decimal_marks import AMBIGUOUS_NUMBER_PATTERN, DecimalMarkEvidence
from ..io.node_graph import Column
from ..io.values import CURRENCY_SIGNS, find_symbols, to_numpy_mask
from ..utils.spill import IN_MEMORY
from .column_parsing import are_boolean_strings, parse_scalar_values
from .column_types import (
    DATE_TYPES,
    NUMBER_TYPE_BY_DECIMAL_MARK,
    NUMBER_TYPES,
    ColumnReason,
    ColumnSpec,
    ColumnType,
)
from .date_order import NumericDates
from .notation import (
    NUMBER_SYMBOLS,
    find_missing_value_words,
    has_decimal_comma_vectors,
    mark_plain_numbers,
    warn_about_words,
)
from .statistics import MAXIMUM, MEDIAN, MIN_SUMMARIZED_VALUES, MINIMUM, sample_rows

# A reading of some numbers is plausible if their median is within this factor of the range in fit.
PLAUSIBLE_RANGE_FACTOR = 1.5
# Dates that all have the same day, in this many months, are more likely consecutive days in the other order.
MIN_SUSPECT_MONTHS = 4

_ORDER_BY_DATE_TYPE = {ColumnType.DATE: "month first", ColumnType.DATE_DAY_FIRST: "day first"}


class Drift(NamedTuple):
    """A difference between an input and its counterpart in ``fit``.

    Args:
        name: The column, ``features`` or ``edges``, as ``allow_drift`` names it.
        evidence: A clause that names the input and describes the difference.
        is_severe: Whether the predictions would probably be wrong, so that they are refused by default.
    """

    name: str
    evidence: str
    is_severe: bool


def adapt_notation(spec: ColumnSpec, column: Column, magnitudes: np.ndarray | None) -> tuple[ColumnSpec, list[Drift]]:
    """Return the spec that reads ``column`` as the quantity that the model was fitted on, and what has changed.

    Args:
        spec: The column's spec in ``fit``.
        column: Its new values.
        magnitudes: For a scalar column, the quantiles of its nonzero absolute values in ``fit``.
    """
    if spec.column_type in DATE_TYPES:
        return _adapt_date_order(_accept_words(spec, column.values), column)
    if spec.column_type == ColumnType.VECTOR:
        notation = spec.notation._replace(has_decimal_comma=has_decimal_comma_vectors(column.values))
        return _accept_words(spec._replace(notation=notation), column.values), []
    if spec.column_type not in NUMBER_TYPES:
        return spec, []

    assert magnitudes is not None
    symbols = find_symbols(column.values)
    if not symbols <= NUMBER_SYMBOLS:
        if (magnitudes == 1).all() and are_boolean_strings(column.values):
            return spec._replace(column_type=ColumnType.BOOLEAN), []
        spec = _accept_words(spec, column.values)
    spec, separator_drifts = _adapt_decimal_mark(spec, column, symbols, magnitudes)
    spec, percent_drifts = _adapt_percentages(spec, column, symbols, magnitudes)
    return spec, separator_drifts + percent_drifts + _compare_currencies(spec, symbols)


def _accept_words(spec: ColumnSpec, values: pa.Array) -> ColumnSpec:
    """Return a spec that reads the column's words as missing values, if it has a few."""
    words = None if spec.notation.words_are_missing else find_missing_value_words(values)
    if words is None:
        return spec
    warn_about_words(spec.name, words)
    return spec._replace(notation=spec.notation._replace(words_are_missing=True))


def _compare_currencies(spec: ColumnSpec, symbols: set[str]) -> list[Drift]:
    expected_signs = "".join(sign for sign in CURRENCY_SIGNS if sign in spec.notation.symbols)
    signs = "".join(sign for sign in CURRENCY_SIGNS if sign in symbols)
    if set(signs) <= set(expected_signs) or (not expected_signs and len(signs) == 1):
        return []
    evidence = f"column '{spec.name}' has the currency signs {signs}, but had {expected_signs or 'none'} in fit"
    return [Drift(spec.name, evidence, is_severe=True)]


def _choose_reading[Key](numbers_by_key: Mapping[Key, np.ndarray], magnitudes: np.ndarray) -> Key | None:
    """Return the key of the one reading of some values whose magnitude agrees with ``fit``, or ``None``."""
    if not magnitudes.all():
        return None
    distance_by_key = {}
    for key, numbers in numbers_by_key.items():
        median = np.median(np.abs(numbers))
        if magnitudes[MINIMUM] / PLAUSIBLE_RANGE_FACTOR <= median <= magnitudes[MAXIMUM] * PLAUSIBLE_RANGE_FACTOR:
            distance_by_key[key] = abs(np.log10(median / magnitudes[MEDIAN]))
    if len(distance_by_key) > 1 and len(numbers) >= MIN_SUMMARIZED_VALUES:
        distance_by_key = {key: distance for key, distance in distance_by_key.items() if distance < 0.5}
    return next(iter(distance_by_key)) if len(distance_by_key) == 1 else None


def _sample_values(column: Column, mask: np.ndarray) -> Column:
    """Return a sample of the rows that ``mask`` selects."""
    rows = np.flatnonzero(mask)
    return column.take(rows[sample_rows(len(rows))], IN_MEMORY)


def _describe_reading(spec: ColumnSpec, sample: Column) -> Drift:
    """Report a conversion, with the first value of ``sample`` as an example."""
    number = parse_scalar_values(spec, sample)[0]
    evidence = f"column '{spec.name}' has another notation than in fit, so '{sample.values[0]}' is read as {number:g}"
    return Drift(spec.name, evidence, is_severe=False)


def _describe_ambiguity(
    spec: ColumnSpec, sample: Column, readings: Mapping[Any, np.ndarray], magnitudes: np.ndarray
) -> Drift:
    """Report that the first value of ``sample`` has several ``readings``."""
    numbers = " or ".join(f"{reading[0]:g}" for reading in readings.values())
    evidence = (
        f"{sample.format_location(0)}: '{sample.values[0]}' has another notation than in fit, and could be {numbers}"
    )
    if magnitudes.all():
        evidence += f" (the absolute values ranged from {magnitudes[MINIMUM]:g} to {magnitudes[MAXIMUM]:g})"
    return Drift(spec.name, evidence, is_severe=True)


def _adapt_decimal_mark(
    spec: ColumnSpec, column: Column, symbols: set[str], magnitudes: np.ndarray
) -> tuple[ColumnSpec, list[Drift]]:
    """Adopt the column's own decimal mark. For a new form such as ``6,700``, the magnitudes in ``fit`` determine it."""
    expected_mark = "," if spec.column_type == ColumnType.DECIMAL_COMMA else "."
    separators = symbols & set(NUMBER_TYPE_BY_DECIMAL_MARK)
    has_known_separators = separators <= set(spec.notation.symbols)
    if not separators or (has_known_separators and separators == {expected_mark}):
        return spec, []
    certain_mark = DecimalMarkEvidence(column).certain_mark
    spec = spec._replace(column_type=NUMBER_TYPE_BY_DECIMAL_MARK[certain_mark or expected_mark])
    if has_known_separators and certain_mark in (None, expected_mark):
        return spec, []

    is_ambiguous = to_numpy_mask(pc.match_substring_regex(column.values, AMBIGUOUS_NUMBER_PATTERN))
    if certain_mark is not None:
        # Rows that were appended from another source may still have the other decimal mark.
        is_ambiguous = is_ambiguous & ~to_numpy_mask(pc.match_substring(column.values, certain_mark))
    if not is_ambiguous.any():
        return spec, []
    sample = _sample_values(column, is_ambiguous)
    readings = {
        column_type: parse_scalar_values(spec._replace(column_type=column_type), sample)
        for column_type in NUMBER_TYPE_BY_DECIMAL_MARK.values()
    }
    column_type = _choose_reading(readings, magnitudes)
    if certain_mark is not None and column_type in (None, spec.column_type):
        return spec, []
    if certain_mark is not None or column_type is None:
        return spec, [_describe_ambiguity(spec, sample, readings, magnitudes)]
    spec = spec._replace(column_type=column_type)
    return spec, [_describe_reading(spec, sample)]


def _adapt_percentages(
    spec: ColumnSpec, column: Column, symbols: set[str], magnitudes: np.ndarray
) -> tuple[ColumnSpec, list[Drift]]:
    """Find the factor of ``67%`` if ``fit`` had no percent signs, or that of ``0.67`` if it had only those."""
    has_new_percentages = "%" in symbols and "%" not in spec.notation.symbols
    if not (has_new_percentages or spec.notation.has_only_percentages):
        return spec, []
    _, is_plain, is_percentage = mark_plain_numbers(spec, column)
    is_new = is_percentage if has_new_percentages else is_plain
    if not is_new.any():
        return spec, []
    converted_notation = spec.notation._replace(plain_factor=100.0)
    if has_new_percentages:
        converted_notation = spec.notation._replace(percent_factor=0.01)

    sample = _sample_values(column, is_new)
    readings = {
        notation: parse_scalar_values(spec._replace(notation=notation), sample)
        for notation in (converted_notation, spec.notation)
    }
    notation = _choose_reading(readings, magnitudes)
    if notation is None:
        return spec, [_describe_ambiguity(spec, sample, readings, magnitudes)]
    spec = spec._replace(notation=notation)
    return spec, [_describe_reading(spec, sample)]


def _adapt_date_order(spec: ColumnSpec, column: Column) -> tuple[ColumnSpec, list[Drift]]:
    """Adopt the order of day and month that the values show. If none does, only a notation from ``fit`` is certain."""
    dates = NumericDates.from_column(column)
    certain_types = dates.find_certain_types()
    is_set_by_user = spec.reason == ColumnReason.SET_BY_USER
    default_type_by_separator = {DAY_FIRST_SEPARATOR: ColumnType.DATE_DAY_FIRST}
    default_type_by_separator |= dict.fromkeys("-/." if is_set_by_user else spec.notation.symbols, spec.column_type)
    try:
        column_type = (
            dates.infer_type(default_type_by_separator, "write the dates as in 2023-03-25") or spec.column_type
        )
    except InputError as error:
        # The user may have accepted both orders in fit.
        return spec, [Drift(spec.name, str(error), is_severe=not is_set_by_user)]

    order = _ORDER_BY_DATE_TYPE[column_type]
    is_day_first = column_type == ColumnType.DATE_DAY_FIRST
    days, months = (dates.first, dates.second) if is_day_first else (dates.second, dates.first)
    has_one_day = len(set(days)) == 1 and len(set(months)) >= MIN_SUSPECT_MONTHS
    if has_one_day and not certain_types and spec.notation.has_days_over_12:
        evidence = (
            f"{dates.format_example(days != months)} may have another order than in fit: with the {order}, all dates "
            f"fall on day {days[0]} of a month; write the dates as in 2023-03-25"
        )
        return spec, [Drift(spec.name, evidence, is_severe=True)]
    if column_type == spec.column_type:
        return spec, []
    evidence = f"column '{spec.name}' has another notation than in fit, so its dates are read with the {order}"
    return spec._replace(column_type=column_type), [Drift(spec.name, evidence, is_severe=False)]
