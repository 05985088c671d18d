"""On a small graph, a layer's aggregation and linear maps are one autograd node, with PyG's results."""

from copy import deepcopy

import pytest
import torch
from torch.nn import Linear, ReLU, Sequential, Tanh
from torch.testing import assert_close
from torch_geometric import nn as pyg

import semigcn

from graphs import cpu_only

pytestmark = cpu_only

IN_CHANNELS = 19
LAYERS = {
    "GCN": lambda: pyg.GCNConv(IN_CHANNELS, 3),
    "SAGE": lambda: pyg.SAGEConv(IN_CHANNELS, 21),
    "GraphConv": lambda: pyg.GraphConv(IN_CHANNELS, 2, bias=False),
    "GIN": lambda: pyg.GINConv(Sequential(Linear(IN_CHANNELS, 35), ReLU(), Linear(35, 3)), eps=0.5),
    "GIN, learned eps": lambda: pyg.GINConv(Sequential(Linear(IN_CHANNELS, 4), ReLU()), eps=0.5, train_eps=True),
    "GIN, two chains": lambda: pyg.GINConv(
        Sequential(
            Linear(IN_CHANNELS, 5, bias=False), Linear(5, 9), ReLU(), Tanh(), Linear(9, 17), ReLU(), Linear(17, 2)
        )
    ),
}
CASES = [(name, False) for name in LAYERS] + [(name, True) for name in LAYERS if name != "GCN"]


@pytest.fixture(autouse=True)
def split_into_chunks(monkeypatch):
    monkeypatch.setattr("semigcn.kernels.cpu.small_conv.MIN_CHUNK_MULTIPLY_ADDS", 1)


def make_case(name, is_bipartite):
    """Return the accelerated layer, PyG's layer, their features and the graph."""
    torch.manual_seed(0)
    pyg_layer = LAYERS[name]().double()
    features = [
        torch.randn(num_nodes, IN_CHANNELS, dtype=torch.float64) for num_nodes in (150, 131)[: 1 + is_bipartite]
    ]
    edge_index = torch.stack([torch.randint(150, (400,)), torch.randint(131, (400,))])
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    return semigcn.accelerate(deepcopy(pyg_layer)), pyg_layer, features, edge_index


def call_layer(layer, features, edge_index):
    return layer(features[0] if len(features) == 1 else tuple(features), edge_index)


@pytest.mark.parametrize(("name", "is_bipartite"), CASES)
def test_each_subset_of_gradients_matches_pyg(name, is_bipartite):
    layer, pyg_layer, features, edge_index = make_case(name, is_bipartite)
    num_inputs = len(features) + len(list(layer.parameters()))

    def compute_derivatives(layer, tracked_indices):
        tensors = [*features, *layer.parameters()]
        for index, tensor in enumerate(tensors):
            tensor.requires_grad_(index in tracked_indices)
        inputs = [tensors[index] for index in tracked_indices]
        out = call_layer(layer, features, edge_index)
        loss = out.sin().sum()
        grads = torch.autograd.grad(loss, inputs, retain_graph=True)
        penalty = sum(grad.square().sum() for grad in torch.autograd.grad(loss, inputs, create_graph=True))
        return out, grads, torch.autograd.grad(penalty, inputs)

    for tracked_indices in [range(num_inputs), *([index] for index in range(num_inputs))]:
        actual = compute_derivatives(layer, tracked_indices)
        assert actual[0].grad_fn.name() == "SmallConvFunctionBackward"
        assert_close(actual, compute_derivatives(pyg_layer, tracked_indices))


@pytest.mark.parametrize(("name", "is_bipartite"), CASES)
def test_results_do_not_depend_on_the_thread_count(name, is_bipartite):
    layer, _, features, edge_index = make_case(name, is_bipartite)
    inputs = [*(x.requires_grad_() for x in features), *layer.parameters()]
    original_thread_count = torch.get_num_threads()
    results = []
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            out = call_layer(layer, features, edge_index)
            results.append((out, torch.autograd.grad(out, inputs, out.detach())))
    finally:
        torch.set_num_threads(original_thread_count)
    assert_close(*results, rtol=0, atol=0)


def test_gin_allows_an_in_place_residual_connection():
    layer, pyg_layer, [x], edge_index = make_case("GIN", is_bipartite=False)

    def compute_gradient(layer):
        hidden = x.requires_grad_().clone()
        hidden += layer(hidden, edge_index)[:, :1]
        return torch.autograd.grad(hidden.square().sum(), x)

    assert_close(compute_gradient(layer), compute_gradient(pyg_layer))


@pytest.mark.parametrize("replacement", [torch.ones(21, IN_CHANNELS), torch.ones(2, 2, dtype=torch.float64)])
def test_weight_that_is_replaced_before_the_backward_pass_is_an_error(replacement):
    layer, _, [x], edge_index = make_case("SAGE", is_bipartite=False)
    out = layer(x.requires_grad_(), edge_index)
    layer.lin_l.weight.data = replacement
    with pytest.raises(RuntimeError, match=r"dtype|shapes"):
        out.sum().backward()


def test_sparse_gradient_of_the_output_is_accepted():
    layer, pyg_layer, [x], edge_index = make_case("SAGE", is_bipartite=False)

    def compute_gradient(conv, is_sparse):
        rows = torch.nn.functional.embedding(edge_index[0], conv(x.requires_grad_(), edge_index), sparse=is_sparse)
        return torch.autograd.grad(rows.square().sum(), x)

    assert_close(compute_gradient(layer, is_sparse=True), compute_gradient(pyg_layer, is_sparse=False))


@pytest.mark.parametrize("name", ["SAGE", "GIN"])
def test_saved_tensors_that_a_hook_replaces_give_the_gradients_of_pyg(name):
    layer, pyg_layer, [x], edge_index = make_case(name, is_bipartite=False)

    def to_column_major(tensor):
        return tensor.t().contiguous().t()

    def compute_gradients(conv):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, to_column_major):
            out = conv(x.requires_grad_(), edge_index)
        return torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])

    assert_close(compute_gradients(layer), compute_gradients(pyg_layer))
