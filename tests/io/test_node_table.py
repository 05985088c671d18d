"""Matching node tables and features to the nodes of a graph."""

import json

import numpy as np
import pytest
import scipy.io
from scipy import sparse

from semigcn.errors import InputError
from semigcn.io.prepare import prepare

from labeled_graphs import make_labeled_graph
from sample_tables import NODES_CSV, get_edges, get_labels


def test_adjacency_matrix_rows_take_the_ids_of_the_node_table(read_inputs, tmp_path):
    path = tmp_path / "adjacency.mtx"
    scipy.io.mmwrite(path, sparse.coo_array(([2.0], ([0], [2])), shape=(3, 3)))

    zero_based = read_inputs(path, "id,kind\n0,x\n1,y\n")
    assert get_edges(zero_based) == {("0", "2"): 2}
    assert get_labels(zero_based) == {"0": "x", "1": "y"}

    one_based = read_inputs(path, "id,kind\n3,x\n1,y\n")
    assert get_edges(one_based) == {("1", "3"): 2}
    assert get_labels(one_based) == {"3": "x", "1": "y"}

    with_string_ids = read_inputs(path, "id,kind\np,x\nq,y\nr,\n")
    assert get_edges(with_string_ids) == {("p", "r"): 2}

    without_ids = read_inputs(path, "kind,age\n1,2\n1,2\n0,2\n")
    assert get_labels(without_ids) == {"1": "1", "2": "1", "3": "0"}

    ambiguous_nodes = "id,kind\n1,x\n2,y\n"
    with pytest.raises(InputError, match="`first_id=0` or `first_id=1`"):
        read_inputs(path, ambiguous_nodes)
    assert get_edges(read_inputs(path, ambiguous_nodes, first_id=0)) == {("0", "2"): 2}


def test_duplicate_rows_and_footer_are_dropped_and_label_case_is_ignored(read_inputs):
    graph = read_inputs(nodes=NODES_CSV + "b,,y\nd,1,X \nTotal,37,\n")
    assert get_labels(graph) == {"007": "x", "b": "y", "d": "x"}


def test_duplicates_last_keeps_the_last_conflicting_row(read_inputs):
    graph = read_inputs(nodes=NODES_CSV + "b,,x\n", duplicates="last")
    assert get_labels(graph)["b"] == "x"


def test_duplicate_id_in_a_later_chunk_reports_both_line_numbers(small_chunks, tmp_path):
    edges = make_labeled_graph().edges
    nodes_path = tmp_path / "nodes.csv"
    nodes_path.write_text("id,label\n" + "".join(f"{node},x\n" for node in range(500)) + "250,y\n")
    with pytest.raises(InputError, match="line 502 repeats the id '250' of line 252"):
        prepare(edges, tmp_path / "store", nodes=nodes_path)


def test_features_in_long_format_become_a_sparse_matrix(read_inputs):
    graph = read_inputs(features="value,node,feature\n2,b,f\n2,b,f\n3,007,g\n1,e,f\n")
    assert graph.ids.to_pylist()[-1] == "e"
    assert graph.feature_matrix.names == ["f", "g"]
    assert graph.feature_matrix.values.toarray().tolist() == [[0, 3], [2, 0], [0, 0], [0, 0], [1, 0]]


def test_json_feature_lists_become_a_column(read_inputs, tmp_path):
    path = tmp_path / "features.json"
    path.write_text(json.dumps({"b": [4, 2], "007": [1]}))
    graph = read_inputs(features=path)
    assert graph.columns["features"].values.to_pylist() == [[1], [4, 2], None, None]


def test_feature_matrix_rows_follow_the_node_table(read_inputs):
    graph = read_inputs(features=np.array([[1], [2], [3]]))
    np.testing.assert_equal(graph.feature_matrix.values, [[1], [2], [3], [np.nan]])
