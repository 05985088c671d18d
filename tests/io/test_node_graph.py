"""NodeGraph is immutable, and builds its adjacency on request."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from semigcn.io.assemble import read_graph
from semigcn.io.prepare import prepare
from semigcn.utils.spill import IN_MEMORY

from labeled_graphs import make_labeled_graph


def test_methods_return_a_copy_and_leave_the_graph_unchanged(read_inputs):
    graph = read_inputs()
    original_notes = graph.notes
    with pytest.raises(FrozenInstanceError):
        graph.columns = {}

    assert not graph.drop_columns().columns
    assert graph.add_notes("A note.").notes == (*original_notes, "A note.")
    assert graph.build_adjacency(IN_MEMORY).num_undirected_edges == 3
    assert list(graph.columns) == ["age"]
    assert graph.notes == original_notes
    assert graph.adjacency is None


def test_attached_adjacency_is_not_rebuilt(read_inputs):
    graph = read_inputs().attach_adjacency(IN_MEMORY)
    assert graph.attach_adjacency(IN_MEMORY) is graph
    assert graph.drop_columns().build_adjacency(IN_MEMORY) is graph.adjacency


def test_adjacency_built_in_buckets_matches_a_dense_reference(small_chunks, tmp_path):
    num_nodes = 99
    edges, nodes, _ = make_labeled_graph(num_nodes)
    edges.loc[::2, "source"] = 7  # make one node a hub
    edges["weight"] = edges.index % 4
    prepare(edges, tmp_path / "store", nodes=nodes)
    adjacency = read_graph(tmp_path / "store", require_labels=False).adjacency

    dense = np.zeros((num_nodes, num_nodes))
    np.add.at(dense, (edges.source, edges.target), edges.weight * (edges.source != edges.target))
    expected_matrix = np.maximum(dense, dense.T)
    expected_degree = np.stack([dense.sum(0), dense.sum(1)], axis=1)
    assert adjacency.weight_scale * adjacency.matrix.toarray() == pytest.approx(expected_matrix, rel=1e-5)
    assert adjacency.weight_scale * adjacency.weighted_degree == pytest.approx(expected_degree, rel=1e-5)
