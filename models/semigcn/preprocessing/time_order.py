"""Find a column by which the nodes to predict are later, or earlier, than the labeled nodes, and its trends."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..errors import InputError
from ..io.node_graph import Column
from ..io.values import is_list_array, parse_numbers
from ..utils.spill import IN_MEMORY
from .column_parsing import parse_matrix_column
from .column_types import DATE_TYPES, ColumnReason, ColumnSpec, ColumnType, Notation
from .node_samples import MIN_SAMPLED_NODES, NodeSamples, compute_fractions_above, is_significant_auc
from .notation import NUM_PROBE_ROWS
from .type_inference import infer_column_type

# The probability that a target node is later than a labeled node, from which validation goes forward in time.
MIN_TIME_AUC = 0.8
MAX_TREND_P_VALUE = 1e-4
# A feature with less variance on the unlabeled nodes than this fraction of that within a class is a placeholder.
MIN_VARIANCE_RATIO = 0.25
_TIME_NAME_PATTERN = re.compile(
    r"(?i)time|date|year|month|week|created|joined|registered|published|signup|tenure|snapshot|cohort"
    r"|step|period|epoch|quarter|season|(^|[\W_])(t|ts|at|days?|hours?|wave|round|batch)($|[\W_])"
)
# Years, dates such as 20200131, and Unix times in seconds and in milliseconds.
_TIME_RANGES = ((1900, 2100), (19e6, 21e6), (6e8, 2.5e9), (6e11, 2.5e12))


class TimeOrder(NamedTuple):
    """A time column, and the labeled nodes' times with the sign that makes the target nodes' larger; NaN if missing."""

    column_name: str
    is_forward: bool
    times: np.ndarray


def find_time_order(
    columns: Mapping[str, Column], specs: Sequence[ColumnSpec], labeled_nodes: np.ndarray, samples: NodeSamples
) -> TimeOrder | None:
    """Return the time column that best separates the target nodes from the labeled ones, even if it is not a feature.

    Args:
        columns: The raw columns of the node table.
        specs: The types of the columns.
        labeled_nodes: All labeled nodes.
        samples: The nodes to compare.
    """
    best_order = None
    best_auc = MIN_TIME_AUC
    for spec in specs:
        column = columns[spec.name]
        try:
            time_type = _infer_time_type(spec, column, samples)
            if time_type is None:
                continue
            auc = _compute_time_auc(
                _parse_times(spec.name, column, time_type, samples.labeled_nodes),
                _parse_times(spec.name, column, time_type, samples.target_nodes),
            )
            if max(auc, 1 - auc) >= best_auc:
                times = _parse_times(spec.name, column, time_type, labeled_nodes)
                best_order = TimeOrder(spec.name, auc > 0.5, times if auc > 0.5 else -times)
                best_auc = max(auc, 1 - auc)
        except InputError:  # an ignored column may have ambiguous or invalid values
            continue
    return best_order


def mark_trending_features(x: np.ndarray, y: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return whether each column changes with time within the labeled classes, and varies on the unlabeled rows.

    Args:
        x: Labeled rows and then unlabeled rows, with NaN for a missing value.
        y: The class index of each labeled row.
        times: The time of each labeled row, or NaN.
    """
    x = np.nan_to_num(x)
    chi_squared = np.zeros(x.shape[1])
    variances = []
    for class_index in np.unique(y):
        rows = np.flatnonzero((y == class_index) & ~np.isnan(times))
        if len(rows) >= MIN_SAMPLED_NODES and np.ptp(times[rows]) > 0:
            z_scores = (times[rows] - times[rows].mean()) / times[rows].std()
            variances.append(x[rows].var(axis=0))
            chi_squared += (z_scores @ (x[rows] - x[rows].mean(axis=0))) ** 2 / len(rows) / variances[-1].clip(1e-12)
    if not variances:
        return np.zeros(x.shape[1], bool)
    is_varying = x[len(y) :].var(axis=0) > MIN_VARIANCE_RATIO * np.mean(variances, axis=0)
    return is_varying & (chdtrc(len(variances), chi_squared) < MAX_TREND_P_VALUE)


def _infer_time_type(spec: ColumnSpec, column: Column, samples: NodeSamples) -> ColumnType | None:
    """Return a date type, ``NUMBER`` for numbers whose name or range is that of times, or else ``None``."""
    column_type = spec.column_type
    if spec.reason in (ColumnReason.CONSTANT, ColumnReason.EMPTY):
        return None
    if column_type is ColumnType.IGNORE and spec.reason is not ColumnReason.IDENTIFIER:
        column_type = infer_column_type(spec.name, column.take(samples.labeled_nodes, IN_MEMORY)).column_type
    if column_type in DATE_TYPES:
        return column_type
    if column_type not in (ColumnType.NUMBER, ColumnType.CATEGORY, ColumnType.IGNORE) or is_list_array(column.values):
        return None
    if _TIME_NAME_PATTERN.search(spec.name):
        return ColumnType.NUMBER
    if column_type is ColumnType.CATEGORY:
        return None
    numbers = parse_numbers(column.values[:NUM_PROBE_ROWS])[0]
    minimum = np.fmin.reduce(numbers)
    maximum = np.fmax.reduce(numbers)
    return ColumnType.NUMBER if any(low <= minimum <= maximum <= high for low, high in _TIME_RANGES) else None


def _parse_times(name: str, column: Column, time_type: ColumnType, nodes: np.ndarray) -> np.ndarray:
    """Return the times of ``nodes`` as numbers, or NaN."""
    column = column.take(nodes, IN_MEMORY)
    if time_type in DATE_TYPES:
        spec = ColumnSpec(name, time_type, notation=Notation(words_are_missing=True))
        return parse_matrix_column(spec, column).values[:, 0]
    return parse_numbers(column.values)[0]


def _compute_time_auc(labeled_times: np.ndarray, target_times: np.ndarray) -> float:
    """Return the probability that a target node is later than a labeled node, or 0.5 without evidence of an order."""
    if max(np.isnan(labeled_times).mean(), np.isnan(target_times).mean()) > 0.5:
        return 0.5
    labeled_times = labeled_times[~np.isnan(labeled_times)]
    target_times = target_times[~np.isnan(target_times)]
    auc = float(compute_fractions_above(labeled_times, target_times).mean())
    is_placeholder = auc < 0.5 and target_times.min() == target_times.max()
    if is_placeholder or not is_significant_auc(max(auc, 1 - auc), len(labeled_times), len(target_times)):
        return 0.5
    return auc
