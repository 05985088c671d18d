"""``GATConv``, ``GATv2Conv`` and ``TransformerConv``, compared with PyG's in float64.

All layers have two heads of up to eight channels, so that each Numba kernel is compiled once.
"""

import copy
import io
import pickle
import random
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.typing import SparseTensor

import semigcn
from semigcn import nn
from semigcn.errors import InputError
from semigcn.nn.kernel_support import FallbackReason
from semigcn.training import Settings

from forms import needs_extensions

LAYER_NAMES = ["GATConv", "GATv2Conv", "TransformerConv"]
NUM_HEADS = 2
NUM_NODES = 9
parametrize_layers = pytest.mark.parametrize("name", LAYER_NAMES)


def make_layer_pair(name, in_channels=5, out_channels=3, **options):
    """Return this package's layer and PyG's in float64, with equal parameters that are all random."""
    conv = getattr(nn, name)(in_channels, out_channels, NUM_HEADS, **options).double()
    for parameter in conv.parameters():
        parameter.data.normal_()
    pyg_conv = getattr(pyg, name)(in_channels, out_channels, NUM_HEADS, **options).double()
    pyg_conv.load_state_dict(conv.state_dict())
    return conv, pyg_conv


def make_features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def make_edge_index(num_src=NUM_NODES, num_dst=NUM_NODES, num_edges=30):
    """Return unsorted edges with duplicates and self-loops. The last target node is isolated."""
    return torch.stack([torch.randint(num_src, (num_edges,)), torch.randint(num_dst - 1, (num_edges,))])


def make_arguments(edge_dim=None):
    edge_index = make_edge_index()
    edge_attr = None if edge_dim is None else make_features(edge_index.size(1), edge_dim)
    return make_features(NUM_NODES, 5), edge_index, edge_attr


def list_tensors(value):
    """Flatten a layer's arguments or results to dense tensors."""
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in list_tensors(item)]
    if isinstance(value, SparseTensor):
        return list_tensors(value.coo())
    if not isinstance(value, torch.Tensor):
        return []
    if value.layout is not torch.strided:
        return [value.detach().to_dense()]
    return [value.as_tensor() if isinstance(value, EdgeIndex) else value]


def compute_results(conv, *args, extra_inputs=(), order=1, **kwargs):
    """Return the layer's results, and their derivatives up to ``order`` with respect to all inputs and parameters."""
    inputs = [tensor for tensor in list_tensors([args, extra_inputs, *conv.parameters()]) if tensor.requires_grad]
    results = outputs = list_tensors(conv(*args, **kwargs))
    for remaining_order in reversed(range(order)):
        terms = [(out * torch.arange(out.numel()).view_as(out).cos()).sum() for out in outputs if out.requires_grad]
        outputs = torch.autograd.grad(sum(terms), inputs, create_graph=remaining_order > 0, materialize_grads=True)
        results = [*results, *outputs]
    return results


def assert_matches_pyg(conv, pyg_conv, *args, pyg_args=None, **kwargs):
    with semigcn.trace_dispatch() as trace:
        actual = compute_results(conv, *args, **kwargs)
    assert [call.path for call in trace] == ["fused"]
    assert_close(actual, compute_results(pyg_conv, *(pyg_args or args), **kwargs), check_layout=False)


def draw_options(name, rng):
    options = {"concat": rng.random() < 0.5, "bias": rng.random() < 0.7, "edge_dim": rng.choice([None, 1, 3])}
    if name == "TransformerConv":
        return options | {"beta": rng.random() < 0.5, "root_weight": rng.random() < 0.7}
    options["negative_slope"] = rng.choice([0.2, 0, -0.5, 2.0])
    options["add_self_loops"] = rng.random() < 0.7
    options["residual"] = rng.random() < 0.5
    tensor_fill_value = make_features(options["edge_dim"] or 1)
    options["fill_value"] = rng.choice(["mean", "add", "max", "min", "mul", 0.5, None, tensor_fill_value])
    if name == "GATv2Conv":
        options["share_weights"] = rng.random() < 0.3
    return options


def check_random_call(name, seed):
    """Compare a call with PyG's, for options, node sets and an index format that are drawn from ``seed``."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    options = draw_options(name, rng)
    num_dst = rng.choice([NUM_NODES, NUM_NODES, 4, 13])
    if num_dst > NUM_NODES and options.get("add_self_loops") and isinstance(options["fill_value"], str):
        options["fill_value"] = 1  # PyG reduces into too few rows
    kwargs = {"return_attention_weights": rng.choice([None, None, True, False]), "order": rng.choice([1, 1, 2])}
    in_channels = rng.choice([5, (5, 5)])
    x = make_features(NUM_NODES, 5)
    if num_dst == NUM_NODES:
        options["flow"] = rng.choice(["source_to_target", "target_to_source"])
    elif name == "GATConv" and rng.random() < 0.3:
        x = (x, None)
        kwargs["size"] = (NUM_NODES, num_dst)
    else:
        in_channels = 5 if options.get("share_weights") else (5, 4)
        x = (x, make_features(num_dst, 5 if options.get("share_weights") else 4))

    edge_index = make_edge_index(num_dst=num_dst, num_edges=rng.choice([1, 12, 150]))
    edge_attr = None
    if options["edge_dim"] is not None and (name == "TransformerConv" or rng.random() < 0.9):
        is_vector = options["edge_dim"] == 1 and name != "TransformerConv" and rng.random() < 0.5
        is_vector &= not isinstance(options.get("fill_value"), torch.Tensor)
        edge_attr = make_features(edge_index.size(1), *[] if is_vector else [options["edge_dim"]])
        edge_attr.requires_grad_(rng.random() < 0.5)
    to_format = rng.choice([torch.clone, lambda index: index.T.contiguous().T, EdgeIndex, torch.Tensor.int])
    if to_format is torch.Tensor.int and kwargs["return_attention_weights"] is not None:
        to_format = torch.clone  # PyG returns the dtype that it gets, and its gradients are wrong for int32

    conv, pyg_conv = make_layer_pair(name, in_channels, rng.choice([1, 3, 8]), **options)
    kwargs["extra_inputs"] = [options.get("fill_value")]
    assert_matches_pyg(
        conv, pyg_conv, x, to_format(edge_index), edge_attr, pyg_args=(x, edge_index, edge_attr), **kwargs
    )


@parametrize_layers
def test_random_options_and_inputs_match_pyg(backend, name):
    for seed in range(40):
        check_random_call(name, seed)


def test_random_gat_calls_match_pyg_on_the_kernels_for_large_graphs(monkeypatch):
    monkeypatch.setattr("semigcn.graph.small_graph.MAX_EDGES", -1)
    for seed in range(40):
        check_random_call("GATConv", seed)


@pytest.mark.parametrize("num_dst", [NUM_NODES, 4])
def test_gat_as_one_autograd_node_and_as_separate_ones_matches_pyg(monkeypatch, num_dst):
    monkeypatch.setattr("semigcn.graph.small_graph.MAX_EDGES", -1)
    conv, pyg_conv = make_layer_pair("GATConv", out_channels=7)
    x = make_features(NUM_NODES, 5)
    args = (x if num_dst == NUM_NODES else (x, make_features(num_dst, 5)), make_edge_index(num_dst=num_dst))
    expected_jacobian = torch.autograd.functional.jacobian(partial(pyg_conv, edge_index=args[1] % 4), x)
    for max_numel, node_name in [(1000, "SingleNodeFunctionBackward"), (0, "AttentionFunctionBackward")]:
        monkeypatch.setattr("semigcn.ops.attention_single_node.MAX_FEATURE_NUMEL", max_numel)
        assert conv(*args).grad_fn.name() == node_name or x.is_cuda
        assert_matches_pyg(conv, pyg_conv, *args)
        assert_matches_pyg(conv, pyg_conv, *args, order=2)
        jacobian = torch.autograd.functional.jacobian(partial(conv, edge_index=args[1] % 4), x, vectorize=True)
        assert_close(jacobian, expected_jacobian)


def to_adjacency(layout, edge_index, values, size):
    if layout == "SparseTensor":
        return SparseTensor(row=edge_index[1], col=edge_index[0], value=values, sparse_sizes=size)
    adjacency = torch.sparse_coo_tensor(edge_index.flip(0), values, (*size, *values.shape[1:]))
    return adjacency if layout == "uncoalesced" else adjacency.coalesce().to_sparse(layout=getattr(torch, layout))


SPARSE_TENSOR = pytest.param("SparseTensor", marks=needs_extensions)


@parametrize_layers
@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr", SPARSE_TENSOR])
def test_rectangular_sparse_adjacency_matches_pyg(name, layout):
    x = (make_features(NUM_NODES, 5), make_features(6, 5))
    adjacency = to_adjacency(layout, make_edge_index(num_dst=6), torch.rand(30), (6, NUM_NODES))
    for options in [{}] if name == "TransformerConv" else [{}, {"add_self_loops": False}]:
        conv, pyg_conv = make_layer_pair(name, **options)
        assert_matches_pyg(conv, pyg_conv, x, adjacency)
        assert_matches_pyg(conv, pyg_conv, x, adjacency, return_attention_weights=True)


@pytest.mark.parametrize("layout", ["uncoalesced", "sparse_coo", "sparse_csr", "sparse_csc", SPARSE_TENSOR])
def test_sparse_adjacency_with_edge_features_matches_its_edge_list(layout):
    """PyG raises an error for each of these calls."""
    conv, pyg_conv = make_layer_pair("GATv2Conv", edge_dim=3)
    x = make_features(NUM_NODES, 5)
    edge_index = make_edge_index().unique(dim=1)
    edge_attr = torch.randn(edge_index.size(1), 3, dtype=torch.float64)
    adjacency = to_adjacency(layout, edge_index, edge_attr, (NUM_NODES, NUM_NODES))
    expected_out, (expected_index, expected_weights) = pyg_conv(x, edge_index, edge_attr, return_attention_weights=True)
    out, weighted = conv(x, adjacency, return_attention_weights=True)
    assert_close(out, expected_out)
    dense_weights = (weighted if layout == "SparseTensor" else weighted[0]).detach().to_dense()
    assert_close(dense_weights[expected_index[1], expected_index[0]], expected_weights)
    if layout == "uncoalesced":
        assert not adjacency.is_coalesced()
        assert_close(conv(x, to_adjacency(layout, edge_index, edge_attr[:, 0], adjacency.shape[:2]), edge_attr), out)


@parametrize_layers
def test_values_of_a_sparse_adjacency_are_differentiable_edge_features(name):
    conv, pyg_conv = make_layer_pair(name, edge_dim=3)
    edge_index = make_edge_index().unique(dim=1)
    x = make_features(NUM_NODES, 5)
    edge_attr = make_features(edge_index.size(1), 3)
    adjacency = to_adjacency("uncoalesced", edge_index, edge_attr, (NUM_NODES, NUM_NODES))
    [actual] = torch.autograd.grad(conv(x, adjacency).square().sum(), edge_attr)
    assert_close(actual, *torch.autograd.grad(pyg_conv(x, edge_index, edge_attr).square().sum(), edge_attr))


def test_rectangular_adjacency_without_target_features():
    conv, pyg_conv = make_layer_pair("GATConv", add_self_loops=False)
    adjacency = to_adjacency("sparse_csr", make_edge_index(num_dst=4), torch.ones(30), (4, NUM_NODES))
    assert_matches_pyg(conv, pyg_conv, (make_features(NUM_NODES, 5), None), adjacency)


@parametrize_layers
def test_sparse_features_match_pyg(name):
    conv, pyg_conv = make_layer_pair(name)
    x = torch.randn(NUM_NODES, 5, dtype=torch.float64).relu()
    edge_index = make_edge_index()
    assert_matches_pyg(conv, pyg_conv, x.to_sparse_csr(), edge_index, pyg_args=(x, edge_index))


@parametrize_layers
@pytest.mark.parametrize("num_nodes", [0, 3])
def test_graph_without_edges(backend, name, num_nodes):
    conv, pyg_conv = make_layer_pair(name, edge_dim=3)
    args = (make_features(num_nodes, 5), torch.empty(2, 0, dtype=torch.long), make_features(0, 3))
    assert_matches_pyg(conv, pyg_conv, *args, return_attention_weights=True)


@parametrize_layers
@pytest.mark.parametrize("in_channels", [5, -1, (-1, -1)], ids=str)
def test_equal_seed_gives_equal_parameters(name, in_channels):
    options = {"beta": True} if name == "TransformerConv" else {"residual": True, "dropout": 0.5}
    args = make_arguments(edge_dim=3)
    layers = []
    for library in (nn, pyg):
        torch.manual_seed(1)
        layers.append(getattr(library, name)(in_channels, 3, NUM_HEADS, edge_dim=-1, **options).double())
        layers[-1](*args)
    conv, pyg_conv = layers
    assert repr(conv) == repr(pyg_conv)
    assert list(conv.state_dict()) == list(pyg_conv.state_dict())
    assert_close(conv.state_dict(), pyg_conv.state_dict(), rtol=0, atol=0)


@parametrize_layers
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_dropout_matches_pyg_with_the_same_mask(backend, monkeypatch, name, edge_dim):
    conv, pyg_conv = make_layer_pair(name, dropout=0.4, edge_dim=edge_dim)
    args = make_arguments(edge_dim)
    with monkeypatch.context() as patch:
        patch.setattr(type(conv), "returned_weights", nn.GATConv.returned_weights)
        torch.manual_seed(1)
        _, (_, dropped_weights) = conv(*args, return_attention_weights=True)
    is_kept = dropped_weights != 0
    assert 0.4 < is_kept.double().mean() < 0.8
    monkeypatch.setattr("torch.nn.functional.dropout", lambda weights, p, training: weights * is_kept / (1 - p))
    for return_weights, order in [(None, 1), (True, 1), (True, 2)]:
        torch.manual_seed(1)
        assert_matches_pyg(conv, pyg_conv, *args, return_attention_weights=return_weights, order=order)
    assert not torch.equal(conv(*args), conv(*args))
    assert torch.equal(conv.eval()(*args), conv(*args))


@parametrize_layers
def test_gradient_of_the_coefficients_alone_and_batched_gradients(name):
    conv, pyg_conv = make_layer_pair(name, edge_dim=3)
    x, edge_index, edge_attr = make_arguments(edge_dim=3)
    jacobians = []
    for layer, vectorize in [(pyg_conv, False), (conv, False), (conv, True)]:

        def compute_weights(x, edge_attr, layer=layer):
            return layer(x, edge_index, edge_attr, return_attention_weights=True)[1][1][:3]

        jacobians.append(torch.autograd.functional.jacobian(compute_weights, (x, edge_attr), vectorize=vectorize))
    assert_close(jacobians[1:], [jacobians[0]] * 2)


@parametrize_layers
@pytest.mark.parametrize("mode", ["float16", "bfloat16", "autocast"])
def test_low_precision_has_the_dtypes_of_pyg(name, mode):
    conv, pyg_conv = make_layer_pair(name, edge_dim=3)
    for parameter in [*conv.parameters(), *pyg_conv.parameters()]:
        parameter.data *= 0.3
    x, edge_index, edge_attr = make_arguments(edge_dim=3)
    expected = compute_results(pyg_conv, x, edge_index, edge_attr, return_attention_weights=True)
    dtype = torch.float32 if mode == "autocast" else getattr(torch, mode)
    args = (x.detach().to(dtype).requires_grad_(), edge_index, edge_attr.detach().to(dtype).requires_grad_())
    with torch.autocast(x.device.type, torch.bfloat16, enabled=mode == "autocast"), semigcn.trace_dispatch() as trace:
        actual = compute_results(conv.to(dtype), *args, return_attention_weights=True)
        assert not trace.fallbacks
        pyg_results = compute_results(pyg_conv.to(dtype), *args, return_attention_weights=True)
    assert [tensor.dtype for tensor in actual] == [tensor.dtype for tensor in pyg_results]
    epsilon = torch.finfo(torch.float16 if mode == "float16" else torch.bfloat16).eps
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).abs().max() <= 8 * epsilon * max(1, expected_tensor.abs().max())


@parametrize_layers
def test_compiled_and_exported_layers_keep_the_kernels(name):
    conv, pyg_conv = make_layer_pair(name, edge_dim=3)
    args = make_arguments(edge_dim=3)
    torch.compiler.reset()
    compiled = torch.compile(conv, backend="aot_eager", fullgraph=True)
    kwargs = {"return_attention_weights": True}
    assert_close(compute_results(compiled, *args, **kwargs), compute_results(pyg_conv, *args, **kwargs))

    num_nodes = torch.export.Dim("num_nodes")
    num_edges = torch.export.Dim("num_edges")
    program = torch.export.export(conv, args, dynamic_shapes=[{0: num_nodes}, {1: num_edges}, {0: num_edges}])
    assert "semigcn.attend" in str(program.graph)
    file = io.BytesIO()
    torch.export.save(program, file)
    module = torch.export.load(file).module()
    other_args = (make_features(20, 5), make_edge_index(20, 20, 50), make_features(50, 3))
    expected = compute_results(pyg_conv.requires_grad_(False), *other_args, order=2)
    assert_close(compute_results(module.requires_grad_(False), *other_args, order=2), expected)


def test_compiled_dropout_and_bipartite_input_match_eager_mode():
    conv, _ = make_layer_pair("GATConv", dropout=0.5)
    args = ((make_features(NUM_NODES, 5), make_features(4, 5)), make_edge_index(num_dst=4))
    torch.compiler.reset()
    results = []
    for layer in (conv, torch.compile(conv, backend="aot_eager", fullgraph=True)):
        torch.manual_seed(1)
        results.append(compute_results(layer, *args))
    assert_close(*results)


class LargestAllocation(TorchDispatchMode):
    """Records the size of the largest tensor that an operator returns."""

    numel = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.numel = max([self.numel, *(tensor.numel() for tensor in list_tensors(result))])
        return result


@parametrize_layers
def test_no_tensor_has_a_row_for_each_edge_and_a_column_for_each_channel(monkeypatch, name):
    monkeypatch.setattr("semigcn.ops.modes.count_dispatch_modes", lambda: 0)  # keep the eager path
    conv, _ = make_layer_pair(name, out_channels=8, edge_dim=3)
    args = (make_features(NUM_NODES, 5), make_edge_index(num_edges=1000), make_features(1000, 3))
    with LargestAllocation() as mode:
        compute_results(conv, *args)
    assert mode.numel <= (1000 + NUM_NODES) * 3


@parametrize_layers
def test_customizations_fall_back_with_a_reason(name):
    args = make_arguments(edge_dim=3)

    def double_output(module, inputs, output):
        return 2 * output

    customizations = [
        (FallbackReason.HOOK, lambda layer: layer.register_message_forward_hook(double_output)),
        (FallbackReason.MODIFIED_LINEAR, lambda layer: layer.lin_edge.register_forward_hook(double_output)),
        (FallbackReason.AGGREGATION, lambda layer: setattr(layer, "aggr_module", pyg.MaxAggregation())),
    ]
    if name != "TransformerConv":
        customizations.append(
            (FallbackReason.HOOK, lambda layer: layer.register_edge_update_forward_hook(double_output))
        )
    for reason, customize in customizations:
        conv, pyg_conv = make_layer_pair(name, edge_dim=3)
        customize(conv)
        customize(pyg_conv)
        with semigcn.trace_dispatch() as trace:
            actual = compute_results(conv, *args)
        assert [call.reason for call in trace] == [reason.value]
        assert_close(actual, compute_results(pyg_conv, *args))


@parametrize_layers
def test_hooks_on_the_node_linears_run_on_the_fused_path(name):
    options = {"beta": True} if name == "TransformerConv" else {"residual": True}
    conv, pyg_conv = make_layer_pair(name, **options)
    for module in [*conv.modules(), *pyg_conv.modules()]:
        if isinstance(module, pyg.Linear):
            module.register_forward_hook(lambda module, inputs, output: output.tanh())
    assert_matches_pyg(conv, pyg_conv, *make_arguments())


@parametrize_layers
def test_hook_on_a_lazy_edge_linear_runs_in_the_first_call(name):
    conv = getattr(nn, name)(5, 3, NUM_HEADS, edge_dim=-1).double()
    conv.lin_edge.register_forward_hook(lambda module, inputs, output: output.tanh())
    args = make_arguments(edge_dim=3)
    assert_close(conv(*args), getattr(pyg, name).forward(conv, *args))


@pytest.mark.parametrize("name", LAYER_NAMES[:2])
def test_explainer_mask_follows_self_loops_that_are_listed_first(name):
    conv, pyg_conv = make_layer_pair(name)
    accelerated = semigcn.accelerate(copy.deepcopy(pyg_conv))
    x = make_features(3, 5)
    self_loops_last = torch.tensor([[0, 1, 1, 2, 0, 1, 2], [1, 0, 2, 1, 0, 1, 2]])
    mask = torch.randn(7, dtype=torch.float64)

    def explain(layer, order):
        set_masks(layer, mask[order], self_loops_last[:, order])
        return layer(x, self_loops_last[:, order])

    order = torch.tensor([6, 4, 5, 0, 1, 2, 3])
    assert_close(explain(conv, order), explain(pyg_conv, torch.arange(7)))
    assert_close(explain(accelerated, order), explain(pyg_conv, order))


@parametrize_layers
def test_function_transforms_match_pyg(name):
    x, edge_index, _ = make_arguments()
    results = [
        torch.func.jvp(partial(layer, edge_index=edge_index), (x,), (x.cos(),)) for layer in make_layer_pair(name)
    ]
    assert_close(*results)


@parametrize_layers
def test_accelerated_copied_and_pickled_layers_match_pyg(name):
    _, pyg_conv = make_layer_pair(name, edge_dim=3)
    conv = semigcn.accelerate(copy.deepcopy(pyg_conv))
    for layer in (conv, copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert_matches_pyg(layer, pyg_conv, *make_arguments(edge_dim=3))


@pytest.mark.parametrize("name", LAYER_NAMES[1:])
def test_network_of_attention_layers_matches_its_layers_in_pyg(name):
    model = nn.GCN(5, 4, 3, layer=partial(getattr(nn, name), heads=NUM_HEADS, concat=False)).double().eval()
    x = make_features(2, NUM_NODES, 5)
    edge_index = make_edge_index()
    first, second = (partial(getattr(pyg, name).forward, conv, edge_index=edge_index) for conv in model.convs)
    assert_close(model(x, edge_index), torch.stack([second(first(x_slice).relu()) for x_slice in x]))


@pytest.mark.parametrize(("name", "options"), [("GATv2Conv", {"residual": True}), ("TransformerConv", {"beta": True})])
def test_batched_training_on_the_receptive_field_matches_training_with_pyg(name, options):
    edge_index = make_edge_index(40, 40, 60)
    train_mask = torch.arange(40) < 4
    data = Data(x=torch.randn(40, 5).double(), edge_index=edge_index, y=torch.arange(40) % 2, train_mask=train_mask)
    model = nn.GCN(5, 4, 2, dropout=0.3, layer=partial(getattr(nn, name), heads=NUM_HEADS, concat=False, **options))
    train = partial(semigcn.train, model.double(), data, seeds=[0, 1], settings=Settings(epochs=4, stopping=None))
    actual = [run.logits for run in train()]
    for conv in model.convs:
        conv.register_message_forward_hook(lambda module, inputs, output: None)
    assert_close(actual, [run.logits for run in train()])


@parametrize_layers
def test_invalid_arguments_are_rejected(name):
    conv, _ = make_layer_pair(name, edge_dim=3)
    x, edge_index, edge_attr = make_arguments(edge_dim=3)
    for invalid_attr in (edge_attr[1:], edge_attr[:, 1:]):
        with pytest.raises(InputError, match=r"edge_attr must have shape \[num_edges, edge_dim\] = \[30, 3\]"):
            conv(x, edge_index, invalid_attr)
    with pytest.raises(IndexError, match="contains the index 9"):
        conv(x, edge_index.index_fill(1, torch.tensor([0]), 9), edge_attr)
    with pytest.raises(InputError, match="floating-point x"):
        conv(x.long(), edge_index, edge_attr)
    if name != "GATConv":
        with pytest.raises(InputError, match="features of the target nodes"):
            conv((x, None), edge_index, edge_attr)


def test_missing_or_unexpected_edge_features_are_rejected():
    x, edge_index, edge_attr = make_arguments(edge_dim=3)
    with pytest.raises(InputError, match="has no edge_dim"):
        make_layer_pair("GATv2Conv")[0](x, edge_index, edge_attr)
    with pytest.raises(InputError, match="pass edge_attr"):
        make_layer_pair("TransformerConv", edge_dim=3)[0](x, edge_index)
