"""Split strings such as ``a;b`` and ``["a", "b"]`` into labels, and tell them from class names with a delimiter."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from .node_graph import Column
from .values import is_list_array

# In order of precedence: a label is more likely to contain a comma than one of the others.
DELIMITERS = (";", "|", ",")
MAX_SAMPLED_VALUES = 20_000
# Of the distinct values with several parts, at least this fraction are combinations in a column of label sets, and
# less than the second fraction in a column of class names.
MIN_SET_COMBINATION_FRACTION = 0.5
MAX_CLASS_COMBINATION_FRACTION = 0.2
# A comma and a space are common in names, so fewer combinations with that delimiter may be a coincidence.
MIN_SPACED_COMMA_COMBINATIONS = 3

# A list, a set or a tuple as JSON, Python, NumPy or PostgreSQL prints it.
_COLLECTION_PATTERN = re.compile(r"""\[(.*)\]|\{(.*)\}|\((|['"].*['"],?|[\d, ]*,[\d, ]*)\)|set\(()\)""", re.DOTALL)
_ELEMENT_PATTERN = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,;|\s][^,;|]*)""")
_SPACED_NUMBERS_PATTERN = re.compile(r"[\d.\s]+")
_DECIMAL_COMMA_PATTERN = re.compile(r"[+-]?\d+(,\d+)?")


class Evidence(IntEnum):
    """What the values of a column are, judged by how their parts recur."""

    CLASSES = 0
    AMBIGUOUS = 1
    LABEL_SETS = 2


class _Assessment(NamedTuple):
    """The evidence for one delimiter, and the values that combine parts of other values."""

    evidence: Evidence
    combinations: list[str]


def _split_collection(value: str) -> list[str] | None:
    """Return the elements of a printed collection, or ``None`` if ``value`` is not one."""
    match = _COLLECTION_PATTERN.fullmatch(value)
    if match is None:
        return None
    content = match[match.lastindex or 0]
    if _SPACED_NUMBERS_PATTERN.fullmatch(content):
        return content.split()
    try:
        return [str(element) for element in json.loads(f"[{content}]") if element is not None]
    except (ValueError, RecursionError):
        elements = _ELEMENT_PATTERN.findall(content)
        return [unquoted or re.sub(r"\\(.)", r"\1", single + double) for single, double, unquoted in elements]


def split_labels(value: str, delimiter: str) -> list[str]:
    """Return the labels in a printed collection, or else those between occurrences of ``delimiter``.

    >>> split_labels("a; b;", ";"), split_labels("['a, b', 'c']", ","), split_labels("[]", ";")
    (['a', 'b'], ['a, b', 'c'], [])
    """
    parts = _split_collection(value)
    if parts is None:
        parts = value.split(delimiter)
    return [label for part in parts if (label := part.strip())]


def is_printed_collection(value: str) -> bool:
    """Return whether ``value`` has the brackets of a list, a set or a tuple."""
    return _COLLECTION_PATTERN.fullmatch(value) is not None


def is_indicator_table(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether distinct ``rows`` are vectors of 0 and 1 with equal lengths, instead of lists of labels."""
    has_equal_lengths = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return has_equal_lengths and all(set(row) <= {"0", "1", "0.", "1.", "0.0", "1.0"} for row in rows)


def _assess_delimiter(values: Sequence[str], delimiter: str) -> _Assessment:
    """Judge distinct ``values`` by their combinations.

    In a combination, every part also occurs in another value, and a part other than the first comes first elsewhere.
    Neither holds for ``Health, Beauty``, and the latter does not for ``Portland, OR`` or a path in a hierarchy.
    """
    parts_by_value = {value: split_labels(value, delimiter) for value in values}
    part_lists = list(parts_by_value.values())
    is_printed = [is_printed_collection(value) for value in values]
    part_counts = set(map(len, part_lists))
    if all(is_printed) and (is_indicator_table(part_lists) or len(part_counts) > 1):
        return _Assessment(Evidence.LABEL_SETS, list(values))

    value_count_by_part = Counter(part for parts in part_lists for part in set(parts))
    first_parts = {parts[0] for parts in part_lists if parts}
    composites = [value for value, parts in parts_by_value.items() if len(parts) > 1]
    combinations = [
        value
        for value in composites
        if all(value_count_by_part[part] > 1 for part in parts_by_value[value])
        and not first_parts.isdisjoint(parts_by_value[value][1:])
    ]
    fraction = len(combinations) / max(1, len(composites))
    has_fixed_length = len(part_counts) == 1
    is_chain = has_fixed_length and len(values) <= len(value_count_by_part)  # such as the intervals [0, 5], [5, 10]
    if fraction < MAX_CLASS_COMBINATION_FRACTION or is_chain:
        return _Assessment(Evidence.CLASSES, combinations)

    may_be_numbers = delimiter == "," and all(map(_DECIMAL_COMMA_PATTERN.fullmatch, values))
    if may_be_numbers and any(len(set(parts)) < len(parts) or re.match(r"0\d", parts[-1]) for parts in part_lists):
        return _Assessment(Evidence.CLASSES, combinations)
    may_be_names = len(combinations) < MIN_SPACED_COMMA_COMBINATIONS and delimiter == "," and ", " in combinations[0]
    if fraction < MIN_SET_COMBINATION_FRACTION or has_fixed_length or may_be_numbers or may_be_names:
        return _Assessment(Evidence.AMBIGUOUS, combinations)
    return _Assessment(Evidence.LABEL_SETS, combinations)


def _list_delimiters(values: Sequence[str]) -> list[str]:
    """Return the delimiters that occur outside printed collections, or else the default one."""
    plain_values = [value for value in values if not is_printed_collection(value)]
    delimiters = [delimiter for delimiter in DELIMITERS if any(delimiter in value for value in plain_values)]
    return delimiters or [DELIMITERS[0]]


def choose_delimiter(values: Sequence[str], count_known: Callable[[list[str]], int] | None = None) -> str:
    """Return the delimiter of distinct ``values`` that are known to be label sets.

    Args:
        values: The distinct strings of a column.
        count_known: Returns how many of the given labels a model knows. The delimiter then minimizes the others.
    """
    values = values[:MAX_SAMPLED_VALUES]

    def count_unknown(delimiter: str) -> int:
        assert count_known is not None
        labels = [label for value in values for label in split_labels(value, delimiter)]
        return len(labels) - count_known(labels)

    if count_known is not None:
        return min(DELIMITERS, key=count_unknown)
    delimiters = _list_delimiters(values)
    return max(delimiters, key=lambda delimiter: _assess_delimiter(values, delimiter).evidence)


def split_repeated_rows(strings: pa.Array) -> pa.Array:
    """Split the strings of a table that has a row for each label of a node. Commas split only with evidence."""
    encoded = strings.dictionary_encode()
    values = encoded.dictionary.to_pylist()
    delimiter = choose_delimiter(values)
    if delimiter == "," and _assess_delimiter(values[:MAX_SAMPLED_VALUES], ",").evidence is not Evidence.LABEL_SETS:
        delimiter = DELIMITERS[0]
    return pa.array([split_labels(value, delimiter) for value in values], pa.list_(pa.string())).take(encoded.indices)


def is_multilabel(labels: Column) -> bool:
    """Return whether a column has a set of labels for each node: lists, or strings whose parts combine freely.

    Raises:
        InputError: If the strings could be label sets as well as class names or numbers.
    """
    if is_list_array(labels.values):
        return True
    if not pa.types.is_string(labels.values.type):
        return False
    values = labels.values.drop_null().unique()[:MAX_SAMPLED_VALUES].to_pylist()
    assessments = [_assess_delimiter(values, delimiter) for delimiter in _list_delimiters(values)]
    evidence, combinations = max(assessments, key=lambda assessment: assessment.evidence)
    if evidence is not Evidence.AMBIGUOUS:
        return evidence is Evidence.LABEL_SETS

    example = combinations[0]
    remedy = f"{format_argument('task', 'multilabel')} or {format_argument('task', 'classification')}"
    if _DECIMAL_COMMA_PATTERN.fullmatch(example):
        remedy += f", or {format_argument('task', 'regression')} if it is a number"
    location = labels.format_location(pc.index(labels.values, example).as_py())
    raise InputError(f"{location}: '{example}' could be several labels or the name of one class; pass {remedy}")
