"""Parse a label column as numbers, in the notations that a numeric feature column may have."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError, format_argument
from ...io.column_names import format_names
from ...io.decimal_marks import DecimalMarkEvidence
from ...io.label_markers import LabelMarkers, list_markers, remove_markers
from ...io.node_graph import Column
from ...io.values import CURRENCY_SIGNS, find_symbols, is_list_array, parse_finite_numbers
from ...preprocessing.column_parsing import (
    drop_missing_values,
    format_type_override,
    parse_scalar_values,
    remove_unit,
    replace_words_with_nulls,
)
from ...preprocessing.column_types import NUMBER_TYPE_BY_DECIMAL_MARK, ColumnSpec, ColumnType
from ...preprocessing.notation import find_missing_number, find_missing_value_words, find_unit, infer_notation
from .task_names import CLASSIFICATION

# One of these may mark the unlabeled nodes if no other target is negative, and this fraction of the targets equals it.
NEGATIVE_MARKERS = (-1, -9, -99, -100, -999, -9999)
MIN_NEGATIVE_MARKER_FRACTION = 0.05
# Among fewer distinct values, -1 is probably the end of a scale.
MIN_VALUES_FOR_NEGATIVE_MARKER = 10


class NumericTargets(NamedTuple):
    """A parsed label column.

    Args:
        values: float64, with NaN for an unlabeled node, shape ``[num_nodes]``.
        decimal_mark: The decimal mark that the column was read with, or ``None`` if it has no text that shows one.
        missing_markers: The unusual words and numbers that were read as missing values.
    """

    values: np.ndarray
    decimal_mark: str | None
    missing_markers: list[str]


def strip_words_and_unit(values: pa.Array) -> tuple[pa.Array, list[str]]:
    """Remove a common unit, and replace a few words among numbers with nulls. Also return the unusual words."""
    if not pa.types.is_string(values.type):
        return values, []
    words = find_missing_value_words(values) or []
    unusual_words = drop_missing_values(pa.array(words, pa.string())).to_pylist()
    if words:
        numbers = replace_words_with_nulls(values)
        if numbers.null_count == len(numbers) and unusual_words:
            return values, []
        values = numbers
    return remove_unit(values, find_unit(values)), unusual_words


def parse_targets(
    labels: Column, markers: LabelMarkers, *, column_name: str | None = None, decimal_mark: str | None = None
) -> NumericTargets:
    """Parse numbers with currency signs, units, percent signs, thousands separators or a decimal comma.

    Args:
        labels: The raw labels, with a null for an unlabeled node.
        markers: The labels that mean "unlabeled". With ``""`` among them, no other number does.
        column_name: The name of the training labels, by which ``columns`` can state the decimal mark. It is ``None``
            for labels that are only scored.
        decimal_mark: The decimal mark of values such as ``1,397``, if no other value shows it.

    Raises:
        InputError: If a label is not a finite number, or its notation or meaning is ambiguous.
    """
    values = labels.values
    if is_list_array(values):
        raise InputError(
            f"{labels.format_location(0)} has a list or several columns of labels; regression needs one number for "
            "each node"
        )
    declared_markers = list_markers(markers)
    values, missing_markers = strip_words_and_unit(remove_markers(values, declared_markers))
    column = Column(values, labels.format_location)
    decimal_mark = _choose_decimal_mark(column, column_name, decimal_mark)
    alternative = f"select another column with {format_argument('label')}"
    if column_name is not None:
        alternative = f"predict classes with {format_argument('task', CLASSIFICATION)} (NodeClassifier)"
    remedy = f"write it as a number, pass it as {format_argument('unlabelled')} if it means no label, or {alternative}"
    numbers = parse_finite_numbers(values, decimal_mark or ".", labels.format_location, remedy)

    symbols = find_symbols(values)
    if len(currencies := sorted(symbols.intersection(CURRENCY_SIGNS))) > 1:
        raise InputError(f"the labels are in several currencies ({format_names(currencies)}); convert them to one")
    if "%" in symbols:  # fractions may stand beside percentages
        spec = ColumnSpec(column_name or "y", NUMBER_TYPE_BY_DECIMAL_MARK[decimal_mark or "."])
        numbers = parse_scalar_values(infer_notation(spec, column), column)

    present_numbers = numbers[~np.isnan(numbers)]
    if "" not in declared_markers and len(present_numbers) and np.ptp(present_numbers) > 0:
        if (missing_number := find_missing_number(present_numbers)) is not None:
            numbers = np.where(numbers == missing_number, np.nan, numbers)
            missing_markers.append(f"{missing_number:g}")
        _check_no_negative_marker(numbers, labels)
    return NumericTargets(numbers, decimal_mark, missing_markers)


def _choose_decimal_mark(column: Column, column_name: str | None, default_mark: str | None) -> str | None:
    evidence = DecimalMarkEvidence(column)
    if evidence.certain_mark is not None or default_mark is not None or not evidence.has_ambiguous_values:
        return evidence.certain_mark or default_mark
    remedy = "write the labels with a decimal point, and without thousands separators"
    if column_name is not None:
        remedy = (
            f"pass {format_type_override(column_name, ColumnType.DECIMAL_COMMA)} for a decimal comma, "
            f"or {format_type_override(column_name, ColumnType.NUMBER)} for a decimal point"
        )
    return evidence.choose_mark(remedy)


def _check_no_negative_marker(numbers: np.ndarray, labels: Column) -> None:
    """Raise ``InputError`` if the only negative target is a frequent -1, as marks an unlabeled node among classes."""
    present_numbers = numbers[~np.isnan(numbers)]
    negative_numbers = present_numbers[present_numbers < 0]
    if len(negative_numbers) < max(2, MIN_NEGATIVE_MARKER_FRACTION * len(present_numbers)):
        return
    marker = negative_numbers[0]
    if marker not in NEGATIVE_MARKERS or (negative_numbers != marker).any():
        return
    if len(np.unique(present_numbers)) < MIN_VALUES_FOR_NEGATIVE_MARKER:
        return
    raise InputError(
        f"{labels.format_location(int((numbers == marker).argmax()))}: '{marker:g}' could be a target or mean no "
        f"label; pass {format_argument('unlabelled', f'{marker:g}')}, or {format_argument('unlabelled', '')} to keep "
        "it as a target"
    )
