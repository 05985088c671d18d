"""Sampled training and out-of-core inference, with chunks so small that a few hundred nodes need several."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from semigcn import NodeClassifier, prepare
from semigcn.errors import InputError
from semigcn.zoo.registry import MODELS

from labeled_graphs import LabeledGraph, compute_unlabeled_accuracy, fit_classifier, make_labeled_graph

pytestmark = pytest.mark.usefixtures("small_chunks")

DENSE = "dense"
SPARSE_WEIGHTED_TYPED = "sparse, weighted and typed"
FEATURELESS = "featureless"


def make_graph_variant(variant):
    """Return a graph of 300 nodes in which node 5 is isolated."""
    edges, nodes, true_labels = make_labeled_graph(300, signal=1)
    edges = edges[(edges.source != 5) & (edges.target != 5)].copy()
    if variant == SPARSE_WEIGHTED_TYPED:
        edges["weight"] = edges.index % 3 + 1
        edges["relation"] = np.where(edges.index % 2, "p", "q")
        nodes["tag"] = [f"t{node % 75}" for node in nodes.index]
    if variant == FEATURELESS:
        nodes = nodes[["kind"]]
    return LabeledGraph(edges, nodes, true_labels)


@pytest.mark.parametrize("variant", [DENSE, SPARSE_WEIGHTED_TYPED, FEATURELESS])
@pytest.mark.parametrize("model", [name for name, spec in MODELS.items() if not spec.requires_full_batch])
def test_out_of_core_inference_matches_full_batch(model, variant):
    edges, nodes, _ = make_graph_variant(variant)
    if variant == FEATURELESS and MODELS[model].requires_features:
        # Only the first chunks have a value in this column.
        vectors = [[node, node % 3] if node < 100 else None for node in nodes.index]
        nodes = nodes.assign(vector=vectors, kind=nodes.kind[:90])
    classifier = NodeClassifier(model, epochs=5 if MODELS[model].is_network else None)
    classifier.fit(edges, nodes=nodes, label="kind", directed=True)

    edges = edges.assign(weight=edges.index % 5 + 1)  # the mean weight differs from that in training
    expected = classifier.answers(edges, nodes=nodes)
    classifier.max_memory = 1
    actual = classifier.answers(edges, nodes=nodes)
    assert not actual.probabilities.flags.writeable  # a read-only memory map
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    assert actual.embeddings == pytest.approx(expected.embeddings, abs=1e-4)


@pytest.mark.parametrize("variant", [DENSE, FEATURELESS])
def test_a_graph_over_max_memory_is_sampled_and_the_reason_is_logged(tmp_path, caplog, variant):
    edges, nodes, true_labels = make_graph_variant(variant)
    prepare(edges, tmp_path / "store", nodes=nodes, label="kind")
    with caplog.at_level(logging.INFO, "semigcn"):
        classifier = NodeClassifier(max_memory="10kB").fit(tmp_path / "store")
    assert "sampled batches of 512 nodes" in classifier.metrics_["sampling"]
    assert caplog.messages[0] == classifier.metrics_["sampling"]
    assert "best" not in [row["model"] for row in classifier.metrics_["candidates"]]
    assert compute_unlabeled_accuracy(classifier, nodes, true_labels) > 0.85

    classifier.save(tmp_path / "model")
    full_batch_probabilities = NodeClassifier.load(tmp_path / "model").predict_proba(edges, nodes=nodes)
    assert full_batch_probabilities == pytest.approx(classifier.predict_proba(), abs=1e-4)


def test_a_store_that_fits_in_memory_gives_the_same_fit_as_its_tables(tmp_path):
    edges, nodes, _ = make_graph_variant(SPARSE_WEIGHTED_TYPED)
    prepare(edges, tmp_path / "store", nodes=nodes)
    actual = NodeClassifier("root-gcn").fit(tmp_path / "store", label="kind")
    expected = fit_classifier(edges, nodes, "root-gcn")
    assert actual.metrics_["sampling"] is None
    assert actual.metrics_["data"] == expected.metrics_["data"]
    np.testing.assert_array_equal(actual.predict_proba(), expected.predict_proba())


def test_one_batch_with_all_neighbors_has_the_full_batch_losses():
    edges, nodes, _ = make_graph_variant(SPARSE_WEIGHTED_TYPED)
    expected = fit_classifier(edges, nodes, "sage", epochs=10).metrics_["training_losses"]["sage"]
    actual = fit_classifier(edges, nodes, "sage", epochs=10, fanout=999).metrics_["training_losses"]["sage"]
    assert actual == pytest.approx(expected, rel=1e-4)


def test_chunked_graph_stats_match_scipy():
    edge_index = np.random.default_rng(0).integers(4000, size=(2, 3500))
    y = np.where(np.arange(4000) % 3, np.arange(4000) % 2, -1)
    adjacency = sparse.coo_array((np.ones(3500), edge_index), shape=(4000, 4000))
    actual = NodeClassifier("majority", max_memory=1).fit(adjacency, y).metrics_["data"]

    undirected_edges = np.unique(np.sort(edge_index, axis=0), axis=1)
    joins_labeled_nodes = (y[undirected_edges] >= 0).all(axis=0) & (undirected_edges[0] != undirected_edges[1])
    source_y, target_y = y[undirected_edges[:, joins_labeled_nodes]]
    assert actual["components"] == connected_components(adjacency, directed=False)[0]
    assert actual["homophily"] == pytest.approx((source_y == target_y).mean())


def test_a_graph_without_edges_can_be_sampled():
    x = torch.eye(2).repeat(20, 1)
    y = [0, 1] * 10 + [None] * 20
    classifier = NodeClassifier(fanout=3).fit(sparse.csr_array((40, 40)), y, features=x)
    assert classifier.predict().tolist() == [0, 1] * 20


def test_the_commands_write_all_chunks(run_command, tmp_path):
    edges, nodes, _ = make_graph_variant(DENSE)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index_label="id")
    input_flags = ["--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"]
    store = tmp_path / "store"
    fit_directory = tmp_path / "fit"
    predict_directory = tmp_path / "predict"

    _, output = run_command("prepare", *input_flags, "--label", "kind", "--out", store)
    assert "Stored 300 nodes" in output
    _, output = run_command("fit", "--edges", store, "--out", fit_directory, "--epochs", 20, "--max-memory", "1kB")
    assert "train on sampled batches" in output
    assert len(list(fit_directory.iterdir())) == 6
    exit_code, _ = run_command("predict", fit_directory, *input_flags, "--out", predict_directory)
    assert exit_code == 0

    actual = pd.read_csv(fit_directory / "predictions.csv")
    expected = pd.read_csv(predict_directory / "predictions.csv")
    is_labeled = actual.pop("out_of_fold")
    assert is_labeled.tolist() == nodes["kind"].notna().tolist()
    pd.testing.assert_frame_equal(actual[~is_labeled], expected[~is_labeled], atol=2e-4)
    pd.testing.assert_frame_equal(actual.loc[:, :"given_label"], expected.loc[:, :"given_label"], atol=2e-4)
    assert pd.read_parquet(fit_directory / "predictions.parquet")["p_x"].tolist() == pytest.approx(actual["p_x"])
    with np.load(fit_directory / "embeddings.npz") as arrays:
        assert arrays["ids"].tolist() == [str(node) for node in range(300)]
        assert arrays["embeddings"].shape == (300, 16)


def test_a_full_batch_model_is_refused_over_max_memory():
    edges, nodes, _ = make_graph_variant(DENSE)
    with pytest.raises(InputError, match="`model='best'` requires full-batch training"):
        fit_classifier(edges, nodes, "best", max_memory=1)
    classifier = fit_classifier(edges, nodes, "jk", epochs=2)
    classifier.max_memory = 1
    with pytest.raises(InputError, match="this model requires full-batch inference"):
        classifier.predict(edges, nodes=nodes)
