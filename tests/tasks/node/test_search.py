"""Successive halving: which runs are trained, the honesty of the estimate, checkpoints, and the time limit."""

import itertools
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from semigcn import NodeClassifier
from semigcn.tasks.node import boosting, cross_validation, folds, pipeline, search
from semigcn.tasks.node.candidate_training import CandidateTrainer
from semigcn.zoo.registry import MODELS

from labeled_graphs import compute_unlabeled_accuracy, fit_classifier, make_labeled_graph

GRAPH_MODELS = {"gcn", "root-gcn", "best", "trees", "resnet"}
NUM_FOLDS = 5


@pytest.fixture
def trained_runs(monkeypatch):
    """Make the search rank the candidates of a small graph, shorten their training, and record each run."""
    monkeypatch.setattr(search, "MIN_SCREENING_LABELS", 50)
    monkeypatch.setattr(boosting, "MAX_ROUNDS", 5)
    runs = []
    train_runs = CandidateTrainer.train_runs
    configure_candidate = pipeline.configure_candidate

    def record_runs(trainer, candidate, run_indices, on_run_finished):
        runs.extend((candidate.name, index) for index in run_indices)
        return train_runs(trainer, candidate, run_indices, on_run_finished)

    def configure_few_epochs(*args, **kwargs):
        candidate = configure_candidate(*args, **kwargs)
        return replace(candidate, config=candidate.config and replace(candidate.config, epochs=4))

    monkeypatch.setattr(CandidateTrainer, "train_runs", record_runs)
    monkeypatch.setattr(pipeline, "configure_candidate", configure_few_epochs)
    return runs


def use_simulated_clock(monkeypatch, trained_runs):
    """Advance the schedule's clock by 100 seconds per run. The trainers keep the real one, and so never stop early."""
    start = time.monotonic()
    clock = SimpleNamespace(monotonic=lambda: start + 100 * len(trained_runs))
    for module in (search, cross_validation, pipeline):
        monkeypatch.setattr(module, "time", clock)


def get_notes(classifier):
    return " ".join(classifier.metrics_["notes"])


def test_weaker_half_stops_after_a_fold_that_the_estimate_leaves_out(trained_runs):
    edges, nodes, true_labels = make_labeled_graph(num_nodes=1500)
    classifier = fit_classifier(edges, nodes)
    first_rung = {name for name, index in trained_runs if index == 0}
    stopped = first_rung - {name for name, index in trained_runs if index == 1}
    assert len(stopped) in (2, 3)
    assert stopped < GRAPH_MODELS < first_rung
    assert len(trained_runs) == len(set(trained_runs))
    assert {row["model"] for row in classifier.metrics_["candidates"]} == first_rung - stopped
    assert max(index for _, index in trained_runs) == NUM_FOLDS - 1
    assert all(name in get_notes(classifier) for name in stopped)
    assert classifier.metrics_["held_out_labels"] == pytest.approx(0.8 * nodes.kind.count(), abs=1)
    assert compute_unlabeled_accuracy(classifier, nodes, true_labels) > 0.9


def test_out_of_core_only_the_ensemble_trains_on_all_labels(trained_runs, monkeypatch):
    monkeypatch.setattr(folds, "MAX_K_FOLD_LABELS", 100)
    monkeypatch.setattr(folds, "MAX_HOLDOUT_LABELS", 100)
    edges, nodes, true_labels = make_labeled_graph(num_nodes=1500)
    classifier = fit_classifier(edges, nodes, max_memory=1)
    assert {name for name, index in trained_runs if index == 1} == set(classifier.metrics_["model"].split(" + "))
    assert compute_unlabeled_accuracy(classifier, nodes, true_labels) > 0.9


@pytest.mark.usefixtures("trained_runs")
def test_estimate_on_random_labels_is_at_chance():
    edges, nodes, _ = make_labeled_graph(num_nodes=1500)
    nodes["kind"] = np.random.default_rng(0).permutation(["x", "y"] * (len(nodes) // 2))
    metrics = fit_classifier(edges, nodes).metrics_
    assert metrics["accuracy"] < 0.5 + 2 * 0.5 / metrics["held_out_labels"] ** 0.5
    assert metrics["log_loss"] > np.log(2) - 0.003
    assert metrics["graph"]["helps"] is False


def test_few_labels_train_every_run_and_no_model_of_high_capacity(trained_runs):
    edges, nodes, _ = make_labeled_graph(num_nodes=90)
    fit_classifier(edges, nodes)
    names = {name for name, _ in trained_runs}
    assert set(trained_runs) == set(itertools.product(names, range(12)))
    assert not names & {"trees", "feature-trees", "resnet"}


@pytest.mark.usefixtures("trained_runs")
def test_generous_time_limit_and_checkpoints_change_nothing(tmp_path):
    """A rung that resumed the checkpoint of another rung's run would give other predictions."""
    edges, nodes, _ = make_labeled_graph(num_nodes=1500)
    expected = fit_classifier(edges, nodes).predict_proba()
    for time_limit in (1e6, None):
        classifier = NodeClassifier(time_limit=time_limit)
        classifier.fit(edges, nodes=nodes, label="kind", workspace=tmp_path, checkpoint_seconds=0)
        np.testing.assert_array_equal(classifier.predict_proba(), expected)


@pytest.mark.parametrize(
    ("num_affordable_runs", "expected_note"),
    [(6.5, "root-gcn, best, resnet did not run"), (13, "only 1 of 5 folds ran"), (36, "only 2 of 5 folds ran")],
)
def test_time_limit_shortens_the_schedule(monkeypatch, trained_runs, num_affordable_runs, expected_note):
    use_simulated_clock(monkeypatch, trained_runs)
    edges, nodes, true_labels = make_labeled_graph(num_nodes=1500)
    time_limit = 100 * num_affordable_runs / (1 - cross_validation.RESERVED_TIME_FRACTION)
    classifier = fit_classifier(edges, nodes, time_limit=time_limit)
    assert sum(MODELS[name].reads_inputs for name, _ in trained_runs) <= num_affordable_runs
    assert expected_note in get_notes(classifier)
    assert compute_unlabeled_accuracy(classifier, nodes, true_labels) > 0.85


def test_tiny_time_limit_gives_label_propagation():
    edges, nodes, true_labels = make_labeled_graph()
    classifier = fit_classifier(edges, nodes, time_limit=1e-9)
    assert classifier.metrics_["model"] == "lp"
    assert "did not run" in get_notes(classifier)
    assert compute_unlabeled_accuracy(classifier, nodes, true_labels) > 0.85


@pytest.mark.parametrize("model", ["gcn", "trees"])
def test_tiny_time_limit_truncates_a_requested_model(model):
    edges, nodes, _ = make_labeled_graph(num_nodes=90)
    classifier = NodeClassifier(model, time_limit=1e-9).fit(edges, nodes=nodes, label="kind")
    assert f"{model} had fewer epochs or rounds" in get_notes(classifier)
