"""``accelerate`` changes a model's speed and nothing else."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks

import semigcn

import forms
import oracle
from graphs import EDGE_INDEX, GRAPHS, NUM_NODES, make_features, parametrize_gcn_and_cheb, randomize_biases

X = make_features(NUM_NODES, 5)
GCN_OPTIONS = [
    {},
    {"improved": True},
    {"add_self_loops": False},
    {"normalize": False},
    {"improved": True, "cached": True},
]
FORMATS = {"int64": forms.to_int64, "COO": forms.to_coo, "CSR": forms.to_csr, "SparseTensor": forms.to_sparse_tensor}


def make_accelerated_pair(layer):
    """Return ``layer`` with random biases, and an accelerated copy of it."""
    randomize_biases(layer)
    return layer, semigcn.accelerate(copy.deepcopy(layer))


@pytest.mark.filterwarnings("ignore:Sparse invariant checks", "ignore:Converting sparse tensor")
@forms.parametrize_formats(FORMATS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", GCN_OPTIONS, ids=str)
def test_fused_kernels_reproduce_pyg_self_loop_handling(to_format, options, weighted, kernel_calls):
    edge_index, edge_weight, num_nodes = GRAPHS["self-loops and duplicates"]
    graph = to_format(edge_index, edge_weight.float() if weighted else None, num_nodes + 1)
    if to_format is forms.to_coo:
        graph = (graph[0].coalesce(),)
    original, accelerated = make_accelerated_pair(pyg.GCNConv(5, 4, **options))
    x = X[: num_nodes + 1].clone().requires_grad_()
    actual = accelerated(x, *graph)
    assert kernel_calls
    oracle.assert_same_gradients(actual, original(x, *graph), [x])


def test_edge_weight_gradient_matches_pyg():
    edge_index, edge_weight, num_nodes = GRAPHS["weighted"]
    x = torch.randn(num_nodes, 5)
    edge_weight = edge_weight.float().requires_grad_()
    original, accelerated = make_accelerated_pair(pyg.GCNConv(5, 4))
    actual = accelerated(x, edge_index, edge_weight)
    oracle.assert_same_gradients(actual, original(x, edge_index, edge_weight), [edge_weight])


def test_cache_filled_before_acceleration_is_still_used():
    original = pyg.GCNConv(5, 4, cached=True)
    original(X, EDGE_INDEX)
    original, accelerated = make_accelerated_pair(original)
    assert_close(accelerated(X, EDGE_INDEX[:, :3]), original(X, EDGE_INDEX[:, :3]))


@pytest.mark.parametrize("normalization", [None, "sym", "rw"])
@pytest.mark.parametrize("lambda_max", [None, 3.0, torch.tensor([2.0, 3.0])], ids=str)
def test_cheb_conv_with_batch_matches_pyg(normalization, lambda_max, kernel_calls):
    x = X.repeat(2, 1).double()
    edge_index = torch.cat([EDGE_INDEX, EDGE_INDEX[:, :5] + NUM_NODES], 1)
    batch = torch.arange(2 * NUM_NODES) // NUM_NODES
    original, accelerated = make_accelerated_pair(pyg.ChebConv(5, 4, 3, normalization))
    actual = accelerated.double()(x, edge_index, None, batch, lambda_max)
    expected = original.double()(x, edge_index, None, batch, lambda_max)
    assert_close(actual, expected)
    assert kernel_calls


def test_mixed_dtypes_fall_back_to_pyg():
    original, accelerated = make_accelerated_pair(pyg.GCNConv(5, 4))
    edge_weight = torch.rand(EDGE_INDEX.size(1), dtype=torch.float64)
    assert torch.equal(accelerated(X, EDGE_INDEX, edge_weight), original(X, EDGE_INDEX, edge_weight))


def test_existing_optimizer_state_dict_and_hooks_still_work(kernel_calls):
    original = pyg.GCN(5, 8, 2, 3)
    accelerated = copy.deepcopy(original)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9) for model in (original, accelerated)]
    hook_calls = []
    accelerated.convs[0].register_forward_hook(lambda *_: hook_calls.append(1))
    assert semigcn.accelerate(accelerated) is accelerated
    for model, optimizer in zip((original, accelerated), optimizers, strict=True):
        for _ in range(3):
            optimizer.zero_grad()
            model(X, EDGE_INDEX).square().mean().backward()
            optimizer.step()
    assert kernel_calls
    assert len(hook_calls) == 3
    assert repr(accelerated) == repr(original)
    assert_close(accelerated.state_dict(), original.state_dict())


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("feature", ["pickle", "script", "compile", "explain", "lazy"])
def test_accelerated_layer_supports_torch_and_pyg_features(name, options, feature):
    original, accelerated = make_accelerated_pair(getattr(pyg, name)(5, 4, **options))
    if feature == "pickle":
        accelerated = pickle.loads(pickle.dumps(accelerated))
    elif feature == "script":
        accelerated = torch.jit.script(accelerated)
    elif feature == "compile":
        torch.compiler.reset()
        accelerated = torch.compile(accelerated, fullgraph=True, backend="aot_eager")
    elif feature == "explain":
        set_masks(torch.nn.ModuleList([original, accelerated]), torch.randn(EDGE_INDEX.size(1)), EDGE_INDEX)
    else:
        accelerated = semigcn.accelerate(getattr(pyg, name)(-1, 4, **options))
        accelerated(X, EDGE_INDEX)
        original.load_state_dict(accelerated.state_dict())
    assert_close(accelerated(X, EDGE_INDEX), original(X, EDGE_INDEX))
