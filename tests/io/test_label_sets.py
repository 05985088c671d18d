"""Label sets in every accepted form, and the evidence that tells them from class names."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Data

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.label_delimiters import is_multilabel
from semigcn.io.label_sets import encode_label_sets
from semigcn.io.node_graph import Column
from semigcn.io.options import ReadOptions

EDGES = pd.DataFrame({"source": [0, 1, 2, 3], "target": [1, 2, 3, 4]})
MATRIX = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 0], [np.nan] * 3, [1, 0, 1]])
NAMED_SETS = [{"a", "b"}, {"b"}, set(), None, {"a", "c"}]
NUMBERED_SETS = [{0, 1}, {1}, set(), None, {0, 2}]


def make_column(values):
    return Column(pa.array(values), "row {}".format)


def decode_sets(column, markers=None, known_labels=None):
    labels, indicators, is_labeled, _ = encode_label_sets(column, markers, known_labels)
    sets = [{label for label, value in zip(labels, row, strict=True) if value} for row in indicators.toarray()]
    return [labels if is_known else None for labels, is_known in zip(sets, is_labeled, strict=True)]


@pytest.mark.parametrize(
    "values",
    [
        ["a;b", "b", "[]", None, "c; A;"],
        ["a|b", "b", "[]", None, "a|c|a"],
        ["a, b", "b", "[]", None, "a,c"],
        ['["a", "b"]', '["b"]', "[]", None, '["a","c"]'],
        ["['a', 'b']", "['b']", "[]", None, "['a' 'c']"],
        ["{'a', 'b'}", "('b',)", "set()", None, "{a,c}"],
        [["a", "b"], ["b"], [], None, [" a", "c", None]],
    ],
)
def test_strings_and_lists_are_label_sets(values):
    assert decode_sets(make_column(values)) == NAMED_SETS


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (NAMED_SETS, NAMED_SETS),
        ([("a", "b"), "b", frozenset(), np.nan, np.array(["a", "c"])], NAMED_SETS),
        ({0: ["a", "b"], 1: {"b"}, 2: [], 4: ["a", "c"]}, NAMED_SETS),
        (pd.Series(NAMED_SETS), NAMED_SETS),
        (pa.array([["a", "b"], ["b"], [], None, ["a", "c"]]), NAMED_SETS),
        (pd.DataFrame(MATRIX, columns=list("abc")), NAMED_SETS),
        (pd.DataFrame(MATRIX, columns=list("abc")).dropna().astype(bool)[::-1], NAMED_SETS),
        (NUMBERED_SETS, NUMBERED_SETS),
        (MATRIX, NUMBERED_SETS),
        (MATRIX.tolist(), NUMBERED_SETS),
        (torch.tensor(np.nan_to_num(MATRIX, nan=-1)).long(), NUMBERED_SETS),
        (["[1, 1, 0]", "[0, 1, 0]", "[0, 0, 0]", None, "[1, 0, 1]"], NUMBERED_SETS),
        (sparse.csr_array(np.nan_to_num(MATRIX)), [{0, 1}, {1}, set(), set(), {0, 2}]),
    ],
)
def test_y_has_label_sets(y, expected):
    labels = read_graph(EDGES, y=y).labels
    assert is_multilabel(labels)
    assert decode_sets(labels) == expected


def test_a_data_object_has_an_indicator_matrix_and_masks():
    y = torch.tensor(np.nan_to_num(MATRIX))
    train_mask = torch.tensor([True, True, True, False, False])
    data = Data(edge_index=torch.tensor(EDGES.to_numpy().T), y=y, num_nodes=5, train_mask=train_mask)
    data.test_mask = torch.arange(5) == 4
    assert decode_sets(read_graph(data).labels) == NUMBERED_SETS


def test_a_one_hot_matrix_has_classes_unless_label_sets_are_requested():
    y = np.eye(5, 3)
    assert read_graph(EDGES, y=y).labels.values.to_pylist() == [0, 1, 2, None, None]
    labels = read_graph(EDGES, y=y, options=ReadOptions(multilabel=True)).labels
    assert decode_sets(labels) == [{0}, {1}, {2}, set(), set()]


def test_indicator_columns_keep_their_order_and_are_not_features():
    nodes = pd.DataFrame(MATRIX, columns=list("cba")).assign(id=range(5), z=[0, 0, 0, None, 0], age=range(20, 25))
    from_y = read_graph(EDGES, nodes, y=nodes[list("cbza")])
    from_option = read_graph(EDGES, nodes, options=ReadOptions(label="c,b,z,a"))
    for graph in (from_y, from_option):
        assert encode_label_sets(graph.labels, None).labels == list("cbza")
        assert list(graph.columns) == ["age"]


def test_repeated_rows_of_an_id_are_merged():
    nodes = pd.DataFrame({"id": [0, 1, 4, 0, 3, 4], "age": [5, 6, 7, 5, 8, 7], "label": [*"abab", None, "c"]})
    with pytest.raises(InputError, match="task='multilabel'"):
        read_graph(EDGES, nodes)
    options = ReadOptions(multilabel=True)
    expected = [{"a", "b"}, {"b"}, {"a", "c"}, None, None]
    assert decode_sets(read_graph(EDGES, nodes, options=options).labels) == expected
    labels = read_graph(EDGES, y=nodes.set_index("id").label, options=options).labels
    assert decode_sets(labels) == [{"a", "b"}, {"b"}, None, None, {"a", "c"}]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["a,b", "b", "a,b"], [{"a", "b"}, {"b"}]),
        (["a;b", "[]", "c"], [{"a", "b", "c"}, set()]),
        (["Health, Beauty", "Toys", "Toys"], [{"Health, Beauty", "Toys"}, {"Toys"}]),
    ],
)
def test_repeated_rows_may_contain_delimiters(labels, expected):
    graph = read_graph(EDGES, pd.DataFrame({"id": [0, 1, 0], "label": labels}), options=ReadOptions(multilabel=True))
    assert decode_sets(graph.labels)[:2] == expected


def test_indicator_columns_may_differ_only_in_case():
    labels = read_graph(EDGES, y=pd.DataFrame(MATRIX, columns=list("aAc"))).labels
    assert decode_sets(labels)[:2] == [{"a", "A"}, {"A"}]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.where(np.eye(5, 3), np.nan, 1), "row 0 of y has a missing or negative value for only some labels"),
        (np.full((5, 2), 0.5), "row 0 of y has the value 0.5"),
        (pd.DataFrame({"a": 1, "b": list("vwxyz")}), "the column 'b' has 'v'"),
        (pd.DataFrame(MATRIX, columns=list("aba")), "'a'"),
        (np.zeros((5, 2, 2)), r"y has the shape \[5, 2, 2\]"),
        (np.float32(1), "y is the single value"),
        ("field", "y is the single value 'field'.*name a column with `label`"),
        ([[["a"]]] * 5, "nested list"),
        (["a;b", "a", "b", "NA", "b"], "element 3 of y: 'NA' could be a class or mean no label"),
    ],
)
def test_invalid_label_sets_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        encode_label_sets(read_graph(EDGES, y=y).labels, None)


def test_markers_and_known_labels():
    assert decode_sets(make_column(["a;b", "NA", "b"]), "NA") == [{"a", "b"}, None, {"b"}]
    assert decode_sets(make_column(["Health, Beauty;Toys", "Toys"])) == [{"Health, Beauty", "Toys"}, {"Toys"}]
    assert decode_sets(make_column(["Health, Beauty"]), None, ["Health, Beauty", "Toys"]) == [{"Health, Beauty"}]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a", "b", "a;b"], True),
        (["Action|Comedy", "Comedy|Drama", "Drama", "Action"], True),
        (["red, blue", "blue, green", "green", "red, green", "red"], True),
        (["1,2,3", "2", "3,1"], True),
        (["Health, Beauty", "Toys", "Home/Garden", "Home", "Garden"], False),
        (["Health, Beauty", "Health, Fitness", "Health"], False),
        (["Portland, OR", "Salem, OR", "Portland, ME", "New York, New York"], False),
        (["Animal|Dog", "Animal|Cat", "Animal", "Plant|Oak"], False),
        (["[0, 10]", "[10, 20]", "[20, 30]", "[30, 40]"], False),
        (["(0, 10]", "(10, 20]", "(20, 30]"], False),
        (["1,5", "5,1", "2", "5,5", "2,05"], False),
        ([1, 2], False),
        ([None], False),
    ],
)
def test_label_sets_are_told_from_class_names(values, expected):
    assert is_multilabel(make_column(values)) is expected


@pytest.mark.parametrize("values", [["Health, Beauty", "Health", "Beauty"], ["1,5", "5", "1"]])
def test_ambiguous_delimiters_are_refused(values):
    with pytest.raises(InputError, match="could be several labels or the name of one class; pass `task='multilabel'"):
        is_multilabel(make_column(values))


def test_negative_targets_are_kept():
    y = [-1.5, 2.0, -1.0, None, 0.25]
    assert read_graph(EDGES, y=y).labels.values.to_pylist() == y
