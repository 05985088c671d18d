import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from semigcn.data import normalise_rows
from semigcn.kernels import cuda_graph
from semigcn_benchmarks import training, training_baselines
from semigcn_benchmarks.training_baselines import CudaGraphTrainer, StockPyGTrainer, TunedTorchTrainer


@pytest.mark.parametrize(("trainer_class", "num_epochs"), [(StockPyGTrainer, 60), (TunedTorchTrainer, 200)])
def test_baseline_trainers_exceed_70_percent_validation_accuracy(cora, trainer_class, num_epochs):
    data = normalise_rows(cora.data)
    trainer = trainer_class(data, cora.num_classes)

    for _ in range(num_epochs):
        trainer.run_epoch()

    with torch.no_grad():
        predicted = trainer.compute_logits(training=False).argmax(dim=1)
    assert (predicted == data.y)[data.val_mask].float().mean() > 0.7


def test_bench_training_times_every_implementation(run_command, planetoid_directory, tmp_path):
    options = ["--datasets", "cora", "--runs", 2, "--epochs", 3, "--rounds", 1]
    exit_status, output = run_command("bench", "training", *options, "--data", planetoid_directory, "--out", tmp_path)
    assert exit_status == 0

    rows = json.loads((tmp_path / "training.json").read_text())["rows"]
    assert {row["implementation"] for row in rows} >= {"semigcn", "semigcn-alone", "tuned-pytorch", "stock-pyg"}
    assert "speedup over tuned PyTorch" in output


@pytest.fixture
def fake_capture_stream(monkeypatch):
    monkeypatch.setattr(training_baselines, "use_capture_stream", lambda device: nullcontext())
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(cuda_graph, "_reset_capture_state", lambda pool: None)


def test_cuda_graph_trainer_replays_its_captured_epoch(cora, fake_capture_stream, monkeypatch):
    def capture_epoch(function, pool):
        output = torch.zeros(())
        return cuda_graph.CapturedGraph(SimpleNamespace(replay=lambda: output.copy_(function())), output)

    monkeypatch.setattr(cuda_graph, "_capture_on_current_stream", capture_epoch)
    data = normalise_rows(cora.data)
    torch.manual_seed(0)
    eager_trainer = TunedTorchTrainer(data, cora.num_classes)
    expected = [eager_trainer.run_epoch().item() for _ in range(training_baselines.NUM_CAPTURE_WARMUP_EPOCHS + 2)]
    torch.manual_seed(0)

    trainer = CudaGraphTrainer(data, cora.num_classes)

    assert [trainer.run_epoch().item() for _ in range(2)] == pytest.approx(expected[-2:])
    assert trainer.capture_error is None


def test_failed_capture_is_named_in_its_row_and_every_implementation_is_reported(
    cora, fake_capture_stream, profile_cpu_operators, monkeypatch
):
    def fail_capture(function, pool):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(cuda_graph, "_capture_on_current_stream", fail_capture)
    trainer_classes = {"tuned-pytorch": CudaGraphTrainer, "stock-pyg": TunedTorchTrainer}  # stock PyG is slow
    monkeypatch.setattr(training, "_get_trainer_classes", lambda device: trainer_classes)

    rows = training.time_dataset(cora, torch.device("cpu"), num_runs=2, max_epochs=2, num_rounds=1)
    training.profile_dataset(cora, rows, torch.device("cpu"), max_epochs=2)

    assert len(rows) == 5
    assert [row["implementation"] for row in rows if "capture_error" in row] == ["tuned-pytorch"]
    markdown = training.build_table(rows).to_markdown()
    assert "| Tuned PyTorch, capture failed (ms) |" in markdown
    assert "operation not permitted when stream is capturing" in markdown
    assert markdown.count("GPU time (ms)") == 3
