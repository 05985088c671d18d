"""Determine whether dates such as ``05/07/2023`` have the day or the month first."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..io.dates import DAY_AND_MONTH_PATTERN, NUM_MONTHS
from ..io.node_graph import Column
from ..io.values import find_indices, to_string_array
from .column_types import ColumnType


class NumericDates(NamedTuple):
    """The distinct values of a column that start with a day and a month as numbers, in either order.

    Args:
        column: The column.
        strings: The values.
        first: The first number of each.
        second: The second number of each.
        separators: The character between the two.
    """

    column: Column
    strings: pa.Array
    first: np.ndarray
    second: np.ndarray
    separators: np.ndarray

    @classmethod
    def from_column(cls, column: Column) -> Self:
        strings = to_string_array(column.values.unique())
        matches = pc.extract_regex(strings, DAY_AND_MONTH_PATTERN)
        strings = strings.filter(matches.is_valid())
        matches = matches.drop_null()
        return cls(
            column,
            strings,
            first=matches.field("first").cast(pa.int64()).to_numpy(),
            second=matches.field("second").cast(pa.int64()).to_numpy(),
            separators=matches.field("separator").to_numpy(zero_copy_only=False),
        )

    def format_example(self, mask: np.ndarray) -> str:
        """Format the location and the value of the first date that ``mask`` selects, for a message."""
        string = self.strings[int(mask.argmax())].as_py()
        row = int(find_indices(to_string_array(self.column.values), [string]).argmax())
        return f"{self.column.format_location(row)}: '{string}'"

    def find_certain_types(self, mask: np.ndarray | bool = True) -> set[ColumnType]:
        """Return each order that one of the dates under ``mask`` must have, because its day exceeds 12."""
        certain_types = set()
        if (mask & (self.first > NUM_MONTHS)).any():
            certain_types.add(ColumnType.DATE_DAY_FIRST)
        if (mask & (self.second > NUM_MONTHS)).any():
            certain_types.add(ColumnType.DATE)
        return certain_types

    def infer_type(self, default_type_by_separator: dict[str, ColumnType], remedy: str) -> ColumnType | None:
        """Infer the order of the dates with each separator, which must be the same for all.

        Args:
            default_type_by_separator: The order of the dates with a separator if none of them shows it.
            remedy: The last clause of the error message.

        Returns:
            The column type, or ``None`` if no value depends on the order.

        Raises:
            InputError: If the order is ambiguous, or the column has both.
        """
        depends_on_order = self.first != self.second
        mask_by_type: dict[ColumnType, np.ndarray] = {}
        for separator in sorted(set(self.separators[depends_on_order])):
            mask = depends_on_order & (self.separators == separator)
            certain_types = self.find_certain_types(mask)
            for column_type in certain_types:
                days = self.first if column_type == ColumnType.DATE_DAY_FIRST else self.second
                mask_by_type[column_type] = mask & (days > NUM_MONTHS)
            if certain_types:
                continue
            if separator not in default_type_by_separator:
                raise InputError(f"{self.format_example(mask)} could have the month or the day first; {remedy}")
            mask_by_type.setdefault(default_type_by_separator[separator], mask)

        if len(mask_by_type) > 1:
            month_first_date = self.strings[int(mask_by_type[ColumnType.DATE].argmax())]
            raise InputError(
                f"{self.format_example(mask_by_type[ColumnType.DATE_DAY_FIRST])} has the day first, but "
                f"'{month_first_date}' in the same column has the month first; {remedy}"
            )
        return next(iter(mask_by_type), None)
