"""The node that each row of a feature matrix or a label sequence belongs to."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.options import ReadOptions

from sample_tables import get_labels

NUM_NODES = 60
SHUFFLED_IDS = np.random.default_rng(0).permutation(NUM_NODES)
# Every edge joins two nodes of the same class.
CLASSES = np.array(["a", "b", "c"])[np.arange(NUM_NODES) % 3]
EDGES = pd.DataFrame(
    [(node, (node + step) % NUM_NODES) for node in SHUFFLED_IDS for step in (3, 9)], columns=["source", "target"]
)
NODES = pd.DataFrame({"id": SHUFFLED_IDS, "kind": CLASSES[SHUFFLED_IDS]})
EXPECTED_LABELS = {str(node): label for node, label in enumerate(CLASSES)}


def read_features(features, nodes=NODES, edges=EDGES, **options):
    """Return the first feature of each node by id."""
    graph = read_graph(edges, nodes, features, options=ReadOptions(**options), require_labels=False)
    values = graph.columns["0"].values.to_pylist() if "0" in graph.columns else graph.feature_matrix.values[:, 0]
    return dict(zip(map(int, graph.ids.to_pylist()), values, strict=True))


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_features_beside_an_unsorted_table_require_the_row_order(convert):
    expected = {node: node + 0.5 for node in range(NUM_NODES)}
    with pytest.raises(InputError, match=r"two ways.*`row_order='table'`.*`row_order='id'`"):
        read_features(convert(SHUFFLED_IDS + 0.5))
    assert read_features(convert(SHUFFLED_IDS + 0.5), row_order="table") == expected
    assert read_features(convert(np.arange(NUM_NODES) + 0.5), row_order="id") == expected
    assert read_features(convert(np.arange(NUM_NODES) + 0.5), NODES.sort_values("id")) == expected


def test_matrix_follows_the_rows_of_a_table_with_duplicates():
    nodes = pd.DataFrame({"id": [30, 30, 10, 20]})
    edges = pd.DataFrame({"source": [10, 20], "target": [20, 30]})
    assert read_features(nodes["id"].to_numpy(), nodes, edges) == {10: 10, 20: 20, 30: 30}


def test_matrix_that_could_count_from_0_or_1_requires_the_first_id():
    edges = pd.DataFrame({"source": [1], "target": [2]})
    with pytest.raises(InputError, match="`first_id=0` or `first_id=1`"):
        read_features(np.arange(3), None, edges)
    assert read_features(np.arange(3), None, edges, first_id=1) == {1: 0, 2: 1, 3: 2}


@pytest.mark.parametrize("first_id", [0, 1, 1000])
@pytest.mark.parametrize(
    "make_y",
    [
        lambda nodes: nodes.kind,
        lambda nodes: nodes.kind.to_numpy(),
        lambda nodes: nodes.kind[::-1],
        lambda nodes: nodes.kind.str.upper().str.lower().rename("other"),
        lambda nodes: nodes.set_index("id").kind.sort_index(),
        lambda nodes: dict(zip(nodes.id, nodes.kind, strict=True)),
        lambda nodes: pd.Series(dict(zip(nodes.id, nodes.kind, strict=True))),
    ],
    ids=["column", "array", "reversed column", "derived column", "indexed by id", "dict", "Series from a dict"],
)
@pytest.mark.parametrize("has_default_index", [False, True])
def test_labels_taken_from_the_node_table_stay_with_their_nodes(make_y, first_id, has_default_index):
    nodes = NODES.assign(id=NODES.id + first_id)
    if not has_default_index:
        nodes = nodes.sample(frac=1, random_state=0)
    graph = read_graph(EDGES + first_id, nodes, y=make_y(nodes))
    assert get_labels(graph) == {str(node + first_id): label for node, label in enumerate(CLASSES)}


def test_subset_of_a_column_labels_its_rows_and_the_column_is_no_feature():
    graph = read_graph(EDGES, NODES, y=NODES.kind[10:20])
    assert get_labels(graph) == {str(node): CLASSES[node] for node in SHUFFLED_IDS[10:20]}
    assert not graph.columns


@pytest.mark.parametrize("convert", [np.asarray, pd.Series])
def test_labels_in_id_order_beside_an_unsorted_table_require_the_row_order(convert):
    with pytest.raises(InputError, match="`row_order='id'`"):
        read_graph(EDGES, NODES[["id"]], y=convert(CLASSES))
    graph = read_graph(EDGES, NODES[["id"]], y=convert(CLASSES), options=ReadOptions(row_order="id"))
    assert get_labels(graph) == EXPECTED_LABELS


def test_labels_of_a_networkx_graph_follow_its_node_order():
    nx_graph = nx.from_pandas_edgelist(EDGES)
    assert get_labels(read_graph(nx_graph, y=CLASSES[list(nx_graph)])) == EXPECTED_LABELS
    with pytest.raises(InputError, match="`row_order='id'`"):
        read_graph(nx_graph, y=CLASSES)


def test_sequence_beside_only_an_edge_list_is_indexed_by_id():
    graph = read_graph(EDGES, y=[*CLASSES, "a"])
    assert graph.ids.to_pylist() == [str(node) for node in range(NUM_NODES + 1)]
    assert graph.labels.values.to_pylist() == [*CLASSES, "a"]
    assert read_graph(EDGES, require_labels=False).ids.to_pylist() == list(EXPECTED_LABELS)
    with pytest.raises(InputError, match="pass a dict keyed by node id"):
        read_graph(EDGES + 1000, y=CLASSES)


def test_conflicting_labels_of_one_node_are_rejected():
    y = pd.Series(["a", "b"], index=pd.Index([5, 5], name="id"))
    with pytest.raises(InputError, match="different labels for the node '5'"):
        read_graph(EDGES, y=y)
    assert get_labels(read_graph(EDGES, y=y, options=ReadOptions(duplicates="last"))) == {"5": "b"}
