"""Recognize a user's division of the nodes into training, validation and test sets."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, format_argument
from ...io.column_names import find_column, format_names, normalize_column_name
from ...io.node_graph import Column, NodeGraph
from ...io.values import MISSING_VALUE_MARKERS, is_list_array, to_string_array
from ...preprocessing.column_parsing import FALSE_STRINGS, TRUE_STRINGS

NO_SPLIT = "none"
MAX_SPLIT_VALUES = 16
# Most columns are ruled out by their first rows.
NUM_PROBE_ROWS = 200


class Subset(IntEnum):
    """The set that a split assigns a node to."""

    UNASSIGNED = 0
    TRAIN = 1
    VALIDATION = 2
    TEST = 3


# The patterns match names and values after ``normalize_column_name``.
_SUBSET_PATTERN = re.compile(
    r"(?P<prefix>is|in|mask)?"
    r"(?:(?P<TRAIN>train(?:ing)?(?:val(?:id)?)?|trn)"
    r"|(?P<VALIDATION>val|valid|validate|validation|dev|devel|development)"
    r"|(?P<TEST>test(?:ing)?(?:dev)?|tst|holdout|heldout|eval|evaluation))"
    r"(?P<suffix>masks?|set|split|data|node|flag)?"
    r"(?P<number>\d*)"
)
_SPLIT_NAME_PATTERN = re.compile(r"(?:data(?:set)?|traintest|trainvaltest)?split\d*")
_UNASSIGNED_VALUES = (*MISSING_VALUE_MARKERS, "", "unlabeled", "unlabelled", "unused", "predict", "inference")
_SUBSET_BY_CODE = {"0": Subset.TRAIN, "1": Subset.VALIDATION, "2": Subset.TEST, "-1": Subset.UNASSIGNED}
_AMBIGUOUS_CODES = frozenset({*_SUBSET_BY_CODE, "3", "true", "false"})
# These are also codes of languages and states, so they name subsets only in a column with the name of a split.
_SUBSET_NAME_BY_ABBREVIATION = {"tr": "train", "va": "validation", "te": "test", "ts": "test"}


class Split(NamedTuple):
    """The names of the columns that define a split, and each node's :class:`Subset`, shape ``[num_nodes]``."""

    column_names: list[str]
    subsets: np.ndarray

    @property
    def name(self) -> str:
        return ", ".join(self.column_names)

    @property
    def training_mask(self) -> np.ndarray:
        """The nodes whose labels are trained on. Without a training set, they are all but the test nodes."""
        if not (self.subsets == Subset.TRAIN).any():
            return self.subsets != Subset.TEST
        return (self.subsets == Subset.TRAIN) | (self.subsets == Subset.VALIDATION)

    @property
    def test_mask(self) -> np.ndarray:
        """The nodes whose labels are only scored. Without a test set, they are all but the training nodes."""
        is_test = self.subsets == Subset.TEST
        return is_test if is_test.any() else ~self.training_mask


class _EncodedColumn(NamedTuple):
    """The distinct values of a column in lower case, with ``""`` for a null, and each node's index in them."""

    values: list[str]
    codes: np.ndarray

    def map_values(self, subsets: list[Subset]) -> np.ndarray:
        return np.array(subsets, np.int8)[self.codes]


def extract_split(graph: NodeGraph, requested_name: str | None) -> tuple[NodeGraph, Split | None]:
    """Remove all split columns from the graph's features, and return the split to apply.

    Args:
        graph: A graph whose label column is no longer in ``columns``.
        requested_name: The column of the split, ``"none"`` for no split, or ``None`` for the first that is recognized.

    Raises:
        InputError: If the requested column is absent or is not a split, or a column may or may not be a split.
    """
    encoded_columns = {
        name: _encode_column(name, column)
        for name, column in graph.columns.items()
        if _may_be_split(name, column.values)
    }
    candidates = {name: column for name, column in encoded_columns.items() if column is not None}
    splits = [
        Split([name], column.map_values(_parse_subsets(column)))
        for name, column in candidates.items()
        if _is_split_column(name, column)
    ]
    splits += _find_mask_splits(candidates)
    # An auxiliary column, such as a constant one, must not take precedence over a complete split.
    splits.sort(key=lambda split: not split.test_mask.any() or not split.training_mask.any())

    split = None
    if requested_name is None:
        if splits:
            split = splits[0]
        else:
            _check_no_coded_split(candidates)
    elif requested_name.lower() != NO_SPLIT:
        split = _select_split(graph, requested_name, splits)
        splits.append(split)

    split_names = {name for candidate in splits for name in candidate.column_names}
    graph = replace(graph, columns={name: column for name, column in graph.columns.items() if name not in split_names})
    other_names = sorted(split_names - set(split.column_names if split else []))
    if other_names:
        graph = graph.add_notes(
            f"These split columns are neither applied nor features: {format_names(other_names)}. "
            f"Select one with {format_argument('split')}."
        )
    return graph, split


def _may_be_split(name: str, values: pa.Array) -> bool:
    """Return whether a column's name, or one of its few distinct values, names a split or a subset."""
    if _has_split_name(name) or _match_subset(name):
        return True
    if not pa.types.is_string(values.type):
        return False
    distinct_values = values[:NUM_PROBE_ROWS].unique()
    if len(distinct_values) > MAX_SPLIT_VALUES:
        return False
    if any(value and value.isdigit() for value in distinct_values.to_pylist()):
        return False
    return any(value and _match_subset(value) for value in values.unique()[:MAX_SPLIT_VALUES].to_pylist())


def _encode_column(name: str, column: Column) -> _EncodedColumn | None:
    """Dictionary-encode a column, or return ``None`` if it has too many distinct values to be a split."""
    values = column.values
    if is_list_array(values):
        return None
    encoded = values.dictionary_encode(null_encoding="encode")
    if len(encoded.dictionary) > MAX_SPLIT_VALUES:
        return None
    strings = pc.utf8_lower(to_string_array(encoded.dictionary)).fill_null("").to_pylist()
    if _has_split_name(name):
        strings = [_SUBSET_NAME_BY_ABBREVIATION.get(string, string) for string in strings]
    return _EncodedColumn(strings, encoded.indices.cast(pa.int8()).to_numpy())


def _has_split_name(name: str) -> bool:
    return _SPLIT_NAME_PATTERN.fullmatch(normalize_column_name(name)) is not None


def _match_subset(text: str) -> tuple[Subset, re.Match[str]] | None:
    match = _SUBSET_PATTERN.fullmatch(normalize_column_name(text))
    if match is None:
        return None
    return next(subset for subset in list(Subset)[1:] if match[subset.name]), match


def _parse_subsets(column: _EncodedColumn) -> list[Subset]:
    """Return the subset that each distinct value names."""
    matches = map(_match_subset, column.values)
    return [Subset.UNASSIGNED if match is None else match[0] for match in matches]


def _is_split_column(name: str, column: _EncodedColumn) -> bool:
    """Return whether the values name subsets. ``train`` among vehicles, or ``dev`` and ``prod``, do not."""
    subsets = _parse_subsets(column)
    named_subsets = set(subsets) - {Subset.UNASSIGNED}
    if {Subset.TRAIN, Subset.TEST} <= named_subsets:
        return True
    if not named_subsets & {Subset.TRAIN, Subset.TEST}:
        return False
    if _has_split_name(name):
        return True
    has_only_subsets = all(
        subset or value in _UNASSIGNED_VALUES for value, subset in zip(column.values, subsets, strict=True)
    )
    return has_only_subsets and (Subset.TRAIN in named_subsets or "dev" not in column.values)


def _parse_mask(column: _EncodedColumn) -> np.ndarray | None:
    """Return a boolean column as a mask, or ``None`` if it has other values."""
    values = [value.removesuffix(".0") for value in column.values]
    if not set(values) <= {*TRUE_STRINGS, *FALSE_STRINGS, *_UNASSIGNED_VALUES}:
        return None
    return np.isin(values, TRUE_STRINGS)[column.codes]


def _find_mask_splits(columns: Mapping[str, _EncodedColumn]) -> list[Split]:
    """Combine boolean columns such as ``train_mask`` and ``is_test``. Names that end in the same number are one split.

    Names such as ``test`` and ``is_valid`` are common for features too, so they count only if they add to a partition.
    """
    certain_masks = defaultdict[str, dict[str, tuple[Subset, np.ndarray]]](dict)
    possible_masks = defaultdict[str, dict[str, tuple[Subset, np.ndarray]]](dict)
    for name, column in columns.items():
        subset_match = _match_subset(name)
        mask = None if subset_match is None else _parse_mask(column)
        if subset_match is None or mask is None:
            continue
        subset, match = subset_match
        has_affix = match["prefix"] or match["suffix"]
        is_certain = "mask" in match[0] or (has_affix and subset is not Subset.VALIDATION)
        (certain_masks if is_certain else possible_masks)[match["number"]][name] = (subset, mask)

    splits = []
    for number in dict.fromkeys([*certain_masks, *possible_masks]):
        masks = certain_masks[number] | possible_masks[number]
        num_subsets_by_node = np.sum([mask for _, mask in masks.values()], axis=0)
        has_training_set = any(subset is Subset.TRAIN for subset, _ in masks.values())
        has_graphsage_names = {"val", "test"} <= set(map(normalize_column_name, masks))
        is_anchored = (
            certain_masks[number] or has_graphsage_names or (has_training_set and num_subsets_by_node.mean() > 0.3)
        )
        if not (len(masks) > 1 and num_subsets_by_node.max() == 1 and is_anchored):
            masks = certain_masks[number]
        if masks:
            splits.append(_combine_masks(masks))
    return splits


def _combine_masks(masks: Mapping[str, tuple[Subset, np.ndarray]]) -> Split:
    """Build a split from masks by column name. A node that is in the test set and in another is a test node."""
    return Split(list(masks), np.max([mask * np.int8(subset) for subset, mask in masks.values()], axis=0))


def _has_subset_codes(column: _EncodedColumn) -> bool:
    return {"0", "2"} <= set(column.values) <= {*_SUBSET_BY_CODE, ""}


def _check_no_coded_split(columns: Mapping[str, _EncodedColumn]) -> None:
    """Raise ``InputError`` for a column named ``split`` whose values are codes, such as 0, 1 and 2."""
    for name, column in columns.items():
        if not _has_split_name(name):
            continue
        if _has_subset_codes(column):
            raise InputError(
                f"the column '{name}' could be a split or a feature; pass {format_argument('split', name)} to read 0, "
                f"1 and 2 as train, validation and test, or {format_argument('split', NO_SPLIT)}"
            )
        codes = set(column.values) - {""}
        if len(codes) > 1 and codes <= _AMBIGUOUS_CODES:
            raise InputError(
                f"the column '{name}' could be a split, but its values {format_names(sorted(codes))} do not show which "
                "nodes are the test set; replace them with train, validation and test, or pass "
                f"{format_argument('split', NO_SPLIT)} to use it as a feature"
            )


def _select_split(graph: NodeGraph, requested_name: str, splits: list[Split]) -> Split:
    """Return the recognized split that has the requested column, or else read that column as a split."""
    name = find_column(requested_name, graph.columns)
    if name is None:
        choices = [split.column_names[0] for split in splits] or list(graph.columns)
        raise InputError(
            f"there is no column '{requested_name}'; set {format_argument('split')} to one of "
            f"{format_names([*choices, NO_SPLIT])}"
        )
    for split in splits:
        if name in split.column_names:
            return split

    column = _encode_column(name, graph.columns[name])
    if column is not None:
        subset_match = _match_subset(name)
        mask = _parse_mask(column)
        if subset_match is not None and mask is not None:
            return _combine_masks({name: (subset_match[0], mask)})
        if _has_subset_codes(column):
            subsets = [_SUBSET_BY_CODE.get(value, Subset.UNASSIGNED) for value in column.values]
            return Split([name], column.map_values(subsets))
        if {Subset.TRAIN, Subset.TEST} & set(_parse_subsets(column)):
            return Split([name], column.map_values(_parse_subsets(column)))
    raise InputError(
        f"{format_argument('split', name)}: the column is not a split; its values must be train, validation and test "
        "(or 0, 1 and 2), or it must be a boolean column with a name such as train_mask or is_test"
    )
