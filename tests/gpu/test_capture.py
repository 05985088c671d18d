"""Graph capture on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from semigcn import GCN, train
from semigcn.errors import SemigcnWarning
from semigcn.training import Execution, Settings
from semigcn.training.batched_trainer import BatchedTrainer

from graphs import cuda_only, make_community_graph

pytestmark = cuda_only
MODEL = GCN(40, 8, 3, bias=True).double()
SETTINGS = Settings(epochs=12, stopping=None)


@pytest.fixture
def replayed_graphs(monkeypatch):
    graphs = []
    replay = torch.cuda.CUDAGraph.replay

    def record_replay(graph):
        graphs.append(id(graph))
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", record_replay)
    return graphs


def train_and_get_logits(data, replay=True):
    runs = train(MODEL, data, [0, 1], SETTINGS, execution=Execution(replay=replay))
    return torch.stack([run.logits for run in runs])


def test_epochs_are_replayed_with_the_eager_result(replayed_graphs):
    data = make_community_graph()
    assert_close(train_and_get_logits(data), train_and_get_logits(data, replay=False), rtol=0, atol=0)
    assert len(replayed_graphs) > 0


def synchronize_stream():
    torch.cuda.current_stream().synchronize()


def wait_on_default_stream():
    torch.cuda.default_stream().wait_stream(torch.cuda.current_stream())


def allocate_beyond_device_memory():
    torch.empty(2**50, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("break_capture", [synchronize_stream, wait_on_default_stream, allocate_beyond_device_memory])
def test_failed_capture_does_not_affect_results_rng_or_allocator(break_capture, monkeypatch, replayed_graphs):
    data = make_community_graph()
    expected = train_and_get_logits(data, replay=False)
    train_epoch = BatchedTrainer._train_epoch

    def train_epoch_and_break_capture(self):
        is_capturing = torch.cuda.is_current_stream_capturing()
        loss = train_epoch(self)
        if is_capturing:
            break_capture()
        return loss

    torch.manual_seed(1)
    expected_random_numbers = torch.rand(5, device="cuda")
    torch.manual_seed(1)
    with monkeypatch.context() as patch:
        patch.setattr(BatchedTrainer, "_train_epoch", train_epoch_and_break_capture)
        with pytest.warns(SemigcnWarning, match="CUDA graph capture failed"):
            actual = train_and_get_logits(data)
    assert_close(actual, expected, rtol=0, atol=0)
    assert replayed_graphs == []
    assert_close(torch.rand(5, device="cuda"), expected_random_numbers, rtol=0, atol=0)

    # The allocator still returns memory to the driver, and the next capture succeeds.
    torch.empty(2**30, dtype=torch.uint8, device="cuda")
    reserved_bytes = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= reserved_bytes - 2**30
    assert_close(train_and_get_logits(data), expected, rtol=0, atol=0)
    assert len(replayed_graphs) > 0


@pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")
def test_threads_train_concurrently_without_a_failed_capture():
    data = make_community_graph()
    expected = train_and_get_logits(data, replay=False)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(train_and_get_logits, [data] * 12))
    assert_close(actual, [expected] * 12, rtol=0, atol=0)
