"""A warm call on CUDA queues its kernels before it waits for the check of its graph, and is never stale.

On the CPU, these tests use the fingerprints of the reference backend and the fake ``HostFlag`` of ``stream_events``.
"""

import copy
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from semigcn import clear_caches, kernels, nn
from semigcn.graph.cache import TensorCache, put_entry
from semigcn.graph.fused_graph import FusedGraph
from semigcn.kernels import reference, streams
from semigcn.kernels.fingerprint import call_speculatively
from semigcn.nn.models.light_gcn import LightGCN

from graphs import EDGE_INDEX, EDGE_WEIGHT, NUM_NODES, cuda_only, make_features, randomize_biases

X = make_features(NUM_NODES, 5)
EDGE_TYPE = EDGE_INDEX.sum(0) % 3
RGCN_LAYER = partial(nn.RGCNConv, num_relations=3)
# The constructor of each module, and the arguments of its forward.
CASES = {
    "gcn": (partial(nn.GCNConv, 5, 4), (X, EDGE_INDEX)),
    "gcn, weighted": (partial(nn.GCNConv, 5, 4), (X, EDGE_INDEX, EDGE_WEIGHT)),
    "gcn, sparse x": (partial(nn.GCNConv, 5, 4), (X.to_sparse(), EDGE_INDEX)),
    "cheb": (partial(nn.ChebConv, 5, 4, 3), (X, EDGE_INDEX, None, None, 3.0)),
    "lg": (nn.LGConv, (X, EDGE_INDEX)),
    "sage": (partial(nn.SAGEConv, 5, 4), (X, EDGE_INDEX)),
    "sage, bipartite": (partial(nn.SAGEConv, 5, 4), ((X, X[:7]), EDGE_INDEX % 7)),
    "gat": (partial(nn.GATConv, 5, 4, heads=2, dropout=0.5), (X, EDGE_INDEX)),
    "gat, bipartite": (partial(nn.GATConv, 5, 4), ((X, X[:7]), EDGE_INDEX % 7)),
    "rgcn": (partial(nn.RGCNConv, 5, 4, 30), (X, EDGE_INDEX, EDGE_TYPE)),
    "rgcn, one-hot": (partial(nn.RGCNConv, NUM_NODES, 4, 3, num_bases=2), (None, EDGE_INDEX, EDGE_TYPE)),
    "network": (partial(nn.GCN, 5, 8, 3), (X, EDGE_INDEX)),
    "rgcn network": (partial(nn.GCN, 5, 8, 3, layer=RGCN_LAYER), (X, EDGE_INDEX, EDGE_TYPE)),
    "jk network": (partial(nn.JKNet, 5, 8, 3, 2), (X, EDGE_INDEX)),
    "light gcn": (partial(LightGCN, NUM_NODES, 4, 2), (EDGE_INDEX,)),
}
parametrize_cases = pytest.mark.parametrize(("create_module", "args"), CASES.values(), ids=CASES)


@pytest.fixture
def events(stream_events, monkeypatch):
    """Extend ``stream_events`` with each SpMM and each blocking comparison."""
    monkeypatch.setattr(kernels, "_load_cpu_backend", lambda: reference)
    backend = kernels.get_backend(X)

    def record_call(name, function):
        def call_function(*args, **kwargs):
            stream_events.append(name)
            return function(*args, **kwargs)

        return call_function

    monkeypatch.setattr(backend, "spmm", record_call("kernel", backend.spmm))
    monkeypatch.setattr(backend, "attention", record_call("kernel", backend.attention))
    monkeypatch.setattr(torch.Tensor, "equal", record_call("compare", torch.Tensor.equal))
    yield stream_events
    clear_caches()


def call_seeded(module, *args):
    """Return the output for a fixed seed, and the next random number."""
    torch.manual_seed(1)
    return module(*args), torch.rand(())


def edit_untracked(edge_index):
    """Move the first edge to another source without incrementing the version counter."""
    edge_index.data[0, 0] = (edge_index[0, 0] + 1) % 7


def get_edge_index(args):
    return args[min(1, len(args) - 1)]


@parametrize_cases
def test_warm_call_waits_only_after_its_last_kernel(events, create_module, args):
    module = create_module()
    args = copy.deepcopy(args)
    expected = call_seeded(module, *args)
    events.clear()
    assert_close(call_seeded(module, *args), expected, rtol=0, atol=0)
    num_flags = events.count("copy flag")
    assert num_flags > 0
    assert set(events[:-num_flags]) == {"copy flag", "kernel"}
    assert events[-num_flags:] == ["wait for flag"] * num_flags


@parametrize_cases
def test_untracked_write_repeats_the_call_but_not_its_random_draws(events, create_module, args):
    module = randomize_biases(create_module())
    args = copy.deepcopy(args)
    stale_out, _ = call_seeded(module, *args)
    edit_untracked(get_edge_index(args))
    actual = call_seeded(module, *args)
    assert events.count("wait for stream") == 1
    assert not torch.allclose(actual[0], stale_out)
    assert_close(actual, call_seeded(module, *copy.deepcopy(args)))


@pytest.mark.parametrize("case", ["gcn, weighted", "gcn, sparse x", "cheb", "rgcn", "rgcn network"])
def test_untracked_write_to_another_input_is_detected(events, case):
    create_module, args = CASES[case]
    module = create_module().eval()
    args = list(copy.deepcopy(args))
    stale_out = module(*args)
    if case == "cheb":
        args[-1] = 4.0
    else:
        (args[0]._values() if case == "gcn, sparse x" else args[-1]).data[:9] = 2
    actual = module(*args)
    assert not torch.allclose(actual, stale_out)
    assert_close(actual, module(*copy.deepcopy(args)))


def test_embed_is_speculative_and_not_stale(events):
    model = nn.GCN(5, 8, 3)
    edge_index = EDGE_INDEX.clone()
    model.embed(X, edge_index)
    edit_untracked(edge_index)
    assert_close(model.embed(X, edge_index), model.embed(X, edge_index.clone()))
    assert events.count("wait for stream") == 1


@pytest.mark.parametrize(("write", "num_discarded_calls"), [("tracked", 0), ("untracked", 1), ("inference", 1)])
def test_graph_that_changes_in_each_step_is_computed_once_per_call(events, write, num_discarded_calls):
    conv = nn.GCNConv(5, 5)
    with torch.inference_mode(write == "inference"):
        edge_index = EDGE_INDEX.clone()
        for step in range(4):
            (edge_index.data if write == "untracked" else edge_index)[0, 0] = step
            conv(conv(X, edge_index), edge_index)
    assert events.count("kernel") == 8 + num_discarded_calls


def test_speculation_resumes_after_a_tracked_write(events):
    conv = nn.GCNConv(5, 4)
    edge_index = EDGE_INDEX.clone()
    conv(X, edge_index)
    for source in [3, 3]:  # the second write changes only the version counter
        edge_index[0, 0] = source
        conv(X, edge_index)
        events.clear()
        conv(X, edge_index)
        assert events == ["copy flag", "kernel", "wait for flag"]


def test_invalid_index_from_an_untracked_write_raises(events):
    conv = nn.GCNConv(5, 4)
    edge_index = EDGE_INDEX.clone()
    expected = conv(X, edge_index)
    edge_index.data[0, 0] = 10**9
    with pytest.raises(IndexError, match="contains the index 1000000000"):
        conv(X, edge_index)
    edge_index.data[:] = EDGE_INDEX
    assert_close(conv(X, edge_index), expected)


def test_learned_weights_are_not_combined_with_a_stale_pattern(events):
    conv = nn.GCNConv(5, 4)
    edge_index = EDGE_INDEX.clone()
    edge_weight = EDGE_WEIGHT.clone().requires_grad_()
    conv(X, edge_index, edge_weight)
    edit_untracked(edge_index)
    events.clear()
    actual = conv(X, edge_index, edge_weight)
    assert events == ["copy flag", "wait for flag", "wait for stream", "compare", "kernel"]
    assert_close(actual, conv(X, edge_index.clone(), edge_weight))


def make_stale_cache():
    """Return a cache, a tensor that has changed since it was cached, and its stale entry."""
    cache = TensorCache()
    tensor = torch.zeros(3)
    stale_entry = cache.get_entry(tensor)
    tensor.data[0] = 1
    return cache, tensor, stale_entry


def test_nothing_is_stored_in_a_stale_entry(events):
    cache, tensor, stale_entry = make_stale_cache()
    call_speculatively(lambda: put_entry(cache.get_entry(tensor), "key", "value"))
    assert stale_entry == {}
    assert cache.get_entry(tensor) == {"key": "value"}


def test_only_the_error_of_a_valid_entry_is_raised(events):
    cache, tensor, stale_entry = make_stale_cache()

    def raise_error():
        raise ValueError("stale" if cache.get_entry(tensor) is stale_entry else "valid")

    with pytest.raises(ValueError, match="valid") as error_info:
        call_speculatively(raise_error)
    assert error_info.value.__context__ is None
    tensor = tensor.clone()
    cache.get_entry(tensor)
    with pytest.raises(ValueError, match="valid"):
        call_speculatively(raise_error)
    events.clear()
    cache.get_entry(tensor)
    assert events == ["compare"]


def test_stale_entry_outlives_its_kernels_and_is_freed_with_their_output_before_the_second_call(events, monkeypatch):
    cache, tensor, stale_entry = make_stale_cache()
    stale_entry["matrix"] = torch.ones(1)
    references = [weakref.ref(stale_entry["matrix"])]
    del stale_entry
    is_alive_at_wait = []
    monkeypatch.setattr(streams.HostFlag, "wait_for_stream", lambda _: is_alive_at_wait.append(bool(references[0]())))

    def use_entry():
        if "matrix" not in cache.get_entry(tensor):
            return [reference() for reference in references]
        cache.clear()  # as another thread might
        out = torch.ones(1)
        references.append(weakref.ref(out))
        return out

    assert call_speculatively(use_entry) == [None, None]
    assert is_alive_at_wait == [True]


def test_lookup_outside_a_layer_or_in_another_thread_is_immediate(events):
    look_up_graph = partial(FusedGraph, EDGE_INDEX.clone(), None, NUM_NODES)
    look_up_graph()
    look_up_graph()
    with ThreadPoolExecutor(1) as executor:
        call_speculatively(lambda: executor.submit(look_up_graph).result())
    assert events == ["compare", "compare"]


def test_threads_that_share_a_stale_entry_all_get_the_current_graph(events, monkeypatch):
    conv = nn.GCNConv(5, 4)
    edge_index = EDGE_INDEX.clone()
    conv(X, edge_index)
    edit_untracked(edge_index)
    barrier = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(streams.HostFlag, "wait_for_stream", lambda _: barrier.wait())
    with ThreadPoolExecutor(2) as executor:
        outputs = list(executor.map(conv, [X, X], [edge_index, edge_index]))
    assert_close(outputs, [conv(X, edge_index.clone())] * 2)


@pytest.mark.parametrize("user_code", ["linear hook", "layer hook", "message hook", "global hook", "subclass"])
def test_user_code_is_not_repeated(events, request, user_code):
    calls = []

    def record_call(*_):
        calls.append(1)

    class RecordingConv(nn.GCNConv):
        def convolve(self, *args, **kwargs):
            record_call()
            return super().convolve(*args, **kwargs)

    model = nn.JKNet(5, 8, 3, 2, layer=RecordingConv if user_code == "subclass" else nn.GCNConv).eval()
    if user_code == "linear hook":
        model.convs[1].lin.register_forward_hook(record_call)
    elif user_code == "layer hook":
        model.convs[1].register_forward_hook(record_call)
    elif user_code == "message hook":
        model.convs[1].register_message_forward_hook(record_call)
    elif user_code == "global hook":
        request.addfinalizer(register_module_forward_hook(record_call).remove)
    edge_index = EDGE_INDEX.clone()
    model(X, edge_index)
    num_calls_per_forward = len(calls)
    edit_untracked(edge_index)
    actual = model(X, edge_index)
    assert len(calls) == 2 * num_calls_per_forward > 0
    assert_close(actual, model(X, edge_index.clone()))


@pytest.mark.parametrize(
    ("case", "create_module"),
    [
        ("lazy layer", partial(nn.GCNConv, -1, 4)),
        ("lazy network", partial(nn.GCN, -1, 8, 3)),
        ("fallback to PyG", partial(nn.GCN, 5, 8, 3, layer=partial(nn.GATConv, dropout=0.5))),
    ],
)
def test_lazy_initialization_and_pyg_dropout_draw_once(events, case, create_module):
    def draw_after_call(edge_index):
        torch.manual_seed(1)
        with torch.autocast(X.device.type, enabled=case == "fallback to PyG"):
            create_module()(X, edge_index)
        return torch.rand(())

    edge_index = EDGE_INDEX.clone()
    draw_after_call(edge_index)
    edit_untracked(edge_index)
    assert draw_after_call(edge_index) == draw_after_call(edge_index.clone())


def test_checkpointing_after_an_untracked_write(events):
    convs = [nn.GCNConv(5, 5), nn.GCNConv(5, 4)]
    edge_index = EDGE_INDEX.clone()
    x = X.clone().requires_grad_()

    def call_layers(x):
        return convs[1](convs[0](x, edge_index), edge_index).square().sum()

    call_layers(x)
    edit_untracked(edge_index)
    actual = torch.autograd.grad(checkpoint(call_layers, x, use_reentrant=False), x)
    assert_close(actual, torch.autograd.grad(call_layers(x), x))


def test_capture_asserts_in_place_of_waiting(events, monkeypatch):
    assertions = []
    conv = nn.GCNConv(5, 4)
    edge_index = EDGE_INDEX.clone()
    conv(X, edge_index)
    monkeypatch.setattr(streams, "is_capturing", lambda _: True)
    monkeypatch.setattr("semigcn.kernels.fingerprint.assert_async", lambda flag, _: assertions.append(bool(flag)))
    events.clear()
    conv(X, edge_index)
    edit_untracked(edge_index)
    conv(X, edge_index)
    assert assertions == [True, False]
    assert events == ["kernel", "kernel"]


@cuda_only
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
@parametrize_cases
def test_warm_step_does_not_synchronize_the_stream(create_module, args):
    module = create_module()
    args = [arg.clone().requires_grad_() if arg is X else arg for arg in args]
    module(*args).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        module(*args).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cuda_only
@pytest.mark.parametrize("value", [False, True])
def test_host_flag_is_read_after_the_queued_work_of_a_side_stream(value):
    with torch.cuda.stream(torch.cuda.Stream()):
        flag = torch.tensor(not value)
        torch.cuda._sleep(10**8)
        host_flag = streams.HostFlag(~flag)
    assert host_flag.wait_for_value() is value
