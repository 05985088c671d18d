"""Statistics of a sample of a table's columns, which show whether two columns contain the same kind of ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .column_names import normalize_column_name
from .node_ids import are_integer_strings, normalize_ids
from .table import Table
from .values import find_indices, is_list_array, to_string_array

NUM_SAMPLE_ROWS = 20_000
# A column with fewer distinct values than this fraction of another's contains categories, not nodes of the same kind.
MIN_CARDINALITY_RATIO = 0.2
# Integer columns overlap by chance, so they must share this fraction of their values, or have nearly the same maximum.
MIN_INTEGER_OVERLAP = 0.3
MIN_MAXIMUM_RATIO = 0.9


@dataclass(frozen=True, eq=False)
class ColumnSample:
    """The values of one column in the sampled rows. Statistics are computed on first use.

    Args:
        name: The name of the column.
        rows: The index of each sampled row in the table.
        raw_values: The value in each of these rows.
    """

    name: str
    rows: np.ndarray
    raw_values: pa.Array

    @cached_property
    def values(self) -> pa.Array:
        """The distinct values, normalized as node ids."""
        values = self.raw_values.flatten() if is_list_array(self.raw_values) else self.raw_values
        return normalize_ids(to_string_array(values).drop_null().unique()).unique()

    @cached_property
    def is_integer(self) -> bool:
        return len(self.values) > 0 and are_integer_strings(self.values)

    @property
    def is_unique(self) -> bool:
        return len(self.values) == len(self.raw_values)

    @property
    def is_row_number(self) -> bool:
        """Whether the values are integers that increase by one with each row."""
        return self.is_integer and self.is_unique and np.ptp(self.values.cast(pa.int64()).to_numpy() - self.rows) == 0

    def has_name(self, names: Sequence[str]) -> bool:
        return normalize_column_name(self.name) in names

    def matches(self, pattern: str) -> bool:
        """Return whether most values match a regular expression."""
        return pc.match_substring_regex(self.values, pattern).true_count > len(self.values) / 2

    def compute_overlap(self, other: "ColumnSample") -> float:
        """Return the number of values in both columns, as a fraction of the distinct values of the larger one."""
        num_shared = np.count_nonzero(find_indices(self.values, other.values) >= 0)
        return num_shared / max(len(self.values), len(other.values), 1)

    def compute_maximum_ratio(self, other: "ColumnSample") -> float:
        """Divide the smaller maximum of two integer columns by the larger. For any other columns, return 1."""
        if not (self.is_integer and other.is_integer):
            return 1
        return compute_ratio(*(pc.max(column.values.cast(pa.int64())).as_py() for column in (self, other)))

    def has_same_range(self, other: "ColumnSample") -> bool:
        return self.compute_maximum_ratio(other) >= MIN_MAXIMUM_RATIO

    def compute_similarity(self, other: "ColumnSample") -> float:
        """Rate from 0 to 1 how well two columns agree in both their values and their ranges."""
        return self.compute_overlap(other) * self.compute_maximum_ratio(other)

    def count_distinct_pairs(self, other: "ColumnSample") -> int:
        """Count the distinct combinations of this column's value and the other's in the same row."""
        pairs = pc.binary_join_element_wise(to_string_array(self.raw_values), to_string_array(other.raw_values), "\n")
        return len(pairs.unique())

    def count_collisions(self, other: "ColumnSample") -> int:
        """Count the rows that would be self-loops or duplicate edges if the two columns were the endpoints."""
        num_self_loops = pc.equal(to_string_array(self.raw_values), to_string_array(other.raw_values)).true_count
        return num_self_loops + len(self.rows) - self.count_distinct_pairs(other)

    def resembles(self, other: "ColumnSample") -> bool:
        """Return whether the two columns appear to draw their values from one set of nodes."""
        overlap = self.compute_overlap(other)
        if overlap == 0 or compute_ratio(len(self.values), len(other.values)) < MIN_CARDINALITY_RATIO:
            return False
        return overlap >= MIN_INTEGER_OVERLAP or self.has_same_range(other)


def compute_ratio(first: int, second: int) -> float:
    """Divide the smaller of two counts by the larger."""
    return min(first, second) / max(first, second, 1)


def sample_columns(table: Table, names: Sequence[str]) -> list[ColumnSample]:
    """Sample the same rows of the named columns. The rows are random, because edge lists are often sorted."""
    rows = np.arange(len(table))
    if len(table) > NUM_SAMPLE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(len(table), NUM_SAMPLE_ROWS, replace=False))
    return [ColumnSample(name, rows, table.get_column(name).values.take(rows)) for name in names]
