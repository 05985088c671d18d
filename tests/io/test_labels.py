"""Spellings of a class, markers for a missing label, negative labels, and the masks of a split."""

import warnings

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Data

from semigcn.errors import InputError, SemigcnWarning
from semigcn.io.assemble import read_graph
from semigcn.io.labels import encode_labels
from semigcn.io.node_graph import Column
from semigcn.io.options import ReadOptions

from sample_tables import get_labels


def decode_labels(values, unlabelled=None):
    classes, y = encode_labels(Column(pa.array(values), lambda row: f"row {row}"), unlabelled)
    return [classes[class_index] if class_index >= 0 else None for class_index in y]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "1.0", "1.0", "2.00", "+1", "1,0", "1.000e+00"], ["1", "1", "1", "2", "1", "1", "1"]),
        (["1.0", "2.0"], ["1.0", "2.0"]),
        (["3.1", "3.10", "01", "1", "1,000"], ["3.1", "3.10", "01", "1", "1,000"]),
        (["'@a", "@a", "'tis"], ["@a", "@a", "'tis"]),
    ],
)
def test_spellings_of_one_integer_are_one_class(values, expected):
    assert decode_labels(values) == expected


@pytest.mark.parametrize(
    "marker", ["\\N", "?", "??", "-", ".", "unknown", "(Unknown)", "N.A.", "no label", "#VALUE!", "-1.0", "-999"]
)
def test_marker_requires_the_unlabelled_option(marker):
    values = ["0", "1", None, marker]
    with pytest.raises(InputError, match=r"row 3: .* could be a class or mean no label"):
        decode_labels(values)
    assert decode_labels(values, marker) == ["0", "1", None, None]
    assert decode_labels(values, "") == values


def test_every_marker_needs_an_answer():
    values = ["x", "y", "NA", "?"]
    with pytest.raises(InputError, match=r"`unlabelled=\['NA', '\?'\]`, or `unlabelled=\['NA', ''\]`"):
        decode_labels(values, "NA")
    assert decode_labels(values, ("NA", "?")) == ["x", "y", None, None]
    assert decode_labels(values, ("NA", "")) == ["x", "y", None, "?"]


@pytest.mark.parametrize(
    "values",
    [
        ["-1", "1", None],
        ["-2", "-1", "0", "1", "2"],
        ["+", "-", "0"],
        ["none", "mild", "severe", None],
        ["100", "250", "999"],
        ["C#", "C++", ".NET", "0-9", "<5"],
    ],
)
def test_ordinary_classes_are_not_refused(values):
    assert decode_labels(values) == values


def test_plausible_class_name_is_ambiguous_if_it_outnumbers_the_missing_labels():
    with pytest.raises(InputError, match="'None' could be a class"):
        decode_labels(["x", "y", "None", "None", None])


@pytest.mark.parametrize(
    ("y", "unlabelled", "expected", "expected_warning"),
    [
        ([-1, 0, 1, 2], None, [0, 1, 2], None),
        ([-100, 0, 1], None, [0, 1], None),
        ([-1, 1, 1], None, [-1, 1, 1], None),
        ([-1, 0, 1], None, [0, 1], "read as unlabeled nodes; pass `unlabelled=''`"),
        ([-1, 0, 1], "-1", [0, 1], None),
        ([-1, 0, 1], "", [-1, 0, 1], None),
        ([-1, 0, 1], "0", [-1, 1], None),
        ([-1, 0, 1, None], None, [-1, 0, 1], "read as classes"),
        (np.array([-1, 0, 1, np.nan]), None, [-1, 0, 1], "read as classes"),
        ([-2, -1, 0, 1, 2], None, [-2, -1, 0, 1, 2], "read as classes"),
        (np.array([[0, 1], [0, 0], [0, 1]]), None, [1, 1], None),
    ],
)
def test_negative_number_in_y(y, unlabelled, expected, expected_warning):
    edge_index = np.stack([np.arange(len(y)), np.zeros(len(y), dtype=int)])
    with warnings.catch_warnings(record=True, action="always", category=SemigcnWarning) as caught:
        graph = read_graph(edge_index, y=y, options=ReadOptions(unlabelled=unlabelled))
    assert list(get_labels(graph, unlabelled).values()) == expected
    assert [expected_warning in str(warning.message) for warning in caught] == ([True] if expected_warning else [])


TRAIN_MASKS = np.array([[1, 1, 0, 0, 0], [0, 0, 0, 1, 1]], dtype=bool)
VALIDATION_MASKS = np.array([[0, 0, 0, 1, 0], [1, 0, 0, 0, 0]], dtype=bool)
TEST_MASK = np.array([0, 0, 1, 0, 0], dtype=bool)
FIRST_SPLIT = ["train", "train", "test", "validation", None]
BOTH_SPLITS = {"split_0": FIRST_SPLIT, "split_1": ["validation", None, "test", "train", "train"]}


@pytest.mark.parametrize("container", ["npz", "data"])
@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        (
            {"train_mask": TRAIN_MASKS[0], "val_mask": VALIDATION_MASKS[0], "test_mask": TEST_MASK},
            {"split": FIRST_SPLIT},
        ),
        ({"train_idx": [1, 0], "valid_idx": [3], "idx_test": [2]}, {"split": FIRST_SPLIT}),
        ({"train_masks": TRAIN_MASKS, "val_masks": VALIDATION_MASKS, "test_masks": TEST_MASK[None]}, BOTH_SPLITS),
        ({"train_mask": TRAIN_MASKS.T, "val_mask": VALIDATION_MASKS.T * 1, "test_mask": TEST_MASK}, BOTH_SPLITS),
        ({"test_mask": TEST_MASK}, {"split": ["train", "train", "test", "train", "train"]}),
        ({"train_mask": TRAIN_MASKS[0], "test_idx": [1, 2]}, {"split": ["train", "train", "test", None, None]}),
    ],
)
def test_masks_become_split_columns(tmp_path, container, arrays, expected):
    arrays = {"edge_index": [[0, 1, 2], [1, 2, 3]], "x": np.eye(5), "y": [0, 1, 0, 1, 0], **arrays}
    np.savez(tmp_path / "graph.npz", **arrays)
    data = Data(**{key: torch.tensor(array) for key, array in arrays.items()})
    graph = read_graph(tmp_path / "graph.npz" if container == "npz" else data)
    assert {name: column.values.to_pylist() for name, column in graph.columns.items()} == expected


def test_mask_of_the_wrong_length_is_refused(tmp_path):
    np.savez(tmp_path / "graph.npz", edges=[[0, 1], [1, 2], [2, 0]], y=[0, 1, 0], train_mask=[True, False])
    with pytest.raises(InputError, match=r"train_mask in .* must be a mask of 3 nodes"):
        read_graph(tmp_path / "graph.npz")
