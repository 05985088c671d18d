"""``GCNConv`` and ``SAGEConv`` on a small graph are one autograd node, which equals the separate nodes."""

import pytest
import torch
from torch.testing import assert_close

from semigcn import nn

from graphs import EDGE_INDEX, NUM_NODES, cpu_only, make_features, make_layer_pair, randomize_biases

parametrize_layers = pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
# The SpMM comes second with 2 output channels, and first with 17.
parametrize_orders = pytest.mark.parametrize("out_channels", [2, 17])


@pytest.fixture(autouse=True)
def interleave_small_graphs(monkeypatch):
    monkeypatch.setattr("semigcn.nn.functional.MIN_INTERLEAVE_NUMEL", 0)
    monkeypatch.setattr("semigcn.nn.functional.MIN_CPU_INTERLEAVE_NODES", 0)
    monkeypatch.setattr("semigcn.ops.small_conv.MAX_WEIGHT_NUMEL", 0)  # test_small_conv.py covers that node


def list_node_names(out):
    """Return the names of the autograd nodes behind ``out``, other than those of leaves."""
    names = []
    nodes = [out.grad_fn]
    while nodes:
        node = nodes.pop()
        if node is not None and node.next_functions:
            names.append(node.name())
            nodes.extend(next_node for next_node, _ in node.next_functions)
    return names


@parametrize_layers
@pytest.mark.parametrize(("out_channels", "node_name"), [(2, "TransformAggregate"), (17, "AggregateTransform")])
def test_layer_is_one_node(name, out_channels, node_name):
    out = getattr(nn, name)(3, out_channels)(make_features(NUM_NODES, 3).requires_grad_(), EDGE_INDEX)
    assert list_node_names(out) == [f"{node_name}FunctionBackward"]


def test_large_output_uses_separate_nodes_to_free_its_gradient_sooner(stream_events, monkeypatch):
    monkeypatch.setattr("semigcn.ops.graph_conv.MAX_OUTPUT_NUMEL", NUM_NODES * 2 - 1)
    out = nn.GCNConv(3, 2)(make_features(NUM_NODES, 3).requires_grad_(), EDGE_INDEX)
    assert "SpMMFunctionBackward" in list_node_names(out)


@cpu_only
@parametrize_layers
@pytest.mark.parametrize("channels", [(1, 1, 1), (3, 17, 17), (20, 5, 1)], ids=str)
@pytest.mark.parametrize("x_requires_grad", [False, True])
def test_network_is_bit_identical_to_separate_nodes(monkeypatch, name, channels, x_requires_grad):
    model = randomize_biases(nn.GCN(*channels, 3, dropout=0, residual=True, bias=True, layer=getattr(nn, name)))
    x = make_features(NUM_NODES, channels[0]).requires_grad_(x_requires_grad)
    inputs = [tensor for tensor in (x, *model.parameters()) if tensor.requires_grad]

    def compute_output_and_gradients():
        out = model(x, EDGE_INDEX)
        return out, torch.autograd.grad(out.square().sum(), inputs)

    actual = compute_output_and_gradients()
    monkeypatch.setattr("semigcn.nn.functional.prefers_single_node", lambda *_: False)
    assert_close(actual, compute_output_and_gradients(), rtol=0, atol=0)


@parametrize_layers
@parametrize_orders
@pytest.mark.parametrize("frozen", ["nothing", "x", "weight", "all but the bias"])
def test_first_and_second_derivatives_with_relu(name, out_channels, frozen):
    model = randomize_biases(nn.GCN(3, out_channels, 2, dropout=0, bias=True, layer=getattr(nn, name))).double()
    parameters = dict(model.convs[0].named_parameters(prefix="convs.0"))
    x = make_features(NUM_NODES, 3).double().requires_grad_(frozen in ("nothing", "weight"))
    for parameter_name, parameter in parameters.items():
        if parameter_name.endswith("weight"):
            parameter.requires_grad_(frozen == "nothing" or frozen == "x")

    def call_model(x, *values):
        return torch.func.functional_call(model, dict(zip(parameters, values, strict=True)), (x, EDGE_INDEX)).square()

    inputs = (x, *parameters.values())
    assert torch.autograd.gradcheck(call_model, inputs, fast_mode=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call_model, inputs, fast_mode=True)


@parametrize_orders
def test_weight_may_change_before_a_backward_pass_that_does_not_read_it(out_channels):
    conv = nn.GCNConv(3, out_channels)
    out = conv(make_features(NUM_NODES, 3), EDGE_INDEX)
    conv.reset_parameters()
    out.relu_().sum().backward()


@parametrize_orders
@pytest.mark.parametrize("single_node", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "interleave"),
    [
        ("GCNConv", {}, False),
        ("SAGEConv", {}, True),
        ("SAGEConv", {}, False),
        ("SAGEConv", {"project": True, "normalize": True}, False),
        ("RGCNConv", {"num_relations": 2}, False),
        ("RGCNConv", {"num_relations": 20}, False),
    ],
)
def test_cuda_code_path_matches_pyg(stream_events, monkeypatch, name, options, interleave, single_node, out_channels):
    monkeypatch.setattr("semigcn.ops.graph_conv.MAX_OUTPUT_NUMEL", 2**22 if single_node else 0)
    monkeypatch.setattr("semigcn.nn.functional.MIN_INTERLEAVE_NUMEL", 0 if interleave else 2**15)
    x = make_features(NUM_NODES, 3).double().requires_grad_()
    graph = (EDGE_INDEX, EDGE_INDEX[0] % 2) if name == "RGCNConv" else (EDGE_INDEX,)

    def compute_output_and_gradients(layer):
        out = layer.double()(x, *graph)
        return out, torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])

    conv, pyg_conv = make_layer_pair(name, 3, out_channels, **options)
    assert_close(compute_output_and_gradients(conv), compute_output_and_gradients(pyg_conv))
