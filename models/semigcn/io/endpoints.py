"""Choose the two endpoint columns of an edge table, from their names and from a sample of their values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import pyarrow as pa

from ..errors import InputError, format_argument
from .column_names import (
    EDGE_ATTRIBUTE_COLUMN_NAMES,
    EDGE_ID_COLUMN_NAMES,
    LABEL_COLUMN_NAMES,
    ORDER_ID_COLUMN_NAMES,
    ROW_ID_COLUMN_NAMES,
    SOURCE_COLUMN_NAMES,
    TARGET_COLUMN_NAMES,
    UNNAMED_INDEX_COLUMN,
    are_endpoint_names,
    find_default_columns,
    format_names,
)
from .column_samples import MIN_CARDINALITY_RATIO, ColumnSample, compute_ratio, sample_columns
from .node_ids import count_known_ids, normalize_ids, select_sampled_ids
from .table import Table

# The number of leading columns whose values are inspected, in addition to those with a default name.
MAX_CANDIDATE_COLUMNS = 20
# With fewer rows than this, distinct values are no evidence that a column numbers the rows.
MIN_EDGE_ID_ROWS = 10
# A column with fewer distinct values than this may contain kinds of events, such as "view", rather than items.
MIN_NUM_ITEMS = 10
# Another pair of columns challenges the default pair if its score is at least this, and this many times as high.
MIN_ALTERNATIVE_SCORE = 0.5
MIN_SCORE_RATIO = 3
# One overlap or similarity of two columns is clearly higher than another if it is this many times as high.
MIN_OVERLAP_RATIO = 1.5
# The same for the agreement of two columns with the node table.
MIN_AGREEMENT_RATIO = 1.25
# A set of ids contains nearly all of another if it has this fraction of them.
MIN_COVERAGE = 0.9
# A pair without self-loops and duplicate edges challenges a default pair that has this many.
MIN_COLLISIONS = 5
# How a column's values combine with another's is evidence only if each occurs in this many rows on average.
MIN_ROWS_PER_VALUE = 2
# A column numbers the edges if its fraction of known node ids is less than this multiple of the other columns'.
MIN_KNOWN_FRACTION_RATIO = 0.75

_DATE_PATTERN = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ]\d.*)?$"
_FRACTION_PATTERN = r"^-?\d*[.,]\d+(e[-+]?\d+)?$"


class EndpointRole(NamedTuple):
    """One end of an edge: the Python parameter that specifies its column, and the column's default names."""

    parameter: str
    default_names: Sequence[str]


SOURCE_ROLE = EndpointRole("source", SOURCE_COLUMN_NAMES)
TARGET_ROLE = EndpointRole("target", TARGET_COLUMN_NAMES)

_ColumnPair = tuple[ColumnSample, ColumnSample]


@dataclass(frozen=True, eq=False)
class _EndpointSearch:
    """The evidence on which columns are the endpoints.

    Args:
        source_name: The path or a description of the table, for messages.
        columns: The candidates, in the table's order.
        roles: The role of the source and of the target.
        requested_names: For each role, the column that the user specified, or ``None``.
        node_ids: Strings that are probably node ids, or ``None``.
    """

    source_name: str
    columns: list[ColumnSample]
    roles: Sequence[EndpointRole]
    requested_names: Sequence[str | None]
    node_ids: pa.Array | None

    @cached_property
    def _known_ids(self) -> pa.Array:
        """The normalized ``node_ids`` that occur in the sample."""
        if self.node_ids is None:
            return pa.array([], pa.string())
        return select_sampled_ids((column.values for column in self.columns), normalize_ids(self.node_ids))

    @cached_property
    def _num_known_ids(self) -> dict[str, int]:
        """For each column, the number of its distinct values that are among ``node_ids``."""
        return count_known_ids({column.name: column.values for column in self.columns}, self._known_ids)

    def _count_known_ids(self, column: ColumnSample) -> int:
        return self._num_known_ids[column.name]

    def _get_known_fraction(self, column: ColumnSample) -> float:
        return self._count_known_ids(column) / max(len(column.values), 1)

    def _covers_node_table(self, column: ColumnSample) -> bool:
        """Return whether a column contains nearly all of ``node_ids``, as the children in a tree do."""
        return self.node_ids is not None and self._count_known_ids(column) >= MIN_COVERAGE * len(self.node_ids)

    def _compute_agreement(self, pair: _ColumnPair) -> float:
        """Return the Jaccard index of ``node_ids`` and the values of two columns together."""
        values = pa.concat_arrays([column.values for column in pair]).unique()
        num_shared = len(select_sampled_ids([values], self._known_ids).unique())
        return num_shared / max(len(values) + len(self.node_ids or ()) - num_shared, 1)

    def make_ambiguity_error(self, problem: str) -> InputError:
        flags = " and ".join(format_argument(role.parameter) for role in self.roles)
        return InputError(f"{self.source_name}: {problem}; specify the columns with {flags}")

    def get_default_pair(self, columns: Sequence[ColumnSample]) -> _ColumnPair:
        """Choose each endpoint by the user's option, else by its default name, else by position."""
        column_by_name = {column.name: column for column in columns}
        names = _choose_by_name(list(column_by_name), self.roles, self.requested_names)
        remaining_names = iter(name for name in column_by_name if name not in names)
        source, target = (column_by_name[name or next(remaining_names)] for name in names)
        return source, target

    def _is_measurement(self, column: ColumnSample) -> bool:
        """Return whether a column contains dates or fractions. Ids such as 0704.0001 recur in another column."""
        if column.matches(_FRACTION_PATTERN):
            others = (other for other in self.columns if other is not column)
            return not any(column.compute_overlap(other) for other in others) and not self._count_known_ids(column)
        return column.matches(_DATE_PATTERN) and not self._count_known_ids(column)

    def exclude_attributes(self) -> list[ColumnSample]:
        """Return the columns without those that evidently describe the edge, provided that two remain."""
        predicates: list[Callable[[ColumnSample], bool]] = [
            lambda column: column.has_name(EDGE_ATTRIBUTE_COLUMN_NAMES),
            lambda column: column.has_name(EDGE_ID_COLUMN_NAMES),
            self._is_measurement,
        ]
        columns = self.columns
        for is_attribute in predicates:
            if len(columns) > 2:
                kept = [column for column in columns if column.name in self.requested_names or not is_attribute(column)]
                columns = kept if len(kept) >= 2 else columns
        return columns

    def _have_endpoint_names(self, pair: _ColumnPair) -> bool:
        return are_endpoint_names(pair[0].name, pair[1].name, [column.name for column in self.columns])

    def _is_edge_id(self, column: ColumnSample, partner: ColumnSample, alternative: _ColumnPair) -> bool:
        """Return whether a column of distinct values numbers the edges, rather than listing each node once.

        Args:
            column: An endpoint by default.
            partner: The other endpoint by default.
            alternative: The endpoints if ``column`` is an edge id.

        Raises:
            InputError: If both are plausible.
        """
        first, second = alternative
        has_id_name = column.has_name(ROW_ID_COLUMN_NAMES)
        if not has_id_name and len(column.values) < MIN_EDGE_ID_ROWS:
            return False
        known_fraction = self._get_known_fraction(column)
        lists_all_nodes = self.node_ids is not None and known_fraction == 1 and len(column.values) == len(self.node_ids)
        if self._have_endpoint_names(alternative) and not lists_all_nodes:
            return True

        default_overlap = column.compute_overlap(partner)
        alternative_overlap = first.compute_overlap(second)
        if has_id_name and default_overlap == 0 and known_fraction == 0:
            return True
        has_similar_cardinality = compute_ratio(len(first.values), len(second.values)) >= MIN_CARDINALITY_RATIO
        alternative_known_fraction = min(map(self._get_known_fraction, alternative))
        may_number_edges = (
            column.is_row_number
            and alternative_known_fraction >= MIN_COVERAGE
            and len(second.values) >= MIN_CARDINALITY_RATIO * len(first.values)
            and not self._covers_node_table(column)
        )
        is_plausible = first.resembles(second) or (has_id_name and alternative_overlap and has_similar_cardinality)
        if not (is_plausible or may_number_edges):
            return False
        if known_fraction < MIN_KNOWN_FRACTION_RATIO * alternative_known_fraction:
            return True
        # In a path or a tree, small integer weights overlap the node ids too, but have another range.
        may_be_weighted_tree = not has_id_name and not first.has_same_range(second)
        if may_be_weighted_tree and self._covers_node_table(column):
            return False
        if default_overlap > MIN_OVERLAP_RATIO * alternative_overlap and not may_number_edges:
            return False
        if alternative_overlap > MIN_OVERLAP_RATIO * default_overlap and not (lists_all_nodes or may_be_weighted_tree):
            return True
        raise self.make_ambiguity_error(
            f"the column '{column.name}' could contain node ids, or ids of edges between "
            f"'{first.name}' and '{second.name}'"
        )

    def exclude_edge_ids(self, columns: list[ColumnSample]) -> list[ColumnSample]:
        """Return ``columns`` without the edge ids that would be endpoints by their position."""
        if len(columns) == 2:
            return columns
        pair = self.get_default_pair(columns)
        if self._have_endpoint_names(pair):
            return columns
        for column, partner in (pair, pair[::-1]):
            others = [other for other in columns if other is not column]
            is_candidate = column.is_unique and column.name not in self.requested_names
            if is_candidate and self._is_edge_id(column, partner, self.get_default_pair(others)):
                return self.exclude_edge_ids(others)
        return columns

    def _compute_score(self, pair: _ColumnPair) -> float:
        """Rate from 0 to 1 how evenly two columns cover the node table or, without one, a common set of values."""
        first, second = pair
        if any(self._num_known_ids.values()):
            return compute_ratio(self._count_known_ids(first), self._count_known_ids(second))
        return compute_ratio(len(first.values), len(second.values)) if first.compute_overlap(second) else 0

    def _is_more_similar(self, pair: _ColumnPair, default: _ColumnPair) -> bool:
        """Return whether ``pair`` agrees in values and range, whereas ``default`` may be node ids beside a count."""
        first, second = pair
        if first.is_unique or second.is_unique or not first.has_same_range(second):
            return False
        min_similarity = max(MIN_ALTERNATIVE_SCORE, MIN_OVERLAP_RATIO * default[0].compute_similarity(default[1]))
        return first.compute_similarity(second) >= min_similarity

    def _fits_node_table_better(self, pair: _ColumnPair, default: _ColumnPair) -> bool:
        """Return whether the values of ``pair`` are the node table's ids, and those of ``default`` clearly are not."""
        if min(map(self._get_known_fraction, pair)) < MIN_COVERAGE or not default[0].compute_overlap(default[1]):
            return False
        min_agreement = max(MIN_ALTERNATIVE_SCORE, MIN_AGREEMENT_RATIO * self._compute_agreement(default))
        return self._compute_agreement(pair) >= min_agreement

    def _challenges_default(self, pair: _ColumnPair, default: _ColumnPair) -> bool:
        """Return whether the values of ``pair`` are far more plausible as endpoints than those of ``default``."""
        first, second = pair
        has_endpoint_names = self._have_endpoint_names(pair)
        score = self._compute_score(pair)
        if score > 0 and score >= MIN_SCORE_RATIO * self._compute_score(default):
            are_known = min(map(self._get_known_fraction, pair)) >= MIN_COVERAGE
            is_balanced = score >= MIN_ALTERNATIVE_SCORE
            if (has_endpoint_names and (is_balanced or are_known)) or (is_balanced and first.resembles(second)):
                return True

        # The scores do not tell node ids from counts in a similar range.
        are_integers = all(column.is_integer for column in (*pair, *default))
        if not are_integers or len(first.rows) < MIN_EDGE_ID_ROWS:
            return False
        if not (has_endpoint_names or set(pair) & set(default)):
            return False
        if self._fits_node_table_better(pair, default):
            return True
        if not first.resembles(second):
            return False
        # A count is independent of the node beside it, so the two would form self-loops and duplicate edges by chance.
        num_collisions = first.count_collisions(second)
        num_default_collisions = default[0].count_collisions(default[1])
        if num_collisions > 0 and num_default_collisions == 0:
            return False
        has_repeats = len(first.rows) >= MIN_ROWS_PER_VALUE * max(len(first.values), len(second.values))
        is_only_simple_graph = has_repeats and num_collisions == 0 and num_default_collisions >= MIN_COLLISIONS
        return is_only_simple_graph or self._is_more_similar(pair, default)

    def _find_alternative(self, columns: list[ColumnSample], default: _ColumnPair) -> _ColumnPair | None:
        """Return the first pair of columns that challenges ``default``, preferring one with endpoint names."""
        complete_columns = [column for column in columns if not column.raw_values.null_count and len(column.values) > 2]
        requested_names = {name for name in self.requested_names if name}
        alternatives = [
            (first, second)
            for first, second in combinations(complete_columns, 2)
            if requested_names <= {first.name, second.name} and self._challenges_default((first, second), default)
        ]
        return max(alternatives, key=self._have_endpoint_names, default=None)

    def _is_certain(self, alternative: _ColumnPair, default: _ColumnPair) -> bool:
        """Return whether ``default`` cannot be a bipartite graph beside a count that looks like a node id."""
        first, second = alternative
        if self._have_endpoint_names(alternative):
            return True
        if self._compute_score(default) > 0:
            return False
        if not first.is_integer or (self._count_known_ids(first) and not any(map(self._count_known_ids, default))):
            return True
        return first.compute_overlap(second) >= MIN_ALTERNATIVE_SCORE

    def _check_no_further_endpoints(self, columns: list[ColumnSample], pair: _ColumnPair) -> None:
        """Raise :class:`InputError` if several other columns contain nodes too, as in a table of nearest neighbors."""
        names = [
            column.name
            for column in columns
            if column not in pair and all(column.compute_overlap(other) >= MIN_ALTERNATIVE_SCORE for other in pair)
        ]
        if len(names) >= 2 and len(pair[0].raw_values) >= MIN_EDGE_ID_ROWS:
            all_names = format_names([pair[0].name, pair[1].name, *names])
            raise self.make_ambiguity_error(
                f"the columns {all_names} all contain node ids, but each row must be one edge"
            )

    def _check_not_attribute_table(self, pair: _ColumnPair) -> None:
        """Raise :class:`InputError` if each row is an id with its class or a value of its own, rather than an edge."""
        column, partner = pair
        if any(self.requested_names) or len(column.values) < MIN_EDGE_ID_ROWS:
            return
        has_own_values = partner.has_name(LABEL_COLUMN_NAMES) or len(partner.values) > len(column.values) / 2
        is_row_id = column.has_name(ROW_ID_COLUMN_NAMES) and column.is_unique
        is_target = partner.has_name(TARGET_COLUMN_NAMES)
        if is_row_id and has_own_values and not is_target and not column.compute_overlap(partner):
            raise self.make_ambiguity_error(
                f"each row has its own '{column.name}', which never occurs in '{partner.name}', "
                "so these columns do not look like the endpoints of edges"
            )

    def _lacks_nodes(self, column: ColumnSample) -> bool:
        """Return whether another column has ids of the node table, and this one has none, or far fewer values."""
        max_count = max(self._num_known_ids.values())
        has_few_values = len(column.values) < MIN_CARDINALITY_RATIO * max_count
        return max_count > 0 and (has_few_values or not self._count_known_ids(column))

    def choose_graph_endpoints(self) -> _ColumnPair:
        """Return the default pair, unless the values show that other columns are the endpoints."""
        columns = self.exclude_edge_ids(self.exclude_attributes())
        default = self.get_default_pair(columns)
        if len(columns) == 2:
            self._check_not_attribute_table(default)
            return default
        names = [column.name for column in columns]
        is_named = self._have_endpoint_names(default) or all(_choose_by_name(names, self.roles, self.requested_names))
        if self._have_endpoint_names(default) and not all(map(self._lacks_nodes, default)):
            return default

        alternative = self._find_alternative(columns, default)
        if alternative is None:
            if not is_named:
                self._check_not_attribute_table(default)
                self._check_no_further_endpoints(columns, default)
            return default
        if self._is_certain(alternative, default):
            return self.get_default_pair(sorted(alternative, key=lambda column: column.name != UNNAMED_INDEX_COLUMN))
        raise self.make_ambiguity_error(
            f"the endpoints could be the columns '{default[0].name}' and '{default[1].name}', "
            f"or '{alternative[0].name}' and '{alternative[1].name}', whose values look more like node ids"
        )

    def choose_interaction_endpoints(self) -> _ColumnPair:
        """Return the user and the item column, whose values say nothing about each other."""
        columns = self.exclude_attributes()
        names = _choose_by_name([column.name for column in columns], self.roles, self.requested_names)
        # A user or an item occurs in several rows.
        repeating = [column for column in columns if column.name in names or not column.is_unique]
        if len(repeating) >= 2 and len(columns[0].raw_values) >= MIN_EDGE_ID_ROWS:
            columns = repeating
        pair = self.get_default_pair(columns)
        guessed = [column for column in pair if column.name not in names]
        if len(columns) == 2 or not guessed:
            return pair
        is_in_leading_columns = set(pair) == set(columns[:2])
        has_order_name = any(column.has_name(ORDER_ID_COLUMN_NAMES) for column in guessed)
        if not is_in_leading_columns or has_order_name or (pair[1] in guessed and _is_doubtful_item(pair, columns)):
            roles = " and the ".join(role.parameter for role, name in zip(self.roles, names, strict=True) if not name)
            candidates = format_names([column.name for column in columns if column.name not in names])
            raise self.make_ambiguity_error(f"the {roles} could be in any of the columns {candidates}")
        return pair


def _is_doubtful_item(pair: _ColumnPair, columns: Sequence[ColumnSample]) -> bool:
    """Return whether the second of ``pair`` may contain kinds of events, or sessions that each belong to one user."""
    users, items = pair
    num_values = len(items.values)
    if num_values < MIN_NUM_ITEMS:
        other_columns = (column for column in columns if column not in pair)
        return any(num_values < MIN_CARDINALITY_RATIO * len(column.values) for column in other_columns)
    return len(items.rows) >= MIN_ROWS_PER_VALUE * num_values and items.count_distinct_pairs(users) == num_values


def _choose_by_name(
    names: Sequence[str], roles: Sequence[EndpointRole], requested_names: Sequence[str | None]
) -> list[str | None]:
    """Return for each role the column that the user specified, else one with a default name, else ``None``."""
    free_names = [name for name in names if name not in requested_names]
    return [
        requested_name or next(iter(find_default_columns(free_names, role.default_names)), None)
        for role, requested_name in zip(roles, requested_names, strict=True)
    ]


def choose_endpoints(
    table: Table,
    names: Sequence[str],
    roles: Sequence[EndpointRole],
    requested_names: Sequence[str | None],
    node_ids: pa.Array | None,
) -> tuple[str, str]:
    """Choose the source column and the target column of an edge table.

    Args:
        table: The table, or its first chunk.
        names: The columns that have no other role; at least two.
        roles: The role of the source and of the target. With other roles than ``SOURCE_ROLE`` and ``TARGET_ROLE``,
            the columns have separate id spaces, so their overlap is not considered.
        requested_names: For each role, the exact name of the column that the user specified, or ``None``.
        node_ids: Strings that are probably node ids, or ``None``.

    Raises:
        InputError: If several pairs of columns are plausible.
    """
    source, target = _choose_by_name(names, roles, requested_names)
    if source and target and (all(requested_names) or {source, target} == set(names[:2])):
        return source, target

    leading_names = {*names[:MAX_CANDIDATE_COLUMNS], source, target}
    columns = sample_columns(table, [name for name in names if name in leading_names])
    search = _EndpointSearch(table.source_name, columns, roles, requested_names, node_ids)
    is_graph = tuple(roles) == (SOURCE_ROLE, TARGET_ROLE)
    source_column, target_column = (
        search.choose_graph_endpoints() if is_graph else search.choose_interaction_endpoints()
    )
    return source_column.name, target_column.name
