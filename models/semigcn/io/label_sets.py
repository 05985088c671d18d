"""Encode a column that has a set of labels for each node as an indicator matrix."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ..errors import InputError, format_argument
from .label_delimiters import DELIMITERS, choose_delimiter, is_indicator_table, is_printed_collection, split_labels
from .label_markers import LabelMarkers, check_no_ambiguous_markers, list_markers, normalize_labels, remove_markers
from .label_matrices import convert_label_matrix, get_declared_labels
from .labels import MAX_CLASSES, choose_class_names
from .node_graph import Column
from .node_ids import unescape_formulas
from .values import find_indices, is_integral_float_array, is_list_array, to_arrow_array, to_numpy_mask, to_string_array


class LabelLists(NamedTuple):
    """A list of labels for each node, null if it is unlabeled, and the delimiter that suits the input."""

    values: pa.Array
    delimiter: str = DELIMITERS[0]


class LabelSets(NamedTuple):
    """The labels of all nodes.

    Args:
        labels: The label of each column: sorted, or in the order of the input's columns.
        indicators: Whether each node has each label, shape ``[num_nodes, num_labels]``.
        is_labeled: False for a node whose labels are unknown. A labeled node may have no label.
        delimiter: The delimiter of the input's strings.
    """

    labels: list[Any]
    indicators: sparse.csr_array
    is_labeled: np.ndarray
    delimiter: str


def _find_labels(labels: pa.Array, names: pa.Array) -> np.ndarray:
    """Prefer the exact spelling, because the columns of a table may differ only in case."""
    exact_indices = find_indices(to_string_array(labels), to_string_array(names))
    return np.where(exact_indices >= 0, exact_indices, find_indices(normalize_labels(labels), normalize_labels(names)))


def match_labels(labels: Sequence[Any], known_labels: Sequence[Any]) -> np.ndarray:
    """Return the index in ``known_labels`` of each of ``labels``, in any spelling, or -1."""
    return _find_labels(pa.array(labels), pa.array(known_labels))


def _count_known_labels(known_labels: Sequence[Any], labels: list[str]) -> int:
    return int(np.count_nonzero(match_labels(labels, known_labels) >= 0))


def _split_strings(strings: pa.Array, known_labels: Sequence[Any] | None) -> LabelLists:
    """Split each distinct string once."""
    encoded = strings.dictionary_encode()
    values = unescape_formulas(encoded.dictionary).to_pylist()
    delimiter = choose_delimiter(values, None if known_labels is None else partial(_count_known_labels, known_labels))
    rows = [split_labels(value, delimiter) for value in values]
    if is_indicator_table(rows) and all(map(is_printed_collection, values)):
        lists = convert_label_matrix("the labels", np.array(rows, np.float32), multilabel=True)
    else:
        lists = pa.array(rows, pa.list_(pa.string()))
    return LabelLists(lists.take(encoded.indices), delimiter)


def _convert_indicator_vectors(lists: pa.Array) -> pa.Array:
    """Convert lists that are all vectors of 0 and 1 of one length to lists of indices, and return others unchanged."""
    vectors = lists.drop_null()
    elements = vectors.flatten()
    lengths = pc.list_value_length(vectors).unique().to_pylist()
    is_numeric = pa.types.is_integer(elements.type) or pa.types.is_floating(elements.type)
    if len(lengths) != 1 or lengths[0] < 2 or not (is_numeric or pa.types.is_boolean(elements.type)):
        return lists
    matrix = elements.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, lengths[0])
    if not (np.isin(matrix, (-1, 0, 1)) | np.isnan(matrix)).all():
        return lists
    is_present = to_numpy_mask(lists.is_valid())
    rows = pa.array(is_present.cumsum() - 1, mask=~is_present)
    return convert_label_matrix("the labels", matrix, multilabel=True).take(rows)


def parse_label_lists(values: pa.Array, known_labels: Sequence[Any] | None = None) -> LabelLists:
    """Convert lists, delimited strings, printed lists or single labels to lists.

    Args:
        values: A value for each node.
        known_labels: The labels of a model. They decide the delimiter, and so stay whole if they contain another one.
    """
    if is_list_array(values):
        return LabelLists(_convert_indicator_vectors(values))
    if pa.types.is_string(values.type):
        return _split_strings(values, known_labels)
    is_present = to_numpy_mask(values.is_valid())
    offsets = np.append(0, is_present.cumsum()).astype(np.int32)
    return LabelLists(pa.ListArray.from_arrays(offsets, values.drop_null(), mask=pa.array(~is_present)))


def _check_single_labels(labels: Column, elements: pa.Array, nodes: np.ndarray, markers: Sequence[str]) -> None:
    """Raise :class:`InputError` if a node's only label, such as ``NA``, could also mean that it is unlabeled."""
    num_nodes = len(labels.values)
    element_index = np.zeros(num_nodes, int)
    element_index[nodes] = np.arange(len(nodes))
    is_single = np.bincount(nodes, minlength=num_nodes) == 1
    single_labels = elements.take(pa.array(element_index, mask=~is_single))
    check_no_ambiguous_markers(labels._replace(values=single_labels), normalize_labels(single_labels), markers)


def encode_label_sets(labels: Column, unlabelled: LabelMarkers, known_labels: Sequence[Any] | None = None) -> LabelSets:
    """Encode raw label sets. A null is an unlabeled node, and an empty list is a node without any label.

    Args:
        labels: The labels of each node, in a form that :func:`parse_label_lists` accepts.
        unlabelled: The labels that mean "unlabeled", as for :func:`~semigcn.io.labels.encode_labels`.
        known_labels: As for :func:`parse_label_lists`.

    Raises:
        InputError: If a label is ambiguous, or there are too many distinct ones.
    """
    lists, delimiter = parse_label_lists(labels.values, known_labels)
    if pa.types.is_nested(lists.type.value_type):
        location = labels.format_location(int(to_numpy_mask(lists.is_valid()).argmax()))
        raise InputError(f"{location} is a nested list; a node's labels must be strings or numbers in a flat list")
    num_nodes = len(lists)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    declared_labels = get_declared_labels(lists)
    markers = list_markers(unlabelled)
    elements = to_arrow_array(lists.flatten())
    if declared_labels is None:
        elements = remove_markers(elements, markers)
    nodes = np.repeat(np.arange(num_nodes), lengths)[to_numpy_mask(elements.is_valid())]
    elements = elements.drop_null()
    if is_integral_float_array(elements):
        elements = elements.cast(pa.int64(), safe=False)
    has_only_markers = (lengths > 0) & (np.bincount(nodes, minlength=num_nodes) == 0)
    is_labeled = to_numpy_mask(lists.is_valid()) & ~has_only_markers

    if declared_labels is None:
        _check_single_labels(labels, elements, nodes, markers)
        names = choose_class_names(elements)
    else:
        names = declared_labels
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"{labels.format_location(int(is_labeled.argmax()))}: there are {len(names):,} distinct labels, over the "
            f"limit of {MAX_CLASSES:,}; remove the rarest, or specify another column with {format_argument('label')}"
        )
    label_index = _find_labels(elements, names)
    indicators = sparse.csr_array((np.ones(len(nodes), bool), (nodes, label_index)), shape=(num_nodes, len(names)))
    return LabelSets(names.to_pylist(), indicators, is_labeled, delimiter)
