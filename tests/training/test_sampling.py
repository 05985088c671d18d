"""Mini-batch training with neighbor sampling, and layer-wise inference."""

from copy import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from semigcn import GCN, nn, train
from semigcn.errors import InputError
from semigcn.graph import norm_kinds
from semigcn.graph.fused_graph import FusedGraph
from semigcn.graph.neighbor_sampler import NeighborSampler, SamplingKey
from semigcn.graph.normalization import Normalization
from semigcn.training import Patience, Sampling, Settings, inference

import oracle
from graphs import GRAPHS, LAYERS, make_community_graph

ONE_HOP_LAYERS = {name: layer for name, layer in LAYERS.items() if name not in ("cheb4", "power-mean")}
ONE_HOP_LAYERS["sage"] = nn.SAGEConv
ONE_HOP_LAYERS["gat"] = partial(nn.GATConv, heads=2, concat=False, dropout=0.3)


@pytest.mark.parametrize("density", [0.05, 0.5], ids=["sparse", "dense"])
@pytest.mark.parametrize("layer_name", ONE_HOP_LAYERS)
def test_one_batch_with_all_neighbors_matches_full_batch_training(monkeypatch, layer_name, density):
    monkeypatch.setattr(inference, "MAX_CHUNK_NNZ", 40)
    layer = ONE_HOP_LAYERS[layer_name]
    model = GCN(40, 8, 3, num_layers=3, residual=True, bias=True, layer=layer, ignore_edge_weight=True).double()
    data = make_community_graph(density=density)
    data.train_mask = torch.stack([data.train_mask, data.test_mask], dim=1)
    nodes = torch.tensor([140, 3, 140, 77])

    def train_two_runs(settings):
        return [(run.losses, run.logits, run.weights) for run in train(model, data, [0, 1], settings, predict=nodes)]

    full_batch_settings = Settings(epochs=5, stopping=Patience(2), balanced=True)
    expected = train_two_runs(full_batch_settings)
    actual = train_two_runs(replace(full_batch_settings, sampling=Sampling(fanout=None, batch_size=1000)))
    assert_close(actual, expected)


def test_sampled_blocks_respect_the_fanout_and_are_unbiased():
    edge_index, edge_weight, num_nodes = GRAPHS["weighted"]
    sampler = NeighborSampler(FusedGraph(edge_index, edge_weight, num_nodes, torch.float64), edge_index.device)
    normalization = Normalization(norm_kinds.RENORMALIZED)
    target_nodes = torch.arange(num_nodes - 1, 4, -1).int()
    num_samples = 3000
    mean_matrix = torch.zeros(len(target_nodes), num_nodes, dtype=torch.float64)
    for step in range(num_samples):
        block = sampler.sample_block(target_nodes, normalization, SamplingKey(fanout=2, seed=0, step=step))
        matrix = block.get_matrix(normalization)
        assert matrix.pattern.csr.indptr.diff().max() == 2
        assert len(block.nodes.unique()) == len(block.nodes)
        mean_matrix[:, block.nodes] += matrix.to_dense() / num_samples
    expected = oracle.renormalize(oracle.to_dense_adjacency(edge_index, edge_weight, num_nodes))[target_nodes]
    assert_close(mean_matrix, expected, atol=0.04, rtol=0)


def test_a_sampled_run_depends_only_on_its_seed_and_has_exact_logits():
    model = GCN(40, 8, 3).double()
    data = make_community_graph()
    settings = Settings(epochs=6, stopping=None, sampling=Sampling(fanout=2, batch_size=5))
    runs = train(model, data, [0, 1, 2], settings)
    [single_run] = train(model, data, [2], settings)
    assert_close(runs[2].weights, single_run.weights)

    model.load_state_dict(single_run.weights)
    adjacency = oracle.to_dense_adjacency(data.edge_index, data.edge_weight, 150)
    assert_close(single_run.logits, oracle.apply_network(model, adjacency, data.x))


def test_layerwise_inference_on_no_nodes_returns_empty_logits():
    settings = Settings(epochs=6, stopping=None, sampling=Sampling(fanout=2, batch_size=5))
    empty_mask = torch.zeros(150, dtype=torch.bool)
    [run] = train(GCN(40, 8, 3).double(), make_community_graph(), [0], settings, predict=empty_mask)
    assert run.logits.shape == (0, 3)


def test_sampled_training_is_accurate_on_cora(cora):
    data = copy(cora.data)
    settings = Settings(sampling=Sampling(fanout=5, batch_size=64))
    [run] = train(GCN(1433, 16, 7), data, settings=settings, predict=data.test_mask)
    assert (run.logits.argmax(1) == data.y[data.test_mask]).float().mean() > 0.77


def test_sampling_rejects_multi_hop_layers():
    model = GCN(40, 8, 3, layer=LAYERS["cheb4"]).double()
    with pytest.raises(InputError, match="at most one hop"):
        train(model, make_community_graph(), settings=Settings(sampling=Sampling()))


@pytest.mark.parametrize("sampling", [None, Sampling(fanout=3, batch_size=5)])
@pytest.mark.parametrize(("density", "hidden_channels"), [(0.05, 8), (0.5, 8), (0.5, 90)])
def test_interleaving_the_root_term_does_not_change_results(monkeypatch, density, hidden_channels, sampling):
    model = GCN(40, hidden_channels, 3, bias=True, layer=[nn.SAGEConv, nn.FirstOrderConv]).double()

    def train_with_threshold(min_interleave_numel):
        monkeypatch.setattr("semigcn.nn.functional.MIN_INTERLEAVE_NUMEL", min_interleave_numel)
        runs = train(model, make_community_graph(density=density), [0, 1], Settings(epochs=4, sampling=sampling))
        return [(run.losses, run.logits) for run in runs]

    assert_close(train_with_threshold(0), train_with_threshold(10**9))
