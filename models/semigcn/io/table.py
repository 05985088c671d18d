"""A table of Arrow columns that tracks the file position of each row, and may be read in chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .arrow_spill import collect_batches, spill_array
from .column_names import find_column, find_default_columns, format_names
from .node_graph import Column
from .values import to_arrow_array, to_numpy_mask


def format_row_number(row: int, offset: int = 0) -> str:
    """Format the 1-based position of a row, in a chunk that starts at row ``offset``, for a message."""
    return f"row {offset + row + 1}"


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length: an entire file, or its first chunk with an iterator over the remaining chunks.

    Args:
        source_name: The path or a description of the input, for messages.
        arrays: The values of each column.
        column_names: The name of each column, or ``None`` while the first row may still be a header.
        format_position: Formats a row's position in the file, such as ``"line 7"``.
        commented_header: The column names in a comment directly above the data, if there are any.
        notes: Messages for the user on how the file was interpreted.
        iter_remaining_chunks: Yields the chunks after this one, with all of the file's columns. It is ``None`` if this
            table has all rows.
        selected_indices: The index of each of ``arrays`` among the file's columns, or ``None`` if none was dropped.
    """

    source_name: str
    arrays: list[pa.Array]
    column_names: list[str] | None = None
    format_position: Callable[[int], str] = format_row_number
    commented_header: list[str] | None = None
    notes: tuple[str, ...] = ()
    iter_remaining_chunks: Callable[[], Iterator["Table"]] | None = None
    selected_indices: list[int] | None = None

    @classmethod
    def from_records(cls, source_name: str, records: list[dict[str, Any]]) -> Self:
        """Create a table with a row for each dict, and a column for each key that occurs in any of them."""
        keys = list(dict.fromkeys(chain.from_iterable(records)))
        arrays = [to_arrow_array([record.get(key) for record in records]) for key in keys]
        return cls(source_name, arrays, [str(key) for key in keys])

    def __len__(self) -> int:
        return len(self.arrays[0]) if self.arrays else 0

    @property
    def num_columns(self) -> int:
        return len(self.arrays)

    @property
    def _file_column_indices(self) -> Sequence[int]:
        return self.selected_indices or range(self.num_columns)

    def format_location(self, row: int) -> str:
        """Format the file and position of a row for a message, as in ``"edges.csv line 7"``."""
        return f"{self.source_name} {self.format_position(row)}"

    def get_row(self, row: int) -> list[str]:
        """Return the values of a row as strings, which are empty for missing values."""
        values = (array[row].as_py() for array in self.arrays)
        return ["" if value is None else str(value) for value in values]

    def _make_column(self, name: str, values: pa.Array) -> Column:
        return Column(values, lambda row: f"{self.format_location(row)}, column '{name}'")

    def get_column(self, name: str) -> Column:
        """Return the column with exactly this name."""
        index = (self.column_names or []).index(name)
        return self._make_column(name, self.arrays[index])

    def get_columns(self) -> dict[str, Column]:
        """Return all columns by name."""
        named_arrays = zip(self.column_names or [], self.arrays, strict=True)
        return {name: self._make_column(name, values) for name, values in named_arrays}

    def resolve_column_name(self, parameter: str, requested_column: str) -> str:
        """Return the exact name of the column that a user specified by name or by 1-based number.

        Raises:
            InputError: If there is no such column. The message names the Python parameter ``parameter``.
        """
        column_names = self.column_names or []
        name = find_column(requested_column, column_names)
        if not name and requested_column.isdecimal() and 0 < int(requested_column) <= len(column_names):
            name = column_names[int(requested_column) - 1]
        if not name:
            raise InputError(
                f"{self.source_name} has no column '{requested_column}'; "
                f"set {format_argument(parameter)} to one of {format_names(column_names)}"
            )
        return name

    def find_default_column(self, default_names: Sequence[str]) -> str | None:
        """Return the name of the column that matches the earliest of ``default_names``, if any does."""
        matches = find_default_columns(self.column_names or [], default_names)
        return matches[0] if matches else None

    def choose_column(self, parameter: str, requested_column: str | None, default_names: Sequence[str]) -> str | None:
        """Return the name of the column that the user requested, or else of one with a default name.

        Args:
            parameter: The Python parameter that specifies the column, for the error message.
            requested_column: Its value: a column name, a 1-based number, ``"none"`` for no column, or ``None``.
            default_names: The normalized names to look for if ``requested_column`` is ``None``.
        """
        if requested_column is None:
            return self.find_default_column(default_names)
        if requested_column.lower() == "none":
            return None
        return self.resolve_column_name(parameter, requested_column)

    def take_rows(self, rows: np.ndarray, spill: SpillContext) -> Self:
        """Select rows by index, preserving their file positions."""
        indices = pa.array(rows)
        format_position = self.format_position  # the closure must not keep self.arrays alive
        return replace(
            self,
            arrays=[spill_array(array.take(indices), spill) for array in self.arrays],
            format_position=lambda row: format_position(int(rows[row])),
        )

    def skip_rows(self, num_rows: int) -> Self:
        """Drop the first ``num_rows`` rows, preserving the file positions of the rest."""
        format_position = self.format_position
        return replace(
            self,
            arrays=[array[num_rows:] for array in self.arrays],
            format_position=lambda row: format_position(row + num_rows),
        )

    def select_columns(self, indices: Sequence[int]) -> Self:
        """Select columns by index, in this and all remaining chunks. ``column_names`` is not updated."""
        file_column_indices = self._file_column_indices
        return replace(
            self,
            arrays=[self.arrays[index] for index in indices],
            selected_indices=[file_column_indices[index] for index in indices],
        )

    def drop_leading_empty_columns(self) -> Self:
        """Drop the empty columns at the left of a table whose columns have no names yet."""
        table = self
        while table.num_columns > 1 and table.column_names is None and table.arrays[0].null_count == len(table):
            table = replace(table.select_columns(range(1, table.num_columns)), commented_header=None)
        return table

    def drop_empty_rows(self, spill: SpillContext) -> Self:
        """Drop the rows in which every value is missing."""
        if not self.arrays or not all(array.null_count for array in self.arrays):
            return self
        rows = np.flatnonzero(np.any([to_numpy_mask(array.is_valid()) for array in self.arrays], axis=0))
        return self.take_rows(rows, spill)

    def iter_chunks(self) -> Iterator["Table"]:
        """Yield every chunk of the file, starting with this one, with this table's column selection and names.

        Raises:
            InputError: If a column that was dropped as empty has a value in a later chunk.
        """
        yield replace(self, iter_remaining_chunks=None)
        if self.iter_remaining_chunks is None:
            return
        file_column_indices = self._file_column_indices
        for chunk in self.iter_remaining_chunks():
            dropped_indices = set(range(chunk.num_columns)) - set(file_column_indices)
            for index in dropped_indices:
                _check_column_is_empty(chunk, index)
            yield replace(chunk.select_columns(file_column_indices), column_names=self.column_names)

    def concatenate_chunks(self, spill: SpillContext) -> Self:
        """Read the remaining chunks, and return a table with all rows of the file."""
        if self.iter_remaining_chunks is None:
            return self

        def format_position(row: int) -> str:
            """Find the position of a row by reading the file again."""
            for chunk in self.iter_chunks():
                if row < len(chunk):
                    return chunk.format_position(row)
                row -= len(chunk)
            return "(which has changed since it was read)"

        field_names = [str(index) for index in self._file_column_indices]
        batches = (pa.record_batch(chunk.arrays, field_names) for chunk in self.iter_chunks())
        chunked_table = collect_batches(batches, spill)
        try:
            arrays = [spill_array(pa.concat_arrays(column.chunks), spill) for column in chunked_table.columns]
        except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
            raise InputError(
                f"{self.source_name} has a column larger than 2 GiB; pass such features as a matrix"
            ) from error
        return replace(self, arrays=arrays, format_position=format_position, iter_remaining_chunks=None)


def _check_column_is_empty(chunk: Table, column_index: int) -> None:
    """Reject a value in a column that was dropped because it is empty in the file's first chunk."""
    values = chunk.arrays[column_index]
    if values.null_count < len(values):
        row = int(to_numpy_mask(values.is_valid()).argmax())
        raise InputError(
            f"{chunk.format_location(row)} has a value in a column that is empty in the first rows; "
            "name the column in a header"
        )
