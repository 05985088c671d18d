"""Infer whether a column of numbers, which may be read in chunks, has a decimal point or a decimal comma."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .node_graph import Column
from .values import find_symbols, parse_numbers, to_numpy_mask

DECIMAL_MARKS = (".", ",")
# Matches a number such as "1.397" or "$1,397", whose separator is valid as a decimal mark and between thousands.
AMBIGUOUS_NUMBER_PATTERN = r"^[^\d.,]*[1-9]\d?\d?[.,]\d\d\d[^\d.,]*$"
# The leading rows, which usually settle the decimal mark, are inspected before the others.
NUM_PROBE_ROWS = 100
# The points in "1.397" are suspect if there are this many such numbers, and this many larger ones such as "987".
MIN_SUSPECT_NUMBERS = 3
MAX_SAMPLED_NUMBERS = 100

# Matches a plain number whose point cannot separate thousands.
_DECIMAL_POINT_NUMBER = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")
_NAME_BY_MARK = {".": "point", ",": "comma"}


class DecimalMarkEvidence:
    """Accumulates what the chunks of one column show about its decimal mark.

    Attributes:
        certain_mark: The only mark under which some value is a number, as the comma in ``0,37``; or ``None``.
        has_ambiguous_values: Whether a value that was added while ``certain_mark`` was unknown depends on the mark.
    """

    def __init__(self, column: Column | None = None) -> None:
        self.certain_mark: str | None = None
        self.has_ambiguous_values = False
        self._ambiguous_example_by_mark: dict[str, str] = {}
        # Absolute values under a decimal point, of the ambiguous numbers and of the integers without a separator.
        self._ambiguous_numbers: set[float] = set()
        self._plain_numbers: set[float] = set()
        if column is not None:
            self.add_chunk(column)

    def add_chunk(self, column: Column) -> None:
        """Inspect the next chunk. Once the mark is certain, this does nothing: parsing rejects other notations."""
        if self.certain_mark is not None or not pa.types.is_string(column.values.type):
            return
        symbols = find_symbols(column.values)
        if symbols.isdisjoint(DECIMAL_MARKS):
            _add_absolute_values(self._plain_numbers, column.values[:MAX_SAMPLED_NUMBERS])
            return
        probe = column.values[:NUM_PROBE_ROWS]
        # Arrow compiles a regular expression on each call, which would dominate the time for a wide table.
        if "," not in symbols and any(_DECIMAL_POINT_NUMBER.fullmatch(value.as_py() or "") for value in probe):
            self.certain_mark = "."
            return
        self.certain_mark = _find_certain_mark(probe) or _find_certain_mark(column.values)
        if self.certain_mark is None:
            self._add_ambiguous_values(column)

    def _add_ambiguous_values(self, column: Column) -> None:
        values = column.values
        is_ambiguous = pc.match_substring_regex(values, AMBIGUOUS_NUMBER_PATTERN)
        for mark in DECIMAL_MARKS:
            has_mark = to_numpy_mask(pc.and_(is_ambiguous, pc.match_substring(values, mark)))
            if has_mark.any() and mark not in self._ambiguous_example_by_mark:
                row = int(has_mark.argmax())
                example = f"{column.format_location(row)}: the {_NAME_BY_MARK[mark]} in '{values[row]}'"
                self._ambiguous_example_by_mark[mark] = example
                self.has_ambiguous_values = True
        _add_absolute_values(self._ambiguous_numbers, values.filter(is_ambiguous))
        _add_absolute_values(self._plain_numbers, values.filter(pc.invert(is_ambiguous)))

    def choose_mark(self, remedy: str, table_marks: frozenset[str] = frozenset()) -> str:
        """Return the decimal mark of all chunks so far.

        Args:
            remedy: The last clause of the error message.
            table_marks: The ``certain_mark`` of the table's other columns.

        Raises:
            InputError: If the values depend on the mark, and neither they nor ``table_marks`` determine it.
        """
        if self.certain_mark is not None:
            return self.certain_mark
        if not self.has_ambiguous_values:
            return "."
        if table_marks == {","}:
            return ","
        example = self._ambiguous_example_by_mark.get(",")
        if example is None and self._are_points_suspect(has_decimal_commas="," in table_marks):
            example = self._ambiguous_example_by_mark["."]
        if example is not None:
            raise InputError(f"{example} could be a decimal mark or a thousands separator; {remedy}")
        return "."

    def _are_points_suspect(self, *, has_decimal_commas: bool) -> bool:
        """Return whether numbers with three decimals stand beside larger integers, as ``1.397`` beside ``987``."""
        min_count = 1 if has_decimal_commas else MIN_SUSPECT_NUMBERS
        if min(len(self._ambiguous_numbers), len(self._plain_numbers)) < min_count:
            return False
        plain_numbers = list(self._plain_numbers)
        return bool(max(plain_numbers) < 1000 and np.median(plain_numbers) > np.median(list(self._ambiguous_numbers)))


def _find_certain_mark(values: pa.Array) -> str | None:
    """Return the mark under which more of ``values`` are numbers, or ``None`` if the same ones are under both."""
    _, is_invalid_with_point = parse_numbers(values, ".")
    _, is_invalid_with_comma = parse_numbers(values, ",")
    if np.array_equal(is_invalid_with_point, is_invalid_with_comma):
        return None
    return "," if is_invalid_with_comma.sum() < is_invalid_with_point.sum() else "."


def _add_absolute_values(sample: set[float], values: pa.Array) -> None:
    """Add the nonzero absolute values of the leading numbers in ``values`` to ``sample``, unless that is full."""
    if len(sample) < MAX_SAMPLED_NUMBERS:
        numbers = np.abs(parse_numbers(values.drop_null()[:MAX_SAMPLED_NUMBERS])[0])
        sample.update(numbers[numbers > 0].tolist())
