"""A small edge table and node table, the graph that they describe, and functions to compare graphs with it."""

import numpy as np

from semigcn.io.labels import encode_labels

EDGES_CSV = "source,target,weight\n007,b,1.5\nb,c,2\nc,d,1\n"
NODES_CSV = "id,age,kind\n007,31,x\nb,,y\nc,5,\n"
EXPECTED_EDGES = {("007", "b"): 1.5, ("b", "c"): 2, ("c", "d"): 1}
EXPECTED_LABELS = {"007": "x", "b": "y"}


def get_edges(graph):
    """Return the weight of each edge, keyed by its source and target ids."""
    ids = graph.ids.to_pylist()
    weights = np.ones(graph.edge_index.shape[1]) if graph.edge_weight is None else graph.edge_weight
    weighted_edges = zip(graph.edge_index.T, weights.tolist(), strict=True)
    return {(ids[source], ids[target]): weight for (source, target), weight in weighted_edges}


def get_labels(graph, unlabelled=None):
    """Return the class of each labeled node, keyed by its id."""
    classes, y = encode_labels(graph.labels, unlabelled)
    class_indices = zip(graph.ids.to_pylist(), y, strict=True)
    return {node_id: classes[class_index] for node_id, class_index in class_indices if class_index >= 0}


def assert_is_sample_graph(graph):
    """Assert that ``graph`` has the edges of ``EDGES_CSV`` and the labels of ``NODES_CSV``."""
    assert get_edges(graph) == EXPECTED_EDGES
    assert get_labels(graph) == EXPECTED_LABELS
