"""GIN, GINE, GraphConv, APPNP, GCNII, SGC and TAGCN on random graphs, options and formats, against PyG in float64."""

import copy
import pickle
import random
from typing import NamedTuple

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer

import semigcn
from semigcn.errors import InputError
from semigcn.training import Settings

import forms
from graphs import (
    EDGE_INDEX,
    EDGE_WEIGHT,
    NUM_NODES,
    cpu_only,
    make_community_graph,
    make_random_edges,
    randomize_biases,
)
from oracle import assert_same_gradients

pytestmark = pytest.mark.filterwarnings("ignore:The usage of `scatter")  # PyG's advice for a maximum on CUDA

NORMALIZED_LAYERS = ["APPNP", "GCN2Conv", "SGConv", "TAGConv"]
BIPARTITE_LAYERS = ["GINConv", "GINEConv", "GraphConv"]
LAYER_NAMES = NORMALIZED_LAYERS + BIPARTITE_LAYERS
parametrize_layers = pytest.mark.parametrize("name", LAYER_NAMES)

# Each width compiles kernels. These two are on either side of the choice of the order of the products.
NARROW = 3
WIDE = 17
EDGE_DIM = 2


def create_layer(namespace, name, in_channels=NARROW, out_channels=NARROW, network="sequential", seed=0, **options):
    """Create a layer of ``pyg`` or ``semigcn`` in float64. Equal seeds give equal parameters."""
    torch.manual_seed(seed)
    if name in ("GINConv", "GINEConv"):
        arguments = [create_network(network, in_channels, out_channels)]
    elif name == "APPNP":
        arguments = [options.pop("K", 2), options.pop("alpha", 0.2)]
    elif name == "GCN2Conv":
        arguments = [in_channels, options.pop("alpha", 0.2)]
    else:
        arguments = [in_channels, out_channels]
    conv = randomize_biases(getattr(namespace, name)(*arguments, **options)).double()
    if type(conv) is pyg.GCN2Conv and conv.aggr in ("max", "min"):  # it overwrites a tensor that autograd has saved
        conv.register_propagate_forward_hook(lambda module, inputs, out: out.clone())
    return conv


def create_network(kind, in_channels, out_channels):
    if kind == "linear":
        return pyg.Linear(in_channels, out_channels)
    if kind == "mlp":
        return pyg.MLP([in_channels, NARROW, out_channels], norm=None, act="tanh")
    linears = [torch.nn.Linear(in_channels, NARROW), torch.nn.Linear(NARROW, out_channels, bias=False)]
    return torch.nn.Sequential(linears[0], torch.nn.ReLU(), linears[1])


def call_layer(conv, x, edge_index=EDGE_INDEX, edge_weight=None):
    """Call any of the layers on one node set, deriving its further arguments from ``x`` and ``edge_weight``."""
    if isinstance(conv, pyg.GCN2Conv):
        return conv(x, (x.to_dense() if x.is_sparse else x).cos(), edge_index, edge_weight)
    if isinstance(conv, pyg.GINConv):
        return conv(x, edge_index)
    if isinstance(conv, pyg.GINEConv):
        edge_attr = torch.linspace(-1, 1, EDGE_INDEX.size(1) * x.size(-1), dtype=x.dtype).view(-1, x.size(-1))
        return conv(x, edge_index, edge_attr if edge_weight is None else edge_attr * edge_weight[:, None])
    return conv(x, edge_index, edge_weight)


def sample_tensor(*shape, requires_grad=True):
    return torch.randn(shape, dtype=torch.float64, requires_grad=requires_grad)


def assert_same_results(conv, actual, pyg_conv, expected, inputs):
    """Compare two layers' outputs, and their gradients for the parameters and the differentiable ``inputs``."""
    torch.testing.assert_close(actual, expected)
    inputs = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    if expected.requires_grad:
        grad_out = torch.randn_like(expected)
        torch.testing.assert_close(
            torch.autograd.grad(actual, [*inputs, *conv.parameters()], grad_out, materialize_grads=True),
            torch.autograd.grad(expected, [*inputs, *pyg_conv.parameters()], grad_out, materialize_grads=True),
        )


def sample_options(rng, name):
    options = {"aggr": rng.choice(["add", "add", "add", "mean", "max", "min"])}
    choices = {
        "APPNP": {"K": [0, 1, 3], "alpha": [0.0, 0.3, 1.0], "cached": [False, True], "normalize": [True, True, False]},
        "GCN2Conv": {"alpha": [0.0, 0.3, 1.0], "shared_weights": [False, True], "normalize": [True, True, False]},
        "SGConv": {"K": [0, 1, 3], "cached": [False, True], "bias": [False, True]},
        "TAGConv": {"K": [0, 1, 3], "bias": [False, True], "normalize": [True, True, False]},
        "GINConv": {"eps": [0.0, 0.4], "train_eps": [False, True], "network": ["linear", "mlp", "sequential"]},
        "GINEConv": {"eps": [0.0, 0.4], "train_eps": [False, True], "edge_dim": [None, EDGE_DIM]},
        "GraphConv": {"bias": [False, True]},
    }
    options |= {option: rng.choice(values) for option, values in choices[name].items()}
    if name in ("APPNP", "GCN2Conv", "SGConv"):
        options["add_self_loops"] = rng.choice([True, True, False])
    if name == "GCN2Conv" and rng.choice([False, True]):
        options |= {"theta": 0.5, "layer": 2}
    return options


def sample_batch_shape(rng, num_channels):
    """Return the leading dimensions of ``x``. A maximum treats them as channels, which must not need another kernel."""
    return rng.choice([(), (), (2,) if num_channels == WIDE else (1,)])


class RandomGraph(NamedTuple):
    edge_index: torch.Tensor
    edge_weight: torch.Tensor | None
    num_nodes: int


def sample_graph(rng, seed, is_edge_list, allows_gradient):
    """Return a graph on which PyG is correct: a node has at most one self-loop, and an adjacency has no duplicates."""
    num_nodes = rng.choice([1, 2, 9, 30])
    edge_index = make_random_edges(num_nodes, rng.choice([0, 1, 10, 100]), seed)
    is_loop = edge_index[0] == edge_index[1]
    edge_index = torch.cat([edge_index[:, ~is_loop], edge_index[0, is_loop].unique().expand(2, -1)], 1)
    if not is_edge_list and edge_index.size(1):
        edge_index = edge_index.unique(dim=1)
    edge_weight = 0.1 + torch.rand(edge_index.size(1), dtype=torch.float64)
    edge_weight.requires_grad_(allows_gradient and rng.choice([False, True]))
    return RandomGraph(edge_index, rng.choice([None, edge_weight, edge_weight]), num_nodes)


@forms.parametrize_all_formats
@pytest.mark.parametrize("name", [name for name in LAYER_NAMES if name != "GINEConv"])
def test_random_options_and_formats_match_pyg(name, to_format):
    is_edge_list = to_format in forms.EDGE_LIST_FORMATS.values()
    for iteration in range(12):
        rng = random.Random(f"{name} {to_format.__name__} {iteration}")
        options = sample_options(rng, name)
        if is_edge_list:
            options["flow"] = rng.choice(["source_to_target", "target_to_source"])
        in_channels = rng.choice([NARROW, WIDE])
        out_channels = rng.choice([NARROW, WIDE])
        conv = create_layer(semigcn, name, in_channels, out_channels, seed=iteration, **options)
        pyg_conv = create_layer(pyg, name, in_channels, out_channels, seed=iteration, **options)
        edge_index, edge_weight, num_nodes = sample_graph(rng, iteration, is_edge_list, to_format is not forms.to_csc)
        if name == "GINConv":
            edge_weight = None
        if edge_weight is not None and name != "GraphConv" and not options.get("add_self_loops"):
            edge_weight = edge_weight.detach()  # PyG's gradient is NaN if a degree is zero
        batch_shape = () if name == "GCN2Conv" else sample_batch_shape(rng, in_channels)
        x = sample_tensor(*batch_shape, num_nodes, in_channels, requires_grad=rng.choice([False, True]))

        with semigcn.trace_dispatch() as trace:
            actual = call_layer(conv, x, *to_format(edge_index, edge_weight, num_nodes))
        assert [call.path for call in trace] == ["fused"]
        expected = call_layer(pyg_conv, x, edge_index, edge_weight)
        assert_same_results(conv, actual, pyg_conv, expected, [x, edge_weight])


@pytest.mark.parametrize("name", BIPARTITE_LAYERS)
def test_random_bipartite_inputs_match_pyg(name):
    for seed in range(40):
        rng = random.Random(seed)
        options = sample_options(rng, name)
        channels = rng.choice([NARROW, WIDE])
        conv = create_layer(semigcn, name, channels, seed=seed, **options)
        pyg_conv = create_layer(pyg, name, channels, seed=seed, **options)
        num_src = rng.choice([1, 4, 9])
        kind = rng.choice(["one node set", "pair", "no targets"])
        num_dst = num_src if kind == "one node set" else rng.choice([1, 4, 9])
        edge_index = (torch.rand(num_dst, num_src) < 0.5).nonzero().T.flip(0)  # sorted as CSR is
        batch_shape = sample_batch_shape(rng, channels)
        x_src = sample_tensor(*batch_shape, num_src, channels)
        x_dst = sample_tensor(*batch_shape, num_dst, channels)
        x = {"one node set": x_src, "pair": (x_src, x_dst), "no targets": (x_src, None)}[kind]
        value_shapes = {"GINConv": None, "GraphConv": (), "GINEConv": (options.get("edge_dim") or channels,)}
        values = None
        if name != "GINConv":
            values = sample_tensor(edge_index.size(1), *value_shapes[name], requires_grad=rng.choice([False, True]))
        arguments = () if values is None else (values,)
        expected = pyg_conv(x, edge_index, *arguments, size=(num_src, num_dst))

        with semigcn.trace_dispatch() as trace:
            if rng.choice([False, True]):
                actual = conv(x, edge_index.to(rng.choice([torch.int32, torch.int64])), *arguments, (num_src, num_dst))
            else:
                entries = torch.ones(edge_index.size(1)) if values is None else values
                actual = conv(
                    x, torch.sparse_coo_tensor(edge_index.flip(0), entries, (num_dst, num_src, *entries.shape[1:]))
                )
        assert bool(trace.fallbacks) == (name == "GINEConv" and options["aggr"] in ("max", "min"))
        assert_same_results(conv, actual, pyg_conv, expected, [x_src, x_dst, values])


@forms.parametrize_all_formats
def test_gine_takes_edge_attr_in_the_stored_order_of_each_format(to_format):
    major_row = 0 if to_format is forms.to_csc else 1
    edge_index = EDGE_INDEX[:, (EDGE_INDEX[major_row] * NUM_NODES + EDGE_INDEX[1 - major_row]).argsort()]
    x = sample_tensor(NUM_NODES, NARROW)
    graph = to_format(edge_index, None, NUM_NODES)[0]
    expected = call_layer(create_layer(pyg, "GINEConv"), x, edge_index)
    assert_same_gradients(call_layer(create_layer(semigcn, "GINEConv"), x, graph), expected, [x])


@pytest.mark.parametrize("shared_weights", [False, True])
def test_gcn2_takes_a_batch_and_a_longer_x_0(shared_weights):
    conv = create_layer(semigcn, "GCN2Conv", theta=0.5, layer=2, shared_weights=shared_weights)
    pyg_conv = create_layer(pyg, "GCN2Conv", theta=0.5, layer=2, shared_weights=shared_weights)
    x = sample_tensor(2, NUM_NODES, NARROW)
    x_0 = sample_tensor(2, NUM_NODES + 3, NARROW)
    expected = torch.stack([pyg_conv(x[index], x_0[index], EDGE_INDEX) for index in range(2)])
    assert_same_results(conv, conv(x, x_0, EDGE_INDEX), pyg_conv, expected, [x, x_0])


@pytest.mark.parametrize("aggr", ["max", "min", "mean"])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
def test_reductions_of_the_older_layers_run_on_the_kernels(name, aggr):
    conv = create_layer(semigcn, name, aggr=aggr)
    pyg_conv = create_layer(pyg, name, aggr=aggr)
    edge_index = torch.cat([EDGE_INDEX, torch.tensor([[2], [2]]), EDGE_INDEX[:, :3]], 1)
    x = sample_tensor(NUM_NODES, NARROW)
    with semigcn.trace_dispatch() as trace:
        actual = conv(x.relu(), edge_index)
    assert not trace.fallbacks
    assert_same_results(conv, actual, pyg_conv, pyg_conv(x.relu(), edge_index), [x])


@parametrize_layers
def test_interface_equals_pyg_and_survives_copies(name):
    conv = create_layer(semigcn, name)
    pyg_conv = create_layer(pyg, name)
    assert repr(conv) == repr(pyg_conv)
    assert list(conv.state_dict()) == list(pyg_conv.state_dict())
    x = sample_tensor(NUM_NODES, NARROW)
    expected = call_layer(pyg_conv, x)
    for layer in (conv, semigcn.accelerate(pyg_conv)):
        for duplicate in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            torch.testing.assert_close(call_layer(duplicate, x), expected)


@pytest.mark.parametrize(("name", "aggr"), [*((name, "add") for name in LAYER_NAMES), ("TAGConv", "max")])
def test_sparse_features_give_the_result_of_dense_ones(name, aggr):
    conv = create_layer(semigcn, name, aggr=aggr)
    x = sample_tensor(NUM_NODES, NARROW, requires_grad=False).relu()
    torch.testing.assert_close(call_layer(conv, x.to_sparse()), call_layer(conv, x))


@pytest.mark.parametrize("name", ["GINConv", "GraphConv", "SGConv", "TAGConv"])
def test_lazy_layers_match_pyg(name):
    x = torch.randn(NUM_NODES, WIDE, dtype=torch.float64)
    arguments = [pyg.Linear(-1, NARROW)] if name == "GINConv" else [-1, NARROW]
    conv = getattr(semigcn, name)(*arguments).double()
    actual = conv(x, EDGE_INDEX)
    pyg_conv = create_layer(pyg, name, WIDE, network="linear")
    pyg_conv.load_state_dict(conv.state_dict())
    torch.testing.assert_close(actual, pyg_conv(x, EDGE_INDEX))


@parametrize_layers
@pytest.mark.parametrize("to_format", [forms.to_int32, forms.to_csr])
def test_message_hooks_are_called_and_change_the_result(name, to_format):
    if name == "GINEConv" and to_format is forms.to_csr:
        to_format = forms.to_edge_index_class
    x = sample_tensor(NUM_NODES, NARROW)
    edge_weight = None if name == "GINConv" else EDGE_WEIGHT.double()
    conv = create_layer(semigcn, name, aggr="mean")
    pyg_conv = create_layer(pyg, name, aggr="mean")
    for layer in (conv, pyg_conv):
        layer.register_message_forward_hook(lambda module, inputs, messages: messages.sin())
    actual = call_layer(conv, x, *to_format(EDGE_INDEX, edge_weight, NUM_NODES))
    assert_same_results(conv, actual, pyg_conv, call_layer(pyg_conv, x, EDGE_INDEX, edge_weight), [x])


@pytest.mark.parametrize("name", ["GINConv", "GINEConv", "GraphConv", "SGConv", "TAGConv"])
def test_hooked_linears_receive_the_input_that_they_do_in_pyg(name):
    x = sample_tensor(NUM_NODES, WIDE)
    conv = create_layer(semigcn, name, WIDE)
    pyg_conv = create_layer(pyg, name, WIDE)
    for layer in (conv, pyg_conv):
        lin = next(module for module in layer.modules() if isinstance(module, (pyg.Linear, torch.nn.Linear)))
        lin.register_forward_pre_hook(lambda module, inputs: inputs[0].sin())
    assert_same_results(conv, call_layer(conv, x), pyg_conv, call_layer(pyg_conv, x), [x])


@cpu_only
@pytest.mark.parametrize(
    "options", [{}, {"act_first": True, "plain_last": False, "norm": "layer_norm", "dropout": 0.3}]
)
def test_gin_runs_the_stages_of_an_mlp_as_the_mlp_does(options, monkeypatch):
    monkeypatch.setattr("semigcn.ops.linear.MIN_KERNEL_MULTIPLY_ADDS", 0)
    x = sample_tensor(NUM_NODES, WIDE)
    layers = []
    outputs = []
    for namespace in (semigcn, pyg):
        torch.manual_seed(0)
        layers.append(namespace.GINConv(pyg.MLP([WIDE, NARROW, NARROW, NARROW], **options), train_eps=True).double())
        outputs.append(layers[-1](x, EDGE_INDEX))
    assert_same_results(layers[0], outputs[0], layers[1], outputs[1], [x])
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict())


@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize("is_hooked", [False, True])
def test_appnp_drops_the_edges_that_pyg_drops(aggr, is_hooked):
    x = sample_tensor(NUM_NODES, NARROW)
    edge_index = torch.cat([torch.tensor([[2], [2]]), EDGE_INDEX], 1)
    edge_weight = (0.1 + torch.rand(edge_index.size(1), dtype=torch.float64)).requires_grad_()
    outputs = []
    for namespace in (semigcn, pyg):
        conv = create_layer(namespace, "APPNP", K=3, dropout=0.3, aggr=aggr)
        if is_hooked:
            conv.register_message_forward_hook(lambda *_: None)
        outputs.append(conv(x, edge_index, edge_weight))
    assert not outputs[1].allclose(conv.eval()(x, edge_index, edge_weight))
    assert_same_gradients(*outputs, [x, edge_weight])


@pytest.mark.parametrize("name", ["APPNP", "GCN2Conv", "SGConv"])
def test_a_cache_is_never_stale_unless_the_layer_is_accelerated(name):
    conv = create_layer(semigcn, name, cached=True)
    uncached = create_layer(pyg, name)
    pyg_conv = create_layer(pyg, name, cached=True)
    accelerated = semigcn.accelerate(create_layer(pyg, name, cached=True))
    x = sample_tensor(NUM_NODES, NARROW, requires_grad=False)
    edge_index = EDGE_INDEX.clone()
    for edited in (x, x, edge_index, x):
        torch.testing.assert_close(call_layer(conv, x, edge_index), call_layer(uncached, x, edge_index))
        torch.testing.assert_close(call_layer(accelerated, x, edge_index), call_layer(pyg_conv, x, edge_index))
        edited.data[0] = edited[0].flip(0)
    assert (conv._cached_x if name == "SGConv" else conv._cached_edge_index) is not None


def test_cached_sg_conv_aggregates_once(kernel_calls):
    conv = create_layer(semigcn, "SGConv", K=2, cached=True)
    x = sample_tensor(NUM_NODES, NARROW, requires_grad=False)
    with torch.inference_mode():
        conv(x, EDGE_INDEX)
    conv(x, EDGE_INDEX).sum().backward()
    assert len(kernel_calls) == 2


@pytest.mark.parametrize("name", [*NORMALIZED_LAYERS, "GraphConv"])
def test_corrections_apply_and_accelerate_keeps_pyg_results(name):
    conv = create_layer(semigcn, name)
    pyg_conv = create_layer(pyg, name)
    accelerated = semigcn.accelerate(create_layer(pyg, name))
    x = sample_tensor(3, NARROW)
    edge_index = torch.tensor([[0, 0, 0, 1, 1, 2], [0, 0, 1, 0, 2, 1]])
    edge_weight = torch.tensor([3.0, 5, 1, 1, 1, 1], dtype=torch.float64)
    summed_loops = call_layer(pyg_conv, x, edge_index[:, 1:], torch.tensor([8.0, 1, 1, 1, 1], dtype=torch.float64))
    [adjacency] = forms.to_csr(edge_index, edge_weight, 3)
    for graph in [(edge_index, edge_weight), (edge_index, edge_weight.long()), (adjacency,)]:
        torch.testing.assert_close(call_layer(conv, x, *graph), summed_loops)
    for graph in [(edge_index, edge_weight), (adjacency, edge_weight[1:])]:
        torch.testing.assert_close(call_layer(accelerated, x, *graph), call_layer(pyg_conv, x, *graph))

    with pytest.raises(InputError, match="defines its own weights"):
        call_layer(conv, x, adjacency, edge_weight[1:])
    if name != "GraphConv":
        with pytest.raises(InputError, match="node 0 has the negative degree"):
            call_layer(conv, x, edge_index, -edge_weight)


@parametrize_layers
@pytest.mark.parametrize("aggr", ["add", "max", "std"])
def test_an_index_out_of_range_is_named(name, aggr):
    edge_index = EDGE_INDEX.clone()
    edge_index[:, 0] = NUM_NODES
    with pytest.raises(IndexError, match=f"index {NUM_NODES}"):
        call_layer(create_layer(semigcn, name, aggr=aggr), sample_tensor(NUM_NODES, NARROW), edge_index)


def test_missing_or_misshapen_arguments_are_named():
    x = sample_tensor(NUM_NODES, NARROW)
    with pytest.raises(InputError, match="needs edge_attr"):
        create_layer(semigcn, "GINEConv")(x, EDGE_INDEX)
    with pytest.raises(InputError, match=rf"\[{EDGE_INDEX.size(1)}, num_channels\]"):
        create_layer(semigcn, "GINEConv")(x, EDGE_INDEX, x)
    with pytest.raises(InputError, match=r"x_0 has shape \[5, 3\]"):
        create_layer(semigcn, "GCN2Conv")(x, x[:5], EDGE_INDEX)


@parametrize_layers
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_half_precision_and_autocast_give_the_dtype_of_pyg(name, dtype):
    conv = create_layer(semigcn, name, WIDE)
    pyg_conv = create_layer(pyg, name, WIDE)
    x = torch.randn(NUM_NODES, WIDE).to(dtype).requires_grad_()
    exact = call_layer(pyg_conv, x.double())
    with torch.autocast(x.device.type, torch.bfloat16):
        outputs = [call_layer(conv.float(), x)]
        expected_dtypes = [call_layer(pyg_conv.float(), x).dtype]
    outputs.append(call_layer(conv.to(dtype), x))
    assert [out.dtype for out in outputs] == [*expected_dtypes, dtype]
    for out in outputs:
        # bfloat16 has 8 significant bits, and the result passes through several roundings.
        assert (out - exact).norm() < 4 * 2**-8 * exact.norm()
        assert torch.autograd.grad(out.sum(), x)[0].dtype is dtype


@cpu_only
def test_half_precision_is_summed_in_float32():
    num_leaves = 70_000
    edge_index = torch.stack([torch.arange(1, num_leaves + 1), torch.zeros(num_leaves, dtype=torch.long)])
    x = torch.full((num_leaves + 1, WIDE), 0.25, dtype=torch.float16)
    expected = torch.full((WIDE,), 0.25 * (num_leaves + 1)).half()
    assert semigcn.GINConv(torch.nn.Identity()).half()(x, edge_index)[0].equal(expected)
    assert semigcn.GINEConv(torch.nn.Identity()).half()(x, edge_index, torch.zeros_like(x[1:]))[0].equal(expected)


@parametrize_layers
@pytest.mark.parametrize("aggr", ["add", "max"])
def test_function_transforms_and_double_backward_match_pyg(name, aggr):
    x = sample_tensor(NUM_NODES, NARROW)
    edge_weight = EDGE_WEIGHT.double() if name != "TAGConv" else None
    results = []
    for namespace in (semigcn, pyg):
        conv = create_layer(namespace, name, aggr=aggr)

        def compute_loss(x, conv=conv):
            return call_layer(conv, x, EDGE_INDEX, edge_weight).sin().sum()

        [grad] = torch.autograd.grad(compute_loss(x), x, create_graph=True)
        results.append([*torch.autograd.grad(grad.square().sum(), x), *torch.func.jvp(compute_loss, (x,), (x.cos(),))])
        if aggr == "add":  # torch warns that it has no vmap rule for the backward pass of a maximum
            results[-1].append(torch.func.vmap(torch.func.grad(compute_loss))(torch.stack([x, 2 * x])))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["GINConv", "GINEConv"])
def test_overwriting_a_fixed_eps_does_not_affect_a_pending_backward_pass(name):
    x = sample_tensor(NUM_NODES, NARROW)
    conv = create_layer(semigcn, name, eps=0.5)
    actual = call_layer(conv, x)
    conv.eps.fill_(3)
    assert_same_gradients(actual, call_layer(create_layer(pyg, name, eps=0.5), x), [x])


@pytest.mark.parametrize("name", ["APPNP", "GCN2Conv"])
def test_alpha_can_be_a_parameter(name):
    x = sample_tensor(NUM_NODES, NARROW)
    conv = create_layer(semigcn, name)
    pyg_conv = create_layer(pyg, name)
    for layer in (conv, pyg_conv):
        layer.alpha = torch.nn.Parameter(x.new_zeros(()))
    assert_same_results(conv, call_layer(conv, x), pyg_conv, call_layer(pyg_conv, x), [x])


class Caller(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index, edge_weight=None):
        return call_layer(self.conv, x, edge_index, edge_weight)


@pytest.mark.parametrize(("name", "aggr"), [*((name, "add") for name in LAYER_NAMES), ("GraphConv", "min")])
def test_compile_and_export_use_the_kernels(name, aggr):
    conv = create_layer(semigcn, name, aggr=aggr)
    pyg_conv = create_layer(pyg, name, aggr=aggr)
    x = sample_tensor(NUM_NODES, NARROW)
    edge_weight = EDGE_WEIGHT.double().requires_grad_(name in BIPARTITE_LAYERS)
    arguments = (x, EDGE_INDEX, edge_weight)
    torch.compiler.reset()
    actual = torch.compile(Caller(conv), backend="aot_eager", fullgraph=True)(*arguments)
    assert_same_results(conv, actual, pyg_conv, call_layer(pyg_conv, *arguments), [x, edge_weight])

    program = torch.export.export(Caller(conv), (x.detach(), EDGE_INDEX, edge_weight.detach()))
    assert "torch.ops.semigcn." in program.graph_module.code
    assert_same_gradients(program.module()(*arguments), call_layer(pyg_conv, *arguments), [x])


@pytest.mark.parametrize(("name", "is_accelerated"), [*((name, False) for name in LAYER_NAMES), ("SGConv", True)])
def test_torchscript_matches_pyg(name, is_accelerated):
    x = sample_tensor(NUM_NODES, NARROW)
    arguments = {"GCN2Conv": (x, x.cos(), EDGE_INDEX), "GINEConv": (x, EDGE_INDEX, x[EDGE_INDEX[1]])}.get(
        name, (x, EDGE_INDEX)
    )
    conv = semigcn.accelerate(create_layer(pyg, name)) if is_accelerated else create_layer(semigcn, name)
    torch.testing.assert_close(torch.jit.script(conv)(*arguments), create_layer(pyg, name)(*arguments))


class TwoLayerNetwork(torch.nn.Module):
    def __init__(self, namespace):
        super().__init__()
        self.first = create_layer(namespace, "GraphConv", aggr="max")
        self.second = create_layer(namespace, "GINConv")

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index), edge_index)


def test_to_hetero_and_explainers_match_pyg():
    x = sample_tensor(NUM_NODES, NARROW, requires_grad=False)
    features = {"a": x, "b": x[:5]}
    edges = {("a", "to", "b"): EDGE_INDEX[:, EDGE_INDEX[1] < 5], ("b", "to", "a"): EDGE_INDEX[:, EDGE_INDEX[0] < 5]}
    results = []
    for namespace in (semigcn, pyg):
        hetero_out = pyg.to_hetero(TwoLayerNetwork(namespace), (list(features), list(edges)))(features, edges)
        explainer = Explainer(
            TwoLayerNetwork(namespace),
            GNNExplainer(epochs=3),
            explanation_type="model",
            edge_mask_type="object",
            model_config={"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"},
        )
        results.append((hetero_out, explainer(x, EDGE_INDEX, index=1).edge_mask))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "layer",
    [
        semigcn.GraphConv,
        semigcn.SGConv,
        semigcn.TAGConv,
        [
            lambda in_channels, out_channels, bias: semigcn.GINConv(torch.nn.Linear(in_channels, out_channels)),
            lambda in_channels, out_channels, bias: semigcn.APPNP(K=3, alpha=0.1),
        ],
    ],
    ids=["GraphConv", "SGConv", "TAGConv", "GINConv and APPNP"],
)
def test_a_network_trains_as_it_does_on_message_passing(layer):
    data = make_community_graph(num_features=WIDE)
    model = semigcn.GCN(WIDE, NARROW, NARROW, layer=layer, bias=True, dropout=0, ignore_edge_weight=True).double()
    hooked = copy.deepcopy(model)
    hooked.convs[0].register_message_forward_hook(lambda *_: None)
    settings = Settings(epochs=4, stopping=None)
    [actual], [expected] = (semigcn.train(net, data, seeds=[0], settings=settings) for net in (model, hooked))
    torch.testing.assert_close(actual.logits, expected.logits)


@pytest.mark.parametrize("shared_weights", [True, False])
def test_gcn2_conv_rejects_integer_features(shared_weights):
    layer = semigcn.GCN2Conv(4, alpha=0.1, shared_weights=shared_weights)
    with pytest.raises(InputError, match=r"needs floating-point x, got torch\.int64"):
        layer(torch.ones(2, 4, dtype=torch.int64), torch.ones(2, 4), torch.tensor([[0], [1]]))
