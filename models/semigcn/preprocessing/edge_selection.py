"""Decide what the models read from the edges besides the adjacency: direction, attributes and repeats."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..errors import format_argument
from ..io.column_names import format_names, is_time_name
from ..io.edge_attributes import get_weight_attribute
from ..io.node_graph import EdgeAttribute, NodeGraph
from ..utils.spill import SpillContext
from .column_types import ColumnReason
from .edge_aggregator import AttributeSpec, EdgeAggregator, EdgeSource, ValueSummary, sample_attribute
from .edge_leakage import SHIFT_REASONS, EdgeLeakageDetector
from .edge_probe import EdgeProbe, sample_probed_nodes
from .orientation import find_node_orders, is_symmetric
from .type_inference import MIN_IDENTIFIER_VALUES

# Fewer labels cannot show that anything helps.
MIN_PROBED_LABELS = 30
# Distinct integers above this are ids, as in a column of the node table.
MIN_LARGE_IDENTIFIER = 1e13


class EdgeSelection(NamedTuple):
    """The result of :func:`select_edge_features`.

    Args:
        graph: The graph, with the direction that is used, without weights that leak, and with notes on the decisions.
        aggregator: Computes the aggregates, if any are used.
        warnings: Messages on target leakage.
    """

    graph: NodeGraph
    aggregator: EdgeAggregator | None
    warnings: list[str]


def _find_reason_to_ignore(attribute: EdgeAttribute, *, is_requested: bool) -> ColumnReason | None:
    """Return whether an attribute is empty, constant or, unless the user has requested it, an id of the edges."""
    values = attribute.values
    summary = ValueSummary.from_values(values)
    if summary.num_values == 0:
        return ColumnReason.EMPTY
    if summary.minimum == summary.maximum and summary.num_values == len(values):
        return ColumnReason.CONSTANT
    if is_requested or attribute.is_date or is_time_name(attribute.name) or len(values) < MIN_IDENTIFIER_VALUES:
        return None
    sample = sample_attribute(values)[:, 0]
    if (sample != np.floor(sample)).any() or len(np.unique(sample)) < len(sample):
        return None
    is_consecutive = summary.maximum - summary.minimum == len(values) - 1
    is_identifier = is_consecutive or (np.diff(sample) > 0).all() or summary.minimum > MIN_LARGE_IDENTIFIER
    return ColumnReason.IDENTIFIER if is_identifier else None


class _EdgeSelector:
    """The steps of :func:`select_edge_features`, which share samples and collect messages."""

    def __init__(self, graph: NodeGraph, y: np.ndarray, targets: np.ndarray | None, spill: SpillContext) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.drops_weights = False
        self._graph = graph
        self._y = y
        self._targets = targets
        self._spill = spill
        self._adjacency = graph.build_adjacency(spill)
        self._nodes = sample_probed_nodes(y)
        self._can_validate = len(self._nodes) >= MIN_PROBED_LABELS
        attributes = self._list_attributes()
        self._specs = [AttributeSpec.from_attribute(attribute, graph) for attribute in attributes]

        self._is_direction_open = not graph.is_direction_declared and not is_symmetric(
            graph.edge_index, self._adjacency, [attribute.values for attribute in attributes]
        )
        self._orders = find_node_orders(graph, y, self._nodes) if self._is_direction_open else []
        self._determining_order = next((order for order in self._orders if order.is_determining), None)
        self._may_be_directed = graph.directed or self._is_direction_open
        if self._determining_order is not None and not self._has_typed_direction:
            self._may_be_directed = False

    @property
    def _has_typed_direction(self) -> bool:
        """Whether the reader took typed edges for directed. The probe does not read types, so it cannot refute that."""
        return self._graph.directed and self._graph.edge_type is not None

    def _list_attributes(self) -> list[EdgeAttribute]:
        graph = self._graph
        is_requested = graph.are_edge_attributes_requested
        weights = None if is_requested else get_weight_attribute(graph)
        attributes = []
        for attribute in filter(None, [weights, *graph.edge_attributes]):
            reason = _find_reason_to_ignore(attribute, is_requested=is_requested or attribute is weights)
            if reason is None:
                attributes.append(attribute)
            elif attribute is not weights:
                self.notes.append(f"The edge attribute '{attribute.name}' is ignored: {reason.description}.")
        return attributes

    @cached_property
    def _probe(self) -> EdgeProbe:
        source = EdgeSource(self._graph, self._specs, directed=self._may_be_directed, spill=self._spill)
        return EdgeProbe(source, self._y, self._targets, self._nodes)

    @cached_property
    def _leakage_detector(self) -> EdgeLeakageDetector:
        return EdgeLeakageDetector(self._graph, self._y, self._specs, self._spill)

    def _do_attributes_help(self, specs: list[AttributeSpec]) -> bool:
        names = [spec.name for spec in specs]
        return self._can_validate and self._probe.do_attributes_help(names, directed=self._may_be_directed)

    def select_attributes(self) -> list[AttributeSpec]:
        """Return the attributes that the user has requested, or else those without leakage if together they help."""
        specs = self._specs
        if not specs or self._graph.are_edge_attributes_requested:
            return specs
        if self._do_attributes_help(specs):
            specs = self._drop_leaking_attributes()
            if len(specs) in (0, len(self._specs)) or self._do_attributes_help(specs):
                return specs
        names = [spec.name for spec in specs if not spec.is_weight]
        if names:
            self.notes.append(
                f"The edge attributes ({format_names(names)}) are not used, because validation shows no gain from "
                f"them. To use one anyway, pass {format_argument('edge_attributes', names[0])}."
            )
        return []

    def _drop_leaking_attributes(self) -> list[AttributeSpec]:
        reason_by_name = self._leakage_detector.find_leaking_attributes()
        specs = []
        for spec in self._specs:
            reason = reason_by_name.get(spec.name)
            if reason is not None:
                if spec.is_weight and not self._graph.is_weight_requested:
                    self.drops_weights = reason.is_ignored and reason in SHIFT_REASONS
                remains_weight = spec.is_weight and not self.drops_weights
                self.warnings.append(_describe_leakage(spec.name, reason, remains_weight=remains_weight))
            if reason is None or not reason.is_ignored:
                specs.append(spec)
        return specs

    def select_direction(self, specs: list[AttributeSpec]) -> tuple[bool, bool]:
        """Return whether the edges are directed, and whether validation shows a gain from that."""
        graph = self._graph
        to_direct = f"To use it anyway, pass {format_argument('directed', True)}."
        if self._determining_order is not None and not self._may_be_directed:
            self.notes.append(
                "The edges are read as undirected, because their direction only follows "
                f"{self._determining_order.description}. {to_direct}"
            )
        if not self._may_be_directed:
            return False, False
        if not self._can_validate:
            return graph.directed, False

        controls = [order.keys for order in self._orders]
        has_gain = self._probe.does_direction_help([spec.name for spec in specs], controls)
        is_leaking = has_gain and self._leakage_detector.are_shifted(["balance", "reciprocity"])
        if not self._is_direction_open or self._has_typed_direction:
            return graph.directed, has_gain and not is_leaking
        if is_leaking:
            self.warnings.append(
                f"The direction of the edges shows {ColumnReason.LEAKAGE_BY_DISTRIBUTION.description}. "
                f"It is ignored. {to_direct}"
            )
        elif has_gain:
            self.notes.append(
                "The edges are read as directed, because validation shows a gain from their direction. "
                f"To ignore it, pass {format_argument('directed', False)}."
            )
        else:
            self.notes.append(
                f"The edges are read as undirected, because validation shows no gain from their direction. {to_direct}"
            )
        return (has_gain and not is_leaking,) * 2

    def do_repeats_help(self) -> bool:
        return self._can_validate and self._adjacency.num_duplicate_edges > 0 and self._probe.do_repeats_help()

    def do_repeats_leak(self) -> bool:
        """Return whether the repeats have target leakage, which all counts and sums share."""
        if self._graph.are_edge_attributes_requested or self._adjacency.num_duplicate_edges == 0:
            return False
        is_leaking = self._leakage_detector.do_repeats_leak()
        if is_leaking:
            self.warnings.append(
                f"The number of repeated edges shows {ColumnReason.LEAKAGE_BY_DISTRIBUTION.description}. "
                f"No edge aggregates are used; any value of {format_argument('edge_attributes')} skips this check."
            )
        return is_leaking


def _describe_leakage(name: str, reason: ColumnReason, *, remains_weight: bool) -> str:
    description = reason.description
    if reason is ColumnReason.LEAKAGE_BY_MISSINGNESS:
        description = "target leakage: it has values only on the edges of labeled nodes"
    if not reason.is_ignored:
        remedy = f"It is used; to ignore it, name only the others with {format_argument('edge_attributes')}"
    elif remains_weight:
        remedy = f"It is not aggregated, but is still the edge weight; pass {format_argument('weight', 'none')}"
    else:
        remedy = f"It is ignored; to use it, pass {format_argument('edge_attributes', name)}"
    return f"The edge attribute '{name}' shows {description}. {remedy}."


def select_edge_features(
    graph: NodeGraph, y: np.ndarray, targets: np.ndarray | None, spill: SpillContext
) -> EdgeSelection:
    """Choose the direction and the aggregates by validation on the training labels, unless the user has.

    Args:
        graph: The training graph, whose ``adjacency`` is set.
        y: The class index or stratum of each node, or -1, shape ``[num_nodes]``.
        targets: The float targets of each node, unless they are the classes ``y``.
        spill: Where the edges are sorted if they are many.
    """
    if graph.build_adjacency(spill).num_undirected_edges == 0:
        return EdgeSelection(graph, None, [])
    selector = _EdgeSelector(graph, y, targets, spill)
    specs = selector.select_attributes()
    directed, does_direction_help = selector.select_direction(specs)
    graph = replace(graph, directed=directed)
    if selector.drops_weights:
        graph = replace(graph, edge_weight=None, weight_name=None, adjacency=None).attach_adjacency(spill)
    aggregator = None
    if (specs or does_direction_help or selector.do_repeats_help()) and not selector.do_repeats_leak():
        aggregator = EdgeAggregator.fit(graph, specs, spill)
    if aggregator is not None:
        contents = format_names(["their counts", *(f"'{spec.name}'" for spec in specs)])
        sides = ", in and out" if directed else ""
        selector.notes.append(f"Each node has {len(aggregator.keys):,} aggregates of its edges{sides}: {contents}.")
    return EdgeSelection(graph.add_notes(*selector.notes), aggregator, selector.warnings)
