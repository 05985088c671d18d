"""Training with batch normalization, AdamW, annealing and label inputs."""

import time
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

from semigcn import GCN, train
from semigcn.nn import ResidualGNN
from semigcn.training import Checkpoints, Execution, Patience, Sampling, Settings
from semigcn.training.batched_trainer import BatchedTrainer
from semigcn.utils.seeding import fork_rng

NUM_NODES = 60
SETTINGS = Settings(
    epochs=8, weight_decay=0.5, stopping=None, decayed_layers=4, decoupled_weight_decay=True, annealing_fraction=0.5
)


def create_data(task="classification"):
    """Return a random graph with two training splits, whose last 20 nodes are in neither."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(NUM_NODES, 5, generator=generator, dtype=torch.float64)
    y = {"classification": x[:, :3].argmax(1), "regression": x.sum(1), "multilabel": (x[:, :3] > 0).double()}[task]
    nodes = torch.arange(NUM_NODES)
    train_mask = torch.stack([nodes < 30, (nodes >= 10) & (nodes < 40)], dim=1)
    return Data(x=x, edge_index=torch.randint(NUM_NODES, (2, 200), generator=generator), y=y, train_mask=train_mask)


def create_model(out_channels=3, **options):
    return ResidualGNN(5, 8, out_channels, 2, **{"label_inputs": True, **options}).double()


def test_runs_match_torch_adamw_with_a_schedule():
    data = create_data()
    model = create_model(dropout=0.0, label_inputs=False)
    runs = train(model, data, [3, 4], SETTINGS, execution=Execution(runs_at_once=2))

    for run, mask in zip(runs, data.train_mask.T, strict=True):
        expected_model = deepcopy(model)
        with fork_rng(run.seed):
            expected_model.reset_parameters()
        groups = [
            {"params": [parameter], "weight_decay": 0.5 if parameter.dim() == 2 else 0.0}
            for parameter in expected_model.parameters()
        ]
        optimizer = torch.optim.AdamW(groups, lr=0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: min(1, (8 - epoch) / 4))
        for _ in range(8):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(expected_model(data.x, data.edge_index)[mask], data.y[mask]).backward()
            optimizer.step()
            scheduler.step()
        torch.testing.assert_close(run.weights, dict(expected_model.state_dict()))
        torch.testing.assert_close(run.logits, expected_model.eval()(data.x, data.edge_index))


def test_run_is_independent_of_batching_and_replay():
    data = create_data()
    data.val_mask = torch.arange(NUM_NODES) >= 40
    settings = replace(SETTINGS, epochs=30, learning_rate=0.1, stopping=Patience(2))
    executions = [Execution(runs_at_once=2, epochs_at_once=3), Execution(runs_at_once=1, replay=False)]
    actual_runs, expected_runs = (train(create_model(), data, range(3), settings, execution=e) for e in executions)
    assert any(run.kept_epoch < run.epochs for run in expected_runs)
    for actual, expected in zip(actual_runs, expected_runs, strict=True):
        assert actual.losses == pytest.approx(expected.losses)
        torch.testing.assert_close(actual.weights, expected.weights)
        torch.testing.assert_close(actual.logits, expected.logits)


@pytest.mark.parametrize("sampling", [None, Sampling(fanout=2, batch_size=16)])
@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_only_the_training_labels_of_the_run_are_inputs(task, sampling):
    data = create_data(task)
    model = create_model(1 if task == "regression" else 3)
    settings = replace(SETTINGS, epochs=3, sampling=sampling)
    run, _ = train(model, data, [0, 1], settings)

    train_mask = data.train_mask[:, 0]
    data.y[30:40] = data.y[:10]  # training labels of the other run
    data.y[40:] = -1 if task == "classification" else torch.nan
    assert torch.equal(train(model, data, [0, 1], settings)[0].logits, run.logits)

    model.load_state_dict(run.weights)
    expected = model.eval()(data.x, data.edge_index, y=data.y, label_mask=train_mask)
    torch.testing.assert_close(run.logits[30:], expected[30:])
    other_folds_mask = train_mask & (torch.arange(NUM_NODES) % 3 != 1)
    expected = model(data.x, data.edge_index, y=data.y, label_mask=other_folds_mask)
    torch.testing.assert_close(run.logits[1:30:3], expected[1:30:3])


@pytest.mark.parametrize("sampling", [None, Sampling(batch_size=100)])
def test_label_inputs_predict_a_neighbor_but_cannot_copy_the_own_label(sampling):
    """Nodes 0 to 199 form pairs of opposite classes. The others are isolated, and nothing predicts their classes."""
    y = torch.randint(2, (400,), generator=torch.Generator().manual_seed(0))
    y[100:200] = 1 - y[:100]
    pairs = torch.arange(200).view(2, 100)
    train_mask = torch.arange(400) >= 50
    data = Data(x=torch.ones(400, 1), edge_index=torch.cat([pairs, pairs.flip(0)], 1), y=y, train_mask=train_mask)
    settings = Settings(epochs=40, stopping=None, sampling=sampling)
    [run] = train(ResidualGNN(1, 8, 2, 1, label_inputs=True), data, settings=settings)

    assert torch.equal(run.logits[:50].argmax(1), y[:50])
    assert min(run.losses[-5:]) > 0.25
    torch.testing.assert_close(run.logits[200:], run.logits[200].expand(200, -1))


@pytest.mark.parametrize("sampling", [None, Sampling(fanout=2, batch_size=16)])
def test_interrupted_run_resumes_with_its_running_statistics(sampling, tmp_path, monkeypatch):
    data = create_data()
    settings = replace(SETTINGS, sampling=sampling)
    [expected] = train(create_model(), data, settings=settings)
    train_epochs = BatchedTrainer.train_epochs
    calls = []

    def fail_in_fifth_call(*args):
        calls.append(args)
        if len(calls) == 5:
            raise RuntimeError("interrupted")
        return train_epochs(*args)

    monkeypatch.setattr(BatchedTrainer, "train_epochs", fail_in_fifth_call)
    with pytest.raises(RuntimeError, match="interrupted"):
        train(create_model(), data, settings=settings, checkpoints=Checkpoints(tmp_path, 0))
    [actual] = train(create_model(), data, settings=settings, checkpoints=Checkpoints(tmp_path, 0))
    assert len(calls) == 9
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)


@pytest.mark.parametrize("sampling", [None, Sampling(batch_size=4)])
def test_run_past_its_deadline_keeps_its_weights_and_writes_no_checkpoint(sampling, tmp_path):
    model = GCN(5, 8, 3).double()
    settings = Settings(stopping=None, sampling=sampling)
    runs = train(
        model, create_data(), range(3), settings, checkpoints=Checkpoints(tmp_path, 0), deadline=time.monotonic()
    )
    assert [(run.epochs, run.kept_epoch) for run in runs] == [(1, 1)] * 3
    assert runs[0].weights.keys() == model.state_dict().keys()
    assert not list(tmp_path.iterdir())
