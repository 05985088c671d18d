"""Find how the node features of a graph differ from those of the training graph."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..io.column_names import format_names
from ..io.node_graph import NodeGraph
from ..utils.spill import IN_MEMORY
from .column_types import DATE_TYPES, ColumnType
from .encoded_features import FEATURE_MATRIX_NAME
from .encoder import FeatureEncoder
from .feature_groups import FeatureGroup, find_required_columns
from .notation_drift import Drift, adapt_notation
from .number_drift import (
    LARGE_SCALE_FACTOR,
    MAX_DISTRIBUTION_DISTANCE,
    MIN_LARGE_SIZE_RATIO,
    MIN_TESTED_VALUES,
    compute_sampling_error,
    find_permuted_columns,
    find_permuted_numbers,
    iter_number_changes,
)
from .scaling import FeatureScaler
from .statistics import (
    MAXIMUM,
    MEDIAN,
    MIN_SUMMARIZED_VALUES,
    MINIMUM,
    GroupStatistics,
    NumberStatistics,
    compute_count_frequencies,
    count_nonzeros,
    count_present_rows,
    mark_known_columns,
    sample_rows,
    select_numbers,
)

# The fractions of missing and of unknown values may rise by this much, plus the sampling error, without a warning.
MAX_FRACTION_INCREASE = 0.05
# Dates get a warning, or are refused, if they lie beyond their range in fit by a multiple of it and of these days.
MAX_DAYS_WITHOUT_WARNING = 365
MAX_DAYS_WITHOUT_REFUSAL = 3650


def compare_features(
    encoder: FeatureEncoder, graph: NodeGraph, size_ratio: float
) -> tuple[FeatureEncoder, list[Drift]]:
    """Adapt an encoder that has statistics to the notation of ``graph``, and compare a sample of nodes with them.

    Args:
        encoder: The fitted encoder.
        graph: The new graph.
        size_ratio: Its number of nodes, divided by that of the training graph.

    Raises:
        InputError: If a required column or the feature matrix is absent, or has an invalid value.
    """
    columns = find_required_columns(graph, encoder.columns, uses_feature_matrix=encoder.uses_feature_matrix)
    magnitudes_by_name = encoder.get_magnitudes_by_column()
    specs = []
    drifts = []
    for spec in encoder.columns:
        if spec.name in columns:
            spec, notation_drifts = adapt_notation(spec, columns[spec.name], magnitudes_by_name.get(spec.name))
            drifts += notation_drifts
        specs.append(spec)
    encoder = replace(encoder, columns=tuple(specs))

    rows = sample_rows(graph.num_nodes, graph.num_dense_columns)
    groups = encoder.parse_groups(graph if len(rows) == graph.num_nodes else graph.select_nodes(rows, IN_MEMORY))
    # The sample may have missed the rows of a node table that lists only a few of the nodes.
    has_full_table = graph.num_edge_only_nodes < graph.num_nodes / 2
    for group, scaler, statistics in zip(groups, encoder.scalers, encoder.statistics, strict=True):
        drifts += _iter_missing_values(group, statistics, may_refuse=has_full_table)
        if not count_present_rows(group).any():
            continue
        if group.column_type in DATE_TYPES:
            drifts += _iter_distant_dates(group, scaler, statistics)
            continue
        drifts += _iter_changed_numbers(group, scaler, statistics, size_ratio)
        iter_changes = _iter_changed_categories if group.column_type == ColumnType.CATEGORY else _iter_changed_counts
        drifts += iter_changes(group, scaler, statistics, size_ratio)
        if statistics.known_fraction is not None:
            drifts += _iter_unknown_names(group, scaler, statistics.known_fraction)
    return encoder, drifts


def _make_drift(group: FeatureGroup, index: int, evidence: str, *, is_severe: bool) -> Drift:
    """Describe a change in a group or, for the scalar columns, in its column ``index``."""
    if not group.specs:
        return Drift(FEATURE_MATRIX_NAME, f"{group.description} {evidence}", is_severe)
    name = group.specs[index if group.column_type == ColumnType.NUMBER else 0].name
    return Drift(name, f"column '{name}' {evidence}", is_severe)


def _iter_missing_values(group: FeatureGroup, statistics: GroupStatistics, *, may_refuse: bool) -> Iterator[Drift]:
    num_rows = group.matrix.values.shape[0]
    fractions = 1 - count_present_rows(group) / num_rows
    expected_fractions = 1 - statistics.num_present / statistics.num_rows
    tolerance = MAX_FRACTION_INCREASE + 1.5 * compute_sampling_error(num_rows, statistics.num_rows)
    is_empty = (fractions == 1) & (expected_fractions**num_rows < 0.001)
    for index in np.flatnonzero(is_empty | (fractions > expected_fractions + tolerance)):
        nodes = "every node" if is_empty[index] else f"{fractions[index]:.0%} of the nodes"
        evidence = f"is empty for {nodes}, but was for {expected_fractions[index]:.0%} in fit"
        is_severe = may_refuse and is_empty[index] and num_rows * (1 - expected_fractions[index]) >= MIN_TESTED_VALUES
        yield _make_drift(group, int(index), evidence, is_severe=bool(is_severe))


def _iter_distant_dates(group: FeatureGroup, scaler: FeatureScaler, statistics: GroupStatistics) -> Iterator[Drift]:
    if statistics.numbers.num_nonzeros[0] < MIN_SUMMARIZED_VALUES:
        return
    actual = NumberStatistics.from_sample(select_numbers(group, scaler))
    median = actual.quantiles[0, MEDIAN]
    first, last = statistics.numbers.quantiles[0, [MINIMUM, MAXIMUM]]
    distance = max(first - median, median - last)
    if distance > max(last - first, MAX_DAYS_WITHOUT_WARNING):
        median_date, first_date, last_date = np.array([median, first, last]).astype(int).astype("datetime64[D]")
        evidence = f"has a median of {median_date}, but ranged from about {first_date} to {last_date} in fit"
        is_distant = distance > max(10 * (last - first), MAX_DAYS_WITHOUT_REFUSAL)
        yield _make_drift(group, 0, evidence, is_severe=bool(is_distant and actual.num_values[0] >= MIN_TESTED_VALUES))


def _iter_changed_numbers(
    group: FeatureGroup, scaler: FeatureScaler, statistics: GroupStatistics, size_ratio: float
) -> Iterator[Drift]:
    sample = select_numbers(group, scaler)
    if sample.shape[1] == 0:
        return
    actual = NumberStatistics.from_sample(sample)
    changes = list(iter_number_changes(sample, actual, statistics.numbers, size_ratio))
    permuted = find_permuted_numbers(actual, statistics.numbers, size_ratio)
    if group.column_type == ColumnType.NUMBER:
        names = format_names([group.specs[index].name for index in permuted])
        for index in permuted:
            yield _make_drift(group, int(index), f"is one of {names}, which seem to be interchanged", is_severe=True)
        for change in changes:
            yield _make_drift(group, change.column_index, change.evidence, is_severe=change.is_severe)
    elif len(permuted) and not group.has_hashed_names:
        yield _make_column_order_drift(group, len(permuted))
    elif changes:
        change = max(changes, key=lambda change: change.is_severe)
        example = (
            "one"
            if group.has_hashed_names
            else f"column {scaler.numeric_columns[change.column_index]}, counting from 0,"
        )
        evidence = f"differs in {len(changes):,} of {sample.shape[1]:,} columns: {example} {change.evidence}"
        yield _make_drift(group, 0, evidence, is_severe=change.is_severe)


def _make_column_order_drift(group: FeatureGroup, num_changed: int) -> Drift:
    evidence = f"seems to have another column order: {num_changed:,} columns have the statistics that others had in fit"
    return _make_drift(group, 0, evidence, is_severe=True)


def _iter_changed_counts(
    group: FeatureGroup, scaler: FeatureScaler, statistics: GroupStatistics, size_ratio: float
) -> Iterator[Drift]:
    """Compare the count columns of a matrix. Their scale does not matter, because each row is normalized."""
    expected = statistics.count_frequencies
    if not expected.any():
        return
    actual = compute_count_frequencies(group, scaler)
    num_rows = int(count_present_rows(group)[0])
    # The square root of a frequency has about the same standard error in every column.
    errors = np.full(len(expected), compute_sampling_error(num_rows, statistics.num_present[0]) / 2)
    permuted = find_permuted_columns(np.sqrt(actual), np.sqrt(expected), errors, size_ratio)
    is_dense = actual.mean() > max(0.9, 1.5 * expected.mean())
    if len(permuted):
        yield _make_column_order_drift(group, len(permuted))
    elif is_dense or not 1 / LARGE_SCALE_FACTOR < actual.sum() / expected.sum() < LARGE_SCALE_FACTOR:
        evidence = f"has {actual.sum():,.0f} nonzero counts per node, but had {expected.sum():,.0f} in fit"
        yield _make_drift(group, 0, evidence, is_severe=bool(is_dense and num_rows >= MIN_TESTED_VALUES))


def _iter_changed_categories(
    group: FeatureGroup, scaler: FeatureScaler, statistics: GroupStatistics, size_ratio: float
) -> Iterator[Drift]:
    """Compare the frequencies of the known categories, which change if a default fills the column or codes change."""
    expected = statistics.count_frequencies
    if not expected.any() or size_ratio < MIN_LARGE_SIZE_RATIO:
        return
    actual = compute_count_frequencies(group, scaler)
    index = (actual - expected).argmax()
    sampling_error = compute_sampling_error(int(count_present_rows(group)[0]), statistics.num_present[0])
    if actual[index] - expected[index] > MAX_DISTRIBUTION_DISTANCE + 2 * sampling_error:
        evidence = f"has a category in {actual[index]:.0%} of its values that was in {expected[index]:.0%} in fit"
        yield _make_drift(group, 0, evidence, is_severe=False)


def _iter_unknown_names(group: FeatureGroup, scaler: FeatureScaler, expected_fraction: float) -> Iterator[Drift]:
    num_rows = int(count_present_rows(group)[0])
    vocabulary_size = len(scaler.count_columns) + len(scaler.numeric_columns)
    counts = count_nonzeros(group.matrix.values)
    change = compare_known_fraction(
        counts, mark_known_columns(group.matrix, scaler), expected_fraction, num_rows, vocabulary_size
    )
    if change is not None:
        evidence, is_severe = change
        yield _make_drift(group, 0, evidence, is_severe=is_severe)


def compare_known_fraction(
    counts: np.ndarray, is_known: np.ndarray, expected_fraction: float, num_rows: int, vocabulary_size: int
) -> tuple[str, bool] | None:
    """Test whether unusually many occurrences are of categories, words or types that the model does not know.

    Args:
        counts: The occurrences of each distinct value.
        is_known: Whether the model knows each.
        expected_fraction: The expected fraction of occurrences with a known value.
        num_rows: The number of nodes or edges in which the values were counted.
        vocabulary_size: The number of values that the model knows.

    Returns:
        A predicate that gives the evidence, and whether the change is severe; or ``None``.
    """
    fraction = counts[is_known].sum() / max(1, counts.sum())
    if fraction >= expected_fraction - MAX_FRACTION_INCREASE - 1.5 / np.sqrt(max(1, num_rows)):
        return None
    # A later month or another region adds a few values, whereas another spelling or code replaces most of them.
    is_replaced = np.count_nonzero(counts[~is_known]) >= max(2, min(vocabulary_size, num_rows) / 2)
    is_severe = is_replaced and fraction < expected_fraction / 2 and num_rows * expected_fraction >= MIN_TESTED_VALUES
    evidence = (
        f"has {1 - fraction:.0%} values that the model does not know, where about {1 - expected_fraction:.0%} "
        "are expected"
    )
    return evidence, bool(is_severe)
