"""Detect target leakage in the attributes, the repeats and the direction of the edges."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..io.incidence import iter_incident_edges
from ..io.node_graph import Column, NodeGraph
from ..utils.spill import SpillContext
from .column_types import ColumnReason, ColumnSpec, ColumnType
from .distribution_shift import SHIFT_SIGNIFICANCE_LEVEL
from .edge_aggregates import ANY, INCOMING, OUTGOING, AggregateKey
from .edge_aggregator import AttributeSpec, EdgeSource, has_variation
from .encoded_features import EncodedColumn, EncodedFeatures
from .leakage import MAX_SAMPLED_LABELS, MIN_COMPARED_NODES, LeakageContext, find_leakage
from .neighbor_agreement import count_neighbor_labels
from .quantile_scaling import QuantileScaler

MAX_SAMPLED_EDGES = 200_000
# An attribute is missing between unlabeled nodes if they have under this fraction of at least so many expected values.
MAX_PRESENT_FRACTION = 0.05
MIN_EXPECTED_VALUES = 20
# The other statistics follow from these and from the number of edges.
TESTED_STATISTICS = ("mean", "minimum", "maximum", "present_fraction")
# Nodes are matched by their numbers of edges, in this many bins for each doubling: exactly, up to about 20.
BINS_PER_DOUBLING = 16

# The reasons that come from a comparison with the unlabeled nodes.
SHIFT_REASONS = (
    ColumnReason.LEAKAGE_BY_MISSINGNESS,
    ColumnReason.LEAKAGE_BY_DISTRIBUTION,
    ColumnReason.POSSIBLE_LEAKAGE_BY_DISTRIBUTION,
)


def _is_missing_between_unlabeled_nodes(values: np.ndarray, has_labeled_endpoint: np.ndarray) -> bool:
    """Return whether the edges between unlabeled nodes lack a value, or have one constant, and the others do not."""
    unlabeled_values = values[~has_labeled_endpoint]
    if len(unlabeled_values) in (0, len(values)):
        return False
    distinct_values, counts = np.unique(unlabeled_values, return_counts=True)
    default = distinct_values[counts.argmax()]
    labeled_values = values[has_labeled_endpoint]
    is_filled_in = ~np.isnan(labeled_values) if np.isnan(default) else labeled_values != default
    num_expected = is_filled_in.mean() * len(unlabeled_values)
    num_actual = len(unlabeled_values) - counts.max()
    return bool(num_expected >= MIN_EXPECTED_VALUES and num_actual <= MAX_PRESENT_FRACTION * num_expected)


def _match_rows(is_labeled: np.ndarray, counts: Sequence[np.ndarray]) -> np.ndarray:
    """Select labeled and unlabeled rows whose ``counts`` of edges are distributed alike.

    Hubs have other extremes than leaves, and users have other edges than items, which is not leakage. If too few rows
    match, only the labeled rows are returned.
    """
    _, bins = np.unique(np.floor(BINS_PER_DOUBLING * np.log2(np.stack(counts) + 0.5)), axis=1, return_inverse=True)
    num_labeled = int(np.count_nonzero(is_labeled))
    ratio = min(1.0, (len(is_labeled) - num_labeled) / max(1, num_labeled))
    permutation = np.random.default_rng(0).permutation(len(is_labeled))
    selections = []
    for bin_index in range(bins.max(initial=-1) + 1 if ratio else 0):
        rows = permutation[bins[permutation] == bin_index]
        labeled_rows = rows[is_labeled[rows]]
        unlabeled_rows = rows[~is_labeled[rows]][: round(ratio * len(labeled_rows))]
        selections += [labeled_rows[: round(len(unlabeled_rows) / ratio)], unlabeled_rows]
    if sum(map(len, selections[1::2])) < MIN_COMPARED_NODES:
        return np.flatnonzero(is_labeled)
    return np.sort(np.concatenate(selections))


def _is_shifted(values: np.ndarray, is_labeled: np.ndarray) -> bool:
    """Return whether the Kolmogorov-Smirnov test tells the labeled rows from the others. NaN is the lowest value."""
    from scipy.stats import ks_2samp

    if is_labeled.all():
        return False
    values = np.nan_to_num(values, nan=-np.inf)
    return bool(ks_2samp(values[is_labeled], values[~is_labeled], method="asymp").pvalue < SHIFT_SIGNIFICANCE_LEVEL)


class _Finding(NamedTuple):
    """An aggregate that has or may have target leakage, and whether it differs on the unlabeled nodes by itself."""

    key: AggregateKey
    reason: ColumnReason
    is_shifted: bool


def _drop_side_effects(findings: Sequence[_Finding]) -> list[_Finding]:
    """Drop the findings on attributes that are not shifted, and only contradict another attribute that is."""
    shifted_names = {finding.key.attribute for finding in findings if finding.is_shifted}
    return [
        finding
        for finding in findings
        if finding.key.attribute in shifted_names or not shifted_names or finding.reason not in SHIFT_REASONS
    ]


class EdgeLeakageDetector:
    """Passes the aggregates of a sample of nodes through the checks of the node columns.

    A shift must show both with and without matching the nodes by their numbers of edges. If hubs were labeled,
    matching removes it; if one class was labeled more often, the checks explain it only without matching.

    Args:
        graph: The training graph, whose ``adjacency`` is set.
        y: The class index of each node, or -1, shape ``[num_nodes]``.
        specs: The attributes to test.
        spill: Where the edges are sorted if they are many.
    """

    def __init__(self, graph: NodeGraph, y: np.ndarray, specs: Sequence[AttributeSpec], spill: SpillContext) -> None:
        rng = np.random.default_rng(0)
        samples = [rng.permutation(np.flatnonzero(mask))[:MAX_SAMPLED_LABELS] for mask in (y >= 0, y < 0)]
        source = EdgeSource(graph, specs, directed=True, spill=spill)
        self._graph = graph
        self._y = y
        self._spill = spill
        self._adjacency = graph.build_adjacency(spill).matrix
        self._attributes = source.attributes
        self._nodes = np.sort(np.concatenate(samples))
        self._aggregates = source.compute_aggregates(self._nodes)

    def find_leaking_attributes(self) -> dict[str, ColumnReason]:
        """Return the reason for each attribute that has, or may have, target leakage."""
        reason_by_name = dict.fromkeys(self._iter_missing_attributes(), ColumnReason.LEAKAGE_BY_MISSINGNESS)
        for side in (ANY, INCOMING, OUTGOING):
            ignored_names = {name for name, reason in reason_by_name.items() if reason.is_ignored}
            keys = [
                key
                for key in self._aggregates
                if key.side == side and key.statistic in TESTED_STATISTICS and key.attribute not in ignored_names
            ]
            for key, reason, _ in self._find_confirmed_leakage(keys, side):
                if reason.is_ignored or key.attribute not in reason_by_name:
                    reason_by_name[key.attribute] = reason
        return reason_by_name

    def are_shifted(self, statistics: Sequence[str]) -> bool:
        """Return whether statistics of the edges predict the label, but differ on similar unlabeled nodes."""
        keys = [AggregateKey(ANY, "", statistic) for statistic in statistics]
        matchings = [[self._aggregates[AggregateKey(ANY, "", name)]] for name in ("count", "neighbor_count")]
        return all(
            any(reason.is_ignored and is_shifted for _, reason, is_shifted in self._test_aggregates(keys, ANY, counts))
            for counts in ([], *matchings)
        )

    def do_repeats_leak(self) -> bool:
        """Return whether the repeats are shifted, and no edge between unlabeled nodes is repeated.

        A shift alone is no evidence: it also results if most nodes of a rare class with many repeats are labeled.
        """
        unlabeled_nodes = self._nodes[self._y[self._nodes] < 0]
        for edges in iter_incident_edges(self._graph.edge_index, len(self._y), self._spill, unlabeled_nodes):
            rows, _, neighbors, is_outgoing = edges.select(self._y[edges.neighbors] < 0)[1:]
            if np.unique(np.stack([rows, neighbors, is_outgoing]), axis=1).shape[1] < len(rows):
                return False
        return self.are_shifted(["mean_repeats", "max_repeats"])

    def _find_confirmed_leakage(self, keys: Sequence[AggregateKey], side: str) -> list[_Finding]:
        """Return the findings on all nodes, except shifts that vanish if the nodes are matched by their edges."""
        findings = _drop_side_effects(self._test_aggregates(keys, side, []))
        if not any(finding.reason in SHIFT_REASONS for finding in findings):
            return findings
        counts = [self._aggregates[AggregateKey(direction, "", "count")] for direction in (INCOMING, OUTGOING)]
        confirmed_names = {finding.key.attribute for finding in self._test_aggregates(keys, side, counts)}
        return [
            finding
            for finding in findings
            if finding.key.attribute in confirmed_names or finding.reason not in SHIFT_REASONS
        ]

    def _iter_missing_attributes(self) -> Iterator[str]:
        num_edges = self._graph.edge_index.shape[1]
        edges = np.sort(np.random.default_rng(0).choice(num_edges, min(num_edges, MAX_SAMPLED_EDGES), replace=False))
        has_labeled_endpoint = (self._y[self._graph.edge_index[:, edges]] >= 0).any(axis=0)
        for attribute in self._attributes:
            if _is_missing_between_unlabeled_nodes(attribute.values[edges], has_labeled_endpoint):
                yield attribute.name

    def _test_aggregates(self, keys: Sequence[AggregateKey], side: str, counts: Sequence[np.ndarray]) -> list[_Finding]:
        """Test aggregates on the nodes that have edges on ``side``, matched by ``counts`` if there are any."""
        rows = np.flatnonzero(self._aggregates[AggregateKey(side, "", "count")])
        if np.count_nonzero(self._y[self._nodes[rows]] >= 0) < MIN_COMPARED_NODES:
            return []
        if counts:
            rows = rows[_match_rows(self._y[self._nodes[rows]] >= 0, [values[rows] for values in counts])]
        nodes = self._nodes[rows]
        keys = [key for key in keys if has_variation(self._aggregates[key][rows])]
        if not keys or self._y[nodes].max() < 0:
            return []
        values = np.stack([self._aggregates[key][rows] for key in keys], axis=1)
        columns = [
            EncodedColumn(
                ColumnSpec(str(index), ColumnType.NUMBER),
                Column(pa.array(column, from_pandas=True), "node {}".format),
                np.array([index]),
            )
            for index, column in enumerate(values.T)
        ]
        no_indices = np.zeros(0, int)
        features = EncodedFeatures(QuantileScaler.fit(values).transform(values), columns, None, no_indices, no_indices)
        context = LeakageContext({}, (), lambda sample: count_neighbor_labels(self._adjacency, self._y, nodes[sample]))
        findings = find_leakage(features, self._y[nodes], context)
        return [
            _Finding(keys[int(name)], reason, _is_shifted(values[:, int(name)], self._y[nodes] >= 0))
            for name, reason in findings.reason_by_column.items()
        ]
