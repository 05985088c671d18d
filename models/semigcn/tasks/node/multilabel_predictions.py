"""The predicted label sets of a graph's nodes, and their columns in the output files."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...io.label_matrices import build_label_lists
from ...io.label_sets import parse_label_lists
from ...io.values import to_numpy_mask, to_string_array
from .predictions import NodePredictions

if TYPE_CHECKING:
    from .multilabel import MultilabelTask


def _join_labels(lists: pa.Array, delimiter: str, *, empty_text: str) -> pa.Array:
    """Join each list of strings by ``delimiter``, or write it as JSON if one of its labels contains a delimiter."""
    joined = pc.if_else(pc.equal(pc.list_value_length(lists), 0), empty_text, pc.binary_join(lists, delimiter))
    has_delimiter = to_numpy_mask(pc.match_substring(pc.binary_join(lists, ""), delimiter))
    if not has_delimiter.any():
        return joined
    json_lists = [json.dumps(labels, ensure_ascii=False) for labels in lists.filter(has_delimiter).to_pylist()]
    return pc.replace_with_mask(joined, pa.array(has_delimiter), pa.array(json_lists))


def _to_string_lists(lists: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, to_string_array(lists.flatten()).fill_null(""), mask=lists.is_null())


@dataclass(frozen=True, eq=False)
class MultilabelPredictions(NodePredictions):
    """The result of :meth:`NodeClassifier.answers` for a set of labels per node."""

    task: "MultilabelTask"

    @property
    def probabilities(self) -> np.ndarray:
        """The calibrated probability of each label, shape ``[num_nodes, num_labels]``."""
        return self.values

    @cached_property
    def indicators(self) -> np.ndarray:
        """Whether each label is predicted, shape ``[num_nodes, num_labels]``."""
        return np.concatenate([self.task.predict_indicators(self.values[rows]) for rows in self._split_rows()])

    @property
    def labels(self) -> np.ndarray:
        """A list of predicted labels for each node, as an array of objects."""
        lists = build_label_lists(self.indicators, pa.array(self.task.classes))
        return np.fromiter(lists.to_pylist(), object, len(lists))

    @cached_property
    def _given_lists(self) -> pa.Array:
        return parse_label_lists(self._get_given_labels(slice(0, self.graph.num_nodes)), self.task.classes).values

    def _build_columns(self, rows: slice, *, dictionary_encode: bool) -> dict[str, pa.Array]:
        """The label columns are text for the CSV writer, which sets ``dictionary_encode``, and otherwise lists."""
        classes = pa.array(self.task.classes)
        labels = build_label_lists(self.task.predict_indicators(self.values[rows]), classes)
        given_labels = self._given_lists[rows]
        if dictionary_encode:
            delimiter = self.task.delimiter
            labels = _join_labels(_to_string_lists(labels), delimiter, empty_text="")
            given_labels = _join_labels(_to_string_lists(given_labels), delimiter, empty_text="[]")
        elif pa.types.is_dictionary(given_labels.type.value_type):
            given_labels = given_labels.cast(pa.list_(given_labels.type.value_type.value_type))
        return {"labels": labels, "given_labels": given_labels} | self._build_probability_columns(
            rows, self.task.classes
        )
