"""Infer the task from the training labels, and encode them for it."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, format_argument
from ...io.column_names import find_column
from ...io.decimal_marks import DECIMAL_MARKS
from ...io.label_delimiters import is_multilabel
from ...io.label_markers import LabelMarkers, list_markers, remove_markers
from ...io.labels import MAX_CLASSES
from ...io.node_graph import Column
from ...io.values import is_list_array, parse_numbers
from ...preprocessing.column_types import NUMBER_TYPE_BY_DECIMAL_MARK
from .classification import ClassificationTask
from .metric_names import METRIC_NAMES_BY_TASK, check_metric, normalize_metric_name
from .multilabel import MultilabelTask
from .numeric_targets import strip_words_and_unit
from .options import FitOptions
from .regression import RegressionTask
from .task import Task
from .task_names import AUTO_TASK, CLASSIFICATION, MULTILABEL, REGRESSION, get_estimator_name

_TASK_CLASSES: tuple[type[Task], ...] = (ClassificationTask, MultilabelTask, RegressionTask)

# Up to this many distinct numbers that repeat are classes.
MAX_FEW_VALUES = 20
# Fewer distinct numbers than this are classes even if none repeats.
MIN_CONTINUOUS_VALUES = 6
# Numbers are measurements if this fraction of the distinct ones occurs only once.
MIN_SINGLETON_FRACTION = 0.3
# Integers from 0 or 1 on are class codes if they fill this fraction of their range.
MIN_CODE_DENSITY = 0.9
# Integers that fill at most this fraction of their range are too sparse for a subset of consecutive codes.
MAX_QUANTITY_DENSITY = 0.4
# From this many distinct numbers on, fractions are measurements even if they repeat.
MIN_REPEATED_FRACTION_VALUES = 100
MIN_NUMERIC_FRACTION = 0.95
_CLASS_COLUMN_PATTERN = re.compile(r"(?i)class|categor|cluster|communit|group|type|code|(^|[\W_])id$")


class EncodedLabels(NamedTuple):
    """The result of :func:`encode_training_labels`.

    Args:
        task: The task.
        y: The encoded targets of all nodes.
        notes: For the user, why the task was inferred, unless that is obvious.
        feature_types: The option ``columns``, without an entry for the label column.
    """

    task: Task
    y: np.ndarray
    notes: list[str]
    feature_types: Mapping[str, str]


def get_task_class(task_name: str) -> type[Task]:
    """Return the implementation of a task."""
    return next(task_class for task_class in _TASK_CLASSES if task_class.name == task_name)


def encode_training_labels(
    labels: Column, label_name: str | None, markers: LabelMarkers, options: FitOptions, task_names: Collection[str]
) -> EncodedLabels:
    """Encode the labels for the task that ``options`` name or imply, or else for the one that the labels suggest.

    Args:
        labels: The training labels, with a null for every other node.
        label_name: The name of their column. With it, ``options.columns`` can state their decimal mark.
        markers: The labels that mean "unlabeled".
        options: The estimator's parameters.
        task_names: The tasks that the estimator supports.

    Raises:
        InputError: If the task is ambiguous, needs another estimator, or does not suit the labels or ``options``.
    """
    column_name = label_name or "y"
    feature_types = dict(options.columns)
    decimal_mark = _pop_decimal_mark(feature_types, column_name) if REGRESSION in task_names else None
    task_name = options.task
    notes: list[str] = []
    if task_name == AUTO_TASK:
        task_name, notes = (
            (REGRESSION, []) if decimal_mark else _infer_task(labels, column_name, markers, options, task_names)
        )
    if task_name not in task_names:
        raise InputError(f"{format_argument('task', task_name)} needs the estimator {get_estimator_name(task_name)}")
    check_metric(options.metric, task_name)

    task: Task
    if task_name == REGRESSION:
        task, y = RegressionTask.from_labels(
            labels,
            missing_label=markers,
            balanced=options.balanced,
            metric=options.metric,
            column_name=column_name,
            decimal_mark=decimal_mark,
        )
        return EncodedLabels(task, y, notes, feature_types)
    task, y = get_task_class(task_name).from_labels(
        labels, missing_label=markers, balanced=options.balanced, metric=options.metric
    )
    return EncodedLabels(task, y, notes, options.columns)


def _pop_decimal_mark(column_types: dict[str, str], label_name: str) -> str | None:
    """If ``column_types`` declares the label column as numbers, remove that entry and return its decimal mark."""
    for name, column_type in column_types.items():
        for decimal_mark, number_type in NUMBER_TYPE_BY_DECIMAL_MARK.items():
            if column_type == number_type and find_column(str(name), [label_name]) and not str(name).isdigit():
                del column_types[name]
                return decimal_mark
    return None


def _infer_task(
    labels: Column, column_name: str, markers: LabelMarkers, options: FitOptions, task_names: Collection[str]
) -> tuple[str, list[str]]:
    """Return the name of the task, and notes for the user."""
    metric_name = normalize_metric_name(options.metric)
    supports_regression = REGRESSION in task_names
    if supports_regression and metric_name in METRIC_NAMES_BY_TASK[REGRESSION]:
        return REGRESSION, []
    as_classes = format_argument("task", CLASSIFICATION)
    if is_list_array(labels.values) or metric_name.startswith("micro-"):
        return MULTILABEL, []
    if is_multilabel(labels):
        return MULTILABEL, [
            f"'{column_name}' is read as a set of labels for each node. For classes, pass {as_classes}."
        ]
    counts_by_number = _count_numbers(labels.values, markers)
    if counts_by_number is None:
        return CLASSIFICATION, []

    task_name = infer_numeric_task(*counts_by_number, column_name)
    num_values = len(counts_by_number[0])
    finding = f"'{column_name}' has {num_values:,} distinct numbers"
    if task_name == REGRESSION and not supports_regression:
        raise InputError(f"{finding}, which look continuous; use NodeRegressor, or pass {as_classes} for classes")
    if task_name == REGRESSION:
        return REGRESSION, [f"{finding}, which are read as a quantity. For classes, pass {as_classes}."]

    as_quantity = f"pass {format_argument('task', REGRESSION)}" if supports_regression else "use NodeRegressor"
    implies_classes = not supports_regression or options.balanced or metric_name in METRIC_NAMES_BY_TASK[CLASSIFICATION]
    if task_name is None and not implies_classes:
        raise InputError(f"{finding}, which could be a quantity or the codes of classes; {as_quantity} or {as_classes}")
    has_fractions = (counts_by_number[0] % 1 != 0).any()
    if num_values <= MAX_FEW_VALUES and not has_fractions:
        return CLASSIFICATION, []
    return CLASSIFICATION, [f"{finding}, which are read as classes. For a quantity, {as_quantity}."]


def _count_numbers(values: pa.Array, markers: LabelMarkers) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the sorted distinct numbers in ``values`` and their counts, or ``None`` if they are names or codes."""
    if values.null_count == len(values):
        return None
    value_counts = pc.value_counts(values.drop_null())
    distinct_values, _ = strip_words_and_unit(remove_markers(value_counts.field("values"), list_markers(markers)))
    if pa.types.is_string(distinct_values.type) and pc.match_substring_regex(distinct_values, r"^0\d+$").true_count:
        return None
    parses = (parse_numbers(distinct_values, decimal_mark) for decimal_mark in DECIMAL_MARKS)
    numbers, is_invalid = min(parses, key=lambda parse: parse[1].sum())
    is_number = np.isfinite(numbers)
    if not is_number.any() or is_invalid.mean() > 1 - MIN_NUMERIC_FRACTION:
        return None
    distinct_numbers, number_index = np.unique(numbers[is_number], return_inverse=True)
    return distinct_numbers, np.bincount(number_index, value_counts.field("counts").to_numpy()[is_number])


def infer_numeric_task(numbers: np.ndarray, counts: np.ndarray, column_name: str) -> str | None:
    """Return the task for sorted distinct ``numbers`` that occur ``counts`` times, or ``None`` if it is ambiguous.

    >>> infer_numeric_task(np.arange(40.0), np.full(40, 9), "y")
    'classification'
    >>> infer_numeric_task(np.arange(40.0) ** 2, np.ones(40), "y")
    'regression'
    """
    num_values = len(numbers)
    singleton_fraction = float(np.mean(counts == 1))
    has_fractions = bool((numbers % 1 != 0).any())
    if num_values <= MAX_FEW_VALUES:
        is_continuous = has_fractions and num_values >= MIN_CONTINUOUS_VALUES and singleton_fraction > 0.5
        return REGRESSION if is_continuous else CLASSIFICATION
    is_rarely_repeated = singleton_fraction >= MIN_SINGLETON_FRACTION
    has_class_name = _CLASS_COLUMN_PATTERN.search(column_name) is not None
    if has_fractions:
        if is_rarely_repeated or num_values >= MIN_REPEATED_FRACTION_VALUES:
            return None if has_class_name else REGRESSION
        return CLASSIFICATION if has_class_name else None

    density = num_values / (numbers[-1] - numbers[0] + 1)
    if has_class_name or (numbers[0] in (-1, 0, 1) and density >= MIN_CODE_DENSITY and num_values <= MAX_CLASSES):
        return CLASSIFICATION
    return REGRESSION if is_rarely_repeated and density <= MAX_QUANTITY_DENSITY else None
