"""The statistical behavior of ``fit``, and the immutability of its steps."""

import gc
import json
import weakref

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from torch.testing import assert_close

from semigcn import NodeClassifier
from semigcn.errors import InputError
from semigcn.tasks.node import folds, graph_source
from semigcn.zoo.registry import MODELS

from labeled_graphs import compute_unlabeled_accuracy, fit_classifier, make_labeled_graph


def test_search_is_calibrated_and_detects_informative_neighbors():
    edges, nodes, true_labels = make_labeled_graph(homophily=0.6)
    classifier = fit_classifier(edges, nodes)
    mean_confidence = classifier.answers().confidence[nodes.kind.isna()].mean()
    assert mean_confidence == pytest.approx(compute_unlabeled_accuracy(classifier, nodes, true_labels), abs=0.05)
    assert classifier.metrics_["graph"]["helps"] is True
    assert classifier.metrics_["neighbours"]["helps"] is True
    num_labels = nodes.kind.count()
    expected_models = [
        name
        for name, spec in MODELS.items()
        if spec.is_searched and spec.min_searched_labels <= num_labels and name not in ("rgcn", "spectral")
    ]
    assert [row["model"] for row in classifier.metrics_["candidates"]] == expected_models


def test_accuracy_interval_covers_the_accuracy_on_unlabeled_nodes():
    """With 200 labels and 400 other nodes, a correct 95% interval covers their accuracy about nine times in ten."""
    num_covered = 0
    for seed in range(10):
        edges, nodes, true_labels = make_labeled_graph(homophily=0.6, seed=seed)
        classifier = fit_classifier(edges, nodes)
        lower, upper = classifier.metrics_["accuracy_interval"]
        assert upper - lower < 0.15
        num_covered += lower <= compute_unlabeled_accuracy(classifier, nodes, true_labels) <= upper
    assert num_covered >= 7  # at that rate, fewer has a probability of 1%


def test_random_edges_give_a_negative_verdict_and_cost_no_accuracy():
    edges, nodes, true_labels = make_labeled_graph(1800, homophily=0, signal=2)
    classifier = fit_classifier(edges, nodes)
    assert classifier.metrics_["verdict"].startswith("The graph does not help")
    bayes_accuracy = (nodes[list("abc")].to_numpy().argmax(axis=1) == np.arange(1800) % 3).mean()
    assert compute_unlabeled_accuracy(classifier, nodes, true_labels) > bayes_accuracy - 0.02


def test_estimated_accuracy_on_random_labels_is_near_chance():
    edges, nodes, _ = make_labeled_graph(300, homophily=0, signal=0)
    estimates = [fit_classifier(edges, nodes, seed=seed).metrics_["accuracy"] for seed in range(3)]
    assert np.mean(estimates) < 0.45


@pytest.mark.parametrize("signal_source", ["direction", "type"])
def test_edge_direction_and_types_are_used_without_features(signal_source):
    rng = np.random.default_rng(0)
    endpoints = rng.integers(400, size=(1500, 2))
    edges = pd.DataFrame({"from": endpoints[:, 0], "to": endpoints[:, 1]})
    if signal_source == "type":
        edges["relation"] = rng.choice(["p", "q"], 1500)
        positive_endpoints = endpoints[edges.relation == "p"].ravel()
        negative_endpoints = endpoints[edges.relation == "q"].ravel()
    else:
        positive_endpoints, negative_endpoints = endpoints.T
    true_labels = np.bincount(positive_endpoints, minlength=400) > np.bincount(negative_endpoints, minlength=400)

    y = dict(enumerate(true_labels[:150].tolist()))
    classifier = NodeClassifier().fit(edges, y, directed=signal_source == "direction")
    predictions = classifier.answers()
    assert (predictions.labels == true_labels[predictions.ids.astype(int)]).mean() > 0.9
    if signal_source == "type":
        with pytest.raises(InputError, match="reads edge types"):
            classifier.predict(edges[["from", "to"]])


def test_edge_weights_are_used():
    edges, nodes, true_labels = make_labeled_graph(homophily=0, signal=0)
    weighted_edges = edges.assign(weight=np.where(edges.source % 3 == edges.target % 3, 20, 1))
    assert compute_unlabeled_accuracy(fit_classifier(weighted_edges, nodes, "lp"), nodes, true_labels) > 0.75
    assert compute_unlabeled_accuracy(fit_classifier(edges, nodes, "lp"), nodes, true_labels) < 0.75


def test_balanced_raises_the_recall_of_a_rare_class():
    edges, nodes, true_labels = make_labeled_graph(1500, homophily=0)
    is_rare = (true_labels == "z") & (nodes.index < 450)
    nodes["kind"] = np.where(nodes.index % 2, np.where(is_rare, "rare", "common"), None)
    unbalanced = fit_classifier(edges, nodes, "features", balanced=False)
    balanced = fit_classifier(edges, nodes, "features", balanced=True)
    assert (unbalanced.predict()[is_rare] == "rare").mean() < 0.2
    assert (balanced.predict()[is_rare] == "rare").mean() > 0.5
    assert "recall below 25%: rare. Pass `balanced=True`" in " ".join(unbalanced.metrics_["warnings"])


@pytest.mark.parametrize("edges", [[], [(0, 1), (2, 3)]])
def test_fit_works_with_one_label_per_class(edges):
    graph = nx.empty_graph(4)
    graph.add_edges_from(edges)
    classifier = NodeClassifier().fit(graph, {0: "a", 2: "b"})
    assert classifier.metrics_["verdict"].startswith("There are too few labels")
    if edges:
        assert classifier.predict().tolist() == ["a", "a", "b", "b"]
    assert "<h1>" in classifier.report()
    json.dumps(classifier.metrics_, allow_nan=False)


@pytest.mark.parametrize("model", ["auto", "gcn"])
def test_karate_club_is_classified_from_two_labels(model):
    graph = nx.karate_club_graph()
    true_labels = [graph.nodes[node].pop("club") for node in graph]
    classifier = NodeClassifier(model).fit(graph, {0: true_labels[0], 33: true_labels[33]})
    assert (classifier.predict() == true_labels).mean() > 0.9


def test_many_labels_use_a_single_holdout_fold(monkeypatch):
    edges, nodes, true_labels = make_labeled_graph()
    monkeypatch.setattr(folds, "MAX_K_FOLD_LABELS", 100)
    monkeypatch.setattr(folds, "MAX_HOLDOUT_LABELS", nodes.kind.count() // 4)
    classifier = fit_classifier(edges, nodes, hidden=8)
    assert classifier.metrics_["model"] == "gcn"
    assert classifier.transform().shape == (600, 8)
    assert classifier.metrics_["held_out_labels"] == pytest.approx(nodes.kind.count() / 5, abs=1)
    assert compute_unlabeled_accuracy(classifier, nodes, true_labels) > 0.8


@pytest.mark.parametrize("max_memory", [None, 1], ids=["full-batch", "out-of-core"])
def test_raw_columns_are_freed_before_training(monkeypatch, tmp_path, max_memory):
    column_references = []
    live_column_counts = []
    read_graph = graph_source.read_graph

    def read_and_track_columns(*args, **kwargs):
        graph = read_graph(*args, **kwargs)
        column_references.extend(weakref.ref(column.values) for column in graph.columns.values())
        return graph

    def count_live_columns(description, completed, total):
        if description == MODELS["majority"].title:
            live_column_counts.append(sum(reference() is not None for reference in column_references))

    monkeypatch.setattr(graph_source, "read_graph", read_and_track_columns)
    edges, nodes, _ = make_labeled_graph(150)
    classifier = NodeClassifier("majority", max_memory=max_memory)
    gc.disable()  # the columns must be freed by reference counting alone
    try:
        classifier.fit(edges, nodes=nodes, label="kind", workspace=tmp_path, progress=count_live_columns)
    finally:
        gc.enable()
    assert len(column_references) == 4
    assert live_column_counts[0] == 0


def test_fit_and_predict_do_not_mutate_the_graph_that_was_read(monkeypatch):
    edges, nodes, _ = make_labeled_graph(150)
    graph = graph_source.read_graph(edges, nodes, options=graph_source.ReadOptions(label="kind"))
    expected_fields = dict(vars(graph))
    monkeypatch.setattr(graph_source, "read_graph", lambda *args, **kwargs: graph)
    classifier = fit_classifier(edges, nodes, "root-gcn", epochs=1)
    expected_model_file = safetensors.torch.load(classifier.to_bytes())

    classifier.predict(edges, nodes=nodes)
    assert list(graph.columns) == ["a", "b", "c", "color"]
    assert all(getattr(graph, name) is value for name, value in expected_fields.items())
    assert_close(safetensors.torch.load(classifier.to_bytes()), expected_model_file, rtol=0, atol=0)
