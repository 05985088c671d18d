"""Measure on the training labels whether the direction, the attributes and the repeats of the edges are informative."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from scipy import sparse

from ..io.incidence import IncidentEdges
from .edge_aggregates import ANY, DIRECTED_STATISTICS, INCOMING, OUTGOING, AggregateKey
from .edge_aggregator import EdgeSource, concatenate_aggregates
from .feature_gain import compute_gain_z_score, expand_features, standardize_columns
from .quantile_scaling import QuantileScaler

MAX_PROBED_NODES = 4000
MAX_PROBED_OUTPUTS = 16
# Direction needs more evidence than an attribute, since an edge list always has an orientation.
MIN_ATTRIBUTE_Z_SCORE = 2
MIN_DIRECTION_Z_SCORE = 3

_DEGREE_KEY = AggregateKey(ANY, "", "neighbor_count")


def sample_probed_nodes(y: np.ndarray) -> np.ndarray:
    """Return a sorted sample of the labeled nodes, in which the classes are as balanced as possible."""
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))
    nodes = nodes[y[nodes].argsort(kind="stable")]
    rank_in_class = np.arange(len(nodes)) - np.searchsorted(y[nodes], y[nodes])
    return np.sort(nodes[rank_in_class.argsort(kind="stable")[:MAX_PROBED_NODES]])


def _create_target_encoder(y: np.ndarray, targets: np.ndarray | None) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from labeled nodes to their centered targets, for the most frequent classes or labels."""
    if targets is None:
        frequencies = np.bincount(y[y >= 0]) / np.count_nonzero(y >= 0)
        classes = np.argsort(-frequencies, kind="stable")[:MAX_PROBED_OUTPUTS]
        return lambda nodes: (y[nodes, None] == classes) - frequencies[classes]
    matrix = targets.reshape(len(y), -1)
    means = matrix[sample_probed_nodes(y)].mean(axis=0, dtype=float)
    columns = np.argsort(-means, kind="stable")[:MAX_PROBED_OUTPUTS]
    return lambda nodes: matrix[np.ix_(nodes, columns)] - means[columns]


def _is_directed(key: AggregateKey) -> bool:
    return key.side != ANY or key.statistic in DIRECTED_STATISTICS


class EdgeProbe:
    """Compares additive models of the labels of some nodes. All of them read the degree and the neighbors' labels.

    Args:
        source: The edges of the training graph.
        y: The class index or stratum of each node, or -1, shape ``[num_nodes]``.
        targets: The float targets of each node, unless they are the classes ``y``.
        nodes: The result of :func:`sample_probed_nodes`.
    """

    def __init__(self, source: EdgeSource, y: np.ndarray, targets: np.ndarray | None, nodes: np.ndarray) -> None:
        encode_targets = _create_target_encoder(y, targets)

        def average_labels(edges: IncidentEdges, mask: np.ndarray | bool) -> np.ndarray:
            """Average the labels of the distinct neighbors under ``mask``, with the prior as one more."""
            edges = edges.select(mask & (y[edges.neighbors] >= 0))
            neighbors, columns = np.unique(edges.neighbors, return_inverse=True)
            shape = (edges.num_rows, len(neighbors))
            adjacency = sparse.csr_array((np.ones(len(columns)), (edges.rows, columns)), shape=shape).sign()
            return (adjacency @ encode_targets(neighbors)) / (1 + np.diff(adjacency.indptr))[:, None]

        aggregate_chunks = []
        label_chunks = []
        for edges, aggregates in source.iter_aggregates(nodes):
            aggregate_chunks.append(aggregates)
            label_chunks.append([average_labels(edges, mask) for mask in (True, edges.is_outgoing, ~edges.is_outgoing)])
        labels, outgoing_labels, incoming_labels = np.concatenate(label_chunks, axis=1)
        self._aggregates = concatenate_aggregates(aggregate_chunks)
        self._targets = encode_targets(nodes)
        self._baseline = [self._aggregates.pop(_DEGREE_KEY), *labels.T]
        self._label_differences = outgoing_labels - incoming_labels

    def _select_columns(self, attribute_names: Collection[str], *, directed: bool) -> list[np.ndarray]:
        """Return the aggregates that do, or do not, depend on the direction. The empty name selects the counts."""
        return [
            values
            for key, values in self._aggregates.items()
            if key.attribute in attribute_names and _is_directed(key) == directed
        ]

    def _compute_z_score(self, used_columns: Sequence[np.ndarray], additional_columns: Sequence[np.ndarray]) -> float:
        if not additional_columns:
            return 0.0
        baseline = expand_features(np.stack([*self._baseline, *used_columns], axis=1, dtype=float))
        additional = expand_features(np.stack(additional_columns, axis=1, dtype=float))
        return compute_gain_z_score(baseline, additional, self._targets)

    def do_repeats_help(self) -> bool:
        """Return whether the numbers of edges improve on the number of neighbors."""
        return self._compute_z_score([], self._select_columns([""], directed=False)) >= MIN_ATTRIBUTE_Z_SCORE

    def do_attributes_help(self, names: Collection[str], *, directed: bool) -> bool:
        """Return whether the aggregates of the attributes predict the label, without direction or else with it."""
        return any(
            self._compute_z_score([], self._select_columns(names, directed=is_directed)) >= MIN_ATTRIBUTE_Z_SCORE
            for is_directed in ((False, True) if directed else (False,))
        )

    def does_direction_help(self, attribute_names: Collection[str], controls: Sequence[np.ndarray]) -> bool:
        """Return whether direction predicts the label, given the further features ``controls``."""
        names = ["", *attribute_names]
        # Differences between the directions predict nothing if the orientation is arbitrary, so their test needs no
        # undirected aggregates in its baseline, which would explain much of the same error.
        baseline = expand_features(np.stack([*self._baseline, *controls], axis=1, dtype=float))
        for differences in (self._label_differences, self._compute_rank_differences(names)):
            if compute_gain_z_score(baseline, standardize_columns(differences), self._targets) >= MIN_DIRECTION_Z_SCORE:
                return True
        used_columns = [*self._select_columns(names, directed=False), *controls]
        return self._compute_z_score(used_columns, self._select_columns(names, directed=True)) >= MIN_DIRECTION_Z_SCORE

    def _compute_rank_differences(self, attribute_names: Collection[str]) -> np.ndarray:
        """Return the normal score of each outgoing aggregate minus that of the incoming one, on their common scale."""
        keys = [key for key in self._aggregates if key.side == OUTGOING and key.attribute in attribute_names]
        columns = [np.append(self._aggregates[key], self._aggregates[key._replace(side=INCOMING)]) for key in keys]
        values = np.stack(columns, axis=1, dtype=float)
        return np.subtract(*np.split(QuantileScaler.fit(values).transform(values), 2))
