"""``GCNConv`` and ``ChebConv`` keep the interface that a PyG user's code relies on."""

import copy
import inspect
import io
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import get_embeddings

import semigcn

import forms
from graphs import EDGE_INDEX, EDGE_WEIGHT, NUM_NODES, make_features, make_layer_pair, parametrize_gcn_and_cheb

X = make_features(NUM_NODES, 5)


@pytest.mark.parametrize("method", ["__init__", "forward"])
@pytest.mark.parametrize("name", ["GCNConv", "ChebConv"])
def test_signature_matches_pyg(name, method):
    actual = inspect.signature(getattr(getattr(semigcn, name), method))
    expected = inspect.signature(getattr(getattr(pyg, name), method))
    assert actual == expected


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("in_channels", [5, -1])
def test_equal_seed_gives_equal_parameters_and_rng_state(name, options, in_channels):
    if "K" in options:
        options = {"K": 2}  # PyG's lazy ChebConv fails for K ≥ 3

    def create_and_call(package):
        torch.manual_seed(1)
        conv = getattr(package, name)(in_channels, 4, **options)
        description = repr(conv)
        out = conv(X, EDGE_INDEX)
        tensors = {"out": out, "state_dict": dict(conv.state_dict()), "next_random_number": torch.rand(1)}
        return description, tensors

    actual_repr, actual = create_and_call(semigcn)
    expected_repr, expected = create_and_call(pyg)
    assert actual_repr == expected_repr
    assert list(actual["state_dict"]) == list(expected["state_dict"])
    assert_close(actual, expected)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("cached", True),
        ("flow", "target_to_source"),
        ("improved", True),
        ("add_self_loops", False),
        ("normalize", False),
    ],
)
def test_attributes_can_change_between_calls(attribute, value):
    conv, pyg_conv = make_layer_pair("GCNConv", 5, 4)
    conv(X, EDGE_INDEX, EDGE_WEIGHT)
    setattr(conv, attribute, value)
    setattr(pyg_conv, attribute, value)
    assert_close(conv(X, EDGE_INDEX, EDGE_WEIGHT), pyg_conv(X, EDGE_INDEX, EDGE_WEIGHT))


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("batch_shape", [(3,), (2, 3), (0,)], ids=str)
def test_batched_features(name, options, batch_shape):
    conv, pyg_conv = make_layer_pair(name, 5, 20, **options)
    x = torch.randn(*batch_shape, NUM_NODES, 5)
    assert_close(conv(x, EDGE_INDEX), pyg_conv(x, EDGE_INDEX))


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_sparse_features(name, options, layout):
    conv, pyg_conv = make_layer_pair(name, 5, 4, **options)
    x = X.relu().requires_grad_()
    actual = conv(x.to_sparse().to_sparse(layout=layout), EDGE_INDEX)
    expected = pyg_conv(x, EDGE_INDEX)
    assert_close(actual, expected)
    if layout is not torch.sparse_csc:  # torch has no gradient for it
        [actual_grad] = torch.autograd.grad(actual.square().sum(), x)
        [expected_grad] = torch.autograd.grad(expected.square().sum(), x)
        assert_close(actual_grad * (x > 0), expected_grad * (x > 0))


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("channels", [(5, 4), (5, 40)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(name, options, dtype, channels):
    conv, pyg_conv = make_layer_pair(name, *channels, **options)
    x = X.to(dtype).requires_grad_()
    edge_weight = EDGE_WEIGHT.to(dtype)
    actual = conv.to(dtype)(x, EDGE_INDEX, edge_weight)
    actual.sum().backward()
    expected = pyg_conv.to(dtype).float()(x.float(), EDGE_INDEX, edge_weight.float())
    assert actual.dtype is x.grad.dtype is dtype
    assert (actual - expected).abs().max() < 2 * torch.finfo(dtype).eps * expected.abs().max()


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("channels", [(5, 4), (5, 40)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast(name, options, dtype, channels):
    conv, pyg_conv = make_layer_pair(name, *channels, **options)
    with torch.autocast(X.device.type, torch.bfloat16):
        actual = conv(X.to(dtype), EDGE_INDEX)
        expected = pyg_conv(X.to(dtype), EDGE_INDEX)
    actual.sum().backward()
    assert actual.dtype is expected.dtype
    assert (actual - expected).abs().max() < 2 * torch.finfo(torch.bfloat16).eps * expected.abs().max()


def save_and_load(module):
    buffer = io.BytesIO()
    torch.save(module, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("copy_module", [copy.deepcopy, save_and_load])
def test_copy_after_a_cached_call_gives_the_same_output(name, options, copy_module):
    conv, _ = make_layer_pair(name, 5, 4, **options)
    conv.cached = True
    expected = conv(X, EDGE_INDEX, EDGE_WEIGHT.clone().requires_grad_())
    actual = copy_module(conv)(X, EDGE_INDEX, EDGE_WEIGHT.clone().requires_grad_())
    assert torch.equal(actual, expected)


def test_pickle_excludes_the_cached_graph():
    conv = semigcn.GCNConv(5, 4, cached=True)
    initial_num_bytes = len(pickle.dumps(conv))
    conv(X, EDGE_INDEX.repeat(1, 1000))
    assert conv._cached_edge_index is not None
    assert len(pickle.dumps(conv)) < initial_num_bytes + 100


def test_cached_edge_index_can_be_read_and_cleared():
    conv, pyg_conv = make_layer_pair("GCNConv", 5, 4, cached=True)
    assert conv._cached_edge_index is None
    conv(X, EDGE_INDEX, EDGE_WEIGHT)
    pyg_conv(X, EDGE_INDEX, EDGE_WEIGHT)
    assert_close(conv._cached_edge_index, pyg_conv._cached_edge_index)
    assert conv._cached_adj_t is None
    conv.reset_parameters()
    assert conv._cached_edge_index is None
    conv.cached = False
    conv(X, EDGE_INDEX)
    assert conv._cached_edge_index is None


@forms.parametrize_adjacency_formats
def test_cached_adjacency_has_the_format_of_the_input(to_format):
    conv = semigcn.GCNConv(5, 4, cached=True)
    [adjacency] = to_format(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES)
    conv(X, adjacency)
    actual = conv._cached_edge_index[0] if isinstance(adjacency, torch.Tensor) else conv._cached_adj_t
    [expected] = forms.to_coo(*gcn_norm(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES), NUM_NODES)
    assert type(actual) is type(adjacency)
    assert_close(actual.to_dense(), expected.to_dense())


class TwoLayerNet(torch.nn.Module):
    def __init__(self, package):
        super().__init__()
        torch.manual_seed(0)
        self.conv1 = package.GCNConv(5, 8)
        self.conv2 = package.ChebConv(8, 2, K=2)

    def forward(self, x, edge_index):
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)


def test_get_embeddings_matches_pyg():
    assert_close(get_embeddings(TwoLayerNet(semigcn), X, EDGE_INDEX), get_embeddings(TwoLayerNet(pyg), X, EDGE_INDEX))


def test_get_embeddings_returns_the_layer_outputs_of_gcn():
    model = semigcn.GCN(5, 8, 2)
    hidden, logits = get_embeddings(model, X.to_sparse(), EDGE_INDEX)
    assert_close(hidden, model.convs[0](X, EDGE_INDEX))
    assert_close(logits, model.eval()(X, EDGE_INDEX))


def test_to_hetero_matches_pyg():
    edge_index_dict = {("v", "a", "v"): EDGE_INDEX, ("v", "b", "v"): EDGE_INDEX.flip(0)}
    metadata = (["v"], list(edge_index_dict))
    actual = pyg.to_hetero(TwoLayerNet(semigcn), metadata)({"v": X}, edge_index_dict)
    expected = pyg.to_hetero(TwoLayerNet(pyg), metadata)({"v": X}, edge_index_dict)
    assert_close(actual, expected)


@parametrize_gcn_and_cheb
def test_bipartite_input_is_rejected(name, options):
    conv, _ = make_layer_pair(name, 5, 4, **options)
    with pytest.raises(ValueError, match="bipartite"):
        conv((X, X), EDGE_INDEX)


def test_subclass_can_use_common_attribute_names():
    class CustomConv(semigcn.GCNConv):
        def __init__(self):
            super().__init__(5, 4)
            for name in ("transform", "filter", "norm", "normalization", "dropout", "act", "rule"):
                setattr(self, name, torch.nn.ReLU())

    pyg_conv = pyg.GCNConv(5, 4)
    conv = CustomConv()
    conv.load_state_dict(pyg_conv.state_dict())
    assert_close(conv(X, EDGE_INDEX), pyg_conv(X, EDGE_INDEX))


@pytest.mark.parametrize("modification", ["hook", "parametrization", "bias"])
def test_modified_linear_is_called_on_the_input(modification):
    conv, pyg_conv = make_layer_pair("GCNConv", 5, 40)
    for layer in (conv, pyg_conv):
        torch.manual_seed(0)
        if modification == "hook":
            layer.lin.register_forward_hook(lambda _, __, out: out.tanh())
        elif modification == "bias":
            layer.lin = pyg.Linear(5, 40)
        else:
            torch.nn.utils.parametrize.register_parametrization(layer.lin, "weight", torch.nn.Tanh())
    for x in (X, X.to_sparse()):
        assert_close(conv(x, EDGE_INDEX), pyg_conv(X, EDGE_INDEX))
