"""On a small graph, all of ``GATConv`` is one autograd node, with PyG's results."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

import semigcn
from semigcn.errors import InputError

from graphs import cpu_only

pytestmark = cpu_only

NUM_SRC = 70
IN_CHANNELS = 19
NODE_NAME = "SmallAttentionFunctionBackward"
# The options of the layer, and the shape of the target features: none for one node set, and no channels for ``None``.
CASES = {
    "one node set": ({}, None),
    "reversed flow, no bias": ({"flow": "target_to_source", "bias": False, "negative_slope": -0.5}, None),
    "two weights, one node set": ({"in_channels": (IN_CHANNELS, IN_CHANNELS)}, None),
    "one weight, fewer targets": ({}, (31, IN_CHANNELS)),
    "two weights, more targets": ({"in_channels": (IN_CHANNELS, 33), "heads": 1}, (90, 33)),
    "no self-loops": ({"add_self_loops": False, "out_channels": 16}, (31, IN_CHANNELS)),
    "no target features": ({}, (NUM_SRC, 0)),
}


@pytest.fixture(autouse=True)
def split_into_tasks(monkeypatch):
    monkeypatch.setattr("semigcn.kernels.cpu.small_attention.MIN_TASK_MULTIPLY_ADDS", 1)


def make_case(name, **extra_options):
    """Return our layer, PyG's layer, their features, and edges with duplicates, self-loops and an isolated target."""
    options, dst_shape = CASES[name]
    options = {"in_channels": IN_CHANNELS, "out_channels": 7, "heads": 3} | options | extra_options
    pyg_layer = pyg.GATConv(**options).double()
    for parameter in pyg_layer.parameters():
        parameter.data.normal_(std=0.5)
    layer = semigcn.GATConv(**options).double()
    layer.load_state_dict(pyg_layer.state_dict())
    features = [torch.randn(NUM_SRC, IN_CHANNELS, dtype=torch.float64)]
    if dst_shape is not None:
        features.append(torch.randn(dst_shape, dtype=torch.float64) if dst_shape[1] else None)
    num_dst = NUM_SRC if dst_shape is None else dst_shape[0]
    edge_index = torch.stack([torch.randint(NUM_SRC, (200,)), torch.randint(num_dst - 1, (200,))])
    return layer, pyg_layer, features, torch.cat([edge_index, edge_index[:, :5], torch.full((2, 2), 3)], 1)


def call_layer(layer, features, edge_index):
    return layer(features[0] if len(features) == 1 else tuple(features), edge_index)


def list_tensors(layer, features):
    return [tensor for tensor in (*features, *layer.parameters()) if tensor is not None]


def compute_gradients(layer, features, edge_index):
    inputs = [tensor.requires_grad_() for tensor in list_tensors(layer, features)]
    out = call_layer(layer, features, edge_index)
    return out, torch.autograd.grad(out.sin().sum(), inputs, allow_unused=True)


@pytest.mark.parametrize("name", CASES)
def test_each_subset_of_gradients_matches_pyg(name):
    layer, pyg_layer, features, edge_index = make_case(name)
    num_inputs = len(list_tensors(layer, features))

    def compute_derivatives(layer, tracked_indices):
        tensors = list_tensors(layer, features)
        for index, tensor in enumerate(tensors):
            tensor.requires_grad_(index in tracked_indices)
        inputs = [tensors[index] for index in tracked_indices]
        out = call_layer(layer, features, edge_index)
        if not out.requires_grad:  # only att_dst is tracked, and there are no target features
            return out, None, None
        loss = out.sin().sum()
        grads = torch.autograd.grad(loss, inputs, retain_graph=True, allow_unused=True)
        tracked_grads = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
        penalty = sum(grad.square().sum() for grad in tracked_grads)
        return out, grads, torch.autograd.grad(penalty, inputs, materialize_grads=True)

    assert call_layer(layer, features, edge_index).grad_fn.name() == NODE_NAME
    for tracked_indices in [range(num_inputs), *([index] for index in range(num_inputs))]:
        assert_close(compute_derivatives(layer, tracked_indices), compute_derivatives(pyg_layer, tracked_indices))


@pytest.mark.parametrize("name", ["one node set", "two weights, more targets", "no target features"])
@pytest.mark.parametrize("concat", [True, False])
def test_residual_and_averaged_heads_match_pyg(name, concat):
    layer, pyg_layer, features, edge_index = make_case(name, residual=True, concat=concat)
    assert_close(compute_gradients(layer, features, edge_index), compute_gradients(pyg_layer, features, edge_index))


def test_scores_that_overflow_the_exponential_match_pyg():
    layer, pyg_layer, [x], edge_index = make_case("one node set")
    assert_close(compute_gradients(layer, [x * 500], edge_index), compute_gradients(pyg_layer, [x * 500], edge_index))


def test_nan_reaches_only_the_neighbors():
    layer, pyg_layer, [x], edge_index = make_case("one node set")
    x[3, 1] = torch.nan
    assert_close(layer(x, edge_index), pyg_layer(x, edge_index), equal_nan=True)


@pytest.mark.parametrize("name", ["one node set", "one weight, fewer targets"])
@pytest.mark.parametrize("dropout", [0.4, 1.0])
def test_dropout_has_the_mask_of_the_general_kernels(monkeypatch, name, dropout):
    layer, _, features, edge_index = make_case(name, dropout=dropout)
    results = []
    for max_edges in (1000, -1):
        monkeypatch.setattr("semigcn.graph.small_graph.MAX_EDGES", max_edges)
        torch.manual_seed(1)
        results.append(compute_gradients(layer, features, edge_index))
    assert [out.grad_fn.name() == NODE_NAME for out, _ in results] == [True, False]
    assert_close(*results)


@pytest.mark.parametrize("name", CASES)
def test_results_do_not_depend_on_the_thread_count(set_num_threads, name):
    layer, _, features, edge_index = make_case(name)
    results = []
    for thread_count in (1, 2, 5):
        set_num_threads(thread_count)
        results.append(compute_gradients(layer, features, edge_index))
    assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


def test_float32_matches_float64():
    layer, pyg_layer, [x], edge_index = make_case("one node set")
    actual = compute_gradients(layer.float(), [x.float()], edge_index.int())
    assert_close(actual, compute_gradients(pyg_layer, [x], edge_index), check_dtype=False, rtol=1e-4, atol=1e-4)


def test_checkpointing_matches_pyg():
    layer, pyg_layer, [x], edge_index = make_case("one node set")
    out = checkpoint(layer, x.requires_grad_(), edge_index, use_reentrant=False)
    grads = torch.autograd.grad(out.sin().sum(), list_tensors(layer, [x]))
    assert_close((out, grads), compute_gradients(pyg_layer, [x], edge_index))


@pytest.mark.parametrize("replacement", [torch.ones(21, IN_CHANNELS), torch.ones(2, 2, dtype=torch.float64)])
def test_weight_that_is_replaced_before_the_backward_pass_is_an_error(replacement):
    layer, _, [x], edge_index = make_case("one node set")
    out = layer(x, edge_index)
    layer.lin.weight.data = replacement
    with pytest.raises(RuntimeError, match=r"dtype|shapes"):
        out.sum().backward()


def test_hooked_linear_is_called():
    layer, pyg_layer, features, edge_index = make_case("two weights, more targets")
    for conv in (layer, pyg_layer):
        conv.lin_dst.register_forward_hook(lambda module, inputs, out: out * 2)
    assert_close(call_layer(layer, features, edge_index), call_layer(pyg_layer, features, edge_index))


def test_accelerated_layer_takes_the_same_path():
    _, pyg_layer, [x], edge_index = make_case("one node set")
    assert semigcn.accelerate(deepcopy(pyg_layer))(x, edge_index).grad_fn.name() == NODE_NAME


def test_invalid_arguments_are_reported():
    layer, _, [x], edge_index = make_case("one node set")
    with pytest.raises(IndexError, match=str(NUM_SRC)):
        layer(x, torch.tensor([[0], [NUM_SRC]]))
    with pytest.raises(InputError, match="x has 5 channels"):
        layer(x[:, :5].contiguous(), edge_index)
    layer.dropout = 1.5
    with pytest.raises(InputError, match=r"p=1\.5"):
        layer(x, edge_index)
