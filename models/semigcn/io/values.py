"""Convert, normalize and parse the values of a table column, which is an Arrow array."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError

# Formats the location of a row for a message, as in "nodes.csv line 7, column 'age'".
LocationFormatter = Callable[[int], str]

# The strings that denote a missing value, in lower case.
MISSING_VALUE_MARKERS = ("na", "n/a", "nan", "null", "none", "nil", "#n/a", "<na>", "-", "--", "?", ".")
# Slightly below the largest float32.
MAX_ABSOLUTE_VALUE = 3e38

_THOUSANDS_SEPARATOR_BY_DECIMAL_MARK = {".": ",", ",": "."}
CURRENCY_SIGNS = "$€£¥"
# Whitespace, and the apostrophe as a thousands separator.
_SPACE_PATTERN = r"[\s\x{a0}\x{202f}']"
IGNORED_CHARACTERS_PATTERN = rf"(?:{_SPACE_PATTERN}|[{CURRENCY_SIGNS}%])"
# Ignored characters between digits separate two numbers, as in "3 17", unless they group thousands, as in "3 170".
_SEPARATED_DIGITS_PATTERN = rf"\d[.,]?{IGNORED_CHARACTERS_PATTERN}+[.,]?\d"
_SPACED_THOUSANDS_PATTERN = rf"^[^\d.,]*[1-9]\d?\d?({_SPACE_PATTERN}\d\d\d)+([.,]\d*)?\D*$"
_SYMBOL_CHUNK_ROWS = 2**16
# Matches a number with the given decimal mark and optional thousands separators.
_NUMBER_PATTERN_BY_DECIMAL_MARK = {
    mark: rf"(?i)^[+-]?((\d+|[1-9]\d?\d?(\{separator}\d\d\d)+)(\{mark}\d*)?|\{mark}\d+|inf|infinity)(e[+-]?\d+)?$"
    for mark, separator in _THOUSANDS_SEPARATOR_BY_DECIMAL_MARK.items()
}


def is_list_array(values: pa.Array) -> bool:
    """Return whether ``values`` has one of Arrow's list types."""
    data_type = values.type
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def to_arrow_array(values: Any) -> pa.Array:
    """Convert a sequence to an Arrow array of numbers, booleans, lists or strings.

    Strings are trimmed, empty strings and NaN become null, and values of mixed or other types become strings.
    """
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            # Only NaN differs from itself.
            values = pa.array(
                [None if value is None or value != value else str(value) for value in values], pa.string()
            )
    array = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_floating(array.type):
        return pc.if_else(pc.is_nan(array), None, array)
    if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type) or is_list_array(array):
        return array

    array = pc.utf8_trim_whitespace(to_string_array(array))
    has_empty_strings = pc.min(pc.binary_length(array)).as_py() == 0
    if has_empty_strings:
        return pc.if_else(pc.equal(array, ""), None, array)
    return array


def is_integral_float_array(values: pa.Array) -> bool:
    """Return whether ``values`` has a floating-point type but contains only integers."""
    return pa.types.is_floating(values.type) and bool(pc.all(pc.equal(pc.floor(values), values)).as_py())


def to_string_array(values: pa.Array) -> pa.Array:
    """Cast an Arrow array to strings. Floats that are all integers are written without a decimal point."""
    try:
        if is_integral_float_array(values):
            values = values.cast(pa.int64())
        return values.cast(pa.string())
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())


def normalize_strings(values: pa.Array) -> pa.Array:
    """Convert values to lower-case NFKD strings without a period after the last letter, for comparison."""
    encoded = to_string_array(values).dictionary_encode()
    normalized = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKD"))
    return pc.replace_substring_regex(normalized, r"(\pL)\.$", r"\1").take(encoded.indices)


def find_indices(values: pa.Array, value_set: Iterable[str] | pa.Array) -> np.ndarray:
    """Return the index of each value's first occurrence in ``value_set``, or -1 if it is absent or null.

    >>> find_indices(pa.array(["b", "z", None]), ["a", "b", "b"]).tolist()
    [1, -1, -1]
    """
    if not isinstance(value_set, pa.Array):
        value_set = pa.array(list(value_set), pa.string())
    return pc.index_in(values, value_set, skip_nulls=True).fill_null(-1).to_numpy()


def to_numpy_mask(values: pa.Array) -> np.ndarray:
    """Convert a boolean Arrow array to a NumPy mask in which nulls are ``False``."""
    return values.fill_null(False).to_numpy(zero_copy_only=False)


def find_symbols(values: pa.Array) -> set[str]:
    """Return the characters other than digits, ``+`` and ``-`` in a string array, or none for another type.

    It scans the array's buffer, which is over ten times as fast as a regular expression.

    >>> sorted(find_symbols(pa.array(["$5", "-1,200.5", None, "7%"])[1:]))
    ['%', ',', '.']
    """
    symbols: set[str] = set()
    if not pa.types.is_string(values.type):
        return symbols
    for start in range(0, len(values), _SYMBOL_CHUNK_ROWS):
        chunk = values[start : start + _SYMBOL_CHUNK_ROWS].drop_null()
        _, offset_buffer, data_buffer = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32)[chunk.offset :]
        text = data_buffer[int(offsets[0]) : int(offsets[len(chunk)])].to_pybytes()
        if b"." in text:
            symbols.add(".")
        symbols.update(text.translate(None, b"0123456789+-.").decode())
    return symbols


def parse_numbers(values: pa.Array, decimal_mark: str = ".") -> tuple[np.ndarray, np.ndarray]:
    """Parse values as numbers, ignoring currency signs, percent signs and thousands separators.

    Args:
        values: The values to parse. A number in parentheses is negative, and several numbers, as in ``3 17``, are
            invalid.
        decimal_mark: ``"."`` or ``","``. The other character is the thousands separator.

    Returns:
        The float64 numbers, with NaN for missing and invalid values, and a mask of the invalid values.
    """
    if decimal_mark == "." or not pa.types.is_string(values.type):
        try:
            numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return numbers, np.zeros(len(values), dtype=bool)
        except pa.ArrowException:
            pass

    raw_strings = to_string_array(values)
    strings = pc.replace_substring_regex(raw_strings, IGNORED_CHARACTERS_PATTERN, "")
    strings = pc.replace_substring(strings, "−", "-")
    strings = pc.replace_substring_regex(strings, r"^\((.*)\)$", r"-\1")
    is_number = pc.match_substring_regex(strings, _NUMBER_PATTERN_BY_DECIMAL_MARK[decimal_mark])
    is_separated = pc.match_substring_regex(raw_strings, _SEPARATED_DIGITS_PATTERN)
    if is_separated.true_count:
        is_sequence = pc.and_not(is_separated, pc.match_substring_regex(raw_strings, _SPACED_THOUSANDS_PATTERN))
        is_number = pc.and_not(is_number, is_sequence)

    literals = pc.if_else(is_number, strings, None)
    literals = pc.replace_substring(literals, _THOUSANDS_SEPARATOR_BY_DECIMAL_MARK[decimal_mark], "")
    literals = pc.replace_substring(literals, ",", ".")
    numbers = pc.utf8_ltrim(literals, "+").cast(pa.float64()).to_numpy(zero_copy_only=False)

    is_marker = find_indices(pc.utf8_lower(strings), MISSING_VALUE_MARKERS) >= 0
    return numbers, to_numpy_mask(pc.invert(is_number)) & ~is_marker


def _is_numeric(values: pa.Array, decimal_mark: str) -> bool:
    """Return whether every value is a number under ``decimal_mark``, or missing."""
    _, is_invalid = parse_numbers(values, decimal_mark)
    return not is_invalid.any()


def infer_decimal_marks(values: pa.Array) -> list[str]:
    """Return the decimal marks under which every value is a number or missing.

    The result is empty for a non-numeric column, and has both marks only if a value contains a comma.
    """
    has_commas = pa.types.is_string(values.type) and pc.any(pc.match_substring(values, ",")).as_py()
    candidate_marks = [".", ","] if has_commas else ["."]
    return [decimal_mark for decimal_mark in candidate_marks if _is_numeric(values, decimal_mark)]


def parse_finite_numbers(
    values: pa.Array, decimal_mark: str, format_location: LocationFormatter, remedy: str
) -> np.ndarray:
    """Parse values as float64 numbers, with NaN for missing values, and reject invalid or infinite ones.

    Args:
        values: The values to parse.
        decimal_mark: As for :func:`parse_numbers`.
        format_location: Formats a row index for the error message.
        remedy: The last clause of the error message.

    Raises:
        InputError: If a value is not a number or exceeds the range of float32.
    """
    numbers, is_invalid = parse_numbers(values, decimal_mark)
    is_invalid = is_invalid | (np.abs(numbers) > MAX_ABSOLUTE_VALUE)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(f"{format_location(row)}: '{values[row].as_py()}' is not a finite number; {remedy}")
    return numbers
