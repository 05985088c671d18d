"""Parse a column of a known type into unscaled numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ..errors import InputError, format_argument
from ..io.dates import convert_to_epoch_days
from ..io.node_graph import Column, FeatureMatrix
from ..io.values import (
    IGNORED_CHARACTERS_PATTERN,
    MISSING_VALUE_MARKERS,
    LocationFormatter,
    find_indices,
    find_symbols,
    is_list_array,
    normalize_strings,
    parse_finite_numbers,
    to_numpy_mask,
    to_string_array,
)
from .column_types import DATE_TYPES, ColumnSpec, ColumnType, Notation

FALSE_STRINGS = ("false", "no", "f", "n", "off", "0")
TRUE_STRINGS = ("true", "yes", "t", "y", "on", "1")
BOOLEAN_STRINGS = FALSE_STRINGS + TRUE_STRINGS

DAYS_PER_YEAR = 365.2425
DAYS_PER_WEEK = 7


def format_type_override(name: str, column_type: ColumnType) -> str:
    """Format the argument that sets the type of the column ``name``, for an error message."""
    return format_argument("columns", {name: column_type.value})


def _format_remedy(name: str) -> str:
    """Return the advice that follows an invalid value in the column ``name``."""
    return f"correct it, or fit with another column type, as in {format_type_override(name, ColumnType.CATEGORY)}"


def drop_missing_values(values: pa.Array) -> pa.Array:
    """Remove nulls, and strings such as ``n/a`` that mark a missing value."""
    values = values.drop_null()
    if not pa.types.is_string(values.type):
        return values
    is_present = find_indices(pc.utf8_lower(values), MISSING_VALUE_MARKERS) < 0
    return values.filter(pa.array(is_present))


def mark_words(strings: pa.Array) -> pa.Array:
    """Return whether each string is a word such as ``unknown``, or a spreadsheet's error value. ``inf`` is a number."""
    is_word = pc.match_substring_regex(strings, r"^(\D*|#DIV/0!)$")
    if not is_word.true_count:
        return is_word
    return pc.and_not(is_word, pc.match_substring_regex(strings, r"(?i)^[-+]?inf(inity)?$"))


def replace_words_with_nulls(values: pa.Array) -> pa.Array:
    """Replace the strings that :func:`mark_words` selects with nulls. An array of another type is not changed."""
    return pc.if_else(mark_words(values), None, values) if pa.types.is_string(values.type) else values


def remove_unit(values: pa.Array, unit: str) -> pa.Array:
    """Remove the suffix ``unit`` from each string. An array of another type is not changed."""
    if not unit or not pa.types.is_string(values.type):
        return values
    return pc.replace_substring_regex(values, rf"(\d)\s*{re.escape(unit)}$", r"\1")


def split_into_lists(values: pa.Array, notation: Notation) -> pa.Array:
    """Split strings such as ``a;b`` or ``[3, 17]`` into lists. A list array is returned unchanged.

    The delimiters are commas, semicolons and vertical bars if any value contains one, and otherwise whitespace.
    """
    if is_list_array(values):
        return values
    strings = pc.utf8_trim(to_string_array(values), "[](){} ")
    if notation.has_decimal_comma:
        delimiter_pattern = r"[\s;|]+"
    elif notation.items_have_spaces or pc.match_substring_regex(strings, "[,;|]").true_count:
        delimiter_pattern = r"\s*[,;|]\s*"
    else:
        delimiter_pattern = r"\s+"
    return pc.split_pattern_regex(pc.if_else(pc.equal(strings, ""), None, strings), delimiter_pattern)


def parse_scalar_values(spec: ColumnSpec, column: Column) -> np.ndarray:
    """Parse a column of one of the ``SCALAR_TYPES``.

    Returns:
        float64 values of shape ``[num_nodes]``, with NaN for a missing value.

    Raises:
        InputError: If a value is neither missing nor a finite number.
    """
    notation = spec.notation
    values = _replace_boolean_strings(column.values) if spec.column_type == ColumnType.BOOLEAN else column.values
    values = remove_unit(replace_words_with_nulls(values) if notation.words_are_missing else values, notation.unit)
    decimal_mark = "," if spec.column_type == ColumnType.DECIMAL_COMMA else "."
    numbers = _parse_numbers(spec, values, decimal_mark, column.format_location)
    if notation.missing_number is not None:
        numbers = np.where(numbers == notation.missing_number, np.nan, numbers)
    if notation.plain_factor == notation.percent_factor == 1:
        return numbers
    is_percentage = to_numpy_mask(pc.match_substring(to_string_array(values), "%"))
    return numbers * np.where(is_percentage, notation.percent_factor, notation.plain_factor)


def _parse_numbers(
    spec: ColumnSpec, values: pa.Array, decimal_mark: str, format_location: LocationFormatter
) -> np.ndarray:
    """Parse the values of a scalar column, or the elements of a vector column."""
    if spec.notation.joins_digits and not find_symbols(values) <= {"."}:
        values = pc.replace_substring_regex(values, IGNORED_CHARACTERS_PATTERN, "")
    return parse_finite_numbers(values, decimal_mark, format_location, _format_remedy(spec.name))


def are_boolean_strings(values: pa.Array) -> bool:
    """Return whether each value of a string array is one of the ``BOOLEAN_STRINGS``, or missing."""
    unique_values = pc.utf8_lower(drop_missing_values(values.unique()))
    return bool((find_indices(unique_values, BOOLEAN_STRINGS) >= 0).all())


def _replace_boolean_strings(values: pa.Array) -> pa.Array:
    """Convert to strings, with each of the ``BOOLEAN_STRINGS`` replaced by ``0`` or ``1``."""
    strings = to_string_array(values)
    boolean_index = find_indices(pc.utf8_lower(strings), BOOLEAN_STRINGS)
    digits = pa.array(np.where(boolean_index < len(FALSE_STRINGS), "0", "1"))
    return pc.if_else(pa.array(boolean_index < 0), strings, digits)


def parse_matrix_column(spec: ColumnSpec, column: Column) -> FeatureMatrix:
    """Parse a date, vector, category, text or list column into a matrix with one row per node.

    Returns:
        For dates and vectors, a dense matrix with NaN in the rows of missing values. For the ``TOKEN_TYPES``, a sparse
        binary matrix whose columns are named after the tokens.

    Raises:
        InputError: If a value is not a valid date or vector.
    """
    if spec.notation.words_are_missing:
        column = column._replace(values=replace_words_with_nulls(column.values))
    if spec.column_type in DATE_TYPES:
        return _parse_dates(spec.name, column, day_first=spec.column_type == ColumnType.DATE_DAY_FIRST)
    if spec.column_type == ColumnType.VECTOR:
        return _parse_vectors(spec, column)
    return _build_token_matrix(spec, column.values)


def _parse_dates(name: str, column: Column, *, day_first: bool) -> FeatureMatrix:
    """Encode each date as days since 1970, and the sine and cosine of its phase in the year and in the week."""
    strings = to_string_array(column.values)
    unique_strings = drop_missing_values(strings.unique())
    unique_days = convert_to_epoch_days(unique_strings, day_first=day_first)
    unique_index = find_indices(strings, unique_strings)

    is_invalid = np.isnan(unique_days)
    if is_invalid.any():
        row = int((unique_index == is_invalid.argmax()).argmax())
        raise InputError(f"{column.format_location(row)}: '{strings[row]}' is not a date; {_format_remedy(name)}")

    days = np.append(unique_days, np.nan)[unique_index]  # the index of a missing value is -1
    features = [days]
    for period in (DAYS_PER_YEAR, DAYS_PER_WEEK):
        features.append(np.sin(2 * np.pi * days / period))
        features.append(np.cos(2 * np.pi * days / period))
    return FeatureMatrix(np.stack(features, axis=1).astype(np.float32))


def _parse_vectors(spec: ColumnSpec, column: Column) -> FeatureMatrix:
    """Stack lists of numbers into a dense matrix. Every non-empty list must have the same length."""
    lists = split_into_lists(column.values, spec.notation)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    is_present = lengths > 0
    vector_size = int(np.bincount(lengths[is_present], minlength=1).argmax())

    has_wrong_length = is_present & (lengths != vector_size)
    if has_wrong_length.any():
        row = int(has_wrong_length.argmax())
        raise InputError(
            f"{column.format_location(row)} has {lengths[row]} numbers where other rows have {vector_size}; "
            f"correct it, or pass {format_type_override(spec.name, ColumnType.LIST)}"
        )

    element_rows = pc.list_parent_indices(lists).to_numpy()

    def format_element_location(element_index: int) -> str:
        return column.format_location(int(element_rows[element_index]))

    decimal_mark = "," if spec.notation.has_decimal_comma else "."
    numbers = _parse_numbers(spec, pc.list_flatten(lists), decimal_mark, format_element_location)
    vectors = np.full((len(lists), vector_size), np.nan, np.float32)
    vectors[is_present] = numbers.reshape(np.count_nonzero(is_present), vector_size)
    return FeatureMatrix(vectors)


def tokenize_values(spec: ColumnSpec, values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the flattened categories, list items or words of a column, and the row of each."""
    if spec.column_type == ColumnType.CATEGORY:
        return to_string_array(values), np.arange(len(values))
    if spec.column_type == ColumnType.LIST:
        lists = split_into_lists(values, spec.notation)
    else:
        lists = pc.split_pattern_regex(to_string_array(values), r"[^\pL\pN\pM]+")
    tokens = pc.utf8_trim(to_string_array(pc.list_flatten(lists)), "'\" ")
    return tokens, pc.list_parent_indices(lists).to_numpy()


def normalize_codes(tokens: pa.Array, notation: Notation) -> pa.Array:
    """Rewrite tokens such as ``11.0`` and ``011`` as ``11``, if ``notation`` equates them. ``11.000`` may be 11,000."""
    if notation.removes_zero_fractions:
        tokens = pc.replace_substring_regex(tokens, r"^(-?\d+)[.,](0|00|0000+)$", r"\1")
    if notation.removes_leading_zeros:
        tokens = pc.replace_substring_regex(tokens, r"^0+(\d+)$", r"\1")
    return tokens


def _build_token_matrix(spec: ColumnSpec, values: pa.Array) -> FeatureMatrix:
    """Build a sparse binary bag-of-tokens matrix, shape ``[num_nodes, vocabulary_size]``."""
    tokens, rows = tokenize_values(spec, values)
    is_nonempty = to_numpy_mask(pc.not_equal(tokens, ""))
    spellings = tokens.filter(pa.array(is_nonempty)).dictionary_encode()
    encoded_spellings = normalize_codes(normalize_strings(spellings.dictionary), spec.notation).dictionary_encode()
    vocabulary = encoded_spellings.dictionary
    columns = encoded_spellings.indices.to_numpy()[spellings.indices.to_numpy()]
    counts = sparse.csr_array(
        (np.ones(len(columns), np.float32), (rows[is_nonempty], columns)), shape=(len(values), len(vocabulary))
    )
    return FeatureMatrix(counts.sign(), vocabulary.to_pylist())
