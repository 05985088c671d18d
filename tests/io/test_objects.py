"""networkx graphs, in memory and in their file formats, and PyG Data objects."""

import networkx as nx
import pytest
import torch
from torch_geometric.data import Data

from semigcn.io.assemble import read_graph

from sample_tables import EXPECTED_EDGES, EXPECTED_LABELS, assert_is_sample_graph, get_labels


@pytest.mark.parametrize("file_format", ["graphml", "gexf", None])
def test_networkx_graph_keeps_weights_labels_and_direction(read_inputs, tmp_path, file_format):
    nx_graph = nx.DiGraph([(*edge, {"weight": float(weight)}) for edge, weight in EXPECTED_EDGES.items()])
    nx.set_node_attributes(nx_graph, EXPECTED_LABELS, "kind")
    edges = nx_graph
    if file_format is not None:
        edges = tmp_path / f"graph.{file_format}"
        getattr(nx, f"write_{file_format}")(nx_graph, edges)

    graph = read_inputs(edges, nodes=None)
    assert_is_sample_graph(graph)
    assert graph.directed is True


def test_data_labels_outside_the_masks_are_not_read():
    data = Data(x=torch.eye(4), edge_index=torch.tensor([[0], [1]]), y=torch.tensor([3, 4, 3, 4]))
    data.train_mask = torch.tensor([True, False, False, False])
    data.val_mask = torch.tensor([False, True, False, False])
    data.test_mask = torch.tensor([False, False, True, False])
    assert get_labels(read_graph(data)) == {"0": 3, "1": 4, "2": 3}
    # data.y must not become a feature when other labels are passed.
    assert "y" not in read_graph(data, y=[1, 1, 2, -1]).columns
