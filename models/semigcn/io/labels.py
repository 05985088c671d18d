"""Find a graph's label column, and encode its values as class indices."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from .column_names import LABEL_COLUMN_NAMES, find_column, find_default_columns, format_names, normalize_column_name
from .label_delimiters import split_repeated_rows
from .label_markers import LabelMarkers, check_no_ambiguous_markers, list_markers, normalize_labels, remove_markers
from .label_matrices import convert_indicator_columns
from .node_graph import Column, NodeGraph
from .node_ids import unescape_formulas
from .node_table import KeyedTable
from .options import ReadOptions
from .values import find_indices, is_integral_float_array, is_list_array, to_numpy_mask, to_string_array

MAX_CLASSES = 2000


def _find_label_column(
    column_names: Collection[str], builtin_name: str | None, label: str | None, *, required: bool
) -> str | None:
    """Return the name of the label column: ``label``, else a default name, else the format's own or the only column."""
    if label is not None:
        name = find_column(label, column_names)
        if name:
            return name
        return builtin_name if normalize_column_name(label) in LABEL_COLUMN_NAMES else None

    other_names = [name for name in column_names if name != builtin_name]
    default_columns = find_default_columns(other_names, LABEL_COLUMN_NAMES)
    if len(default_columns) > 1 and required:
        raise InputError(
            f"the labels could be in any of the columns {format_names(default_columns)}; "
            f"specify one with {format_argument('label')}"
        )
    if default_columns:
        return default_columns[0]
    candidates = [name for name in other_names if not re.fullmatch(r"split\d*", normalize_column_name(name))]
    if len(candidates) == 1 and required and not builtin_name:
        return candidates[0]
    return builtin_name


def _find_indicator_columns(column_names: Collection[str], label: str | None) -> list[str]:
    """Return the columns that ``label`` lists with commas, or none unless all of them exist."""
    requested_names = [] if label is None or "," not in label else label.split(",")
    names = [name for requested in requested_names if (name := find_column(requested.strip(), column_names))]
    return list(dict.fromkeys(names)) if len(names) == len(requested_names) else []


def collect_labels_by_id(ids: pa.Array, values: pa.Array) -> pa.Array:
    """Return, for each row, the list of the ``values`` in all rows with its id, or null if they are all null.

    If the rows of every id are equal, ``values`` are returned unchanged.
    """
    first_rows = find_indices(ids, ids)
    strings = to_string_array(values)
    if strings.equals(strings.take(first_rows)):
        return values
    if pa.types.is_string(values.type):
        values = split_repeated_rows(values)
    is_labeled = np.bincount(first_rows, to_numpy_mask(values.is_valid()), len(ids)) > 0
    if is_list_array(values):
        element_rows = first_rows.repeat(pc.list_value_length(values).fill_null(0).to_numpy())
        elements = values.flatten()
    else:
        element_rows = first_rows[to_numpy_mask(values.is_valid())]
        elements = values.drop_null()
    offsets = np.append(0, np.bincount(element_rows, minlength=len(ids)).cumsum()).astype(np.int32)
    sorted_elements = elements.take(element_rows.argsort(kind="stable"))
    return pa.ListArray.from_arrays(offsets, sorted_elements, mask=pa.array(~is_labeled)).take(first_rows)


def merge_repeated_labels(keyed_table: KeyedTable, options: ReadOptions) -> KeyedTable:
    """With ``options.multilabel``, give all rows of an id the list of their labels, so that they no longer differ."""
    ids, table = keyed_table
    if not options.multilabel or options.duplicates is not None or len(ids.unique()) == len(ids):
        return keyed_table
    column_names = table.column_names or []
    label_name = _find_label_column(column_names, None, options.label, required=True)
    arrays = [
        collect_labels_by_id(ids, values) if name == label_name else values
        for name, values in zip(column_names, table.arrays, strict=True)
    ]
    return KeyedTable(ids, replace(table, arrays=arrays))


def extract_labels(graph: NodeGraph, label: str | None, *, required: bool) -> NodeGraph:
    """Return the graph with its label column moved from ``columns`` to ``labels``.

    The column ``graph.builtin_label_name`` is removed in any case, so that it cannot become a feature.

    Args:
        graph: The graph.
        label: The name of the label column, or ``None`` to infer it. Several names with commas between them are
            columns of 0 and 1, one for each label.
        required: Whether to raise :class:`InputError` if there is no label column, or there are several candidates.
    """
    label_name = _find_label_column(graph.columns, graph.builtin_label_name, label, required=required)
    if label_name is None and (names := _find_indicator_columns(graph.columns, label)):
        arrays = [graph.columns[name].values for name in names]
        values = convert_indicator_columns(format_argument("label", label), names, arrays)
        label_name = ",".join(names)
        columns = {name: column for name, column in graph.columns.items() if name not in names}
        labels = Column(values, graph.columns[names[0]].format_location)
        graph = replace(graph, columns={**columns, label_name: labels})
    if label_name is None and required:
        problem = f"there is no column '{label}'" if label else "no column has a default label name"
        if graph.columns:
            remedy = f"set {format_argument('label')} to one of {format_names(list(graph.columns))}"
        else:
            remedy = f"pass a table of ids and labels as {format_argument('nodes')}"
        raise InputError(f"{problem}; {remedy}")
    removed_names = (label_name, graph.builtin_label_name)
    return replace(
        graph,
        labels=graph.columns.get(label_name or ""),
        label_name=label_name,
        columns={name: column for name, column in graph.columns.items() if name not in removed_names},
    )


def _check_num_classes(labels: Column, num_classes: int) -> None:
    """Raise :class:`InputError` if there are too many classes, or the labels are nearly unique, as ids are."""
    values = labels.values
    num_labeled = len(values) - values.null_count
    is_identifier_like = num_labeled >= 30 and num_classes > 0.9 * num_labeled and num_labeled > len(values) / 2
    if num_classes > MAX_CLASSES or is_identifier_like:
        node = int(to_numpy_mask(values.is_valid()).argmax())
        raise InputError(
            f"{labels.format_location(node)}: '{values[node]}' is one of {num_classes:,} distinct values among "
            f"{num_labeled:,} labels, too many for classes (the limit is {MAX_CLASSES:,}, and values must repeat); "
            f"specify another column with {format_argument('label')}, or for a quantity, such as a date or a duration, "
            f"write it as a number and pass {format_argument('task', 'regression')}"
        )


def choose_class_names(values: pa.Array) -> pa.Array:
    """Return the commonest spelling of each class, sorted. If an integer has several spellings, all are normalized."""
    value_counts = pc.value_counts(values.drop_null())
    frequency_order = pc.array_sort_indices(value_counts.field("counts"), "descending")
    spellings = value_counts.field("values").take(frequency_order)
    normalized_spellings = normalize_labels(spellings)
    if pa.types.is_string(spellings.type):
        spellings = unescape_formulas(spellings)
        is_integer = pc.match_substring_regex(normalized_spellings, r"^-?\d+$")
        if len(normalized_spellings.filter(is_integer).unique()) < is_integer.true_count:
            spellings = pc.if_else(is_integer, normalized_spellings, spellings)
    return spellings.take(find_indices(normalized_spellings.unique(), normalized_spellings)).sort()


def encode_labels(labels: Column, unlabelled: LabelMarkers) -> tuple[list[Any], np.ndarray]:
    """Encode raw labels as class indices. Labels that differ only in case, or as ``1`` and ``1.0`` do, are one class.

    Args:
        labels: The label of each node, null if it is unlabeled.
        unlabelled: The labels that mean "unlabeled". Any other label such as ``NA`` is an error, unless ``""`` is
            among them.

    Returns:
        The sorted classes, and the int64 class index of each node or -1, shape ``[num_nodes]``.

    Raises:
        InputError: If the labels are lists, are ambiguous, or have too many distinct values.
    """
    values = labels.values
    if is_list_array(values):
        raise InputError(
            f"{labels.format_location(0)} contains lists, but a class must be a single value; "
            f"pass {format_argument('task', 'multilabel')}"
        )
    markers = list_markers(unlabelled)
    values = remove_markers(values, markers)
    if is_integral_float_array(values):
        values = values.cast(pa.int64(), safe=False)
    labels = labels._replace(values=values)

    _check_num_classes(labels, len(values.drop_null().unique()))
    normalized_values = normalize_labels(values)
    check_no_ambiguous_markers(labels, normalized_values, markers)
    classes = choose_class_names(values)
    return classes.to_pylist(), find_indices(normalized_values, normalize_labels(classes)).astype(np.int64)
