"""Inputs on which PyG returns a wrong result or fails.

Most tests use the undirected path 0–1–2, with x = (1, 2, 4) and a layer weight of 1.
"""

from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import set_masks

from semigcn import ChebConv, GCNConv

import forms
import oracle
from graphs import GRAPHS, LAYERS, randomize_biases

PATH = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
SELF_LOOP = torch.tensor([[0], [0]])
X = torch.tensor([[1.0], [2.0], [4.0]])

parametrize_graph_layers = pytest.mark.parametrize("layer", [name for name in LAYERS if name != "mlp"])
parametrize_fallback = pytest.mark.parametrize("fallback", [False, True], ids=["fused", "fallback"])


def set_unit_weights(conv, fallback=False):
    """Set the layer's weights to 1 and its other parameters to 0. With ``fallback``, force PyG's message passing."""
    for name, parameter in conv.named_parameters():
        torch.nn.init.constant_(parameter, float(name.endswith(".weight")))
    if fallback:
        conv.register_message_forward_hook(lambda *_: None)
    return conv


def assert_leading_values(actual, *expected):
    assert_close(actual.flatten()[: len(expected)], torch.tensor(expected), atol=1e-4, rtol=0)


@parametrize_fallback
def test_cached_layer_uses_the_current_graph(fallback):
    conv = set_unit_weights(GCNConv(1, 1, cached=True), fallback)
    assert_leading_values(conv(X, PATH), 1.3165, 2.7079, 2.8165)
    assert_leading_values(conv(X, PATH[:, :2]), 1.5, 1.5, 4.0)
    assert_leading_values(conv(torch.cat([X, X[:1] * 7]), PATH), 1.3165, 2.7079, 2.8165, 7.0)


@parametrize_fallback
@forms.parametrize_all_formats
def test_improved_adds_self_loops_of_weight_two(to_format, fallback):
    conv = set_unit_weights(GCNConv(1, 1, improved=True), fallback)
    assert_leading_values(conv(X, *to_format(PATH, None, 3)), 1.2440, 2.4434, 3.2440)


@parametrize_fallback
@forms.parametrize_all_formats
def test_self_loop_keeps_its_weight_and_duplicates_are_summed(to_format, fallback):
    conv = set_unit_weights(GCNConv(1, 1), fallback)
    with_self_loop = to_format(torch.cat([PATH, SELF_LOOP], 1), None, 3)
    assert_leading_values(conv(X, *with_self_loop), 1.3165)
    with_duplicates = to_format(torch.cat([PATH, SELF_LOOP, SELF_LOOP], 1), torch.tensor([1.0, 1, 1, 1, 3, 5]), 3)
    assert_leading_values(conv(X, *with_duplicates), 1.2738)


@parametrize_fallback
@parametrize_graph_layers
@pytest.mark.parametrize("requires_grad", [False, True])
def test_negative_degree_error_names_the_node(layer, fallback, requires_grad):
    conv = set_unit_weights(LAYERS[layer](1, 1), fallback)
    with pytest.raises(ValueError, match="node 0 has the negative degree"):
        conv(X, PATH, torch.tensor([-3.0, -3, 1, 1], requires_grad=requires_grad))


def test_negative_weight_is_accepted_if_no_degree_is_negative():
    edge_weight = torch.tensor([-0.5, -0.5, 1, 1])
    expected = oracle.renormalize(oracle.to_dense_adjacency(PATH, edge_weight, 3)).float() @ X
    assert_close(set_unit_weights(GCNConv(1, 1))(X, PATH, edge_weight), expected)


@parametrize_fallback
@pytest.mark.parametrize(
    "create_layer",
    [partial(GCNConv, add_self_loops=False), partial(ChebConv, K=3, normalization="rw"), LAYERS["cheb4"]],
)
def test_zero_degree_has_finite_gradients(create_layer, fallback):
    edge_weight = torch.tensor([0.0, 0, 1, 0], requires_grad=True)
    out = set_unit_weights(create_layer(1, 1), fallback)(X, PATH, edge_weight)
    [grad] = torch.autograd.grad(out.square().sum(), edge_weight, create_graph=True)
    assert grad.isfinite().all()
    [second_grad] = torch.autograd.grad(grad.sum(), edge_weight)
    assert second_grad.isfinite().all()


@parametrize_fallback
@pytest.mark.parametrize("layer", ["gcn", "cheb2", "single-parameter", "learned-loop"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_accumulates_in_float32(layer, dtype, fallback):
    hub_to_leaves = torch.stack([torch.zeros(70_000, dtype=torch.long), torch.arange(1, 70_001)])
    star = torch.cat([hub_to_leaves, hub_to_leaves.flip(0)], 1)
    conv = set_unit_weights(LAYERS[layer](1, 1), fallback).to(dtype)
    hub_output = conv(torch.ones(70_001, 1, dtype=dtype), star)[0].item()
    expected = {"cheb2": -263.6, "single-parameter": 265.6}.get(layer, 187.1)
    assert hub_output == pytest.approx(expected, rel=0.01)


@parametrize_fallback
@parametrize_graph_layers
@forms.parametrize_adjacency_formats
def test_edge_weight_with_a_sparse_adjacency_is_rejected(layer, to_format, fallback):
    conv = set_unit_weights(LAYERS[layer](1, 1), fallback)
    with pytest.raises(ValueError, match="edge_weight"):
        conv(X, *to_format(PATH, None, 3), torch.ones(4))


@parametrize_fallback
@parametrize_graph_layers
def test_inputs_are_not_mutated(layer, fallback):
    original_edge_index, original_weight, num_nodes = GRAPHS["self-loops and duplicates"]
    original_weight = original_weight.float()
    conv = set_unit_weights(LAYERS[layer](1, 1), fallback)
    x = X.clone()
    edge_index = original_edge_index.clone()
    edge_weight = original_weight.clone()
    [adjacency] = forms.to_coo(original_edge_index, original_weight, num_nodes)
    assert_close(conv(x, adjacency), conv(x, edge_index, edge_weight))
    assert not adjacency.is_coalesced()
    actual = (x, adjacency._values(), edge_index, edge_weight)
    assert_close(actual, (X, original_weight, original_edge_index, original_weight), atol=0, rtol=0)


@parametrize_fallback
@parametrize_graph_layers
@pytest.mark.parametrize("edge", [(0, 3), (3, 0), (7, 7), (-1, 0), (-2, -2), (2**32, 0)], ids=str)
def test_out_of_range_error_names_the_index(layer, edge, fallback):
    conv = set_unit_weights(LAYERS[layer](1, 1), fallback)
    edge_index = torch.cat([PATH, torch.tensor(edge)[:, None]], 1)
    with pytest.raises(IndexError, match=f"index {max(edge, key=abs)};"):
        conv(X, edge_index)


def test_indices_are_checked_again_for_fewer_nodes():
    conv = GCNConv(1, 1)
    conv(X, PATH)
    with pytest.raises(IndexError, match="index 2;"):
        conv(X[:2], PATH)


@pytest.mark.parametrize(
    ("indptr", "indices"),
    [([0, 1, 2, 2], [1, 9]), ([0, 2, 1, 2], [1, 0]), ([0, 1, 2, 900], [1, 0]), ([0, 2, 2, 2, 2], [1, 0])],
)
@pytest.mark.parametrize("argument", ["x", "adjacency"])
def test_malformed_csr_tensor_is_rejected_before_any_kernel(indptr, indices, argument):
    matrix = torch.sparse_csr_tensor(indptr, indices, [1.0, 1.0], (3, 3), check_invariants=False)
    if len(indptr) > 4:
        matrix.crow_indices()[1:4] = 0  # the nonzeros lie in a row that does not exist
    inputs = (matrix, PATH) if argument == "x" else (torch.eye(3), matrix)
    with pytest.raises((IndexError, ValueError)):
        GCNConv(3, 1)(*inputs)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ((PATH.T,), r"\[2, num_edges\]"),
        ((PATH.float(),), "int64"),
        ((PATH.tolist(),), "got list"),
        ((PATH, torch.ones(3)), "each of the 4 edges"),
        ((PATH, torch.ones(4, 2)), "each of the 4 edges"),
        (forms.to_coo(PATH, None, 4), "x has 3 nodes"),
    ],
)
def test_graph_of_the_wrong_shape_or_type_is_rejected(graph, message):
    with pytest.raises(ValueError, match=message):
        GCNConv(1, 1)(X, *graph)


@parametrize_fallback
@parametrize_graph_layers
@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float64], ids=str)
def test_edge_weight_is_cast_to_the_dtype_of_x(layer, dtype, fallback):
    conv = set_unit_weights(LAYERS[layer](1, 1), fallback)
    edge_weight = torch.tensor([2, 2, 1, 1]).to(dtype)
    assert_close(conv(X, PATH, edge_weight), conv(X, PATH, edge_weight.float()))


def test_half_precision_csr_adjacency():
    [adjacency] = forms.to_csr(PATH, None, 3)
    actual = set_unit_weights(GCNConv(1, 1)).half()(X.half(), adjacency.half())
    assert_close(actual, torch.tensor([[1.3165], [2.7079], [2.8165]]).half())


@pytest.mark.parametrize("layer", ["gcn", "cheb2", "single-parameter"])
@pytest.mark.parametrize("self_loops", [[0, 1, 2], [2, 0, 1]], ids=str)
@pytest.mark.parametrize("masked_edge", range(7))
def test_explainer_mask_applies_to_its_edge_when_self_loops_come_first(layer, self_loops, masked_edge):
    edge_index = torch.cat([torch.tensor([self_loops, self_loops]), PATH], 1)
    conv = set_unit_weights(LAYERS[layer](1, 1))
    kwargs = {"lambda_max": 3.0} if layer == "cheb2" else {}
    unmasked = conv(X, edge_index, **kwargs)
    set_masks(conv, (torch.arange(7) != masked_edge).float(), edge_index, apply_sigmoid=False)
    is_changed = (conv(X, edge_index, **kwargs) - unmasked).abs().flatten() > 1e-5
    assert is_changed.nonzero().flatten().tolist() == [edge_index[1, masked_edge]]


@parametrize_fallback
@pytest.mark.parametrize("sparse", [False, True])
def test_cheb_conv_supports_lazy_initialization_and_sparse_features(sparse, fallback):
    conv = ChebConv(-1, 2, K=3)
    if fallback:
        conv.register_message_forward_hook(lambda *_: None)
    actual = conv(X.to_sparse() if sparse else X, PATH)
    adjacency = oracle.to_dense_adjacency(PATH, None, 3)
    expected = oracle.apply_layer("ChebConv", dict(conv.named_parameters()), adjacency, X)
    assert_close(actual, expected.float())


@parametrize_fallback
@pytest.mark.parametrize("normalization", [None, "sym", "rw"])
@pytest.mark.parametrize("lambda_max", [None, torch.tensor([2.0, 3.0, 1.5])], ids=["default", "explicit"])
def test_cheb_conv_treats_the_graphs_of_a_batch_independently(normalization, lambda_max, fallback):
    conv = randomize_biases(set_unit_weights(ChebConv(2, 2, 3, normalization), fallback))
    graphs = [
        Data(torch.randn(GRAPHS[name].num_nodes, 2), GRAPHS[name].edge_index)
        for name in ("directed", "no edges", "hub")
    ]
    lambda_max_per_graph = [None] * 3 if lambda_max is None else lambda_max.tolist()
    expected = [
        conv(graph.x, graph.edge_index, lambda_max=graph_lambda_max)
        for graph, graph_lambda_max in zip(graphs, lambda_max_per_graph, strict=True)
    ]
    batch = Batch.from_data_list(graphs)
    actual = conv(batch.x, batch.edge_index, batch=batch.batch, lambda_max=lambda_max)
    assert_close(actual, torch.cat(expected))
