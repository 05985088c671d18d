"""Detect target leakage: features that reveal the label of the labeled nodes, and will not do so for other nodes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from ..data.matrices import DenseOrSparse
from ..io.node_graph import Column
from ..io.values import is_list_array, to_numpy_mask
from .class_indicators import mark_class_indicators
from .column_parsing import parse_scalar_values
from .column_types import SCALAR_TYPES, TOKEN_TYPES, ColumnReason, ColumnSpec, ColumnType
from .distribution_shift import ShiftedFeatures, find_shifted_features
from .encoded_features import EncodedColumn, EncodedFeatures, LeakageFindings
from .neighbor_agreement import NeighborAgreement, NeighborLabelCounter
from .node_samples import NodeSamples
from .time_order import find_time_order

MAX_SAMPLED_LABELS = 5000
# If chance would give fewer label disagreements than this, their absence is not evidence of leakage.
MIN_EXPECTED_DISAGREEMENTS = 8
# That bound if the comparison with unlabeled nodes can catch the leakage too. It spares strong features of few labels.
MIN_DISAGREEMENTS_IF_COMPARABLE = 20
# Labeled and unlabeled nodes are compared only if there are this many of each.
MIN_COMPARED_NODES = 10
# A column leaks one class if it is filled in for this fraction of the class, with this many distinct values.
MIN_CLASS_COVERAGE = 0.25
MIN_DISTINCT_VALUES = 5

# Bounds on the labeled nodes, and on the unlabeled nodes, whose distributions are compared.
MIN_SAMPLED_ROWS = 500
MAX_SAMPLED_ROWS = 4000
MAX_SAMPLED_VALUES = 2**19
# The less frequent classes are merged for that comparison.
MAX_COMPARED_CLASSES = 64
# The number of most complete columns that decide whether a node has any values.
MAX_PRESENCE_COLUMNS = 32
# A column with more encoded features is tested on its own, and not together with the other columns.
MAX_NARROW_COLUMN_FEATURES = 8


class LeakageContext(NamedTuple):
    """What besides the features can explain a shift.

    Args:
        columns: All raw columns, one of which may give the order in time.
        specs: Their types.
        count_neighbor_labels: The labels of each node's neighbors, or ``None`` if the edges are not known.
    """

    columns: Mapping[str, Column]
    specs: Sequence[ColumnSpec]
    count_neighbor_labels: NeighborLabelCounter | None


def find_leakage(features: EncodedFeatures, y: np.ndarray, context: LeakageContext) -> LeakageFindings:
    """Test all features for target leakage, except those whose type the user has set.

    Args:
        features: The encoded features of the training graph.
        y: The class index of each node, or -1 if it is unlabeled, shape ``[num_nodes]``.
        context: The other columns and the edges.
    """
    columns = [column for column in features.columns if column.spec.reason is not ColumnReason.SET_BY_USER]
    detector = _ColumnLeakageDetector(y)
    reasons = {column.spec.name: detector.detect_leakage(column) for column in columns}
    reason_by_column = {name: reason for name, reason in reasons.items() if reason is not None}
    ignored_names = {name for name, reason in reason_by_column.items() if reason.is_ignored}
    remaining_columns = [column for column in columns if column.spec.name not in ignored_names]
    findings = _find_leakage_by_distribution(features, remaining_columns, y, context)
    return findings._replace(reason_by_column={**reason_by_column, **findings.reason_by_column})


class _ColumnLeakageDetector:
    """Tests the raw values of one column at a time, on a fixed random sample of the labeled nodes."""

    def __init__(self, y: np.ndarray) -> None:
        self._is_labeled = y >= 0
        labeled_nodes = np.flatnonzero(self._is_labeled)
        self._num_labeled = len(labeled_nodes)
        self._num_unlabeled = len(y) - len(labeled_nodes)
        self._sampled_nodes = np.random.default_rng(0).permutation(labeled_nodes)[:MAX_SAMPLED_LABELS]
        self._sampled_nodes_arrow = pa.array(self._sampled_nodes)
        self._sampled_labels = y[self._sampled_nodes]
        self._class_sizes = np.bincount(self._sampled_labels)
        # The probability that two random labels differ.
        self._gini_impurity = 1 - ((self._class_sizes / len(self._sampled_labels)) ** 2).sum()

    def detect_leakage(self, encoded_column: EncodedColumn) -> ColumnReason | None:
        """Return the type of target leakage that a column has or may have, or ``None``."""
        spec = encoded_column.spec
        values = encoded_column.column.values
        if self._is_present_only_if_labeled(values):
            return ColumnReason.LEAKAGE_BY_MISSINGNESS
        if is_list_array(values):
            return None
        value_codes = values.take(self._sampled_nodes_arrow).dictionary_encode("encode").indices.to_numpy()
        if self._determines_label(value_codes):
            return ColumnReason.LEAKAGE_BY_VALUE
        if self._is_present_only_in_one_class(value_codes):
            return ColumnReason.LEAKAGE_BY_CLASS
        # A flag that sorts the labels also determines them. Its values, with a null, have the codes 0 to 2.
        if spec.column_type in SCALAR_TYPES and value_codes.max() > 2:
            numbers = parse_scalar_values(spec, encoded_column.column)
            if self._is_separable_by_thresholds(numbers):
                return ColumnReason.POSSIBLE_LEAKAGE_BY_ORDER
        return None

    def _is_present_only_if_labeled(self, values: pa.Array) -> bool:
        """Return whether most labeled nodes have a value, and almost no unlabeled node does."""
        if not values.null_count or self._num_unlabeled < max(MIN_COMPARED_NODES, self._num_labeled / 10):
            return False
        is_present = to_numpy_mask(values.is_valid())
        return bool(is_present[self._is_labeled].mean() > 0.5 and is_present[~self._is_labeled].mean() < 0.05)

    def _determines_label(self, value_codes: np.ndarray) -> bool:
        """Return whether most values are repeated, and nodes with equal values almost never differ in label."""
        # Compare each node with the next one in the order of their values.
        order = value_codes.argsort(kind="stable")
        has_same_value = np.diff(value_codes[order]) == 0
        has_different_label = np.diff(self._sampled_labels[order]) != 0
        expected_disagreements = self._gini_impurity * has_same_value.sum()
        is_comparable = self._num_unlabeled >= MIN_COMPARED_NODES
        return bool(
            expected_disagreements >= (MIN_DISAGREEMENTS_IF_COMPARABLE if is_comparable else MIN_EXPECTED_DISAGREEMENTS)
            and has_same_value.mean() > 0.5
            and has_different_label[has_same_value].sum() <= 0.05 * expected_disagreements
        )

    def _is_present_only_in_one_class(self, value_codes: np.ndarray) -> bool:
        """Return whether only one class deviates from the most common value, as with the date of a cancellation."""
        code_counts = np.bincount(value_codes)
        class_counts = np.bincount(self._sampled_labels[value_codes != code_counts.argmax()], minlength=1)
        class_index = class_counts.argmax()
        class_size = self._class_sizes[class_index]
        expected_disagreements = class_counts.sum() * (1 - class_size / len(value_codes))
        num_disagreements = class_counts.sum() - class_counts[class_index]
        if expected_disagreements < 2 * MIN_EXPECTED_DISAGREEMENTS or num_disagreements > 0.01 * expected_disagreements:
            return False
        coverage = class_counts[class_index] / class_size
        if len(code_counts) > MIN_DISTINCT_VALUES:
            return bool(coverage >= MIN_CLASS_COVERAGE)
        # A flag may be an honest feature. Without unlabeled nodes to tell, only an exact indicator of a class leaks.
        return bool(coverage >= 0.99 and self._num_unlabeled < MIN_COMPARED_NODES)

    def _is_separable_by_thresholds(self, numbers: np.ndarray) -> bool:
        """Return whether sorting the labeled nodes by ``numbers``, shape ``[num_nodes]``, nearly groups the classes."""
        order = numbers[self._sampled_nodes].argsort(kind="stable")
        num_label_changes = np.count_nonzero(np.diff(self._sampled_labels[order]))
        expected_label_changes = self._gini_impurity * len(self._sampled_labels)
        num_classes = len(self._class_sizes)
        has_enough_labels = expected_label_changes >= 4 * (num_classes + 1)
        # Perfectly grouped classes give num_classes - 1 changes.
        return bool(has_enough_labels and num_label_changes <= num_classes - 1 + 0.02 * expected_label_changes)


class _Sample(NamedTuple):
    """The nodes whose distributions are compared.

    Args:
        nodes: Labeled nodes and then unlabeled nodes, each in random order.
        y: The consecutive class indices of the former.
        num_unlabeled: The estimated number of unlabeled nodes that the latter represent.
    """

    nodes: np.ndarray
    y: np.ndarray
    num_unlabeled: float


def _find_leakage_by_distribution(
    features: EncodedFeatures, columns: Sequence[EncodedColumn], y: np.ndarray, context: LeakageContext
) -> LeakageFindings:
    """Compare the distributions of ``columns`` and of the feature matrix between labeled and unlabeled nodes."""
    columns = [column for column in columns if len(column.feature_indices)]
    matrix = None if features.is_matrix_set_by_user else features.matrix
    sample = _sample_nodes(features, y) if columns or matrix is not None else None
    if sample is None:
        return LeakageFindings({})

    is_leaking = np.zeros(features.x.shape[1], bool)
    if columns:
        is_leaking = mark_class_indicators(features.x, y, sample.num_unlabeled)
    x = features.x[sample.nodes]
    tested_x = _clear_columns(x, is_leaking)
    column_groups = _group_columns(columns)
    block_indices = [np.concatenate([column.feature_indices for column in group]) for group in column_groups]
    blocks = [
        tested_x[:, indices] != 0
        if all(column.spec.column_type in TOKEN_TYPES for column in group)
        else tested_x[:, indices]
        for group, indices in zip(column_groups, block_indices, strict=True)
    ]
    if matrix is not None:
        is_matrix_indicator = mark_class_indicators(matrix.values, y, sample.num_unlabeled)
        blocks.append(_clear_columns(matrix.values[sample.nodes], is_matrix_indicator))
    results = _test_blocks(blocks, sample, y, context)

    is_suspect = np.zeros(x.shape[1], bool)
    is_vanishing = np.zeros(x.shape[1], bool)
    for indices, result in zip(block_indices, results, strict=False):
        is_leaking[indices] |= result.is_leaking
        is_suspect[indices] = result.is_suspect
        is_vanishing[indices] = result.is_vanishing
    ignored_matrix_columns = []
    if matrix is not None:
        ignored_matrix_columns = np.flatnonzero(results[-1].is_leaking | is_matrix_indicator).tolist()

    reason_by_column = {}
    ignored_token_indices = []
    for spec, _, indices in columns:
        if is_leaking[indices].any():
            is_bag = spec.column_type in (ColumnType.TEXT, ColumnType.LIST)
            # The words around a leaking word, as in "reviewed as fraud", are left out with it.
            is_ignored = is_leaking[indices] | is_vanishing[indices]
            if is_bag and _is_mostly_honest(x[: len(sample.y)][:, indices], is_ignored):
                reason_by_column[spec.name] = ColumnReason.LEAKAGE_BY_TOKENS
                ignored_token_indices += indices[is_ignored].tolist()
            else:
                reason_by_column[spec.name] = ColumnReason.LEAKAGE_BY_DISTRIBUTION
        elif is_suspect[indices].any():
            reason_by_column[spec.name] = ColumnReason.POSSIBLE_LEAKAGE_BY_DISTRIBUTION
    return LeakageFindings(reason_by_column, ignored_matrix_columns, ignored_token_indices)


def _clear_columns(x: DenseOrSparse, mask: np.ndarray) -> DenseOrSparse:
    """Return ``x`` with zeros in the columns under ``mask``, so that they do not affect the tests of the others."""
    return x @ sparse.diags_array(~mask, dtype=x.dtype) if mask.any() else x


def _test_blocks(
    blocks: Sequence[DenseOrSparse], sample: _Sample, y: np.ndarray, context: LeakageContext
) -> list[ShiftedFeatures]:
    """Test the sampled rows of each block. Only if a feature is shifted is an order in time looked for."""
    labeled_nodes, unlabeled_nodes = np.split(sample.nodes, [len(sample.y)])
    neighbors = None
    if context.count_neighbor_labels is not None:
        counts = context.count_neighbor_labels(sample.nodes)
        # Maps the classes to those of the sample.
        class_map = sparse.csr_array(
            (np.ones(len(sample.y), bool), (y[labeled_nodes], sample.y)), shape=(counts.shape[1], sample.y.max() + 1)
        )
        neighbors = NeighborAgreement.from_counts((counts @ class_map).toarray(), sample.y)
    results = find_shifted_features(blocks, sample.y, neighbors)
    if not any((result.is_leaking | result.is_suspect).any() for result in results):
        return results
    time_order = find_time_order(
        context.columns, context.specs, labeled_nodes, NodeSamples.from_nodes(y, unlabeled_nodes)
    )
    return results if time_order is None else find_shifted_features(blocks, sample.y, neighbors, time_order.times)


def _group_columns(columns: Sequence[EncodedColumn]) -> list[list[EncodedColumn]]:
    """Return the sets of columns whose features are tested together."""
    narrow_columns = []
    groups = []
    for column in columns:
        is_bag = column.spec.column_type in (ColumnType.TEXT, ColumnType.LIST)
        if is_bag or len(column.feature_indices) > MAX_NARROW_COLUMN_FEATURES:
            groups.append([column])
        else:
            narrow_columns.append(column)
    return [narrow_columns, *groups] if narrow_columns else groups


def _is_mostly_honest(tokens: DenseOrSparse, is_leaking: np.ndarray) -> bool:
    """Return whether the leaking tokens are under half of all token occurrences."""
    token_counts = (tokens != 0).sum(0)
    return bool(token_counts[is_leaking].sum() < token_counts.sum() / 2)


def _sample_nodes(features: EncodedFeatures, y: np.ndarray) -> _Sample | None:
    """Sample the nodes to compare, or return ``None`` if there are too few."""
    values_per_row = max(1, features.x.size // len(y))
    sample_size = np.clip(MAX_SAMPLED_VALUES // values_per_row, MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS)
    rng = np.random.default_rng(0)
    labeled_nodes, unlabeled_nodes = (
        rng.choice(nodes, min(len(nodes), sample_size), replace=False)
        for nodes in (np.flatnonzero(y >= 0), np.flatnonzero(y < 0))
    )
    # Nodes that have no features at all, such as those that occur only in the edges, say nothing about the others.
    described_unlabeled_nodes = _select_nodes_with_values(features, unlabeled_nodes)
    num_unlabeled = float(np.count_nonzero(y < 0))
    if len(described_unlabeled_nodes) >= max(MIN_COMPARED_NODES, 0.05 * len(unlabeled_nodes)):
        labeled_nodes = _select_nodes_with_values(features, labeled_nodes)
        num_unlabeled *= len(described_unlabeled_nodes) / len(unlabeled_nodes)
        unlabeled_nodes = described_unlabeled_nodes
    elif num_unlabeled < np.count_nonzero(y >= 0) / 10:
        return None

    if min(len(labeled_nodes), len(unlabeled_nodes)) < MIN_COMPARED_NODES or np.ptp(y[labeled_nodes]) == 0:
        return None
    return _Sample(np.append(labeled_nodes, unlabeled_nodes), encode_compared_classes(y[labeled_nodes]), num_unlabeled)


def encode_compared_classes(y: np.ndarray) -> np.ndarray:
    """Renumber the classes in ``y`` by descending frequency, merging those after ``MAX_COMPARED_CLASSES``."""
    _, class_index, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
    return np.argsort(-class_sizes, kind="stable").argsort()[class_index].clip(max=MAX_COMPARED_CLASSES)


def _select_nodes_with_values(features: EncodedFeatures, nodes: np.ndarray) -> np.ndarray:
    """Return those of ``nodes`` that have a value in any column, or in the feature matrix."""
    has_values = np.zeros(len(nodes), bool)
    if features.matrix is not None:
        rows = features.matrix.values[nodes]
        has_values |= np.diff(rows.indptr) > 0 if sparse.issparse(rows) else ~np.isnan(rows).all(axis=1)
    columns = sorted((column.values for _, column, _ in features.columns), key=lambda values: values.null_count)
    for values in columns[:MAX_PRESENCE_COLUMNS]:
        has_values |= to_numpy_mask(values.is_valid().take(nodes))
    return nodes[has_values]
