"""Read the further numeric and date columns of the edges. A column that cannot be read is ignored, and is no error."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from ..utils.spill import SpillBuffer, SpillContext, concatenate_chunks
from .column_names import WEIGHT_COLUMN_NAMES, find_column, find_default_columns, format_names, is_edge_id_name
from .dates import (
    DATE_PATTERN,
    DAY_AND_MONTH_PATTERN,
    DAY_FIRST_SEPARATOR,
    NUM_MONTHS,
    convert_to_epoch_days,
    guess_date_format,
)
from .decimal_marks import DecimalMarkEvidence
from .node_graph import Column, EdgeAttribute, NodeGraph
from .options import ReadOptions
from .table import Table
from .values import MAX_ABSOLUTE_VALUE, MISSING_VALUE_MARKERS, find_indices, is_list_array, parse_numbers

# The name of the weights among the attributes, if their format gives them none.
DEFAULT_WEIGHT_NAME = "weight"
MAX_EDGE_ATTRIBUTES = 256
# The kind of a column is inferred from this many leading values.
NUM_PROBE_VALUES = 1000
# A column with more invalid values than this fraction is ignored. Fewer are read as missing.
MAX_INVALID_FRACTION = 0.05

_BOOLEAN_STRINGS = ("false", "no", "true", "yes")


def _drop_missing_markers(values: pa.Array) -> pa.Array:
    """Replace strings such as ``n/a`` with nulls."""
    if not pa.types.is_string(values.type):
        return values
    return pc.if_else(pa.array(find_indices(pc.utf8_lower(values), MISSING_VALUE_MARKERS) >= 0), None, values)


class _NumberParser:
    """Parses numbers and booleans. Its notation is the decimal mark."""

    is_date = False

    def __init__(self) -> None:
        self._evidence = DecimalMarkEvidence()

    def inspect_chunk(self, column: Column) -> str:
        """Return the most likely notation of this chunk and the earlier ones."""
        self._evidence.add_chunk(column)
        return self._evidence.certain_mark or "."

    def choose_notation(self) -> str:
        """Return the notation of all chunks, or raise :class:`InputError` if it is ambiguous."""
        return self._evidence.choose_mark("write it with a decimal point and no thousands separator")

    def parse_values(self, values: pa.Array, notation: str) -> np.ndarray:
        """Return float64 numbers, with NaN for missing and invalid values."""
        numbers, is_invalid = parse_numbers(values, notation)
        if is_invalid.any() and pa.types.is_string(values.type):
            boolean_index = find_indices(pc.utf8_lower(values), _BOOLEAN_STRINGS)
            numbers = np.where(boolean_index < 0, numbers, boolean_index >= _BOOLEAN_STRINGS.index("true"))
        return np.where(np.abs(numbers) > MAX_ABSOLUTE_VALUE, np.nan, numbers)


class _DateParser:
    """Parses dates, with the methods of ``_NumberParser``. Its notation is ``"day"`` or ``"month"``, which is first."""

    is_date = True

    def __init__(self) -> None:
        self._certain_notations: set[str] = set()
        self._depends_on_notation = False
        self._has_day_first_separator = False

    def inspect_chunk(self, column: Column) -> str:
        matches = pc.extract_regex(column.values.cast(pa.string()).unique(), DAY_AND_MONTH_PATTERN).drop_null()
        first, second = (matches.field(name).cast(pa.int64()).to_numpy() for name in ("first", "second"))
        if (first > NUM_MONTHS).any():
            self._certain_notations.add("day")
        if (second > NUM_MONTHS).any():
            self._certain_notations.add("month")
        self._depends_on_notation |= bool((first != second).any())
        self._has_day_first_separator |= pc.equal(matches.field("separator"), DAY_FIRST_SEPARATOR).true_count > 0
        return min(self._certain_notations, default="day" if self._has_day_first_separator else "month")

    def choose_notation(self) -> str:
        if len(self._certain_notations) == 1:
            return min(self._certain_notations)
        if not self._certain_notations and (self._has_day_first_separator or not self._depends_on_notation):
            return "day" if self._has_day_first_separator else "month"
        raise InputError("its dates do not show whether the day or the month is first; write them as in 2023-03-25")

    def parse_values(self, values: pa.Array, notation: str) -> np.ndarray:
        encoded = values.cast(pa.string()).dictionary_encode()
        dates = encoded.dictionary
        if len(dates) == 0:
            return np.full(len(values), np.nan)
        day_first = notation == "day"
        common_format = guess_date_format(dates[0].as_py(), day_first=day_first)
        days = convert_to_epoch_days(dates, day_first=day_first, common_format=common_format)
        return np.append(days, np.nan)[encoded.indices.fill_null(-1).to_numpy()]


def _choose_parser(values: pa.Array) -> _NumberParser | _DateParser | None:
    """Return the parser for a column that starts with these present ``values``, or ``None`` if it has no numbers."""
    if is_list_array(values):
        return None
    parser = _NumberParser()
    if any(np.isnan(parser.parse_values(values, mark)).mean() < 0.5 for mark in ".,"):
        return parser
    if pa.types.is_string(values.type) and pc.match_substring_regex(values, DATE_PATTERN).true_count > len(values) / 2:
        return _DateParser()
    return None


class _ColumnReader:
    """Parses one column in chunks, each in the notation that is most likely so far."""

    def __init__(self, name: str, spill: SpillContext) -> None:
        self.name = name
        self._spill = spill
        self._buffer = SpillBuffer(spill)
        self._parser: _NumberParser | _DateParser | None = None
        self._used_notations: set[str] = set()
        self._num_present = 0
        self._num_parsed = 0

    def _get_column(self, chunk: Table) -> Column:
        column = chunk.get_column(self.name)
        return column._replace(values=_drop_missing_markers(column.values))

    def add_chunk(self, chunk: Table) -> None:
        if self._num_present and self._parser is None:
            return
        column = self._get_column(chunk)
        num_present = len(column.values) - column.values.null_count
        if num_present and not self._num_present:
            self._parser = _choose_parser(column.values.drop_null()[:NUM_PROBE_VALUES])
        self._num_present += num_present
        if self._parser is None or num_present == 0:
            self._buffer.append(np.full(len(chunk), np.nan))
            return
        notation = self._parser.inspect_chunk(column)
        self._used_notations.add(notation)
        self._buffer.append(self._count_parsed(self._parser.parse_values(column.values, notation)))

    def _count_parsed(self, numbers: np.ndarray) -> np.ndarray:
        self._num_parsed += int(np.count_nonzero(~np.isnan(numbers)))
        return numbers

    def finalize(self, chunks: Iterable[Table], add_note: Callable[[str], None]) -> EdgeAttribute | None:
        """Return the attribute, if the column is one. ``chunks`` is read if an early chunk had the wrong notation."""
        parser = self._parser
        if parser is None:
            return None
        try:
            notation = parser.choose_notation()
        except InputError as error:
            add_note(f"The edge column '{self.name}' is ignored: {error}.")
            return None
        values = self._buffer.finalize()
        if self._used_notations != {notation}:
            self._num_parsed = 0
            parsed_chunks = (parser.parse_values(self._get_column(chunk).values, notation) for chunk in chunks)
            values = concatenate_chunks(map(self._count_parsed, parsed_chunks), self._spill)

        num_invalid = self._num_present - self._num_parsed
        is_ignored = num_invalid > MAX_INVALID_FRACTION * self._num_present
        if num_invalid:
            consequence = "so it is ignored" if is_ignored else "which are read as missing"
            kind = "dates" if parser.is_date else "numbers"
            add_note(f"The edge column '{self.name}' has {num_invalid:,} values that are not {kind}, {consequence}.")
        return None if is_ignored else EdgeAttribute(self.name, values, parser.is_date)


class EdgeAttributeColumns(NamedTuple):
    """The attributes that were read, the names of the other columns, and messages for the user."""

    attributes: tuple[EdgeAttribute, ...]
    ignored_names: tuple[str, ...]
    notes: list[str]


class EdgeAttributeReader:
    """Reads attributes from the chunks of an edge table.

    Args:
        names: The columns that have no other role.
        options: The attributes and the weights that the user has chosen.
        spill: Where large results are stored.
    """

    def __init__(self, names: Sequence[str], options: ReadOptions, spill: SpillContext) -> None:
        self._names = names
        if options.edge_attributes is not None:
            requested_names = {find_column(name, names) for name in options.edge_attributes}
            read_names = [name for name in names if name in requested_names]
        else:
            disabled_names = []
            if (options.weight or "").lower() == "none":
                disabled_names = [*find_default_columns(names, WEIGHT_COLUMN_NAMES)[:1], "3"]
            read_names = [name for name in names if name not in disabled_names and not is_edge_id_name(name)]
        self._readers = [_ColumnReader(name, spill) for name in read_names[:MAX_EDGE_ATTRIBUTES]]

    def add_chunk(self, chunk: Table) -> None:
        """Parse the next chunk."""
        for reader in self._readers:
            reader.add_chunk(chunk)

    def finalize(self, chunks: Iterable[Table]) -> EdgeAttributeColumns:
        """Return the result. ``chunks`` must yield all chunks again each time that it is iterated."""
        notes: list[str] = []
        attributes = tuple(filter(None, (reader.finalize(chunks, notes.append) for reader in self._readers)))
        read_names = {attribute.name for attribute in attributes}
        return EdgeAttributeColumns(attributes, tuple(name for name in self._names if name not in read_names), notes)


def add_attribute_array(graph: NodeGraph, name: str, values: Any) -> NodeGraph:
    """Add the columns of an array with one row per edge, such as PyG's ``edge_attr``, as ``name_0``, ``name_1``, …."""
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    if not is_numeric or values.ndim not in (1, 2) or len(values) != graph.edge_index.shape[1]:
        return graph.add_notes(f"{name} is ignored, because it does not have one row of numbers for each edge.")
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(float)
    if np.isinf(values).any():
        values = np.where(np.isinf(values), np.nan, values)
    attributes = [EdgeAttribute(name, values)]
    if values.ndim == 2:
        attributes = [EdgeAttribute(f"{name}_{index}", column) for index, column in enumerate(values.T)]
    if len(attributes) > MAX_EDGE_ATTRIBUTES:
        graph = graph.add_notes(f"Only the first {MAX_EDGE_ATTRIBUTES} columns of {name} are read.")
    return replace(graph, edge_attributes=(*graph.edge_attributes, *attributes[:MAX_EDGE_ATTRIBUTES]))


def get_weight_attribute(graph: NodeGraph) -> EdgeAttribute | None:
    """Return the edge weights as an attribute, if there are any."""
    if graph.edge_weight is None:
        return None
    return EdgeAttribute(graph.weight_name or DEFAULT_WEIGHT_NAME, graph.edge_weight)


def select_requested_attributes(graph: NodeGraph, requested_names: Sequence[str]) -> NodeGraph:
    """Keep only the attributes that the user has named, which may include the weights. ``none`` names no attribute."""
    available_attributes = filter(None, [get_weight_attribute(graph), *graph.edge_attributes])
    attribute_by_name = {attribute.name: attribute for attribute in available_attributes}
    selected_names: dict[str, None] = {}
    for requested_name in requested_names:
        name = find_column(requested_name, attribute_by_name)
        if name is not None:
            selected_names[name] = None
        elif requested_name.lower() != "none":
            names = list(dict.fromkeys(["none", *attribute_by_name, *graph.ignored_edge_columns]))
            problem = f"is not a column of the edges; choose from {format_names(names)}"
            if find_column(requested_name, graph.ignored_edge_columns):
                problem = "was not read as numbers or dates; correct the column, or omit the option"
            raise InputError(f"{format_argument('edge_attributes', requested_name)} {problem}")
    attributes = tuple(attribute_by_name[name] for name in selected_names)
    return replace(graph, edge_attributes=attributes, are_edge_attributes_requested=True)
