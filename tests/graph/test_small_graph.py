"""A layer reads a small graph anew in each call, with the results that the cached CSR matrix gives."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

import semigcn
from semigcn.errors import InputError
from semigcn.graph.cache import GRAPH_CACHE
from semigcn.ops.sparsity_pattern import SparsityPattern

from graphs import EDGE_INDEX, GRAPHS, NUM_NODES, cpu_only, make_features, randomize_biases

pytestmark = cpu_only

WEIGHTED_LAYERS = {
    "GCN": lambda: semigcn.GCNConv(3, 35),
    "improved GCN": lambda: semigcn.GCNConv(3, 2, improved=True, flow="target_to_source"),
    "unnormalized GCN": lambda: semigcn.GCNConv(3, 2, normalize=False),
    "accelerated GCN": lambda: semigcn.accelerate(pyg.GCNConv(3, 2)),
    "LG": semigcn.LGConv,
    "GraphConv": lambda: semigcn.GraphConv(3, 2, aggr="mean"),
}
UNWEIGHTED_LAYERS = {
    "SAGE": lambda: semigcn.SAGEConv(3, 2),
    "GIN": lambda: semigcn.GINConv(torch.nn.Linear(3, 2), eps=0.5, train_eps=True),
}
LAYERS = WEIGHTED_LAYERS | UNWEIGHTED_LAYERS


@pytest.mark.parametrize("graph_name", ["directed", "weighted", "self-loops and duplicates", "no edges"])
@pytest.mark.parametrize("name", LAYERS)
def test_output_and_derivatives_equal_those_on_a_cached_matrix(name, graph_name, monkeypatch):
    edge_index, edge_weight, num_nodes = GRAPHS[graph_name]
    graph = (edge_index, edge_weight) if name in WEIGHTED_LAYERS else (edge_index,)
    layer = randomize_biases(LAYERS[name]()).double()
    x = make_features(num_nodes, 3).double().requires_grad_()
    inputs = [x, *layer.parameters()]

    def compute_derivatives():
        out = layer(x, *graph)
        grads = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        batched_grad = torch.autograd.grad(out, x, torch.stack([out, -out]), retain_graph=True, is_grads_batched=True)
        return out, grads, batched_grad, torch.autograd.grad(grads[0].square().sum(), x)

    actual = compute_derivatives()
    monkeypatch.setattr("semigcn.graph.small_graph.MAX_EDGES", -1)
    assert_close(actual, compute_derivatives())


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "accelerated GCN"])
def test_step_neither_hashes_nor_sorts(name, monkeypatch):
    monkeypatch.setattr(GRAPH_CACHE, "get_entry", None)
    monkeypatch.setattr(SparsityPattern, "__init__", None)
    x = make_features(NUM_NODES, 3).requires_grad_()
    LAYERS[name]()(x, EDGE_INDEX).sum().backward()
    assert x.grad.any()


def test_write_between_forward_and_backward_does_not_affect_the_gradient():
    edge_index = torch.tensor([[0, 1], [1, 2]])
    edge_weight = torch.tensor([2.0, 3.0])
    x = torch.ones(3, 1, requires_grad=True)
    out = semigcn.LGConv(normalize=False)(x, edge_index, edge_weight)
    edge_index.data[:] = 10**9
    edge_weight.data[:] = 0
    out.sum().backward()
    assert x.grad.flatten().tolist() == [2, 3, 0]


@pytest.mark.parametrize(
    ("edges", "weights", "error", "message"),
    [
        ([[0, 3], [1, 3]], [1.0, 1.0], IndexError, "index 3"),
        ([[0, 2**32], [1, 0]], [1.0, 1.0], IndexError, "index 4294967296"),
        ([[0, 1], [1, -1]], [1.0, 1.0], IndexError, "index -1"),
        ([[0, 1], [1, 0]], [-3.0, 1.0], InputError, "node 1 has the negative degree"),
        ([[0, 1], [1, 0]], [1.0], InputError, "each of the 2 edges"),
        ([[0, 1]], [1.0, 1.0], InputError, r"shape \[2, num_edges\]"),
    ],
)
def test_invalid_graph_is_reported(edges, weights, error, message):
    with pytest.raises(error, match=message):
        semigcn.GCNConv(1, 1)(torch.ones(3, 1), torch.tensor(edges), torch.tensor(weights))
