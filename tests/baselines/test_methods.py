"""The baselines on a small stochastic block model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.testing import assert_close
from torch_geometric.data import Data

from semigcn import baselines
from semigcn.data import normalise_rows, reduce_features
from semigcn.errors import InputError

import oracle
from graphs import cpu_only

NUM_NODES = 121
ISOLATED_NODE = NUM_NODES - 1
METHODS = [
    baselines.LabelPropagation(),
    baselines.ICA(),
    baselines.DeepWalk(),
    baselines.ManiReg(),
    baselines.SemiEmb(),
    *(baselines.Planetoid(variant, walk_steps=60, steps=30) for variant in "TIG"),
    baselines.PlainGCN(),
    baselines.PlainGCN(trees=20, components=5),
    baselines.Best(epochs=60, members=2, centred=True),
    baselines.GRAND(epochs=60, hops=2, passes=2, dropout=0.0, learning_rate=0.05),
]

parametrize_methods = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)


def make_block_model_graph(block_labels=(2, 5, 9)):
    """Return three sparsely connected blocks with informative features. The last node is isolated."""
    generator = np.random.default_rng(0)
    block = np.arange(NUM_NODES) % 3
    edge_probability = np.where(block[:, None] == block, 0.15, 0.004)[:ISOLATED_NODE, :ISOLATED_NODE]
    edges = np.argwhere(np.triu(generator.random(edge_probability.shape) < edge_probability, 1)).T
    feature_probability = np.where(block[:, None] == np.arange(30) % 3, 0.4, 0.05)
    x = generator.random((NUM_NODES, 30)) < feature_probability
    nodes = torch.arange(NUM_NODES)
    return Data(
        x=torch.tensor(x).float(),
        edge_index=torch.tensor(np.hstack([edges, edges[::-1]])),
        y=torch.tensor(block_labels)[block],
        train_mask=nodes < 30,
        val_mask=(nodes >= 30) & (nodes < 60),
        test_mask=nodes >= 60,
    )


@parametrize_methods
def test_method_is_accurate_reproducible_and_ignores_test_labels(method):
    data = make_block_model_graph()
    test_labels = data.y[data.test_mask]
    fitted = replace(method).fit(data, [0, 1], data.test_mask)
    assert fitted.classes_.tolist() == [2, 5, 9]
    assert min(fitted.compute_accuracies(test_labels)) > 75
    assert (fitted.predict() == test_labels).float().mean() > 0.75
    assert_close(fitted.predict_proba().sum(1).float(), torch.ones(61))

    data.y = data.y.masked_fill(data.test_mask, 77)
    refitted = replace(method).fit(data, [0, 1], data.test_mask)
    assert_close(refitted.runs_, fitted.runs_, rtol=0, atol=0)


@parametrize_methods
def test_method_fits_without_validation_nodes_and_unused_features(method):
    data = make_block_model_graph(block_labels=(0, 1, 1))
    del data.val_mask
    if not method.needs_features:
        data.num_nodes = NUM_NODES
        data.x = None
    assert replace(method).fit(data).predict_proba().shape == (NUM_NODES, 2)


def test_label_propagation_matches_the_dense_formula():
    data = make_block_model_graph(block_labels=(0, 1, 2))
    data.edge_weight = torch.rand(data.num_edges)
    adjacency = oracle.to_dense_adjacency(data.edge_index, data.edge_weight, NUM_NODES)
    transition_matrix = oracle.invert_degree(adjacency.sum(1), 1)[:, None] * adjacency
    one_hot_labels = torch.eye(3).double()[data.y]
    scores = one_hot_labels * data.train_mask[:, None]
    for _ in range(7):
        scores = torch.where(data.train_mask[:, None], one_hot_labels, transition_matrix @ scores)
    scores[ISOLATED_NODE] = 1  # the training classes are equally frequent
    expected = (scores / scores.sum(1, keepdim=True)).float()
    assert_close(baselines.LabelPropagation(steps=7).fit(data).predict_proba(), expected)


@cpu_only
def test_ica_matches_a_scikit_learn_loop():
    data = make_block_model_graph(block_labels=(0, 1, 2))
    x = data.x.numpy()
    adjacency = oracle.to_dense_adjacency(data.edge_index, None, NUM_NODES).numpy()
    train_mask = data.train_mask.numpy()
    local_classifier = LogisticRegression().fit(x[train_mask], data.y[train_mask])
    y = np.where(train_mask, data.y, local_classifier.predict(x))

    def build_relational_features():
        return np.hstack([x, adjacency @ np.eye(3)[y]])

    relational_classifier = LogisticRegression().fit(build_relational_features()[train_mask], y[train_mask])
    generator = np.random.default_rng(4)
    for _ in range(2):
        for node in generator.permutation(np.flatnonzero(~train_mask)):
            y[node] = relational_classifier.predict(build_relational_features()[[node]])[0]
    expected = relational_classifier.predict_proba(build_relational_features())

    actual = baselines.ICA(sweeps=2).fit(data, [4]).predict_proba()
    assert actual.numpy() == pytest.approx(expected, abs=2e-3)


def test_row_normalization_divides_by_the_norm_and_keeps_zero_rows():
    data = Data(x=torch.tensor([[3.0, -4], [0, 0]]))
    assert_close(normalise_rows(data, "l1").x, torch.tensor([[3 / 7, -4 / 7], [0, 0]]))
    assert_close(normalise_rows(data, "l2").x, torch.tensor([[0.6, -0.8], [0, 0]]))


def test_pca_matches_the_svd_of_centered_features():
    x = make_block_model_graph().x
    left_vectors, singular_values, _ = torch.linalg.svd(x - x.mean(0))
    expected = left_vectors[:, :3] * singular_values[:3]
    actual = reduce_features(Data(x=x), components=3).x
    assert_close(actual.abs(), expected.abs(), atol=1e-3, rtol=0)  # the sign of a component is arbitrary


def test_an_out_of_range_setting_raises_input_error():
    with pytest.raises(InputError, match="needs walks > 0"):
        baselines.DeepWalk(walks=0)


def test_sweeping_an_unknown_setting_raises_input_error():
    with pytest.raises(InputError, match="no setting 'width'"):
        baselines.sweep(baselines.PlainGCN(), {"width": [1]}, make_block_model_graph())


def test_missing_features_raise_input_error():
    data = make_block_model_graph()
    del data.x
    with pytest.raises(InputError, match="has no 'x'"):
        baselines.ICA().fit(data)
