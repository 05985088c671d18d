"""Graph capture without a GPU: torch.cuda is replaced by a fake. tests/gpu/test_capture.py uses the real one."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch.autograd.graph import get_gradient_edge
from torch.testing import assert_close

from semigcn import GCN, nn, train
from semigcn._compat.torch_dispatch import TorchDispatchMode, is_mutating_operator
from semigcn.errors import SemigcnWarning
from semigcn.kernels import cuda_graph
from semigcn.kernels.cpu import parallel
from semigcn.kernels.replay import Replay, launch
from semigcn.training import Consistency, Execution, Settings, batched_trainer

from graphs import LAYERS, cpu_only, make_community_graph

pytestmark = cpu_only
CUDA = torch.device("cuda")


class CaptureMode(TorchDispatchMode):
    """Like a real capture, this changes no existing tensor. It can fail at the first operator of a backward pass."""

    def __init__(self, fails_in_backward):
        super().__init__()
        self.fails_in_backward = fails_in_backward

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if self.fails_in_backward and torch._C._current_graph_task_id() >= 0:
            raise RuntimeError("injected failure\nwith a second line")
        if is_mutating_operator(func):
            return args[0]
        return func(*args, **(kwargs or {}))


class FakeStream:
    device = "cpu"

    def __init__(self):
        self.awaited_streams = []

    def wait_stream(self, stream):
        self.awaited_streams.append(stream)


class FakeCuda:
    """Streams and captures. As in torch, a capture that fails does not switch back to the previous stream."""

    def __init__(self):
        self.main_stream = FakeStream()
        self.side_stream = FakeStream()
        self.thread_state = threading.local()
        self.failure_point = None
        self.capture_streams = []
        self.released_pools = []

    def current_stream(self, device=None):
        return getattr(self.thread_state, "stream", self.main_stream)

    @contextmanager
    def stream(self, stream):
        previous_stream = self.current_stream()
        self.thread_state.stream = stream
        try:
            yield
        finally:
            self.thread_state.stream = previous_stream

    @contextmanager
    def graph(self, graph, pool, stream, capture_error_mode):
        previous_stream = self.current_stream()
        self.thread_state.stream = stream
        self.capture_streams.append(stream)
        if self.failure_point == "begin":
            raise RuntimeError("injected failure")
        with CaptureMode(self.failure_point == "backward"), patch.object(parallel, "launch"):
            yield
        if self.failure_point == "end":
            raise torch.OutOfMemoryError("injected failure")
        self.thread_state.stream = previous_stream


@pytest.fixture
def fake_cuda(monkeypatch):
    fake = FakeCuda()
    for name in ("current_stream", "stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, getattr(fake, name))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: "pool")
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=lambda: None))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda *_: None, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_releasePool", lambda _, pool: fake.released_pools.append(pool), raising=False)
    monkeypatch.setattr(cuda_graph, "_get_capture_stream", lambda _: fake.side_stream)
    return fake


@pytest.mark.parametrize("failure_point", ["begin", "backward", "end"])
def test_training_continues_eagerly_after_a_failed_capture(fake_cuda, monkeypatch, failure_point):
    model = GCN(40, 8, 3).double()
    settings = Settings(epochs=8, stopping=None)
    [expected] = train(model, make_community_graph(), [0], settings, execution=Execution(replay=False))

    fake_cuda.failure_point = failure_point
    monkeypatch.setattr(batched_trainer, "Replay", lambda _: Replay(CUDA))
    with pytest.warns(SemigcnWarning) as warning_records:
        [actual] = train(model, make_community_graph(), [0], settings)

    assert actual.losses == expected.losses
    assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    messages = [str(record.message) for record in warning_records]
    assert messages == ["CUDA graph capture failed, so training continues eagerly: injected failure"]
    assert fake_cuda.released_pools == ["pool"]


@pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")
def test_capture_state_is_reset_even_if_the_warning_is_an_error(fake_cuda):
    fake_cuda.failure_point = "end"
    replay = Replay(CUDA)
    replay(lambda: torch.ones(1))
    with pytest.raises(SemigcnWarning, match="CUDA graph capture failed"):
        replay(lambda: torch.ones(1))
    assert fake_cuda.released_pools == ["pool"]
    assert torch.cuda.current_stream() is fake_cuda.main_stream


@pytest.mark.parametrize("failure_point", [None, "begin", "end"])
def test_warm_up_and_capture_share_a_side_stream_and_restore_the_main_stream(fake_cuda, failure_point):
    fake_cuda.failure_point = failure_point
    replay = Replay(CUDA)
    streams = []

    def run_step():
        streams.append(torch.cuda.current_stream())
        return torch.ones(1)

    replay(run_step)
    replay(run_step)
    assert streams[:2] == [fake_cuda.main_stream, fake_cuda.side_stream]
    assert set(fake_cuda.capture_streams) == {fake_cuda.side_stream}
    assert torch.cuda.current_stream() is fake_cuda.main_stream
    assert fake_cuda.side_stream.awaited_streams == [fake_cuda.main_stream]
    assert fake_cuda.main_stream.awaited_streams == [fake_cuda.side_stream]


def test_warm_up_tensors_are_freed_before_the_capture(fake_cuda):
    replay = Replay(CUDA)
    weight = torch.ones(3, requires_grad=True)
    activation_references = []
    live_counts = []

    def run_step():
        gc.collect()
        live_counts.append(sum(reference() is not None for reference in activation_references))
        activation = weight * 2
        activation_references.append(weakref.ref(activation))
        launch(len, activation)
        return activation.detach().sum()

    replay(run_step)
    replay(run_step)
    assert live_counts == [0, 0, 0]


@pytest.mark.parametrize("failure_point", ["backward", "end"])
@pytest.mark.parametrize("layer", [*LAYERS.values(), nn.SAGEConv, nn.GATConv], ids=[*LAYERS, "sage", "gat"])
def test_no_autograd_node_outlives_its_epoch(fake_cuda, monkeypatch, request, layer, failure_point):
    """A node belongs to the stream that created it, so it must not pass into a capture or out of a failed one."""
    gc.disable()
    request.addfinalizer(gc.enable)
    fake_cuda.failure_point = failure_point
    monkeypatch.setattr(batched_trainer, "Replay", lambda _: Replay(CUDA))
    train_epoch = batched_trainer.BatchedTrainer._train_epoch
    compute_gradients = torch.autograd.grad
    epoch_indices = []
    node_ages = []

    def tag_nodes_and_compute_gradients(outputs, parameters, grad_outputs):
        for parameter in parameters:
            metadata = get_gradient_edge(parameter).node.metadata
            node_ages.append(len(epoch_indices) - metadata.setdefault("epoch", len(epoch_indices)))
        return compute_gradients(outputs, parameters, grad_outputs)

    def count_and_train_epoch(self):
        epoch_indices.append(len(epoch_indices))
        return train_epoch(self)

    monkeypatch.setattr(torch.autograd, "grad", tag_nodes_and_compute_gradients)
    monkeypatch.setattr(batched_trainer.BatchedTrainer, "_train_epoch", count_and_train_epoch)
    settings = Settings(epochs=3, stopping=None, unlabelled=Consistency())
    train(GCN(40, 8, 3, layer=layer, ignore_edge_weight=True).double(), make_community_graph(), [0], settings)
    assert epoch_indices == [0, 1, 2, 3]  # three epochs and the capture
    assert set(node_ages) == {0}


def test_only_one_thread_captures_at_a_time(fake_cuda):
    barrier = threading.Barrier(2)
    overlaps = []

    def run_step():
        if torch.cuda.current_stream() is fake_cuda.side_stream:
            try:
                barrier.wait(timeout=0.2)
                overlaps.append(True)
            except threading.BrokenBarrierError:
                overlaps.append(False)
        return torch.ones(1)

    def warm_up_and_capture(replay):
        replay(run_step)
        replay(run_step)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(warm_up_and_capture, [Replay(CUDA), Replay(CUDA)]))
    assert overlaps == [False] * 4
