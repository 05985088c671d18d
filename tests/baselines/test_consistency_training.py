"""The options of ``PowerMeanConv`` that ``Best`` depends on."""

import pytest
import torch
from torch.testing import assert_close

from semigcn import GCN
from semigcn.nn import PowerMeanConv

import oracle
from graphs import make_community_graph


def test_the_feature_mean_is_subtracted_from_sparse_features():
    data = make_community_graph()
    layer = PowerMeanConv(40, 4, hops=3).double()
    layer.centre = data.x.mean(0, keepdim=True)
    adjacency = oracle.to_dense_adjacency(data.edge_index, data.edge_weight, 150)
    expected = oracle.apply_layer("PowerMeanConv", dict(layer.named_parameters()), adjacency, data.x - data.x.mean(0))
    assert_close(layer(data.x.to_sparse(), data.edge_index, data.edge_weight), expected)


def test_node_dropout_zeroes_entire_rows_and_rescales_the_rest():
    def build_layer(in_channels, out_channels, bias):
        return PowerMeanConv(in_channels, out_channels, bias, hops=0, node_dropout=0.25)

    # Node dropout applies only in a layer whose input has a nonzero dropout probability.
    model = GCN(4, 0, 6, num_layers=1, dropout=1e-9, layer=build_layer)
    x = torch.rand(2000, 4)
    edge_index = torch.zeros(2, 0, dtype=torch.long)
    train_output = model(x, edge_index)
    eval_output = model.eval()(x, edge_index)
    is_kept = train_output.any(1)
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.04)
    assert_close(train_output[is_kept], eval_output[is_kept] / 0.75)
