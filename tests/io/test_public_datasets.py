"""Public datasets, read from their files as published."""

from typing import NamedTuple

import pytest

from semigcn.io.assemble import read_graph
from semigcn.io.labels import encode_labels
from semigcn.io.options import ReadOptions

from sample_tables import get_edges, get_labels


class GraphSizes(NamedTuple):
    num_nodes: int
    num_edges: int
    num_classes: int
    num_labeled: int


@pytest.mark.parametrize(
    ("dataset", "file_names", "label", "expected"),
    [
        ("linqs", ["cora.tgz"], None, GraphSizes(2708, 5429, 7, 2708)),
        ("linqs", ["citeseer.tgz"], "class", GraphSizes(3327, 4732, 6, 3312)),
        ("planetoid", ["ind.cora.x"], None, GraphSizes(2708, 10556, 7, 2708)),
        (
            "facebook",
            ["facebook_edges.csv", "facebook_target.csv", "facebook.json"],
            "page_type",
            GraphSizes(22470, 171002, 4, 22470),
        ),
        ("twitch", ["edges.csv", "target.csv", "features.csv"], "target", GraphSizes(7126, 35324, 2, 7126)),
        ("airports", ["usa-airports.edgelist", "labels-usa-airports.txt"], "label", GraphSizes(1190, 13599, 4, 1190)),
        ("texas", ["out1_graph_edges.txt", "out1_node_feature_label.txt"], "label", GraphSizes(183, 325, 5, 183)),
        ("tolokers", ["tolokers.npz"], None, GraphSizes(11758, 519000, 2, 11758)),
        ("polbooks", ["polbooks.gml"], "value", GraphSizes(105, 441, 3, 105)),
        ("polblogs", ["polblogs.gml"], "value", GraphSizes(1490, 19090, 2, 1490)),
        ("aifb", ["aifb_stripped.nt.gz", "trainingSet.tsv"], "label_affiliation", GraphSizes(8285, 29043, 4, 140)),
        ("arxiv", ["adj_full.npz", "class_map.json"], None, GraphSizes(169343, 1166243, 40, 169343)),
    ],
)
def test_public_dataset_has_its_published_sizes(graphs_directory, dataset, file_names, label, expected):
    paths = [graphs_directory / dataset / file_name for file_name in file_names]
    graph = read_graph(*paths, options=ReadOptions(label=label))
    classes, y = encode_labels(graph.labels, None)
    actual = GraphSizes(len(graph), graph.edge_index.shape[1], len(classes), (y >= 0).sum())
    assert actual == expected


@pytest.mark.parametrize("file_name", ["polbooks.gml", "polbooks.mtx", "political-books-network.graphml"])
def test_polbooks_is_the_same_graph_in_every_format(graphs_directory, read_inputs, file_name):
    directory = graphs_directory / "polbooks"
    nodes_path = directory / "political-books-nodes.csv"
    expected = read_inputs(directory / "political-books-edges.csv", nodes_path, label="political_ideology")
    actual = read_inputs(directory / file_name, nodes_path, label="political_ideology")
    # The formats list the endpoints of an undirected edge in different orders.
    assert set(map(frozenset, get_edges(actual))) == set(map(frozenset, get_edges(expected)))
    assert get_labels(actual) == get_labels(expected)
