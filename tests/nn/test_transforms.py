"""Every mode of autograd, and torch's compilers, compared with the dense oracle."""

import io

import pytest
import torch
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from semigcn import GCN, ChebConv, GCNConv

import forms
import oracle
from graphs import GRAPHS, LAYERS, randomize_biases

EDGE_INDEX, EDGE_WEIGHT, NUM_NODES = GRAPHS["weighted"]

# Each entry applies a transform to ``f(x, w)``, a function of the features and the edge weights.
TRANSFORMS = {
    "grad": lambda f, x, w: func.grad(lambda *args: f(*args).square().sum(), (0, 1))(x, w),
    "deferred vjp": lambda f, x, w: torch.no_grad()(func.vjp(f, x, w)[1])(torch.ones(NUM_NODES, 4).double()),
    "jacrev": lambda f, x, w: func.jacrev(f, (0, 1))(x, w),
    "jacfwd": lambda f, x, w: func.jacfwd(f, (0, 1))(x, w),
    "hessian": lambda f, x, w: func.hessian(lambda w: f(x, w).square().sum())(w),
    "vmap over x": lambda f, x, w: func.vmap(f, (1, None))(torch.stack([x, x.cos()], 1), w),
    "vmap over weights": lambda f, x, w: func.vmap(f, (None, 0))(x, torch.stack([w, w.sqrt()])),
    "per-sample grad": lambda f, x, w: func.vmap(func.grad(lambda x: f(x, w).sin().sum()))(torch.stack([x, -x])),
    "functionalize": lambda f, x, w: func.functionalize(f)(x, w),
}

parametrize_all_layers = pytest.mark.parametrize("layer", LAYERS)
parametrize_drop_in_layers = pytest.mark.parametrize("layer", ["gcn", "cheb4"])
pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec.* is deprecated")


def make_layer(layer):
    return randomize_biases(LAYERS[layer](3, 4)).double()


def make_inputs():
    """Return ``x`` and ``edge_weight``, which both require a gradient."""
    x = torch.randn(NUM_NODES, 3, dtype=torch.float64, requires_grad=True)
    return x, EDGE_WEIGHT.clone().requires_grad_()


def compute_expected(conv, x, edge_index, edge_weight=None):
    """Return the oracle's output for a call of ``conv``."""
    adjacency = oracle.to_dense_adjacency(edge_index, edge_weight, x.size(-2))
    return oracle.apply_layer(type(conv).__name__, dict(conv.named_parameters()), adjacency, x)


def compile_full_graph(module, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, backend=backend, **options)


def select_differentiable(*tensors):
    return [tensor for tensor in tensors if tensor.requires_grad]


@parametrize_all_layers
def test_first_and_second_derivatives_in_forward_and_reverse_mode(layer):
    conv = make_layer(layer)
    inputs = make_inputs()

    def call_layer(x, edge_weight):
        return conv(x, EDGE_INDEX, edge_weight)

    assert gradcheck(call_layer, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(call_layer, inputs, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("normalization", [None, "sym", "rw"])
@pytest.mark.parametrize("compiled", [False, True])
def test_lambda_max_gradient(normalization, compiled):
    conv = ChebConv(3, 4, 3, normalization, bias=False).double()
    x, edge_weight = make_inputs()
    lambda_max = torch.tensor(2.5, dtype=torch.float64, requires_grad=True)
    module = compile_full_graph(conv) if compiled else conv
    actual = module(x, EDGE_INDEX, edge_weight, lambda_max=lambda_max)
    adjacency = oracle.to_dense_adjacency(EDGE_INDEX, edge_weight, NUM_NODES)
    weights = [lin.weight.T for lin in conv.lins]
    expected = oracle.apply_chebyshev_filter(adjacency, x, weights, normalization, lambda_max)
    oracle.assert_same_gradients(actual, expected, [x, edge_weight, lambda_max])


@parametrize_drop_in_layers
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_torch_func(layer, transform):
    conv = make_layer(layer)
    x, edge_weight = (tensor.detach() for tensor in make_inputs())
    edge_index = EDGE_INDEX.clone()
    apply_transform = TRANSFORMS[transform]
    actual = apply_transform(lambda x, w: conv(x, edge_index, w), x, edge_weight)
    expected = apply_transform(lambda x, w: compute_expected(conv, x, EDGE_INDEX, w), x, edge_weight)
    assert_close(actual, expected)
    # The graph cache holds no tensor that the transform has wrapped.
    assert_close(conv(x, edge_index, edge_weight), compute_expected(conv, x, EDGE_INDEX, edge_weight))


@parametrize_drop_in_layers
def test_vmap_over_an_ensemble(layer):
    members = [make_layer(layer) for _ in range(3)]
    x, _ = make_inputs()
    edge_index = EDGE_INDEX.clone()
    stacked_parameters, _ = func.stack_module_state(members)
    actual = func.vmap(lambda parameters: func.functional_call(members[0], parameters, (x, edge_index)))(
        stacked_parameters
    )
    assert_close(actual, torch.stack([member(x, edge_index) for member in members]))


def test_vmap_over_graphs():
    conv = GCNConv(3, 4, add_self_loops=False)
    x = torch.randn(NUM_NODES, 3)
    graphs = torch.stack([EDGE_INDEX, EDGE_INDEX.flip(0)])
    assert_close(func.vmap(conv, (None, 0))(x, graphs), torch.stack([conv(x, edge_index) for edge_index in graphs]))


@parametrize_drop_in_layers
@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("weight_requires_grad", [False, True])
def test_activation_checkpointing(layer, use_reentrant, weight_requires_grad):
    conv = make_layer(layer)
    x, edge_weight = make_inputs()
    edge_weight.requires_grad_(weight_requires_grad)
    out = checkpoint(conv, x, EDGE_INDEX.clone(), edge_weight, use_reentrant=use_reentrant)
    out.square().sum().backward()
    inputs = select_differentiable(x, edge_weight, *conv.parameters())
    expected = torch.autograd.grad(compute_expected(conv, x, EDGE_INDEX, edge_weight).square().sum(), inputs)
    assert_close([tensor.grad for tensor in inputs], expected)


@parametrize_all_layers
@pytest.mark.parametrize("weight_requires_grad", [False, True])
def test_compile_without_a_graph_break(layer, weight_requires_grad):
    conv = make_layer(layer)
    x, edge_weight = make_inputs()
    edge_weight.requires_grad_(weight_requires_grad)
    actual = compile_full_graph(conv)(x, EDGE_INDEX, edge_weight)
    expected = compute_expected(conv, x, EDGE_INDEX, edge_weight)
    oracle.assert_same_gradients(actual, expected, select_differentiable(x, edge_weight, *conv.parameters()))


def test_compiled_network_supports_dynamic_sizes_and_mutated_graphs():
    model = GCN(3, 20, 2).double().eval()
    model.convs[0].cached = True
    compiled = compile_full_graph(model, "inductor", dynamic=True)
    for edge_index, _, num_nodes in (GRAPHS["directed"], GRAPHS["hub"]):
        edge_index = edge_index.clone()
        x = torch.randn(num_nodes, 3, dtype=torch.float64)
        for _ in range(2):
            expected = oracle.apply_network(model, oracle.to_dense_adjacency(edge_index, None, num_nodes), x)
            oracle.assert_same_gradients(compiled(x, edge_index), expected, list(model.parameters()))
            edge_index.data[0, :5] = 7
    with pytest.raises(IndexError, match="999"):
        compiled(x, torch.full_like(edge_index, 999))


def test_cached_layer_compiles():
    conv = GCNConv(3, 4, cached=True)
    x = torch.randn(NUM_NODES, 3)
    compiled = compile_full_graph(conv)
    assert_close([compiled(x, EDGE_INDEX) for _ in range(2)], [conv(x, EDGE_INDEX)] * 2)


@parametrize_drop_in_layers
@pytest.mark.parametrize("sparse_argument", ["x", "adjacency"])
def test_compile_accepts_sparse_inputs(layer, sparse_argument):
    conv = make_layer(layer)
    x, _ = make_inputs()
    if sparse_argument == "x":
        inputs = (x.to_sparse(), EDGE_INDEX, EDGE_WEIGHT)
    else:
        inputs = (x, *forms.to_coo(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES))
    torch.compiler.reset()
    actual = torch.compile(conv, backend="aot_eager")(*inputs)
    assert_close(actual, compute_expected(conv, x, EDGE_INDEX, EDGE_WEIGHT))


@parametrize_drop_in_layers
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_exported_program_calls_the_custom_operator_and_takes_other_graphs(layer, strict):
    conv = make_layer(layer)
    x, _ = make_inputs()
    dynamic_shapes = [{0: torch.export.Dim.DYNAMIC}, {1: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(conv, (x.detach(), EDGE_INDEX), dynamic_shapes=dynamic_shapes, strict=strict)
    buffer = io.BytesIO()
    torch.export.save(exported, buffer)
    program = torch.export.load(io.BytesIO(buffer.getvalue()))
    assert torch.ops.semigcn.propagate.default in [node.target for node in program.graph.nodes]

    edge_index, _, num_nodes = GRAPHS["hub"]
    x = torch.randn(num_nodes, 3, dtype=torch.float64)
    assert_close(program.module()(x, edge_index), compute_expected(conv, x, edge_index))


@pytest.mark.filterwarnings("ignore:The .grad attribute:UserWarning:torch._subclasses")  # opcheck reads it on clones
def test_custom_operator_passes_opcheck():
    x, edge_weight = make_inputs()
    bias = x[0].detach().requires_grad_()
    # Exported programs store these values: the flow, and the kind, option and self-loop weight of the normalization.
    constants = ("source_to_target", "renormalised", "", 1.0)
    args = (x, bias, False, edge_weight, None, EDGE_INDEX, None, *constants)
    results = torch.library.opcheck(torch.ops.semigcn.propagate, args)
    assert set(results.values()) == {"SUCCESS"}


@parametrize_all_layers
def test_scripted_layer_after_save_and_load(layer):
    conv = make_layer(layer)
    x, edge_weight = make_inputs()
    conv.cached = True
    conv(x, EDGE_INDEX)
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(conv), buffer)
    scripted = torch.jit.load(io.BytesIO(buffer.getvalue()))
    expected = compute_expected(conv, x, EDGE_INDEX, edge_weight)
    oracle.assert_same_gradients(scripted(x, EDGE_INDEX, edge_weight), expected, [x, edge_weight])
    assert_close(scripted(x, EDGE_INDEX), compute_expected(conv, x, EDGE_INDEX))


@forms.parametrize_adjacency_formats
def test_scripted_layer_accepts_a_sparse_adjacency(to_format):
    conv = make_layer("gcn")
    x, _ = make_inputs()
    actual = torch.jit.script(conv)(x, *to_format(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES))
    assert_close(actual, compute_expected(conv, x, EDGE_INDEX, EDGE_WEIGHT))


@parametrize_drop_in_layers
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_jit_trace_does_not_record_the_graph_as_a_constant(layer):
    conv = make_layer(layer)
    x, _ = make_inputs()
    traced = torch.jit.trace(conv, (x, EDGE_INDEX))
    new_edge_index = GRAPHS["undirected"].edge_index
    assert_close(traced(x, new_edge_index), compute_expected(conv, x, new_edge_index))


@parametrize_drop_in_layers
def test_dispatch_modes_and_the_meta_device(layer):
    conv = make_layer(layer)
    x, edge_weight = make_inputs()
    with FlopCounterMode(display=False) as counter:
        actual = conv(x, EDGE_INDEX, edge_weight)
    assert counter.get_total_flops() > 0
    oracle.assert_same_gradients(actual, compute_expected(conv, x, EDGE_INDEX, edge_weight), [x, edge_weight])
    assert conv.to("meta")(x.to("meta"), EDGE_INDEX.to("meta")).shape == actual.shape
