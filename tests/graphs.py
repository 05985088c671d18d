"""The layers under test, and small graphs that each cover an edge case."""

from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from semigcn import nn

DEVICE = torch.get_default_device().type
cpu_only = pytest.mark.skipif(DEVICE != "cpu", reason="applies only to the CPU")
cuda_only = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU: run make gpu-check")

LAYERS = {
    "gcn": nn.GCNConv,
    "cheb1": partial(nn.ChebConv, K=1),
    "cheb2": partial(nn.ChebConv, K=2),
    "cheb4": partial(nn.ChebConv, K=4),
    "first-order": nn.FirstOrderConv,
    "single-parameter": nn.SingleParameterConv,
    "first-order-term": nn.FirstOrderTermConv,
    "mlp": nn.MLPConv,
    "power-mean": partial(nn.PowerMeanConv, hops=3),
    "learned-loop": nn.LearnedLoopConv,
}


class ExampleGraph(NamedTuple):
    edge_index: torch.Tensor
    edge_weight: torch.Tensor | None
    num_nodes: int


def randomize_biases(module):
    """Randomize the biases and the self-loop weight λ, whose initial values would hide mistakes."""
    for parameter in module.parameters():
        if parameter.dim() < 2:
            torch.nn.init.normal_(parameter)
    return module


def _sample_on_cpu(sample, seed, *args, **kwargs):
    """Call one of torch's sampling functions on the CPU, so that every device gets the same numbers."""
    generator = torch.Generator().manual_seed(seed)
    return sample(*args, generator=generator, device="cpu", **kwargs).to(DEVICE)


def make_features(num_nodes, num_channels):
    return _sample_on_cpu(torch.randn, 0, num_nodes, num_channels)


def make_random_edges(num_nodes, num_edges, seed=0):
    return _sample_on_cpu(torch.randint, seed, num_nodes, (2, num_edges))


def _make_edge_weights(num_edges):
    return 0.1 + _sample_on_cpu(torch.rand, 1, num_edges, dtype=torch.float64)


def _add_reverse_edges(edge_index):
    return torch.cat([edge_index, edge_index.flip(0)], 1)


_STAR = _add_reverse_edges(torch.stack([torch.zeros(299, dtype=torch.long), torch.arange(1, 300)]))
GRAPHS = {
    "undirected": ExampleGraph(_add_reverse_edges(make_random_edges(20, 40)), None, 20),
    "directed": ExampleGraph(make_random_edges(20, 60), None, 20),
    "weighted": ExampleGraph(make_random_edges(20, 60), _make_edge_weights(60), 20),
    "self-loops and duplicates": ExampleGraph(
        torch.tensor([[0, 0, 1, 0, 0, 2, 1], [0, 1, 0, 0, 1, 2, 2]]), _make_edge_weights(7), 3
    ),
    "no edges": ExampleGraph(torch.empty(2, 0, dtype=torch.long), None, 5),
    "no nodes": ExampleGraph(torch.empty(2, 0, dtype=torch.long), None, 0),
    "isolated nodes": ExampleGraph(make_random_edges(6, 12) * 3, None, 25),
    "hub": ExampleGraph(torch.cat([_STAR, make_random_edges(300, 100)], 1), None, 300),
}


def make_community_graph(num_nodes=150, num_features=40, density=0.1, seed=0):
    """Return three noisy classes on a directed, weighted graph, so sparse that a receptive field is a proper subset."""
    nodes = torch.arange(num_nodes)
    y = nodes % 3
    source = _sample_on_cpu(torch.randint, seed, num_nodes, (2 * num_nodes,))
    target = (source + 3 * _sample_on_cpu(torch.randint, seed + 1, -3, 4, source.shape)) % num_nodes
    feature_probability = density * (1 + 2 * (torch.arange(num_features) % 3 == y[:, None]))
    x = (_sample_on_cpu(torch.rand, seed + 2, num_nodes, num_features) < feature_probability).double()
    return Data(
        x=x,
        edge_index=torch.stack([source, target]),
        edge_weight=_make_edge_weights(len(source)),
        y=y,
        train_mask=nodes < 12,
        val_mask=(nodes >= 40) & (nodes < 70),
        test_mask=nodes >= 100,
    )


# A directed graph without self-loops or duplicate edges, on which PyG's results are correct.
NUM_NODES = 12
EDGE_INDEX = make_random_edges(NUM_NODES, 40).unique(dim=1)
EDGE_INDEX = EDGE_INDEX[:, EDGE_INDEX[0] != EDGE_INDEX[1]].flip(1)
EDGE_WEIGHT = _make_edge_weights(EDGE_INDEX.size(1)).float()

parametrize_gcn_and_cheb = pytest.mark.parametrize(
    ("name", "options"), [("GCNConv", {}), ("ChebConv", {"K": 3})], ids=["gcn", "cheb"]
)


def make_layer_pair(name, *args, **options):
    """Return this package's layer of class ``name`` and PyG's, with the same parameters."""
    conv = randomize_biases(getattr(nn, name)(*args, **options))
    pyg_conv = getattr(pyg, name)(*args, **options)
    pyg_conv.load_state_dict(conv.state_dict())
    return conv, pyg_conv
