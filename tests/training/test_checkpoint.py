"""Resuming training from checkpoints."""

from dataclasses import replace
from pathlib import Path

import pytest
from torch.testing import assert_close

from semigcn import GCN, train
from semigcn.errors import InputError, SemigcnWarning
from semigcn.training import Checkpoints, Consistency, Execution, Patience, Sampling, Settings, batched_trainer
from semigcn.training.batched_trainer import BatchedTrainer
from semigcn.utils.seeding import fork_rng

from graphs import make_community_graph

FULL_BATCH_SETTINGS = Settings(epochs=12, learning_rate=0.2, stopping=Patience(3), unlabelled=Consistency(warmup=2))
SAMPLED_SETTINGS = Settings(epochs=12, stopping=None, sampling=Sampling(fanout=2, batch_size=5))


def train_five_runs(settings, checkpoints=None):
    model = GCN(40, 8, 3).double()
    execution = Execution(runs_at_once=2, epochs_at_once=1)
    runs = train(model, make_community_graph(), range(5), settings, checkpoints=checkpoints, execution=execution)
    return [(run.losses, run.kept_epoch, run.logits, run.weights) for run in runs]


@pytest.mark.parametrize("settings", [FULL_BATCH_SETTINGS, SAMPLED_SETTINGS], ids=["full-batch", "sampled"])
def test_repeatedly_interrupted_training_matches_uninterrupted_training(tmp_path, monkeypatch, settings):
    expected = train_five_runs(settings)
    train_epochs = BatchedTrainer.train_epochs
    calls = []

    def fail_every_fifth_call(self, num_epochs, deadline):
        calls.append(num_epochs)
        if len(calls) % 5 == 0:
            raise ConnectionError
        return train_epochs(self, num_epochs, deadline)

    monkeypatch.setattr(BatchedTrainer, "train_epochs", fail_every_fifth_call)
    for _ in range(30):
        try:
            actual = train_five_runs(settings, Checkpoints(tmp_path, seconds=0))
        except ConnectionError:
            continue
        break
    assert len(calls) > 5
    assert_close(actual, expected)

    # Finished runs are restored without training.
    calls.clear()
    assert_close(train_five_runs(settings, Checkpoints(tmp_path, seconds=0)), expected)
    assert not calls


def change_data(name, change):
    data = make_community_graph()
    data[name] = change(data[name])
    return {"data": data}


@pytest.mark.parametrize(
    "get_changes",
    [
        lambda: {"seeds": [1]},
        lambda: {"settings": replace(FULL_BATCH_SETTINGS, epochs=2)},
        lambda: {"settings": replace(FULL_BATCH_SETTINGS, weight_decay=0.1)},
        lambda: {"model": GCN(40, 8, 3, dropout=0.1).double()},
        lambda: {"model": GCN(40, 4, 3).double()},
        lambda: change_data("y", lambda y: (y + 1) % 3),
        lambda: change_data("x", lambda x: x.flip(0).to_sparse()),
        lambda: change_data("edge_index", lambda edge_index: (edge_index + 1) % (edge_index.max() + 1)),
        lambda: change_data("train_mask", lambda mask: mask.roll(1)),
    ],
    ids=["seed", "epochs", "weight-decay", "dropout", "width", "labels", "features", "edges", "mask"],
)
def test_a_changed_call_neither_resumes_nor_replaces_a_checkpoint(tmp_path, get_changes):
    model = GCN(40, 8, 3).double()
    arguments = {"model": model, "data": make_community_graph(), "seeds": [0], "settings": FULL_BATCH_SETTINGS}
    train(**arguments, checkpoints=Checkpoints(tmp_path, seconds=0))
    [expected] = train(**arguments | get_changes())
    [actual] = train(**arguments | get_changes(), checkpoints=Checkpoints(tmp_path, seconds=0))
    assert_close(actual.losses, expected.losses)
    assert_close(actual.logits, expected.logits)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_job_shorter_than_the_interval_writes_no_checkpoint(tmp_path):
    directory = tmp_path / "checkpoints"
    train_five_runs(FULL_BATCH_SETTINGS, Checkpoints(directory, seconds=600))
    assert not directory.exists()


def test_the_error_for_a_truncated_checkpoint_names_the_file(tmp_path):
    (tmp_path / "run-0.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"run-0\.safetensors is truncated.*delete it"):
        train_five_runs(FULL_BATCH_SETTINGS, Checkpoints(tmp_path, seconds=600))


def test_training_resumes_from_a_checkpoint_of_format_version_1(monkeypatch):
    """The stored file holds three epochs of the first run. It must never be regenerated."""
    model = GCN(40, 8, 3).double()
    checkpoints = Checkpoints(Path(__file__).with_name("stored"), seconds=float("inf"))
    [expected] = train(model, make_community_graph(), [0], FULL_BATCH_SETTINGS)

    # Change the initial weights, so that a run that ignored the checkpoint would differ.
    monkeypatch.setattr(batched_trainer, "fork_rng", lambda seed: fork_rng(seed + 1))
    with pytest.warns(SemigcnWarning, match=r"run-0\.safetensors, which is from a release that did not record"):
        [actual] = train(model, make_community_graph(), [0], FULL_BATCH_SETTINGS, checkpoints=checkpoints)
    assert_close(actual.losses, expected.losses)
    assert_close(actual.logits, expected.logits)
