"""Upper bounds on the launches, synchronizations and Python calls of a warm step on the Triton backend."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import semigcn
from semigcn import nn
from semigcn._compat.torch_dispatch import is_view_operator

from graphs import EDGE_INDEX, NUM_NODES, cpu_only, make_features

pytestmark = [cpu_only, pytest.mark.parametrize("any_backend", ["triton"], indirect=True)]

PACKAGE_DIRECTORY = str(Path(semigcn.__file__).parent)
ALLOCATION_OPERATORS = {"empty", "empty_like", "empty_strided", "new_empty"}
SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# The constructor of each layer, then the limits on launches and on Python calls in this package.
CASES = {
    "gcn": (partial(nn.GCNConv, 8, 8), 10, 90),
    "gcn, aggregating first": (partial(nn.GCNConv, 8, 20), 10, 90),
    "sage": (partial(nn.SAGEConv, 8, 8), 11, 110),
    "gat": (partial(nn.GATConv, 8, 4, heads=2), 23, 115),
    "rgcn, 3 relations": (partial(nn.RGCNConv, 8, 8, 3), 18, 95),
    "rgcn, 12 relations": (partial(nn.RGCNConv, 8, 8, 12), 20, 170),
}


class OperatorRecorder(TorchDispatchMode):
    """Append to ``events`` each of torch's operators that would launch a kernel or synchronize on CUDA."""

    def __init__(self, events):
        super().__init__()
        self.events = events

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if SYNCHRONIZING_TAGS.intersection(func.tags):
            self.events.append(f"wait for {name}")
        elif not is_view_operator(func) and name not in ALLOCATION_OPERATORS:
            self.events.append(name)
        return func(*args, **kwargs or {})


def count_package_calls(function):
    """Call ``function``, and return the number of Python frames that it enters in this package."""
    file_names = []

    def record_call(frame, event, _):
        if event == "call":
            file_names.append(frame.f_code.co_filename)

    sys.setprofile(record_call)
    try:
        function()
    finally:
        sys.setprofile(None)
    return sum(file_name.startswith(PACKAGE_DIRECTORY) for file_name in file_names)


@pytest.mark.parametrize(("create_layer", "max_launches", "max_calls"), CASES.values(), ids=CASES)
def test_warm_step(any_backend, stream_events, monkeypatch, create_layer, max_launches, max_calls):
    from semigcn.kernels.cuda.launcher import BoundKernel

    def skip_kernel(bound_kernel, grid, args):
        stream_events.append(bound_kernel.kernel.fn.__name__)
        if stream_events[-1] == "hash_blocks_kernel":
            args[1].numpy()[:] = 0

    monkeypatch.setattr(BoundKernel, "_run", skip_kernel)
    monkeypatch.setattr("semigcn.ops.modes.count_dispatch_modes", int)  # or the recorder causes a fallback
    monkeypatch.setattr("semigcn.nn.functional.MIN_INTERLEAVE_NUMEL", 0)  # as for a graph of 2,000 nodes
    conv = create_layer()
    x = make_features(NUM_NODES, 8).requires_grad_()
    graph = [EDGE_INDEX.clone()]
    if conv.uses_edge_types:
        graph.append(torch.arange(EDGE_INDEX.size(1)) % conv.num_relations)
    inputs = [x, *conv.parameters()]
    grad_out = torch.ones_like(conv(x, *graph))

    def run_step():
        out = conv(x, *graph)
        stream_events.append("backward")
        torch.autograd.grad(out, inputs, grad_out)

    run_step()
    num_calls = count_package_calls(run_step)
    stream_events.clear()
    with OperatorRecorder(stream_events):
        run_step()

    waits = [event for event in stream_events if event.startswith("wait")]
    launches = [event for event in stream_events if event not in ("backward", *waits)]
    forward_events = stream_events[: stream_events.index("backward")]
    assert waits == forward_events[-len(graph) :] == ["wait for flag"] * len(graph)
    assert len(launches) <= max_launches, launches
    assert num_calls <= max_calls
