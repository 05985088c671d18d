"""The output and gradients of every layer, compared with the dense oracle."""

import pytest
import torch

from semigcn.errors import InputError

import oracle
from graphs import GRAPHS, LAYERS, randomize_biases


def assert_matches_oracle(conv, graph, sparse=False, **tolerance):
    """Compare the layer's output and all its gradients with the oracle's, on the graph named ``graph``."""
    edge_index, edge_weight, num_nodes = GRAPHS[graph]
    dtype = next(conv.parameters()).dtype
    x = torch.randn(num_nodes, conv.in_channels, dtype=dtype) * (torch.rand(num_nodes, conv.in_channels) < 0.7)
    x.requires_grad_(not sparse)
    if edge_weight is not None:
        edge_weight = edge_weight.to(dtype).clone().requires_grad_()
    actual = conv(x.to_sparse() if sparse else x, edge_index, edge_weight)
    adjacency = oracle.to_dense_adjacency(edge_index, edge_weight, num_nodes)
    expected = oracle.apply_layer(type(conv).__name__, dict(conv.named_parameters()), adjacency, x)
    inputs = [tensor for tensor in (x, edge_weight, *conv.parameters()) if tensor is not None and tensor.requires_grad]
    oracle.assert_same_gradients(actual, expected, inputs, **tolerance)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("channels", [(1, 1), (130, 7), (7, 130)], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
def test_float64(backend, layer, channels, graph):
    assert_matches_oracle(randomize_biases(LAYERS[layer](*channels)).double(), graph)


@pytest.mark.parametrize("graph", GRAPHS)
def test_every_graph_on_every_backend(any_backend, graph):
    assert_matches_oracle(randomize_biases(LAYERS["gcn"](9, 7)).double(), graph)


@pytest.mark.parametrize("graph", ["weighted", "hub"])
@pytest.mark.parametrize("layer", LAYERS)
def test_sparse_features(backend, layer, graph):
    assert_matches_oracle(randomize_biases(LAYERS[layer](9, 7)).double(), graph, sparse=True)


@pytest.mark.parametrize("channels", [(16, 7), (7, 32)], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
def test_float32(any_backend, layer, channels):
    assert_matches_oracle(randomize_biases(LAYERS[layer](*channels)), "weighted", atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("graph", ["weighted", "self-loops and duplicates"])
@pytest.mark.parametrize("layer", LAYERS)
def test_fallback_calls_message_once_for_each_hop(layer, graph):
    conv = randomize_biases(LAYERS[layer](9, 7)).double()
    message_calls = []
    conv.register_message_forward_hook(lambda *_: message_calls.append(1))
    assert_matches_oracle(conv, graph)
    assert len(message_calls) == conv.hops


@pytest.mark.parametrize("layer", LAYERS)
def test_sparse_features_with_the_wrong_number_of_channels_are_rejected(layer):
    with pytest.raises(InputError, match="5 channels"):
        LAYERS[layer](9, 7)(torch.eye(5).to_sparse(), GRAPHS["no edges"].edge_index)
