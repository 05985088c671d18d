"""Boosted trees: their aggregated columns, their flat arrays, and their model file."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

from semigcn import NodeClassifier, NodeRegressor
from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.serialization.classifier import FORMAT
from semigcn.tasks.node import boosted_trees, boosting
from semigcn.tasks.node.aggregated_features import aggregate_features, aggregate_labels
from semigcn.tasks.node.column_reduction import ColumnReduction
from semigcn.tasks.node.forest import Forest
from semigcn.tasks.node.inputs import GraphInputs
from semigcn.utils import chunks
from semigcn.utils.spill import IN_MEMORY

from labeled_graphs import compute_unlabeled_accuracy, fit_classifier, make_labeled_graph

NUM_NODES = 40


@pytest.fixture(autouse=True)
def limit_rounds(monkeypatch):
    monkeypatch.setattr(boosting, "MAX_ROUNDS", 30)


@pytest.fixture(scope="module")
def weighted_graph():
    """Return the inputs of a fully labeled graph whose last node is isolated, and its dense adjacency."""
    rng = np.random.default_rng(0)
    weights = np.triu(rng.uniform(0.5, 2, (NUM_NODES, NUM_NODES)) * (rng.random((NUM_NODES, NUM_NODES)) < 0.15), 1)
    weights[:, -1] = 0
    weights += weights.T
    graph = read_graph(sparse.csr_array(weights), y=np.arange(NUM_NODES) % 2)
    inputs = GraphInputs.from_training_graph(
        graph, np.arange(NUM_NODES) % 2, column_types={}, device=torch.device("cpu"), spill=IN_MEMORY
    )
    return inputs, weights


def test_feature_aggregates_match_dense_formulas(weighted_graph):
    inputs, weights = weighted_graph
    x = np.random.default_rng(1).normal(size=(NUM_NODES, 3))
    transition = weights / weights.sum(axis=1, keepdims=True).clip(min=1e-9)
    neighbor_rows = [x[row > 0] if row.any() else np.zeros((1, 3)) for row in weights]
    expected_blocks = [
        transition @ x,
        np.array([rows.max(axis=0) for rows in neighbor_rows]),
        np.array([rows.min(axis=0) for rows in neighbor_rows]),
        transition @ transition @ x,
    ]
    actual_blocks = aggregate_features(inputs, torch.tensor(x, dtype=torch.float32))
    assert_close(actual_blocks, [torch.tensor(block, dtype=torch.float32) for block in expected_blocks])


def test_label_aggregates_of_a_node_are_bitwise_independent_of_its_label(weighted_graph):
    inputs, _ = weighted_graph
    labels = torch.ones(NUM_NODES, 2)
    labels[:, 0] = torch.tensor(np.random.default_rng(2).normal(size=NUM_NODES))
    original = torch.cat(aggregate_labels(inputs, labels), dim=1)
    for node in range(NUM_NODES - 1):
        changed_labels = labels.clone()
        changed_labels[node, 0] = 1e6
        changed = torch.cat(aggregate_labels(inputs, changed_labels), dim=1)
        assert changed[node].equal(original[node])
        assert not changed.equal(original)


def test_unlabeled_node_reads_all_labels_at_two_hops(weighted_graph):
    inputs, weights = weighted_graph
    is_labeled = np.arange(NUM_NODES) >= 5
    labels = (
        np.column_stack([np.random.default_rng(3).normal(size=NUM_NODES), np.ones(NUM_NODES)]) * is_labeled[:, None]
    )
    sums = weights @ (weights / weights.sum(axis=1, keepdims=True).clip(min=1e-9)) @ labels
    actual = aggregate_labels(inputs, torch.tensor(labels, dtype=torch.float32))[-1]
    np.testing.assert_allclose(actual[:5, 0], sums[:5, 0] / sums[:5, 1], atol=1e-5)


def test_random_labels_around_hubs_are_not_learned():
    """Every two-hop path of a leaf returns through its hub, which is where a node's own label could reach it."""
    edges = pd.DataFrame({"source": np.arange(10, 810), "target": np.arange(800) % 10})
    labels = np.random.default_rng(0).choice(["x", "y"], 810)
    classifier = NodeClassifier("trees").fit(edges, dict(enumerate(labels)))
    predicted = classifier.answers().to_frame().astype({"id": int}).sort_values("id").label
    assert classifier.metrics_["accuracy"] == pytest.approx(0.5, abs=0.06)
    assert (predicted == labels).mean() < 0.65


def test_forest_matches_lightgbm_also_at_the_thresholds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4)).astype(np.float32)
    parameters = {"verbosity": -1, "num_threads": 1, "use_missing": False}
    booster = lightgbm.train(parameters, lightgbm.Dataset(x, x[:, 0] * x[:, 1]), num_boost_round=10)
    thresholds = booster.trees_to_dataframe().threshold.dropna().to_numpy(np.float32)
    x = np.vstack([x, np.repeat(thresholds[:, None], 4, axis=1)])
    actual = Forest.from_lightgbm(booster.model_to_string(), output=1).sum_leaves(x, num_outputs=2)
    np.testing.assert_allclose(actual[:, 1], booster.predict(x), atol=1e-5)
    assert not actual[:, 0].any()


def test_wide_sparse_matrix_is_reduced_and_keeps_its_dense_column():
    rng = np.random.default_rng(0)
    tokens = sparse.random_array((200, 5000), density=0.002, rng=rng, dtype=np.float32)
    numbers = rng.normal(size=(200, 1)).astype(np.float32)
    matrix = sparse.hstack([tokens, sparse.csr_array(numbers)], format="csr")
    reduced = ColumnReduction.fit(matrix).reduce_rows(matrix, for_aggregation=True)
    assert reduced.shape[1] < 40
    np.testing.assert_array_equal(reduced[:, :1], numbers)


def test_predictions_do_not_depend_on_threads_or_chunks(monkeypatch):
    edges, nodes, true_labels = make_labeled_graph()
    original_num_threads = torch.get_num_threads()
    classifiers = []
    try:
        for num_threads in (1, 3):
            torch.set_num_threads(num_threads)
            classifiers.append(fit_classifier(edges, nodes, "trees"))
    finally:
        torch.set_num_threads(original_num_threads)
    expected = classifiers[0].predict_proba()
    np.testing.assert_array_equal(classifiers[1].predict_proba(), expected)
    assert compute_unlabeled_accuracy(classifiers[0], nodes, true_labels) > 0.85

    monkeypatch.setattr(chunks, "CHUNK_NUMEL", 2**14)
    out_of_core = fit_classifier(edges, nodes, "trees", max_memory=1)
    assert out_of_core.metrics_["log_loss"] == pytest.approx(classifiers[0].metrics_["log_loss"], abs=0.02)
    assert compute_unlabeled_accuracy(out_of_core, nodes, true_labels) > 0.85


def test_rare_classes_among_many_follow_their_neighbors(monkeypatch):
    monkeypatch.setattr(boosted_trees, "MAX_BOOSTED_OUTPUTS", 4)
    classes = np.arange(240) // 10
    edges = pd.DataFrame([(u, v) for u in range(240) for v in range(u + 1, 10 * classes[u] + 10)], columns=["u", "v"])
    labels = {node: f"c{classes[node]}" for node in range(240) if node % 10 < 5}
    classifier = NodeClassifier("trees").fit(edges, labels)
    predicted = classifier.answers().to_frame().astype({"id": int}).sort_values("id").label
    assert predicted.tolist() == [f"c{index}" for index in classes]


def test_trees_predict_numbers_and_label_sets():
    edges, nodes, true_labels = make_labeled_graph()
    is_labeled = nodes.pop("kind").notna()
    numbers = nodes.a.abs() + 2 * (true_labels == "x")
    regressor = NodeRegressor("trees").fit(edges, nodes=nodes.assign(y=numbers.where(is_labeled)), label="y")
    assert (regressor.predict() - numbers)[~is_labeled].var() < 0.4 * numbers.var()

    label_sets = pd.Series(true_labels) + np.where(nodes.a > 0, ";positive", "")
    classifier = NodeClassifier("trees", task="multilabel")
    classifier.fit(edges, nodes=nodes.assign(y=label_sets.where(is_labeled)), label="y")
    is_positive = classifier.answers().to_frame().p_positive > 0.5
    assert (is_positive == (nodes.a > 0))[~is_labeled].mean() > 0.9


@pytest.fixture(scope="module")
def saved_trees(tmp_path_factory):
    edges, nodes, _ = make_labeled_graph(num_nodes=150)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boosting, "MAX_ROUNDS", 10)
        classifier = fit_classifier(edges, nodes, "trees")
    path = tmp_path_factory.mktemp("trees") / "model.safetensors"
    classifier.save(path)
    return path, edges, nodes, classifier.predict_proba()


def test_loaded_trees_give_identical_predictions(saved_trees):
    path, edges, nodes, expected = saved_trees
    np.testing.assert_array_equal(NodeClassifier.load(path).predict_proba(edges, nodes=nodes), expected)


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("runs.0.children", torch.zeros_like),
        ("runs.0.split_columns", lambda tensor: tensor + 10_000),
        ("runs.1.roots", lambda tensor: tensor - 1),
        ("runs.1.outputs", lambda tensor: tensor + 3),
        ("runs.2.values", lambda tensor: tensor / 0),
        ("runs.2.values", lambda tensor: tensor[:-1]),
        ("runs.2.values", lambda tensor: tensor.half()),
        ("features.selected_columns", lambda tensor: tensor + 1),
        ("num_columns", lambda tensor: tensor + 1),
    ],
)
def test_corrupt_trees_are_refused(saved_trees, tmp_path, name, corrupt):
    path, edges, nodes, _ = saved_trees
    description, tensors, _ = FORMAT.read(path)
    tensors[f"trees/{name}"] = corrupt(tensors[f"trees/{name}"])
    (tmp_path / "corrupt.safetensors").write_bytes(FORMAT.to_bytes(description, tensors))
    with pytest.raises(InputError, match=r"(its|the) (trees|column reduction)"):
        NodeClassifier.load(tmp_path / "corrupt.safetensors").predict(edges, nodes=nodes)
