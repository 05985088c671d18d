"""The model ``spectral``: its eigenvectors and ridge regression against dense solvers, and new nodes."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load
from sklearn.linear_model import RidgeCV

from semigcn import NodeClassifier, NodeRegressor
from semigcn.errors import SemigcnWarning
from semigcn.tasks.node.spectral import RIDGE_PENALTIES, fit_ridge

NUM_NODES = 240
BLOCKS = np.arange(NUM_NODES) // 80
GRAPH = nx.random_partition_graph([80] * 3, 0.15, 0.005, seed=0)
EDGES = nx.to_pandas_edgelist(GRAPH)
LABELS = {node: "abc"[BLOCKS[node]] for node in range(0, NUM_NODES, 4)}


@pytest.fixture(scope="module")
def classifier():
    return NodeClassifier("spectral").fit(EDGES, LABELS)


def test_the_basis_has_the_leading_eigenvectors(classifier):
    basis = next(tensor for name, tensor in load(classifier.to_bytes()).items() if name.endswith("basis"))
    adjacency = nx.to_numpy_array(GRAPH, nodelist=range(NUM_NODES))
    degree = adjacency.sum(axis=1)
    scale = (degree + 0.1 * degree.mean())[:, None] ** -0.5
    expected = np.linalg.eigh(scale * adjacency * scale.T).eigenvectors[:, ::-1][:, :8]
    actual = basis[:, :8].double().numpy() / scale
    cosines = (expected * actual).sum(axis=0) / np.linalg.norm(actual, axis=0)
    assert np.abs(cosines).min() > 0.99


def test_ridge_regression_equals_that_of_scikit_learn():
    x = torch.randn(50, 20) / 5
    targets = x @ torch.randn(20, 3) + torch.randn(50, 3)
    expected = RidgeCV(RIDGE_PENALTIES, fit_intercept=False).fit(x, targets - targets.mean(0))
    np.testing.assert_allclose(fit_ridge(x, targets).weight.T, expected.coef_, atol=1e-4)


def test_a_model_file_predicts_new_nodes_from_their_neighbors(classifier, tmp_path):
    assert (classifier.predict() == np.array(list("abc"))[BLOCKS]).mean() > 0.97
    classifier.save(tmp_path / "model")
    new_edges = pd.DataFrame(
        [(300, 1), (300, 2), (301, 201), (301, 202), (302, 301), (303, 304)], columns=EDGES.columns
    )
    answers = NodeClassifier.load(tmp_path / "model").answers(pd.concat([new_edges, EDGES[::-1]]))
    table = answers.to_frame().set_index("id")
    assert table.label[[300, 301, 302]].tolist() == ["a", "c", "c"]
    assert table.confidence[303] < 0.4
    assert (table.label[np.arange(NUM_NODES)] == classifier.predict()).all()


def test_the_ids_of_another_graph_are_ignored(classifier):
    other_edges = EDGES.map(np.random.default_rng(0).permutation(NUM_NODES).__getitem__)
    with pytest.warns(SemigcnWarning):
        assert classifier.answers(other_edges).confidence.max() < 0.4


def test_regression():
    values = 10 * BLOCKS - 12 + np.random.default_rng(0).normal(size=NUM_NODES)
    regressor = NodeRegressor("spectral").fit(EDGES, {node: values[node] for node in LABELS})
    assert np.mean((regressor.predict() - values) ** 2) < 0.1 * values.var()
