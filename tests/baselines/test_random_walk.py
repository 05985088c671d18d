import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from semigcn.baselines.random_walk import RandomWalkSampler


def test_walks_follow_edge_weights_and_stay_at_nodes_without_incoming_edges():
    data = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]), edge_weight=torch.tensor([1, 0, 3.0]), num_nodes=4)
    start_nodes = np.zeros(4000, int)
    walks = RandomWalkSampler(data).sample_walks(start_nodes, length=3, generator=np.random.default_rng(0))
    assert np.bincount(walks[:, 1]) / 4000 == pytest.approx([0, 0.25, 0, 0.75], abs=0.03)
    assert (walks[:, 2] == walks[:, 1]).all()
