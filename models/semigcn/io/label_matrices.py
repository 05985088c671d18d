"""Convert one-hot and indicator matrices, which have a column for each label, to one Arrow value per node."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from ..errors import InputError
from .values import find_indices, is_list_array, parse_numbers, to_numpy_mask

_FALSE_WORDS = ("false", "f", "no", "n")
_TRUE_WORDS = ("true", "t", "yes", "y")


def build_label_lists(indicators: Any, labels: pa.Array, is_labeled: np.ndarray | None = None) -> pa.Array:
    """Return the ``labels`` of the nonzero columns in each row of a dense or sparse matrix, or null if not labeled."""
    matrix = sparse.csr_array(indicators)
    null_mask = None if is_labeled is None else pa.array(~is_labeled)
    return pa.ListArray.from_arrays(matrix.indptr.astype(np.int32), labels.take(matrix.indices), mask=null_mask)


def get_declared_labels(values: pa.Array) -> pa.Array | None:
    """Return the labels of all columns, in order, if ``values`` are label lists that were converted from a matrix."""
    if is_list_array(values) and pa.types.is_dictionary(values.type.value_type) and values.type.value_type.ordered:
        return values.values.dictionary
    return None


def _find_unlabeled_rows(source_name: str, matrix: np.ndarray) -> np.ndarray:
    """Return the mask of the rows in which every value is NaN or negative.

    Raises:
        InputError: If only some values of a row are.
    """
    is_missing = ~(matrix >= 0)
    is_unlabeled = is_missing.all(axis=1)
    is_partial = is_missing.any(axis=1) & ~is_unlabeled
    if is_partial.any():
        raise InputError(
            f"row {is_partial.argmax()} of {source_name} has a missing or negative value for only some labels; give "
            "0 or 1 for every label of a node, or for none of them if the node is unlabeled"
        )
    return is_unlabeled


def convert_label_matrix(
    source_name: str, matrix: Any, names: Sequence[str] | None = None, *, multilabel: bool | None = None
) -> pa.Array:
    """Convert a dense or sparse matrix of shape ``[num_nodes, num_labels]`` to a class or a label list per node.

    Args:
        source_name: The matrix's name in error messages.
        matrix: A row of NaN or of negative numbers is an unlabeled node.
        names: The label of each column; by default, its index.
        multilabel: Whether the result has label lists even if no row has two nonzeros. A row of zeros is an empty list
            in such a result, and otherwise an unlabeled node.

    Raises:
        InputError: If the result has label lists, and a value is neither 0 nor 1.
    """
    if matrix.dtype.kind not in "biuf":
        try:
            matrix = matrix.astype(np.float32)  # None becomes NaN
        except (TypeError, ValueError):
            raise InputError(f"{source_name} has several columns, so its values must be 0 or 1, but has text") from None
    is_labeled = np.ones(matrix.shape[0], bool)
    if not sparse.issparse(matrix):
        is_labeled = ~_find_unlabeled_rows(source_name, matrix)
        matrix = np.where(is_labeled[:, None], matrix, np.float32(0))
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    labels = pa.array(np.arange(matrix.shape[1]) if names is None else names)

    label_counts = np.diff(matrix.indptr)
    if not multilabel and label_counts.max(initial=0) <= 1:
        class_index = np.zeros(len(label_counts), int)
        class_index[label_counts > 0] = matrix.indices
        return labels.take(pa.array(class_index, mask=label_counts == 0))
    if (matrix.data != 1).any():
        position = (matrix.data != 1).argmax()
        row = np.searchsorted(matrix.indptr, position, side="right") - 1
        raise InputError(
            f"row {row} of {source_name} has the value {matrix.data[position]:g}; a matrix of labels must contain only "
            "0 and 1, and a regression target must be a single column"
        )
    # The dictionary keeps the order of the columns, and the labels that no node has.
    declared_labels = pa.DictionaryArray.from_arrays(np.arange(len(labels), dtype=np.int32), labels, ordered=True)
    return build_label_lists(matrix, declared_labels, is_labeled)


def _parse_indicators(source_name: str, name: str, values: pa.Array) -> np.ndarray:
    """Return a column of numbers, booleans or words such as ``yes`` as float32, with NaN for a missing value."""
    if pa.types.is_string(values.type):
        word_index = find_indices(pc.utf8_lower(values), [*_FALSE_WORDS, *_TRUE_WORDS])
        values = pc.if_else(word_index >= 0, pc.if_else(word_index >= len(_FALSE_WORDS), "1", "0"), values)
    numbers, is_invalid = parse_numbers(values)
    is_invalid = is_invalid & to_numpy_mask(values.is_valid())
    if is_invalid.any():
        raise InputError(
            f"{source_name} has several columns, so their values must be 0 or 1, but the column '{name}' has "
            f"'{values[int(is_invalid.argmax())]}'; pass only the column of labels, or only the columns of 0 and 1"
        )
    return numbers.astype(np.float32)


def convert_indicator_columns(source_name: str, names: Sequence[str], arrays: Sequence[pa.Array]) -> pa.Array:
    """Convert table columns of 0 and 1, one for each of the labels ``names``, to a label list per node."""
    if len(set(names)) < len(names):
        name = next(name for name, count in Counter(names).items() if count > 1)
        raise InputError(f"{source_name} has several columns named '{name}'; give each label one column")
    columns = [_parse_indicators(source_name, name, values) for name, values in zip(names, arrays, strict=True)]
    return convert_label_matrix(source_name, np.stack(columns, axis=1), names, multilabel=True)
