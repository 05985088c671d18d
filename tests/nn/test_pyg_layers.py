"""``SAGEConv``, ``GATConv``, ``RGCNConv`` and ``LGConv``, compared with PyG's, which are correct on these inputs."""

import copy
import inspect
import pickle
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks

import semigcn
from semigcn import GCN, nn, train
from semigcn._compat.pyg import set_layer_class
from semigcn.training import Execution, Settings
from semigcn.utils.seeding import fork_rng

import forms
import oracle
from graphs import (
    EDGE_INDEX,
    GRAPHS,
    NUM_NODES,
    make_community_graph,
    make_features,
    make_layer_pair,
    make_random_edges,
)

# Each case is a class name with the positional and keyword arguments of its constructor.
LG_CASE = ("LGConv", (), {})
SAGE_CASE = ("SAGEConv", (5, 4), {})
GAT_CASE = ("GATConv", (5, 4), {"heads": 3, "residual": True, "negative_slope": 0.5})
RGCN_CASE = ("RGCNConv", (5, 4, 3), {})
TYPICAL_CASES = [LG_CASE, SAGE_CASE, GAT_CASE, RGCN_CASE]
FUSED_CASES = [
    *TYPICAL_CASES,
    ("LGConv", (), {"normalize": False}),
    ("SAGEConv", (5, 40), {"aggr": "sum", "normalize": True, "project": True}),
    ("SAGEConv", (5, 4), {"root_weight": False, "bias": False, "flow": "target_to_source"}),
    ("GATConv", (5, 4), {}),
    ("GATConv", ((5, 5), 2), {"heads": 2, "concat": False, "add_self_loops": False, "flow": "target_to_source"}),
    ("RGCNConv", (5, 4, 3), {"num_bases": 2, "aggr": "add", "root_weight": False}),
]
FALLBACK_CASES = [("SAGEConv", (5, 4), {"aggr": "max"}), ("RGCNConv", (5, 5, 3), {"num_blocks": 5})]
BIPARTITE_CASES = [
    ("SAGEConv", ((5, 3), 4), {}),
    ("GATConv", ((5, 3), 4), {"heads": 2}),
    ("RGCNConv", ((5, 3), 4, 3), {}),
]
LAZY_CASES = [("SAGEConv", (-1, 4), {}), ("GATConv", (-1, 4), {"heads": 2})]
X = make_features(NUM_NODES, 5)


def parametrize_layers(cases):
    return pytest.mark.parametrize(
        ("name", "args", "options"), cases, ids=lambda value: value if isinstance(value, str) else ""
    )


def make_graph_arguments(name, edge_index):
    """Return the arguments after ``x`` for the layer of class ``name``: ``RGCNConv`` takes edge types too."""
    return (edge_index, edge_index.sum(0) % 3) if name == "RGCNConv" else (edge_index,)


class SingleLayerNet(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.conv(x, edge_index)


def assert_layers_match(conv, pyg_conv, x, *graph, **kwargs):
    """Compare the outputs of two layers in float64, and the gradients of their inputs and parameters."""
    inputs = [features for features in (x if isinstance(x, tuple) else [x]) if features is not None]

    def compute_output_and_gradients(layer):
        out = layer.double()(x, *graph, **kwargs)
        grad_out = torch.arange(out.numel()).view_as(out).sin().double()
        return out, torch.autograd.grad(out, [*inputs, *layer.parameters()], grad_out, materialize_grads=True)

    assert_close(compute_output_and_gradients(conv), compute_output_and_gradients(pyg_conv))


@parametrize_layers(FUSED_CASES + FALLBACK_CASES)
@pytest.mark.parametrize("graph", ["directed", "self-loops and duplicates", "isolated nodes", "hub", "no edges"])
def test_outputs_and_gradients_match_pyg(backend, kernel_calls, name, args, options, graph):
    edge_index, _, num_nodes = GRAPHS[graph]
    conv, pyg_conv = make_layer_pair(name, *args, **options)
    x = make_features(num_nodes, 5).double().requires_grad_()
    assert_layers_match(conv, pyg_conv, x, *make_graph_arguments(name, edge_index))
    assert bool(kernel_calls) == ((name, args, options) in FUSED_CASES)


@parametrize_layers(TYPICAL_CASES)
def test_every_backend_matches_pyg(any_backend, name, args, options):
    conv, pyg_conv = make_layer_pair(name, *args, **options)
    graph = make_graph_arguments(name, make_random_edges(NUM_NODES, 300))
    assert_layers_match(conv, pyg_conv, X.double().requires_grad_(), *graph)


@parametrize_layers(BIPARTITE_CASES)
@pytest.mark.parametrize("size", [(9, 4), (4, 9), (6, 6)], ids=str)
def test_bipartite_graph(kernel_calls, name, args, options, size):
    num_src, num_dst = size
    edge_index = make_random_edges(100, 30) % torch.tensor(size)[:, None]
    x_src = make_features(num_src, 5).double().requires_grad_()
    x_dst = make_features(num_dst, 3).double().requires_grad_()
    conv, pyg_conv = make_layer_pair(name, *args, **options)
    assert_layers_match(conv, pyg_conv, (x_src, x_dst), *make_graph_arguments(name, edge_index))
    assert kernel_calls
    if name != "RGCNConv":
        assert_layers_match(conv, pyg_conv, (x_src, None), edge_index, size=size)
    edge_index[1, 0] = num_dst
    with pytest.raises(IndexError, match=f"contains the index {num_dst}"):
        conv((x_src, x_dst), *make_graph_arguments(name, edge_index))


@pytest.mark.parametrize("num_bases", [None, 2])
def test_rgcn_conv_without_features(backend, kernel_calls, num_bases):
    conv, pyg_conv = make_layer_pair("RGCNConv", NUM_NODES, 4, 3, num_bases=num_bases)
    assert_layers_match(conv, pyg_conv, None, *make_graph_arguments("RGCNConv", make_random_edges(NUM_NODES, 60)))
    assert kernel_calls


@parametrize_layers([LG_CASE, SAGE_CASE, GAT_CASE])
@forms.parametrize_all_formats
def test_every_graph_format_and_sparse_features(name, args, options, to_format):
    conv, pyg_conv = make_layer_pair(name, *args, **options)
    expected = pyg_conv(X, EDGE_INDEX)
    assert_close(conv(X, to_format(EDGE_INDEX, None, NUM_NODES)[0]), expected)
    assert_close(conv(X.to_sparse(), EDGE_INDEX), expected)


@parametrize_layers(TYPICAL_CASES + LAZY_CASES)
def test_equal_seed_gives_equal_parameters_and_interface(name, args, options):
    def create_and_call(package):
        torch.manual_seed(1)
        conv = getattr(package, name)(*args, **options)
        interface = {
            "repr": repr(conv),
            "constructor": list(inspect.signature(type(conv)).parameters.values()),
            "forward": list(inspect.signature(conv.forward).parameters.values()),
        }
        out = conv(X, *make_graph_arguments(name, EDGE_INDEX))
        interface["state_dict_keys"] = list(conv.state_dict())
        return (out, dict(conv.state_dict())), interface

    actual_tensors, actual_interface = create_and_call(semigcn)
    expected_tensors, expected_interface = create_and_call(pyg)
    assert_close(actual_tensors, expected_tensors)
    assert actual_interface == expected_interface


def call_with_feature(feature, layer, x, graph):
    """Call ``layer`` through one feature of torch or PyG, and return the tensors to compare."""
    if feature == "pickle":
        layer = pickle.loads(pickle.dumps(layer))
    elif feature == "script":
        layer = torch.jit.script(SingleLayerNet(layer))
    elif feature == "compile":
        torch.compiler.reset()
        layer = torch.compile(layer, fullgraph=True, backend="aot_eager")
    elif feature == "explain":
        set_masks(layer, torch.linspace(-1, 1, EDGE_INDEX.size(1)), EDGE_INDEX)
    elif feature == "hook":
        layer.register_message_forward_hook(lambda _, __, out: 2 * out)
    elif feature == "func":
        return torch.func.jacrev(lambda x: layer(x, *graph))(x)
    elif feature == "double backward":
        x = x.double()
        [grad] = torch.autograd.grad(layer.double()(x, *graph).square().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), x)
    with torch.autocast(x.device.type, enabled=feature == "autocast"):
        return layer(x, *graph).float()


@parametrize_layers(TYPICAL_CASES)
@pytest.mark.parametrize("accelerated", [False, True], ids=["drop-in", "accelerated"])
@pytest.mark.parametrize(
    "feature",
    ["call", "pickle", "script", "compile", "explain", "hook", "func", "double backward", "mutated graph", "autocast"],
)
def test_torch_and_pyg_features_match_pyg(kernel_calls, name, args, options, accelerated, feature):
    if feature == "script" and name in ("GATConv", "RGCNConv"):
        pytest.skip("PyG's own layer does not compile to TorchScript")
    graph = make_graph_arguments(name, EDGE_INDEX.clone())
    if feature == "explain" and name == "RGCNConv":
        # PyG applies the full edge mask to each relation, so it can explain only a single relation.
        args = (5, 4, 1)
        graph = (EDGE_INDEX, torch.zeros_like(graph[1]))
    conv, pyg_conv = make_layer_pair(name, *args, **options)
    if accelerated:
        conv = semigcn.accelerate(copy.deepcopy(pyg_conv))
    x = X.clone().requires_grad_()

    if feature == "compile" and name == "RGCNConv":  # PyG's layer has graph breaks
        assert_close(torch.compile(conv, backend="eager")(x, *graph), pyg_conv(x, *graph))
        return
    if feature == "mutated graph":
        conv(x, *graph)
        graph[-1].data[..., :5] = 0
    actual = call_with_feature(feature, conv, x, graph)
    expected = call_with_feature(feature, pyg_conv, x, graph)
    tolerance = {"atol": 0.05, "rtol": 0.05} if feature == "autocast" else {}
    assert_close(actual, expected, **tolerance)
    if feature == "call":
        assert kernel_calls


def test_attention_dropout_is_unbiased_and_applies_only_in_training():
    conv, pyg_conv = make_layer_pair("GATConv", 5, 4, heads=2, dropout=0.5)
    expected = pyg_conv.eval()(X, EDGE_INDEX)
    samples = torch.stack([conv(X, EDGE_INDEX) for _ in range(1500)])
    assert samples.std(0).min() > 0.01
    assert_close(samples.mean(0), expected, atol=0.2, rtol=0)
    assert_close(conv.eval()(X, EDGE_INDEX), expected)


def test_gat_conv_allocates_no_tensor_of_edges_by_heads(monkeypatch):
    output_numels = []

    class RecordNumel(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            out = func(*args, **kwargs or {})
            output_numels.append(out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    monkeypatch.setattr("semigcn.ops.modes.is_tracing", lambda: False)  # or the dispatch mode causes a fallback
    conv = nn.GATConv(5, 8, heads=4)
    x = make_features(100, 5)
    edge_index = make_random_edges(100, 40_000)
    with RecordNumel():
        conv(x, edge_index).sum().backward()
    assert 40_000 <= max(output_numels) < 40_000 * 3  # edge_index has two elements for each edge


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("concat", [True, False])
def test_gat_conv_runs_half_precision_on_the_kernels(backend, kernel_calls, dtype, concat):
    conv, pyg_conv = make_layer_pair("GATConv", 5, 4, heads=2, concat=concat)
    x = X.to(dtype).requires_grad_()
    out = conv.to(dtype)(x, EDGE_INDEX)
    assert kernel_calls
    assert out.dtype is pyg_conv.to(dtype)(x, EDGE_INDEX).dtype

    expected = pyg_conv.float()(x.float(), EDGE_INDEX)
    tolerance = 8 * torch.finfo(dtype).eps
    assert_close(out.float(), expected, atol=tolerance, rtol=tolerance)
    assert_close(
        torch.autograd.grad(out.sum(), x), torch.autograd.grad(expected.sum(), x), atol=tolerance, rtol=tolerance
    )


def test_attention_weights_and_edge_features_match_pyg():
    conv, pyg_conv = make_layer_pair("GATConv", 5, 4, edge_dim=2)
    edge_attr = make_features(EDGE_INDEX.size(1), 2)
    actual = conv(X, EDGE_INDEX, edge_attr, return_attention_weights=True)
    assert_close(actual, pyg_conv(X, EDGE_INDEX, edge_attr, return_attention_weights=True))


def test_to_hetero_matches_pyg():
    x_dict = {"a": X, "b": X[:7]}
    edge_index_dict = {("a", "to", "b"): EDGE_INDEX % 7, ("b", "to", "a"): EDGE_INDEX % 6}

    def convert_and_call(layer):
        torch.manual_seed(0)
        model = pyg.to_hetero(SingleLayerNet(layer), (list(x_dict), list(edge_index_dict)))
        return model(x_dict, edge_index_dict)

    conv, pyg_conv = make_layer_pair("SAGEConv", 5, 4)
    assert_close(convert_and_call(conv), convert_and_call(pyg_conv))


@pytest.mark.parametrize(
    "layer", [nn.SAGEConv, partial(nn.GATConv, heads=2, concat=False, dropout=0.3)], ids=["sage", "gat"]
)
def test_batched_training_matches_a_single_run_and_pyg_layers(layer):
    data = make_community_graph()
    data.edge_weight = None
    model = GCN(40, 8, 3, bias=True, layer=layer).double()
    settings = Settings(6, stopping=None)
    batched_run = train(model, data, [0, 1, 2], settings)[2]
    [single_run] = train(model, data, [2], settings, execution=Execution(prune=False, replay=False))
    assert_close((batched_run.losses, batched_run.logits), (single_run.losses, single_run.logits))

    model.load_state_dict(single_run.weights)
    for conv in model.convs:
        set_layer_class(conv, getattr(pyg, type(conv).__name__))
    conv1, conv2 = model.eval().convs
    assert_close(single_run.logits, conv2(conv1(data.x, data.edge_index).relu(), data.edge_index))


def test_lg_conv_with_learnable_edge_weights_matches_the_oracle():
    edge_index, edge_weight, num_nodes = GRAPHS["weighted"]
    x = make_features(num_nodes, 5).double().requires_grad_()
    edge_weight = edge_weight.clone().requires_grad_()
    expected = oracle.normalize_symmetric(oracle.to_dense_adjacency(edge_index, edge_weight, num_nodes)) @ x
    oracle.assert_same_gradients(nn.LGConv()(x, edge_index, edge_weight), expected, [x, edge_weight])


@pytest.mark.parametrize("layer", [nn.SAGEConv, nn.GATConv])
def test_module_hook_does_not_change_a_network_on_a_weighted_graph(layer):
    model = nn.GCN(40, 8, 3, layer=layer, ignore_edge_weight=True).double().eval()
    data = make_community_graph()
    expected = model(data.x, data.edge_index, data.edge_weight)
    hook_calls = []
    model.convs[1].register_forward_hook(lambda *_: hook_calls.append(1))
    assert_close(model(data.x, data.edge_index, data.edge_weight), expected)
    assert hook_calls == [1]


@pytest.mark.parametrize("num_bases", [None, 2])
def test_training_an_rgcn_network_matches_pyg_layers(num_bases):
    data = make_community_graph()
    data.edge_type = torch.arange(data.num_edges) % 3
    layer = partial(nn.RGCNConv, num_relations=3, num_bases=num_bases)
    model = nn.GCN(40, 8, 3, dropout=0, bias=True, layer=layer).double()
    settings = Settings(epochs=6, learning_rate=0.01, weight_decay=0, stopping=None)
    run = train(model, data, [3, 4], settings)[1]

    with torch.device("cpu"), fork_rng(4):
        model.cpu().reset_parameters()
    pyg_convs = torch.nn.ModuleList([pyg.RGCNConv(40, 8, 3, num_bases), pyg.RGCNConv(8, 3, 3, num_bases)]).double()
    pyg_convs.load_state_dict(model.convs.state_dict())
    optimizer = torch.optim.Adam(pyg_convs.parameters(), lr=0.01)

    def compute_pyg_logits():
        hidden = pyg_convs[0](data.x, data.edge_index, data.edge_type).relu()
        return pyg_convs[1](hidden, data.edge_index, data.edge_type)

    for _ in range(6):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(compute_pyg_logits()[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    assert_close(run.logits, compute_pyg_logits(), atol=1e-5, rtol=1e-5)
    model.to(data.edge_type.device).load_state_dict(run.weights)
    assert_close(model(data.x, data.edge_index, data.edge_type), run.logits)


@pytest.mark.parametrize("channels", [(3, 40), (8, 8), (40, 3)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SAGEConv", {}),
        ("GATConv", {"heads": 3}),
        ("RGCNConv", {"num_relations": 2}),
        ("RGCNConv", {"num_relations": 20}),
        ("RGCNConv", {"num_relations": 90}),
    ],
)
def test_each_order_of_the_products_matches_pyg(backend, name, options, channels):
    x = torch.randn(2100, channels[0], dtype=torch.float64, requires_grad=True)
    graph = [torch.randint(2100, (2, 9000))]
    conv = getattr(nn, name)(*channels, **options).double()
    pyg_conv = getattr(pyg, name)(*channels, **options).double()
    conv.load_state_dict(pyg_conv.state_dict())
    if name == "RGCNConv":
        graph.append(torch.randint(options["num_relations"], (9000,)))

    def compute_output_and_gradients(layer):
        out = layer(x, *graph)
        return out, torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    assert_close(compute_output_and_gradients(conv), compute_output_and_gradients(pyg_conv))


@pytest.mark.parametrize("mode", ["autocast", "bfloat16", "forward mode", "vmap", "batch", "batch with dropout"])
@pytest.mark.parametrize("name", ["SAGEConv", "GATConv", "RGCNConv"])
def test_network_supports_every_mode(name, mode):
    options = {"num_relations": 3, "num_bases": 2} if name == "RGCNConv" else {}
    model = GCN(5, 8, 3, dropout=1e-12, layer=partial(getattr(nn, name), **options)).eval()
    graph = make_graph_arguments(name, EDGE_INDEX)

    def call_model(x):
        return model(x, *graph)

    x_batch = torch.stack([X, -X])
    expected = torch.stack([call_model(x) for x in x_batch])
    if mode == "autocast":
        with torch.autocast(X.device.type):
            assert_close(call_model(X).float(), expected[0], atol=0.05, rtol=0.05)
    elif mode == "bfloat16":
        model.bfloat16()
        assert_close(call_model(X.bfloat16()).float(), expected[0], atol=0.05, rtol=0.05)
    elif mode == "forward mode":
        assert_close(torch.func.jacfwd(call_model)(X), torch.autograd.functional.jacobian(call_model, X))
    elif mode == "vmap":
        assert_close(torch.func.vmap(call_model)(x_batch), expected)
    else:
        model.train(mode == "batch with dropout")
        assert_close(call_model(x_batch), expected)
