"""Compare labels, and decide which of them mean that a node is unlabeled."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument, warn
from ..utils.spill import SpillContext
from .node_graph import Column
from .node_ids import unescape_formulas
from .values import find_indices, normalize_strings, to_numpy_mask, to_string_array

# The option ``unlabelled``: the labels that mean "unlabeled". The empty string declares that all others are classes.
LabelMarkers = str | Sequence[str] | None

# Labels that could be a class or mean "unlabeled", so that the user must specify which. They are compared in lower
# case, and without the characters of _MARKER_PUNCTUATION_PATTERN. The empty string stands for labels such as "?".
AMBIGUOUS_MARKERS = (
    *("", "\\n", "na", "nan", "null", "missing", "undefined", "unknown", "unk", "tbd", "nodata", "nolabel"),
    *("unlabeled", "unlabelled", "notlabeled", "notlabelled", "notavailable", "notknown", "notset"),
)
# These are plausible class names, so they are ambiguous only if they outnumber the unlabeled nodes.
PLAUSIBLE_CLASS_MARKERS = (
    *("none", "nil", "blank", "empty", "unassigned", "unclassified", "unspecified", "notapplicable"),
    *("999", "9999"),
)
# An array with more distinct negative values holds measurements, which are not markers.
MAX_NEGATIVE_MARKERS = 10
_MARKER_PUNCTUATION_PATTERN = re.compile(r"""[\s_./#?()\[\]<>'"\-\u2013\u2014]""")
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#(value!|ref!|div/0!|num!|null!|name\?)")
_INTEGER_PATTERN = re.compile(r"-?\d{1,18}")
# An integer with a sign, a fraction of zeros, or an exponent as numpy.savetxt writes it.
_INTEGRAL_NUMBER_PATTERN = re.compile(r"[+-]?(0|[1-9]\d{0,14})(\.0*|,00?|(\.\d+)?e[+-]0\d)?")


class VerifiedLabels(Column):
    """A label column in which every value, including a negative number, is known to be a class."""

    def take(self, rows: np.ndarray | slice, spill: SpillContext) -> "VerifiedLabels":
        """Select rows as :meth:`Column.take` does."""
        return VerifiedLabels(*super().take(rows, spill))


def _normalize_number(label: str) -> str:
    """Return the decimal form of a label that is an integral number, such as ``1.0``, and any other label unchanged."""
    if not _INTEGRAL_NUMBER_PATTERN.fullmatch(label):
        return label
    number = float(label.replace(",", "."))
    return str(int(number)) if number.is_integer() else label


def normalize_labels(values: pa.Array) -> pa.Array:
    """Convert labels to strings that are equal if and only if the labels denote the same class.

    >>> normalize_labels(pa.array(["1.0", "+1", "01", "1.10", "Red", None])).to_pylist()
    ['1', '1', '01', '1.10', 'red', None]
    """
    encoded = to_string_array(values).dictionary_encode()
    spellings = pc.replace_substring(unescape_formulas(encoded.dictionary), "\N{MINUS SIGN}", "-")
    labels = normalize_strings(spellings).to_pylist()
    return pa.array(map(_normalize_number, labels), pa.string()).take(encoded.indices)


def list_markers(unlabelled: LabelMarkers) -> list[str]:
    """Convert the option ``unlabelled`` to a list of strings."""
    if unlabelled is None:
        return []
    markers = [unlabelled] if isinstance(unlabelled, str) else unlabelled
    return [marker.strip() for marker in markers]


def remove_markers(values: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Replace each label that equals one of ``markers`` by a null."""
    if not any(markers):
        return values
    is_marker = find_indices(normalize_labels(values), normalize_labels(pa.array(markers, pa.string()))) >= 0
    return pc.if_else(is_marker, None, values)


def _is_symmetric_scale(numbers: Iterable[float]) -> bool:
    """Return whether the negative of each number is one of ``numbers`` too."""
    number_set = set(numbers)
    return number_set == {-number for number in number_set}


def resolve_negative_labels(source_name: str, labels: Column, unlabelled: LabelMarkers) -> Column:
    """Replace the negative numbers in an array of labels by nulls, unless there is evidence that they are classes.

    They are classes if the labels are symmetric about 0, as -1 and 1 are. The labels -1, 0 and 1 are also those of two
    classes with unlabeled nodes, so -1 is then a class only if another value marks the unlabeled nodes. The negative
    values of a regression target, which has fractions or many such values, are kept too.
    """
    values = labels.values
    is_signed = pa.types.is_signed_integer(values.type) or pa.types.is_floating(values.type)
    if not is_signed or not pc.any(pc.less(values, 0)).as_py():
        return labels

    markers = list_markers(unlabelled)
    values = remove_markers(values, markers)
    numbers = set(values.drop_null().unique().to_pylist())
    if "" in markers or numbers == {-1, 1}:
        return VerifiedLabels(values, labels.format_location)

    negative_numbers = sorted(number for number in numbers if number < 0)
    if len(negative_numbers) > MAX_NEGATIVE_MARKERS or not all(float(number).is_integer() for number in numbers):
        return labels._replace(values=values)

    formatted_numbers = ", ".join(f"{number:g}" for number in negative_numbers[:5])
    is_scale = bool(negative_numbers) and _is_symmetric_scale(numbers)
    are_classes = is_scale and (len(negative_numbers) > 1 or values.null_count > 0)
    if is_scale or len(negative_numbers) > 1:
        warn(
            f"the negative labels in {source_name} ({formatted_numbers}) are read as "
            f"{'classes' if are_classes else 'unlabeled nodes'}; pass {format_argument('unlabelled', '')} if they are "
            f"classes, or {format_argument('unlabelled', f'{negative_numbers[0]:g}')} if that marks unlabeled nodes"
        )
    if are_classes:
        return VerifiedLabels(values, labels.format_location)
    return labels._replace(values=pc.if_else(pc.less(values, 0), None, values))


def _find_numeric_markers(count_by_label: Mapping[str, int]) -> list[str]:
    """Return the negative labels that may be sentinels, such as -1 or -999, among several non-negative classes."""
    numbers = [int(label) for label in count_by_label if _INTEGER_PATTERN.fullmatch(label)]
    negative_numbers = [number for number in numbers if number < 0]
    if len(count_by_label) <= 2 or (len(negative_numbers) > 1 and _is_symmetric_scale(numbers)):
        return []
    return [
        str(number)
        for number in negative_numbers
        if len(negative_numbers) == 1 or re.fullmatch(r"-(1|9+)", str(number))
    ]


def _find_text_markers(count_by_label: Mapping[str, int], num_unlabeled: int) -> list[str]:
    """Return the labels that are commonly written in place of a missing value."""
    markers = []
    has_long_codes = any(label.isdecimal() and len(label) > 2 and set(label) != {"9"} for label in count_by_label)
    for label, count in count_by_label.items():
        word = _MARKER_PUNCTUATION_PATTERN.sub("", label)
        if (label == "-" and "+" in count_by_label) or (word.isdecimal() and (word != label or has_long_codes)):
            continue
        is_always_ambiguous = word in AMBIGUOUS_MARKERS or _SPREADSHEET_ERROR_PATTERN.fullmatch(label)
        if is_always_ambiguous or (word in PLAUSIBLE_CLASS_MARKERS and count > num_unlabeled):
            markers.append(label)
    return markers


def check_no_ambiguous_markers(labels: Column, normalized_values: pa.Array, declared_markers: Sequence[str]) -> None:
    """Raise :class:`InputError` if a label, such as ``NA``, could also mean that its node is unlabeled.

    Args:
        labels: The labels, without ``declared_markers``.
        normalized_values: The result of :func:`normalize_labels` for them.
        declared_markers: The values of the option ``unlabelled``.
    """
    if "" in declared_markers or isinstance(labels, VerifiedLabels):
        return
    count_by_label = {
        entry["values"]: entry["counts"] for entry in normalized_values.drop_null().value_counts().tolist()
    }
    markers = _find_text_markers(count_by_label, normalized_values.null_count) + _find_numeric_markers(count_by_label)
    if not markers:
        return

    nodes = sorted(int(to_numpy_mask(pc.equal(normalized_values, marker)).argmax()) for marker in markers)
    spellings = [str(labels.values[node]) for node in nodes]
    all_markers = [*declared_markers, *spellings]
    as_markers = format_argument("unlabelled", all_markers[0] if len(all_markers) == 1 else all_markers)
    as_classes = format_argument("unlabelled", [*declared_markers, ""] if declared_markers else "")
    others = "".join(f", as could '{spelling}'" for spelling in spellings[1:])
    raise InputError(
        f"{labels.format_location(nodes[0])}: '{spellings[0]}' could be a class or mean no label{others}; "
        f"pass {as_markers}, or {as_classes} to keep it as a class"
    )
