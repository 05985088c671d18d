"""Random graphs, options and formats, compared with PyG where it is correct and with the dense oracle everywhere."""

import random

import pytest
import torch

import forms
import oracle
from graphs import LAYERS, make_layer_pair, make_random_edges, randomize_biases


def sample_inputs(rng, seed, allow_self_loops):
    """Return random ``x``, ``edge_index`` and ``edge_weight``; the first and the last may require a gradient."""
    torch.manual_seed(seed)
    num_nodes = rng.choice([1, 2, 9, 40])
    num_channels = rng.choice([1, 3, 17, 70])
    edge_index = make_random_edges(num_nodes, rng.choice([0, 1, 10, 200]), seed)
    if not allow_self_loops:
        edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    constant_weight = 0.1 + torch.rand(edge_index.size(1)).double()
    learnable_weight = (0.1 + torch.rand(edge_index.size(1)).double()).requires_grad_()
    edge_weight = rng.choice([None, constant_weight, learnable_weight])
    shape = (*rng.choice([(), (2,)]), num_nodes, num_channels)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=rng.choice([False, True]))
    return x, edge_index, edge_weight


def select_differentiable(*tensors):
    return [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]


def detach_for_csc(edge_weight, to_format):
    """Detach the weights of a CSC adjacency, because torch cannot differentiate its own conversion to CSC."""
    return edge_weight.detach() if to_format is forms.to_csc and edge_weight is not None else edge_weight


@forms.parametrize_all_formats
@pytest.mark.parametrize("name", ["GCNConv", "ChebConv"])
def test_random_inputs_match_pyg(to_format, name):
    for seed in range(40):
        rng = random.Random(seed)
        x, edge_index, edge_weight = sample_inputs(rng, seed, allow_self_loops=name == "ChebConv")
        options = {"bias": rng.choice([False, True])}
        if to_format in forms.EDGE_LIST_FORMATS.values():
            options["flow"] = rng.choice(["source_to_target", "target_to_source"])
        kwargs = {}
        if name == "GCNConv":
            has_weights = edge_weight is not None
            options |= rng.choice([{}, {"add_self_loops": False}, {"normalize": False}, {"improved": has_weights}])
        else:
            options |= {"K": rng.choice([1, 2, 3, 5]), "normalization": rng.choice([None, "sym", "rw"])}
            # PyG's default λmax counts duplicate edges separately, and is 0 on a graph without edges.
            has_valid_default = options["normalization"] is not None or (edge_index[0] != edge_index[1]).any()
            kwargs["lambda_max"] = rng.choice([None if has_valid_default else 2.0, 30.0, torch.tensor(40.0)])
        conv, pyg_conv = make_layer_pair(name, x.size(-1), rng.choice([1, 5, 33]), **options)
        parameters = dict(conv.double().named_parameters())
        edge_weight = detach_for_csc(edge_weight, to_format)

        actual = conv(x, *to_format(edge_index, edge_weight, x.size(-2)), **kwargs)
        expected = torch.func.functional_call(pyg_conv.double(), parameters, (x, edge_index, edge_weight), kwargs)
        oracle.assert_same_gradients(actual, expected, select_differentiable(x, edge_weight, *conv.parameters()))


@forms.parametrize_all_formats
@pytest.mark.parametrize("layer", LAYERS)
def test_random_inputs_match_the_oracle(to_format, layer):
    for seed in range(12):
        rng = random.Random(seed)
        x, edge_index, edge_weight = sample_inputs(rng, seed, allow_self_loops=True)
        conv = LAYERS[layer](x.size(-1), rng.choice([1, 5, 33]), bias=rng.choice([False, True]))
        randomize_biases(conv).double()
        if rng.choice([False, False, True]):
            conv.register_message_forward_hook(lambda *_: None)
        edge_weight = detach_for_csc(edge_weight, to_format)

        actual = conv(x, *to_format(edge_index, edge_weight, x.size(-2)))
        adjacency = oracle.to_dense_adjacency(edge_index, edge_weight, x.size(-2))
        expected = oracle.apply_layer(type(conv).__name__, dict(conv.named_parameters()), adjacency, x)
        oracle.assert_same_gradients(actual, expected, select_differentiable(x, edge_weight, *conv.parameters()))


@pytest.mark.parametrize(("name", "options"), [("GCNConv", {}), ("ChebConv", {"K": 3})])
def test_cora_matches_pyg(cora, name, options):
    data = cora.data
    conv, pyg_conv = make_layer_pair(name, data.num_features, 16, **options)
    parameters = dict(conv.double().named_parameters())
    x = data.x.to_dense().double()
    expected = torch.func.functional_call(pyg_conv.double(), parameters, (x, data.edge_index))
    oracle.assert_same_gradients(conv(x, data.edge_index), expected, list(conv.parameters()))
