"""Color refinement, against the Weisfeiler–Lehman hashes of NetworkX."""

import networkx as nx
import pytest
import torch

from semigcn.data import refine_colours


def partition_by_color(colors):
    """Return the sorted groups of nodes that share a color."""
    nodes_by_color = {}
    for node, color in enumerate(colors):
        nodes_by_color.setdefault(color, []).append(node)
    return sorted(nodes_by_color.values())


@pytest.mark.parametrize("rounds", [1, 2, None])
@pytest.mark.parametrize("seed", range(5))
def test_partition_matches_networkx(seed, rounds):
    num_nodes = 60
    graph = nx.gnm_random_graph(num_nodes, 55, seed)
    # Odd seeds start from two colors that are not consecutive integers, and even seeds from one color.
    initial_colors = torch.arange(num_nodes) % 2 * 7 if seed % 2 else torch.zeros(num_nodes, dtype=torch.long)
    nx.set_node_attributes(graph, {node: str(color) for node, color in enumerate(initial_colors.tolist())}, "color")
    hashes = nx.weisfeiler_lehman_subgraph_hashes(graph, node_attr="color", iterations=rounds or num_nodes)
    expected = partition_by_color(hashes[node][-1] for node in range(num_nodes))

    edge_index = torch.tensor(list(graph.to_directed().edges)).T
    actual = partition_by_color(refine_colours(edge_index, num_nodes, initial_colors, rounds).tolist())
    assert actual == expected


def test_edge_direction_and_duplicates_affect_the_colors():
    colors = refine_colours(torch.tensor([[0, 0, 0], [1, 2, 2]]), 4)
    assert partition_by_color(colors.tolist()) == [[0, 3], [1], [2]]


def test_empty_graph_has_no_colors():
    assert refine_colours(torch.empty(2, 0, dtype=torch.long), 0).shape == (0,)


def test_out_of_range_node_index_is_rejected():
    with pytest.raises(IndexError, match="index 4"):
        refine_colours(torch.tensor([[0], [4]]), 4)
