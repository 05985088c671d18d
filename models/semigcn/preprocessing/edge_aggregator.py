"""The fitted mapping from the edges of a graph to scaled per-node aggregates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..io.column_names import find_column, is_time_name
from ..io.edge_attributes import get_weight_attribute
from ..io.incidence import IncidentEdges, iter_incident_edges
from ..io.node_graph import EdgeAttribute, NodeGraph
from ..utils.chunks import split_rows
from ..utils.spill import SpillContext, concatenate_chunks
from .edge_aggregates import (
    MAX_DETAILED_ATTRIBUTES,
    AggregatedAttribute,
    AggregateKey,
    Aggregates,
    compute_aggregates,
    drop_second_copies,
)
from .orientation import lists_edges_twice
from .quantile_scaling import QuantileScaler
from .scaling import MAX_SAMPLED_ROWS
from .statistics import NumberStatistics, sample_rows

# An upper bound on the number of aggregates of each attribute, for the size of a chunk of nodes.
MAX_AGGREGATES_PER_ATTRIBUTE = 40


class ValueSummary(NamedTuple):
    """The number of values that are not NaN, and their minimum, maximum and mean, which are NaN without any."""

    num_values: int
    minimum: float
    maximum: float
    mean: float

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        """Summarize a one-dimensional array in chunks."""
        num_values = 0
        total = 0.0
        for chunk in split_rows(len(values)):
            num_values += int(np.count_nonzero(~np.isnan(values[chunk])))
            total += float(np.nansum(values[chunk], dtype=float))
        if num_values == 0:
            return cls(0, np.nan, np.nan, np.nan)
        return cls(num_values, float(np.fmin.reduce(values)), float(np.fmax.reduce(values)), total / num_values)


def sample_attribute(values: np.ndarray) -> np.ndarray:
    """Return a sample of an attribute's values, of which there must be some, shape ``[sample_size, 1]``."""
    return values[sample_rows(len(values)), None]


@dataclass(frozen=True, eq=False, kw_only=True)
class AttributeSpec:
    """An edge attribute of the training graph.

    Args:
        name: The name of its column.
        is_weight: Whether it was the edge weight.
        is_date: Whether its values were dates.
        latest_time: For a date or a column that is named like a time, its maximum; ``None`` for a quantity.
        statistics: The distribution of its values, as one column.
        present_fraction: The fraction of the edges that had a value.
    """

    name: str
    is_weight: bool
    is_date: bool
    latest_time: float | None
    statistics: NumberStatistics
    present_fraction: float

    @classmethod
    def from_attribute(cls, attribute: EdgeAttribute, graph: NodeGraph) -> Self:
        """Describe an attribute of ``graph`` that has at least one value."""
        summary = ValueSummary.from_values(attribute.values)
        return cls(
            name=attribute.name,
            is_weight=attribute.values is graph.edge_weight,
            is_date=attribute.is_date,
            latest_time=summary.maximum if attribute.is_date or is_time_name(attribute.name) else None,
            statistics=NumberStatistics.from_sample(sample_attribute(attribute.values)).round_for_storage(),
            present_fraction=round(summary.num_values / len(attribute.values), 6),
        )

    def find_attribute(self, graph: NodeGraph) -> EdgeAttribute | None:
        """Return the attribute of ``graph`` with this name or role, if it has one."""
        weights = get_weight_attribute(graph)
        attribute_by_name = {attribute.name: attribute for attribute in (weights, *graph.edge_attributes) if attribute}
        name = find_column(self.name, attribute_by_name)
        if name is not None:
            return attribute_by_name[name]
        return weights if self.is_weight else None

    def is_later_period(self, summary: ValueSummary) -> bool:
        """Return whether the average time of another graph is after all times of the training graph."""
        return self.latest_time is not None and summary.mean > self.latest_time

    def bind_values(self, graph: NodeGraph) -> AggregatedAttribute | None:
        """Return the values of ``graph``, if it has any of this kind. A later period ends where the training did."""
        attribute = self.find_attribute(graph)
        if attribute is None or attribute.is_date != self.is_date:
            return None
        summary = ValueSummary.from_values(attribute.values)
        if summary.num_values == 0:
            return None
        time_origin = summary.maximum if self.is_later_period(summary) else self.latest_time
        return AggregatedAttribute(self.name, attribute.values, time_origin)


class EdgeSource:
    """The edges of a graph with the attributes ``specs``, of which some may be absent.

    Args:
        graph: The graph.
        specs: The attributes of the training graph.
        directed: Whether to aggregate each direction too. If not, edges that are all listed twice count once.
        spill: Where the edges are sorted if they are many.
    """

    def __init__(
        self, graph: NodeGraph, specs: Sequence[AttributeSpec], *, directed: bool, spill: SpillContext
    ) -> None:
        self._graph = graph
        self._directed = directed
        self._spill = spill
        self._is_detailed = len(specs) <= MAX_DETAILED_ATTRIBUTES
        self.attributes = list(filter(None, (spec.bind_values(graph) for spec in specs)))
        values = [attribute.values for attribute in self.attributes]
        self._lists_edges_twice = not directed and lists_edges_twice(graph.edge_index, values)

    def compute_edges_per_pair(self) -> float:
        """Return the mean number of edges between two adjacent nodes."""
        adjacency = self._graph.build_adjacency(self._spill)
        num_edges = self._graph.edge_index.shape[1] - adjacency.num_self_loops
        return num_edges / (2 if self._lists_edges_twice else 1) / max(1, adjacency.num_undirected_edges)

    def iter_aggregates(self, nodes: np.ndarray | None = None) -> Iterator[tuple[IncidentEdges, Aggregates]]:
        """Yield the edges and the unscaled aggregates of ranges of the sorted ``nodes``, by default all nodes."""
        graph = self._graph
        num_columns = MAX_AGGREGATES_PER_ATTRIBUTE * (1 + min(len(self.attributes), MAX_DETAILED_ATTRIBUTES))
        for listed_edges in iter_incident_edges(graph.edge_index, graph.num_nodes, self._spill, nodes, num_columns):
            edges = drop_second_copies(listed_edges, self.attributes) if self._lists_edges_twice else listed_edges
            yield (
                edges,
                compute_aggregates(edges, self.attributes, directed=self._directed, is_detailed=self._is_detailed),
            )

    def compute_aggregates(self, nodes: np.ndarray) -> Aggregates:
        """Return the unscaled aggregates of a few sorted ``nodes``."""
        return concatenate_aggregates([aggregates for _, aggregates in self.iter_aggregates(nodes)])


def concatenate_aggregates(chunks: Sequence[Aggregates]) -> Aggregates:
    """Concatenate the aggregates of consecutive ranges of nodes."""
    return {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}


def has_variation(values: np.ndarray) -> bool:
    """Return whether the values other than NaN differ."""
    return bool(
        np.fmin.reduce(values, initial=np.inf, dtype=float) < np.fmax.reduce(values, initial=-np.inf, dtype=float)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class EdgeAggregator:
    """Computes the aggregates that were chosen on the training graph, and maps them to normal scores.

    Args:
        attributes: The attributes that are aggregated.
        directed: Whether some aggregates depend on the direction.
        keys: The aggregate of each output column.
        scaler: The quantiles of those columns.
        edges_per_pair: The mean number of edges between two adjacent nodes of the training graph.
    """

    attributes: Sequence[AttributeSpec]
    directed: bool
    keys: Sequence[AggregateKey]
    scaler: QuantileScaler
    edges_per_pair: float

    @classmethod
    def fit(cls, graph: NodeGraph, attributes: Sequence[AttributeSpec], spill: SpillContext) -> Self | None:
        """Fit the aggregates that vary on a sample of the nodes, or return ``None`` if there are none."""
        nodes = np.random.default_rng(0).choice(graph.num_nodes, min(graph.num_nodes, MAX_SAMPLED_ROWS), replace=False)
        source = EdgeSource(graph, attributes, directed=graph.directed, spill=spill)
        aggregates = source.compute_aggregates(np.sort(nodes))
        keys = [key for key, values in aggregates.items() if has_variation(values)]
        if not keys:
            return None
        return cls(
            attributes=attributes,
            directed=graph.directed,
            keys=keys,
            scaler=QuantileScaler.fit(np.stack([aggregates[key] for key in keys], axis=1, dtype=float)),
            edges_per_pair=round(source.compute_edges_per_pair(), 3),
        )

    def transform(self, graph: NodeGraph, spill: SpillContext) -> np.ndarray:
        """Return float32 scores of shape ``[num_nodes, num_keys]``, with 0 for an undefined or absent aggregate."""

        def scale_chunk(edges: IncidentEdges, aggregates: Aggregates) -> np.ndarray:
            absent_values = np.full(edges.num_rows, np.nan)
            columns = [aggregates.get(key, absent_values) for key in self.keys]
            return self.scaler.transform(np.stack(columns, dtype=float).T)

        source = EdgeSource(graph, self.attributes, directed=self.directed, spill=spill)
        return concatenate_chunks((scale_chunk(*chunk) for chunk in source.iter_aggregates()), spill)
