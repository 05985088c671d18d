"""The ``RelationNodes`` transform."""

import pytest
import torch
from torch_geometric.data import Data

from semigcn import GCN, train
from semigcn.data import RelationNodes
from semigcn.training import Settings

from graphs import make_random_edges


@pytest.mark.parametrize("featureless", [False, True])
def test_each_edge_type_becomes_two_unlabeled_nodes(featureless):
    edge_index = make_random_edges(9, 30)
    edge_type = torch.arange(30) % 3
    x = None if featureless else torch.rand(9, 4)
    original = Data(
        x, edge_index, y=torch.arange(9) % 2, train_mask=torch.arange(9) < 4, edge_type=edge_type, num_nodes=9
    )
    actual = RelationNodes()(original)

    expected_edges = set()
    for head, tail, relation in zip(*edge_index.tolist(), edge_type.tolist(), strict=True):
        for edge in [(head, 9 + 2 * relation), (tail, 10 + 2 * relation)]:
            expected_edges.update([edge, edge[::-1]])
    expected_x = torch.block_diag(torch.eye(9) if featureless else x, torch.eye(6))
    assert sorted(map(tuple, actual.edge_index.T.tolist())) == sorted(expected_edges)
    assert torch.equal(actual.x.to_dense(), expected_x)
    assert actual.y[9:].tolist() == [-1] * 6
    assert actual.train_mask.sum() == 4
    assert "edge_type" not in actual
    assert original.num_nodes == 9

    runs = train(GCN(-1, 4, 2), actual, settings=Settings(epochs=2, stopping=None))
    assert runs[0].logits.shape == (15, 2)


def test_edge_type_is_required():
    with pytest.raises(ValueError, match="edge_type"):
        RelationNodes()(Data(edge_index=make_random_edges(3, 2), num_nodes=3))


def test_out_of_range_edge_type_is_rejected():
    data = Data(edge_index=make_random_edges(3, 2), edge_type=torch.tensor([0, 5]), num_nodes=3)
    with pytest.raises(IndexError, match="index 5"):
        RelationNodes(num_relations=2)(data)
