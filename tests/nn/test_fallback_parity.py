"""A call that falls back to PyG's code computes the same model as one on the kernels."""

from functools import partial

import pytest
import torch
import torch_geometric
from drop_in_layers import LAYER_ARGS, call_layer, create_layer
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.explain.algorithm.utils import set_masks

import semigcn
from semigcn.errors import InputError
from semigcn.training import Settings

import forms
from graphs import EDGE_INDEX, NUM_NODES, make_features

X = make_features(NUM_NODES, 5)
PATH_X = torch.tensor([[1.0], [2.0], [4.0]])
PATH_EDGES = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
PATH_WEIGHTS = torch.tensor([3.0, 3.0, 5.0, 5.0])
HOOKS = ["register_forward_hook", "register_message_forward_hook", "register_propagate_forward_hook"]


def make_unit_sage_network(**options):
    model = semigcn.GCN(1, 1, 1, num_layers=1, layer=partial(semigcn.SAGEConv, **options)).eval()
    for parameter in model.parameters():
        torch.nn.init.ones_(parameter)
    return model


def add_hook(layer, hook_name="register_message_forward_hook"):
    getattr(layer, hook_name)(lambda *_: None)
    return layer


@pytest.mark.parametrize("hook_name", HOOKS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [7, 13.5, 14]), ({"flow": "target_to_source"}, [7, 13.5, 14]), ({"aggr": "max"}, [7, 22, 14])],
    ids=str,
)
def test_hooked_sage_network_keeps_edge_weights(hook_name, options, expected):
    model = make_unit_sage_network(**options)
    assert model(PATH_X, PATH_EDGES, PATH_WEIGHTS).flatten().tolist() == expected
    add_hook(model.convs[0], hook_name)
    assert model(PATH_X, PATH_EDGES, PATH_WEIGHTS).flatten().tolist() == expected


@pytest.mark.parametrize("hook_name", HOOKS)
def test_hooked_sage_network_gives_each_duplicate_edge_its_gradient(hook_name):
    model = make_unit_sage_network()
    add_hook(model.convs[0], hook_name)
    weight = torch.ones(5, requires_grad=True)
    out = model(PATH_X, torch.cat([PATH_EDGES, PATH_EDGES[:, :1]], 1), weight)
    assert_close(torch.autograd.grad(out.sum(), weight)[0], torch.tensor([1 / 3, 2, 2, 4 / 3, 1 / 3]))


@pytest.mark.parametrize("has_forward_hook", [False, True])
def test_explainer_masks_the_weighted_edges_of_a_sage_network(has_forward_hook):
    model = make_unit_sage_network()
    if has_forward_hook:
        add_hook(model.convs[0], "register_forward_hook")
    set_masks(model, torch.tensor([0.0, 1, 1, 1]), PATH_EDGES, apply_sigmoid=False)
    assert model(PATH_X, PATH_EDGES, PATH_WEIGHTS).flatten().tolist() == [7, 12, 14]


def test_backward_hook_and_compiled_forward_hook_keep_the_edge_weights_of_a_sage_network():
    model = make_unit_sage_network()
    inputs = (PATH_X.clone().requires_grad_(), PATH_EDGES, PATH_WEIGHTS)
    with model.convs[0].register_full_backward_hook(lambda *_: None):
        assert model(*inputs).flatten().tolist() == [7, 13.5, 14]
    add_hook(model.convs[0], "register_forward_hook")
    torch.compiler.reset()
    assert torch.compile(model, fullgraph=True, backend="eager")(*inputs).flatten().tolist() == [7, 13.5, 14]


def test_traced_sage_network_keeps_edge_weights():
    inputs = (PATH_X, PATH_EDGES, PATH_WEIGHTS)
    with pytest.warns(torch.jit.TracerWarning):
        traced = torch.jit.trace(make_unit_sage_network(), inputs, check_trace=False)
    assert traced(*inputs).flatten().tolist() == [7, 13.5, 14]


def test_sage_conv_keeps_the_values_of_an_adjacency_under_an_explainer_and_calls_its_hooks():
    [conv] = make_unit_sage_network().convs
    [adjacency] = forms.to_csr(PATH_EDGES, PATH_WEIGHTS, 3)
    with conv.register_message_forward_hook(lambda _, inputs, messages: 2 * messages):
        assert conv(PATH_X, adjacency).flatten().tolist() == [13, 25, 24]
    set_masks(conv, torch.ones(4), PATH_EDGES, apply_sigmoid=False)
    assert conv(PATH_X, adjacency).flatten().tolist() == [7, 13.5, 14]


@pytest.mark.parametrize("layer", [semigcn.GATConv, semigcn.GATv2Conv, semigcn.TransformerConv])
def test_attention_network_uses_or_rejects_edge_weights(layer):
    create_network = partial(semigcn.GCN, 1, 1, 2, num_layers=1, dropout=0)
    model = create_network(layer=layer)
    for graph in [(PATH_EDGES, PATH_WEIGHTS), forms.to_csr(PATH_EDGES, PATH_WEIGHTS, 3)]:
        with pytest.raises(InputError, match=r"edge_dim=1.*ignore_edge_weight=True"):
            model(PATH_X, *graph)
    assert_close(model(PATH_X, PATH_EDGES, torch.ones(4)), model(PATH_X, PATH_EDGES))

    model = create_network(layer=layer, ignore_edge_weight=True)
    assert_close(model(PATH_X, PATH_EDGES, PATH_WEIGHTS), model(PATH_X, PATH_EDGES))

    model = create_network(layer=partial(layer, edge_dim=1))
    assert_close(model(PATH_X, PATH_EDGES, PATH_WEIGHTS), model.convs[0](PATH_X, PATH_EDGES, PATH_WEIGHTS[:, None]))


@pytest.mark.parametrize("hook_name", HOOKS[:2])
@pytest.mark.parametrize(
    "layer",
    [
        semigcn.GATConv,
        semigcn.SAGEConv,
        partial(semigcn.SAGEConv, aggr="max"),
        partial(semigcn.SAGEConv, aggr="softmax", aggr_kwargs={"learn": True}),
        partial(semigcn.RGCNConv, num_relations=2),
    ],
    ids=["GAT", "SAGE", "SAGE max", "SAGE with a learned aggregation", "RGCN"],
)
def test_hook_does_not_change_training(layer, hook_name):
    data = Data(X.double(), EDGE_INDEX, y=torch.arange(NUM_NODES) % 2, edge_type=EDGE_INDEX[0] % 2)
    data.train_mask = torch.ones(NUM_NODES, dtype=torch.bool)
    model = semigcn.GCN(5, 4, 2, layer=layer).double()

    def train_two_runs():
        runs = semigcn.train(model, data, seeds=[0, 1], settings=Settings(epochs=2, stopping=None))
        return [run.logits for run in runs]

    expected = train_two_runs()
    add_hook(model.convs[0], hook_name)
    assert_close(train_two_runs(), expected)


@pytest.mark.parametrize("name", LAYER_ARGS)
@pytest.mark.parametrize("accelerated", [False, True])
def test_int32_indices_give_the_gradient_of_int64_ones(name, accelerated):
    layer = add_hook(semigcn.accelerate(create_layer(getattr(pyg if accelerated else semigcn, name), name)))
    x = X.clone().requires_grad_()
    actual, expected = (
        torch.autograd.grad(call_layer(layer, name, x, edge_index).sin().sum(), x)
        for edge_index in (EDGE_INDEX.int(), EDGE_INDEX)
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("name", LAYER_ARGS)
def test_layer_may_replace_the_name_in_pyg(name, monkeypatch):
    pyg_class = getattr(pyg, name)
    expected = call_layer(create_layer(pyg_class, name), name, X, EDGE_INDEX)
    monkeypatch.setattr(torch_geometric.nn, name, getattr(semigcn, name))
    monkeypatch.setattr(torch_geometric.nn.conv, name, getattr(semigcn, name))
    for layer in (create_layer(getattr(pyg, name), name), semigcn.accelerate(create_layer(pyg_class, name))):
        assert_close(call_layer(add_hook(layer), name, X, EDGE_INDEX), expected)


@pytest.mark.parametrize("name", LAYER_ARGS)
def test_hook_on_the_aggregation_module_is_called(name):
    layers = [create_layer(getattr(library, name), name) for library in (semigcn, pyg)]
    for layer in layers:
        layer.aggr_module.register_forward_hook(lambda _, inputs, out: 2 * out)
    actual, expected = (call_layer(layer, name, X, EDGE_INDEX) for layer in layers)
    assert_close(actual, expected)


class SAGEConv(semigcn.SAGEConv):
    pass


class GATConv(semigcn.GATConv):
    pass


class ChebConv(semigcn.ChebConv):
    pass


@pytest.mark.parametrize("subclass", [SAGEConv, GATConv, ChebConv])
def test_subclass_with_the_name_of_its_base_falls_back(subclass):
    name = subclass.__name__
    expected = call_layer(create_layer(getattr(pyg, name), name), name, X, EDGE_INDEX)
    assert_close(call_layer(add_hook(create_layer(subclass, name)), name, X, EDGE_INDEX), expected)


@pytest.mark.parametrize("name", LAYER_ARGS)
@pytest.mark.parametrize("x_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_output_dtype_under_autocast_is_that_of_pyg(name, x_dtype):
    layers = [create_layer(getattr(library, name), name) for library in (semigcn, pyg, pyg)]
    semigcn.accelerate(layers[1])
    with torch.autocast(X.device.type, torch.bfloat16):
        own, accelerated, expected = (call_layer(layer, name, X.to(x_dtype), EDGE_INDEX) for layer in layers)
    assert own.dtype is accelerated.dtype is expected.dtype


ADJACENCY_CONSTRUCTORS = {
    "COO": lambda values: torch.sparse_coo_tensor(PATH_EDGES, values, (3, 3)),
    "coalesced": lambda values: torch.sparse_coo_tensor(PATH_EDGES, values, (3, 3)).coalesce(),
    "transposed": lambda values: torch.sparse_coo_tensor(PATH_EDGES.flip(0), values, (3, 3)).t(),
    "converted to CSR": lambda values: torch.sparse_coo_tensor(PATH_EDGES, values, (3, 3)).to_sparse_csr(),
    "CSR": lambda values: torch.sparse_csr_tensor(torch.tensor([0, 1, 3, 4]), PATH_EDGES[1], values, (3, 3)),
    "dense to CSR": lambda values: torch.zeros(3, 3).index_put(tuple(PATH_EDGES), values).to_sparse_csr(),
}


@pytest.mark.parametrize("create_adjacency", ADJACENCY_CONSTRUCTORS.values(), ids=ADJACENCY_CONSTRUCTORS)
def test_gradient_penalty_reaches_the_values_of_an_adjacency(create_adjacency):
    conv = semigcn.GCNConv(1, 1, bias=False)
    torch.nn.init.ones_(conv.lin.weight)
    values = torch.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)
    loss = conv(PATH_X, create_adjacency(values)).square().sum()
    [grad_values] = torch.autograd.grad(loss, values, create_graph=True)
    [actual] = torch.autograd.grad(loss + grad_values.square().sum(), values)
    assert_close(actual, torch.tensor([-1.5974, -0.0649, 4.7432, -5.2855]), atol=1e-4, rtol=0)  # as for edge_weight


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: semigcn.SAGEConv(1, 1)(PATH_X, PATH_EDGES, PATH_WEIGHTS), "does not take edge_weight"),
        (lambda: semigcn.GINConv(torch.nn.ReLU())(PATH_X, PATH_EDGES, PATH_WEIGHTS), "does not take edge_weight"),
        (lambda: semigcn.RGCNConv(1, 1, 2)(PATH_X, PATH_EDGES), "edge_type"),
        (lambda: semigcn.GATConv(1, 1)(PATH_X.long(), PATH_EDGES), "floating-point x"),
        (lambda: semigcn.GCNConv(1, 1)(PATH_X.long(), PATH_EDGES), "floating-point x"),
        (lambda: semigcn.GCN(1, 1, 1, layer=pyg.GCNConv)(PATH_X, PATH_EDGES), "semigcn.accelerate"),
        (lambda: semigcn.GATConv(1, 1, aggr="std")(PATH_X.long(), PATH_EDGES), "floating-point x"),
    ],
)
def test_misuse_raises_an_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
