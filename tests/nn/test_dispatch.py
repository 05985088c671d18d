"""Every layer reaches its kernel, and each fallback to PyG reports its reason."""

import inspect
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks

from semigcn import accelerate, nn, trace_dispatch
from semigcn.nn.kernel_support import FallbackReason, KernelPath, declare_kernel_support
from semigcn.nn.tracing import record_call

import forms
from graphs import EDGE_INDEX, EDGE_WEIGHT, LAYERS, NUM_NODES, make_community_graph, make_features

X = make_features(NUM_NODES, 5)
EDGE_TYPE = EDGE_INDEX.sum(0) % 2
[ADJACENCY] = forms.to_coo(EDGE_INDEX, None, NUM_NODES)

PYG_LAYER_ARGS = {
    "GCNConv": (5, 4),
    "ChebConv": (5, 4, 3),
    "LGConv": (),
    "SAGEConv": (5, 4),
    "GATConv": (5, 4),
    "RGCNConv": (5, 4, 2),
}
NETWORK_LAYERS = {name: layer for name, layer in LAYERS.items() if name not in ("cheb1", "mlp")} | {
    "sage": nn.SAGEConv,
    "gat": nn.GATConv,
    "rgcn": partial(nn.RGCNConv, num_relations=2),
    "gatv2": nn.GATv2Conv,
    "transformer": nn.TransformerConv,
    "graph": nn.GraphConv,
    "sg": nn.SGConv,
    "tag": nn.TAGConv,
}


def make_layer(name, **options):
    return getattr(nn, name)(*PYG_LAYER_ARGS[name], **options)


def make_accelerated_layer(name):
    return accelerate(getattr(pyg, name)(*PYG_LAYER_ARGS[name]))


MODULES = {
    **{name: partial(layer, 5, 4) for name, layer in NETWORK_LAYERS.items()},
    "lg": nn.LGConv,
    "appnp": partial(nn.APPNP, 2, 0.1),
    "gcn2": partial(nn.GCN2Conv, 5, 0.1),
    "gin": lambda: nn.GINConv(torch.nn.Linear(5, 4)),
    **{f"accelerated {name}": partial(make_accelerated_layer, name) for name in PYG_LAYER_ARGS},
    **{f"network of {name}": partial(nn.GCN, 5, 8, 4, layer=layer) for name, layer in NETWORK_LAYERS.items()},
    "accelerated network": lambda: accelerate(pyg.GCN(5, 8, 2)),
    "JKNet": partial(nn.JKNet, 5, 8, 4, 2),
    "LightGCN": partial(nn.LightGCN, NUM_NODES, 4, 2),
    "ResidualGNN": partial(nn.ResidualGNN, 5, 8, 4, 2),
}


def call_module(module, x=X, edge_index=EDGE_INDEX):
    """Call a layer or a network with the arguments that it takes."""
    if isinstance(module, nn.LightGCN):
        return module(edge_index)
    if isinstance(module, nn.GCN2Conv):
        return module(x, x, edge_index)
    if getattr(module, "uses_edge_types", False):
        return module(x, edge_index, EDGE_TYPE)
    return module(x, edge_index)


@dataclass
class DispatchRecord:
    paths: list = field(default_factory=list)
    num_propagate_calls: int = 0


@contextmanager
def record_dispatch():
    """Record the path of each layer call, and the calls of any layer's ``propagate``, in the block.

    A profiler is used because a hook or a patch on a layer would itself cause a fallback.
    """
    record = DispatchRecord()

    def record_return(frame, event, _):
        if event != "return":
            return
        if frame.f_code is record_call.__code__:
            record.paths.append(frame.f_locals["path"])
        elif frame.f_code.co_name == "propagate" and isinstance(frame.f_locals.get("self"), pyg.MessagePassing):
            record.num_propagate_calls += 1

    previous_profiler = sys.getprofile()
    sys.setprofile(record_return)
    try:
        with trace_dispatch():
            yield record
    finally:
        sys.setprofile(previous_profiler)


def assert_reaches_kernel(module, kernel_calls):
    with record_dispatch() as record:
        call_module(module)
    assert kernel_calls
    assert record.num_propagate_calls == 0
    assert set(record.paths) <= {KernelPath.FUSED}
    if isinstance(module, nn.GCN):
        assert module.supports_fused_kernel


def assert_falls_back(call_layer, expected_reason):
    with record_dispatch() as record:
        call_layer()
    assert set(record.paths) == {expected_reason}
    assert record.num_propagate_calls > 0


def test_every_public_module_is_covered():
    covered_classes = {type(submodule) for create_module in MODULES.values() for submodule in create_module().modules()}
    covered_classes.add(nn.GINEConv)  # it has a kernel of its own, which test_tracing.py checks that it reaches
    public_names = {name for name in nn.__all__ if name[0].isupper()} - {"Conv", "LinearConv"}
    assert {getattr(nn, name) for name in public_names} <= covered_classes


@pytest.mark.parametrize("name", MODULES)
def test_module_reaches_its_kernel(name, kernel_calls):
    assert_reaches_kernel(MODULES[name](), kernel_calls)


@pytest.mark.parametrize("name", MODULES)
def test_module_reaches_its_kernel_under_another_module_name(name, kernel_calls, monkeypatch):
    module = MODULES[name]()
    classes = {base for submodule in module.modules() for base in type(submodule).__mro__}
    for cls in classes:
        if issubclass(cls, nn.Conv | nn.GCN | nn.LightGCN):
            for definition in [cls, *filter(inspect.isfunction, vars(cls).values())]:
                monkeypatch.setattr(definition, "__module__", "relocated")
    assert_reaches_kernel(module, kernel_calls)


@pytest.mark.parametrize("name", PYG_LAYER_ARGS)
def test_subclass_without_overrides_reaches_the_kernel(name, kernel_calls):
    make_layer(name)  # PyG generates the base class's `propagate`, which the subclass then inherits
    subclass = type(f"Custom{name}", (getattr(nn, name),), {})
    assert_reaches_kernel(subclass(*PYG_LAYER_ARGS[name]), kernel_calls)


def test_subclass_with_its_own_declaration_reaches_the_kernel(kernel_calls):
    @declare_kernel_support()
    class DeclaredConv(nn.GCNConv):
        def message(self, x_j, edge_weight):
            return edge_weight[:, None] * x_j

    assert_reaches_kernel(DeclaredConv(5, 4), kernel_calls)


@pytest.mark.parametrize("name", ["GCNConv", "ChebConv", "LGConv", "SAGEConv"])
def test_dispatch_mode_selects_the_custom_operator(name, kernel_calls):
    conv = make_layer(name)
    with FlopCounterMode(display=False), record_dispatch() as record:
        call_module(conv)
    assert record.paths == [KernelPath.CUSTOM_OPERATOR]
    assert kernel_calls


@pytest.mark.parametrize(
    ("name", "options", "expected_reason"),
    [
        ("GCNConv", {"aggr": "std"}, FallbackReason.AGGREGATION),
        ("SAGEConv", {"aggr": "std"}, FallbackReason.AGGREGATION),
        ("GCNConv", {"decomposed_layers": 2}, FallbackReason.DECOMPOSED_LAYERS),
        ("RGCNConv", {"flow": "target_to_source"}, FallbackReason.FLOW),
        ("RGCNConv", {"num_blocks": 1}, FallbackReason.NUM_BLOCKS),
    ],
)
def test_unsupported_option_reports_its_reason(name, options, expected_reason):
    assert_falls_back(partial(call_module, make_layer(name, **options)), expected_reason)


@pytest.mark.parametrize("name", PYG_LAYER_ARGS)
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "message_and_aggregate"])
@pytest.mark.parametrize("hook_kind", ["pre_hook", "hook"])
def test_hook_reports_its_reason(name, step, hook_kind):
    conv = make_layer(name)
    getattr(conv, f"register_{step}_forward_{hook_kind}")(lambda *_: None)
    assert_falls_back(partial(call_module, conv), FallbackReason.HOOK)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "message_and_aggregate", "update"])
@pytest.mark.parametrize("target", ["class", "instance"])
def test_override_reports_its_reason_even_with_the_original_module_name(step, target, monkeypatch):
    conv = make_layer("GCNConv")
    owner = type(conv) if target == "class" else conv
    method = getattr(owner, step)

    @wraps(method)
    def call_original(*args, **kwargs):
        return method(*args, **kwargs)

    monkeypatch.setattr(owner, step, call_original)
    assert_falls_back(partial(call_module, conv), FallbackReason.OVERRIDE)


def test_changes_to_edge_update_report_their_reason():
    conv = make_layer("GATConv")
    with conv.register_edge_update_forward_hook(lambda *_: None):
        assert_falls_back(partial(call_module, conv), FallbackReason.HOOK)
    conv.edge_update = partial(pyg.GATConv.edge_update, conv)
    assert_falls_back(partial(call_module, conv), FallbackReason.OVERRIDE)


def test_network_and_training_call_edge_update_hooks():
    model = nn.GCN(40, 4, 3, layer=nn.GATConv).double()
    hook_calls = []
    model.convs[1].register_edge_update_forward_hook(lambda *_: hook_calls.append(None))
    data = make_community_graph()
    model(data.x, data.edge_index)
    assert len(hook_calls) == 1
    assert not model.supports_fused_kernel


def test_method_of_pyg_that_is_patched_before_the_import_is_called():
    script = """
import torch
from torch_geometric import nn as pyg

def message(self, x_j, edge_weight):
    return 0 * x_j

pyg.GCNConv.message = message
import semigcn

assert not semigcn.GCNConv(2, 2)(torch.ones(2, 2), torch.tensor([[0], [1]])).any()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_accelerating_a_decomposed_layer_keeps_the_kernel_for_other_layers(kernel_calls):
    conv = make_accelerated_layer("GCNConv")
    accelerate(pyg.GCNConv(5, 4, decomposed_layers=2))
    assert_reaches_kernel(conv, kernel_calls)


def test_explain_reports_its_reason():
    conv = make_layer("GCNConv")
    set_masks(conv, EDGE_WEIGHT, EDGE_INDEX)
    assert_falls_back(partial(call_module, conv), FallbackReason.EXPLAIN)


def test_node_dim_reports_its_reason():
    conv = make_layer("SAGEConv", node_dim=0)
    assert_falls_back(partial(conv, torch.stack([X, X], 1), EDGE_INDEX), FallbackReason.NODE_DIM)


def test_modified_linear_reports_its_reason():
    conv = make_layer("SAGEConv")
    conv.lin_l.register_forward_hook(lambda *_: None)
    assert_falls_back(partial(call_module, conv), FallbackReason.MODIFIED_LINEAR)


def test_unsupported_arguments_report_their_reason():
    node_indices = torch.arange(NUM_NODES) % 5
    rgcn_conv = make_layer("RGCNConv")
    assert_falls_back(partial(rgcn_conv, node_indices, EDGE_INDEX, EDGE_TYPE), FallbackReason.INPUT_FORMAT)

    sage_conv = make_layer("SAGEConv")
    meta_inputs = (X.to("meta"), EDGE_INDEX.to("meta"))
    assert_falls_back(partial(sage_conv.to("meta"), *meta_inputs), FallbackReason.META_DEVICE)


def test_mixed_dtypes_in_an_accelerated_layer_report_their_reason():
    conv = make_accelerated_layer("GCNConv")
    assert_falls_back(partial(conv, X, EDGE_INDEX, EDGE_WEIGHT.double()), FallbackReason.DTYPE)


@pytest.mark.parametrize("name", PYG_LAYER_ARGS)
def test_autocast_and_half_precision_reach_the_kernel(name, kernel_calls):
    conv = make_layer(name)
    with torch.autocast(X.device.type):
        assert_reaches_kernel(conv, kernel_calls)
    with record_dispatch() as record:
        call_module(conv.bfloat16(), X.bfloat16())
    assert record.paths == [KernelPath.FUSED]


def test_transform_of_an_attention_layer_reports_its_reason():
    conv = make_layer("GATConv")
    assert_falls_back(lambda: torch.func.vjp(partial(call_module, conv), X), FallbackReason.TRANSFORM)


def test_modes_without_the_custom_operator_report_their_reason():
    conv = make_layer("GCNConv")
    assert_falls_back(lambda: torch.func.functionalize(conv)(X, EDGE_INDEX), FallbackReason.NATIVE_OPERATORS)
    with FlopCounterMode(display=False):
        assert_falls_back(partial(conv, X, ADJACENCY), FallbackReason.TRACED_SPARSE_ADJACENCY)
        assert_falls_back(lambda: torch.func.vjp(partial(call_module, conv), X), FallbackReason.TRACED_TRANSFORM)


def test_network_falls_back_only_for_the_hooked_layer():
    model = nn.GCN(5, 8, 4, num_layers=3)
    model.convs[1].register_message_forward_hook(lambda *_: None)
    _, views = model.prepare_inputs(X, EDGE_INDEX, None)
    assert views[0].is_fused
    assert views[1].reason is FallbackReason.HOOK
    assert views[2] is views[0]
    assert not model.supports_fused_kernel
