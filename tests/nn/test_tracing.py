"""``trace_dispatch`` records the path of each layer call, and changes nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from drop_in_layers import LAYER_ARGS, call_layer, create_layer
from torch_geometric import nn as pyg

import semigcn
from semigcn.nn.kernel_support import FallbackReason

from graphs import EDGE_INDEX, NUM_NODES, cpu_only, make_features

X = make_features(NUM_NODES, 5)


class MixedModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = semigcn.SAGEConv(5, 5)
        self.deviation = semigcn.SAGEConv(5, 5, aggr="std")
        self.foreign = pyg.LEConv(5, 5)

    def forward(self, x, edge_index):
        return self.foreign(self.deviation(self.mean(self.mean(x, edge_index), edge_index), edge_index), edge_index)


@pytest.mark.parametrize("name", LAYER_ARGS)
@pytest.mark.parametrize("accelerated", [False, True])
def test_each_call_is_recorded_once(name, accelerated):
    layer = create_layer(getattr(pyg if accelerated else semigcn, name), name)
    semigcn.accelerate(layer)
    with semigcn.trace_dispatch() as trace:
        call_layer(layer, name, X, EDGE_INDEX)
        layer.register_message_forward_hook(lambda *_: None)
        call_layer(layer, name, X, EDGE_INDEX)
    call_layer(layer, name, X, EDGE_INDEX)
    assert trace.calls == [(layer, "fused", None), (layer, "PyG", FallbackReason.HOOK.value)]
    assert trace.fallbacks == trace.calls[1:]


def test_table_names_the_layers_of_a_model_and_counts_their_calls():
    model = MixedModel()
    with semigcn.trace_dispatch(model) as trace:
        model(X, EDGE_INDEX)
    assert str(trace).splitlines() == [
        "layer                                calls  path   reason",
        "mean: SAGEConv(5, 5, aggr=mean)      2      fused",
        "deviation: SAGEConv(5, 5, aggr=std)  1      PyG    the kernels do not implement the layer's aggr",
        f"foreign: LEConv(5, 5)                1      PyG    {FallbackReason.NOT_CONVERTED.value}",
    ]
    assert not model.foreign._forward_pre_hooks


def test_layers_of_a_network_are_recorded_once_each():
    model = semigcn.GCN(5, 8, 4, num_layers=4)
    model.convs[1].register_message_forward_hook(lambda *_: None)
    model.convs[2].register_forward_hook(lambda *_: None)
    with semigcn.trace_dispatch() as trace:
        model(X, EDGE_INDEX)
    assert [call.layer for call in trace] == list(model.convs)
    assert [call.path for call in trace] == ["fused", "PyG", "fused", "fused"]


def test_traces_nest_and_survive_an_error():
    conv = semigcn.GCNConv(5, 4)
    with semigcn.trace_dispatch() as outer_trace:
        with pytest.raises(IndexError), semigcn.trace_dispatch() as inner_trace:
            conv(X, EDGE_INDEX + NUM_NODES)
        conv(X, EDGE_INDEX)
    assert (len(inner_trace), len(outer_trace)) == (1, 2)


@cpu_only
def test_each_thread_records_only_its_own_calls():
    conv = semigcn.GCNConv(5, 4)

    def count_recorded_calls(call_count):
        with semigcn.trace_dispatch() as trace:
            for _ in range(call_count):
                conv(X, EDGE_INDEX)
        return len(trace)

    with semigcn.trace_dispatch() as main_trace, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count_recorded_calls, [30, 20, 10])) == [30, 20, 10]
    assert len(main_trace) == 0


def test_compiled_layer_is_recorded_in_every_call():
    torch.compiler.reset()
    conv = semigcn.LGConv()
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    compiled(X, EDGE_INDEX)
    with semigcn.trace_dispatch() as trace:
        compiled(X, EDGE_INDEX)
        compiled(X, EDGE_INDEX)
    assert trace.calls == [(conv, "custom operator", None)] * 2


def test_compiled_layer_runs_a_sparse_adjacency_on_the_kernels():
    torch.compiler.reset()
    conv = semigcn.SAGEConv(5, 4)
    with semigcn.trace_dispatch() as trace:
        torch.compile(conv, backend="eager")(X, torch.eye(NUM_NODES).to_sparse())
    assert trace.calls == [(conv, "fused", None)]
