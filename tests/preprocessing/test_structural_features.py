"""Structural features, against NetworkX."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from semigcn.io.assemble import read_graph
from semigcn.preprocessing.structural_features import compute_structural_features
from semigcn.utils.spill import IN_MEMORY


def test_adjacency_and_structural_features_match_networkx():
    num_nodes = 30
    directed_graph = nx.gnm_random_graph(num_nodes, 70, seed=0, directed=True)
    undirected_graph = directed_graph.to_undirected()
    duplicate_edges = list(directed_graph.edges)[:3]
    self_loop = (4, 4)
    edges = pd.DataFrame([*directed_graph.edges, *duplicate_edges, self_loop], columns=["source", "target"])
    graph = read_graph(edges, pd.DataFrame({"id": range(num_nodes)}), require_labels=False)

    adjacency = graph.build_adjacency(IN_MEMORY)
    assert adjacency.num_duplicate_edges == 3
    assert adjacency.num_self_loops == 1
    assert (adjacency.matrix.toarray() == nx.to_numpy_array(undirected_graph)).all()

    features = compute_structural_features(graph, adjacency, directed=True, spill=IN_MEMORY)
    actual = dict(zip(features.names, features.values.T, strict=True))
    expected_in_degree = [degree for _, degree in directed_graph.in_degree]
    expected_neighbor_max = [
        max(undirected_graph.degree[neighbor] for neighbor in undirected_graph[node]) for node in undirected_graph
    ]
    expected_pagerank = list(nx.pagerank(undirected_graph).values())
    assert np.expm1(actual["in"]) == pytest.approx(expected_in_degree, abs=1e-5)
    assert np.expm1(actual["neighbor_degree_max"]) == pytest.approx(expected_neighbor_max)
    assert np.exp(actual["pagerank"]) / num_nodes == pytest.approx(expected_pagerank, abs=1e-4)
