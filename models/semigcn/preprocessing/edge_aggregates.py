"""Summarize the edges of each node: their counts, and the distribution of each of their attributes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..io.incidence import IncidentEdges

# The sides of a node. ``ANY`` has the edges of both directions.
INCOMING = "in"
OUTGOING = "out"
ANY = "any"
# The statistics of ``ANY`` that compare the two directions.
DIRECTED_STATISTICS = ("reciprocity", "balance", "net_inflow", "first_delay", "last_delay")
# Of more attributes than this, as in an embedding of each edge, only the means are computed.
MAX_DETAILED_ATTRIBUTES = 8


class AggregateKey(NamedTuple):
    """Identifies an aggregate. ``attribute`` is empty for a statistic of the edges themselves."""

    side: str
    attribute: str
    statistic: str

    def __str__(self) -> str:
        edges = {INCOMING: "incoming edges", OUTGOING: "outgoing edges", ANY: "edges"}[self.side]
        statistic = self.statistic.replace("_", " ")
        return f"{statistic} of '{self.attribute}' on {edges}" if self.attribute else f"{statistic} of {edges}"


class AggregatedAttribute(NamedTuple):
    """An edge attribute as it is aggregated.

    Args:
        name: Its name.
        values: One number per edge, or NaN.
        time_origin: For a time, the value that is subtracted from it; ``None`` for a quantity.
    """

    name: str
    values: np.ndarray
    time_origin: float | None = None


Aggregates = dict[AggregateKey, np.ndarray]


class _Groups:
    """Values that are sorted by row. A reduction of a row without values gives NaN."""

    def __init__(self, rows: np.ndarray, values: np.ndarray, num_rows: int) -> None:
        self.rows = rows
        self.values = values
        self.counts = np.bincount(rows, minlength=num_rows)
        self._is_nonempty = self.counts > 0
        self._starts = (self.counts.cumsum() - self.counts)[self._is_nonempty]

    def _scatter(self, results: np.ndarray) -> np.ndarray:
        scattered = np.full(len(self.counts), np.nan)
        scattered[self._is_nonempty] = results
        return scattered

    def reduce(self, ufunc: np.ufunc) -> np.ndarray:
        return self._scatter(ufunc.reduceat(self.values, self._starts))

    def compute_sums(self) -> np.ndarray:
        """Return each row's sum, which is 0 without values."""
        return np.bincount(self.rows, self.values, len(self.counts))

    def compute_means(self) -> np.ndarray:
        return _divide(self.compute_sums(), self.counts)

    def compute_deviations(self) -> np.ndarray:
        # Subtracting the minimum first gives exactly 0 for equal values.
        offsets = self.values - self.reduce(np.minimum)[self.rows]
        mean_offsets = _divide(np.bincount(self.rows, offsets, len(self.counts)), self.counts)
        squares = np.square(offsets - mean_offsets[self.rows])
        return np.sqrt(_divide(np.bincount(self.rows, squares, len(self.counts)), self.counts))

    def compute_medians(self) -> np.ndarray:
        """Return each row's median. The values must be sorted within each row."""
        counts = self.counts[self._is_nonempty]
        return self._scatter(
            (self.values[self._starts + (counts - 1) // 2] + self.values[self._starts + counts // 2]) / 2
        )

    def compute_gaps(self) -> "_Groups":
        """Return the differences between consecutive values of each row."""
        is_same_row = np.diff(self.rows) == 0
        return _Groups(self.rows[1:][is_same_row], np.diff(self.values)[is_same_row], len(self.counts))


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the denominator is 0."""
    return numerators / np.where(denominators == 0, np.nan, denominators)


def _count_repeats(edges: IncidentEdges) -> _Groups:
    """Return the number of edges between each node and each of its neighbors."""
    pairs, counts = np.unique(edges.rows.astype(np.int64) << 32 | edges.neighbors, return_counts=True)
    return _Groups(pairs >> 32, counts, edges.num_rows)


def _iter_count_statistics(edges: IncidentEdges) -> Iterator[tuple[str, np.ndarray]]:
    repeats = _count_repeats(edges)
    yield "count", repeats.compute_sums()
    yield "neighbor_count", repeats.counts
    yield "mean_repeats", repeats.compute_means()
    yield "max_repeats", repeats.reduce(np.maximum)


def _iter_attribute_statistics(
    edges: IncidentEdges, attribute: AggregatedAttribute, *, is_detailed: bool
) -> Iterator[tuple[str, np.ndarray]]:
    values = attribute.values[edges.edges].astype(float) - (attribute.time_origin or 0)
    is_present = ~np.isnan(values)
    rows = edges.rows[is_present]
    values = values[is_present]
    # Sorting also makes the sums independent of the order of the edges.
    groups = _Groups(rows, values[np.lexsort((values, rows))], edges.num_rows)
    yield "mean", groups.compute_means()
    if not is_detailed:
        return
    minimum = groups.reduce(np.minimum)
    maximum = groups.reduce(np.maximum)
    gaps = groups.compute_gaps()
    num_ties = np.bincount(gaps.rows[gaps.values == 0], minlength=edges.num_rows)
    yield "minimum", minimum
    yield "maximum", maximum
    yield "median", groups.compute_medians()
    yield "range", maximum - minimum
    yield "deviation", groups.compute_deviations()
    yield "distinct_fraction", 1 - _divide(num_ties, groups.counts)
    yield "present_fraction", _divide(groups.counts, np.bincount(edges.rows, minlength=edges.num_rows))
    if attribute.time_origin is None:
        yield "sum", groups.compute_sums()
        return
    yield "mean_gap", gaps.compute_means()
    yield "minimum_gap", gaps.reduce(np.minimum)
    yield "maximum_gap", gaps.reduce(np.maximum)
    yield "gap_deviation", gaps.compute_deviations()


def _compare_directions(aggregates: Aggregates, attributes: Sequence[AggregatedAttribute]) -> Aggregates:
    """Return the aggregates that relate the outgoing edges of a node to its incoming edges."""

    def get_sides(attribute_name: str, statistic: str) -> tuple[np.ndarray, np.ndarray]:
        incoming, outgoing = (
            aggregates[AggregateKey(side, attribute_name, statistic)] for side in (INCOMING, OUTGOING)
        )
        return incoming, outgoing

    def compute_balance(incoming: np.ndarray, outgoing: np.ndarray) -> np.ndarray:
        return _divide(incoming - outgoing, np.abs(incoming) + np.abs(outgoing))

    num_neighbors = aggregates[AggregateKey(ANY, "", "neighbor_count")]
    num_mutual_neighbors = np.add(*get_sides("", "neighbor_count")) - num_neighbors
    comparisons = {
        AggregateKey(ANY, "", "reciprocity"): _divide(num_mutual_neighbors, num_neighbors),
        AggregateKey(ANY, "", "balance"): compute_balance(*get_sides("", "count")),
    }
    for name, _, time_origin in attributes:
        if time_origin is None:
            comparisons[AggregateKey(ANY, name, "net_inflow")] = np.subtract(*get_sides(name, "sum"))
            comparisons[AggregateKey(ANY, name, "balance")] = compute_balance(*get_sides(name, "sum"))
        else:
            comparisons[AggregateKey(ANY, name, "first_delay")] = -np.subtract(*get_sides(name, "minimum"))
            comparisons[AggregateKey(ANY, name, "last_delay")] = -np.subtract(*get_sides(name, "maximum"))
    return comparisons


def drop_second_copies(edges: IncidentEdges, attributes: Sequence[AggregatedAttribute]) -> IncidentEdges:
    """Keep half of the edges with the same endpoints and attributes, of which there must be an even number."""
    keys = [*(attribute.values[edges.edges] for attribute in attributes), edges.neighbors, edges.rows]
    return edges.select(np.lexsort(keys)[::2])


def compute_aggregates(
    edges: IncidentEdges, attributes: Sequence[AggregatedAttribute], *, directed: bool, is_detailed: bool
) -> Aggregates:
    """Compute the aggregates of the nodes of ``edges``, each of shape ``[num_rows]`` with NaN if it is undefined.

    Args:
        edges: The edges of some nodes.
        attributes: The attributes of all edges of the graph.
        directed: Whether to add the aggregates of each direction. The others do not depend on the orientation.
        is_detailed: Whether to compute more than the mean of each attribute.
    """
    edges_by_side = {ANY: edges}
    if directed:
        edges_by_side |= {INCOMING: edges.select(~edges.is_outgoing), OUTGOING: edges.select(edges.is_outgoing)}
    aggregates = {}
    for side, side_edges in edges_by_side.items():
        for statistic, values in _iter_count_statistics(side_edges):
            aggregates[AggregateKey(side, "", statistic)] = values
        for attribute in attributes:
            for statistic, values in _iter_attribute_statistics(side_edges, attribute, is_detailed=is_detailed):
                aggregates[AggregateKey(side, attribute.name, statistic)] = values
    if directed:
        aggregates |= _compare_directions(aggregates, attributes if is_detailed else ())
    return aggregates
