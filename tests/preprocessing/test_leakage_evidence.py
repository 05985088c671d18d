"""Neighbors' labels, trends in time and pooled class indicators separate target leakage from honest shifts."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from semigcn import NodeClassifier
from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.preprocessing.column_types import ColumnReason
from semigcn.tasks.node.inputs import GraphInputs
from semigcn.tasks.node.out_of_core_inputs import OutOfCoreInputs
from semigcn.utils.spill import IN_MEMORY

NUM_NODES = 1000
RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=NUM_NODES)
IS_LABELED = RNG.random(NUM_NODES) < 0.35
NOISE = RNG.normal(size=(NUM_NODES, 16))
SCORE = 2 * LABELS + 0.7 * NOISE[:, 0]
DAYS = RNG.integers(1000, size=NUM_NODES)
MANY_LABELS = RNG.integers(50, size=NUM_NODES)


def make_adjacency(labels, homophily):
    """Give each node three edges, each of which stays within its class with at least the probability ``homophily``."""
    rng = np.random.default_rng(1)
    sources = np.arange(NUM_NODES).repeat(3)
    targets = rng.integers(NUM_NODES, size=len(sources))
    for label in np.unique(labels):
        is_within_class = (labels[sources] == label) & (rng.random(len(sources)) < homophily)
        targets[is_within_class] = rng.choice(np.flatnonzero(labels == label), is_within_class.sum())
    return sparse.coo_array((np.ones(len(sources)), (sources, targets)), shape=(NUM_NODES, NUM_NODES))


def fit_encoder(columns, labels=LABELS, is_labeled=IS_LABELED, adjacency=None, matrix=None, inputs_class=GraphInputs):
    nodes = pd.DataFrame({"id": range(NUM_NODES), **columns})
    adjacency = make_adjacency(labels, 0.7) if adjacency is None else adjacency
    graph = read_graph(adjacency, nodes, matrix, require_labels=False)
    y = np.where(is_labeled, labels, -1)
    inputs = inputs_class.from_training_graph(graph, y, column_types={}, device=torch.device("cpu"), spill=IN_MEMORY)
    return inputs.state.encoder


def get_leaking_names(encoder):
    return {spec.name for spec in encoder.columns if spec.reason.is_target_leakage}


def shuffle_unlabeled(values):
    return np.where(IS_LABELED, values, np.random.default_rng(1).permutation(values))


@pytest.mark.parametrize("inputs_class", [GraphInputs, OutOfCoreInputs])
@pytest.mark.parametrize(
    "columns",
    [
        pytest.param({"score": shuffle_unlabeled(SCORE)}, id="number"),
        pytest.param({"status": shuffle_unlabeled(np.where(SCORE > 1, "closed", "open"))}, id="category"),
    ],
)
def test_a_leak_with_the_same_distribution_on_the_unlabeled_nodes_is_ignored(columns, inputs_class):
    encoder = fit_encoder({"honest": LABELS + NOISE[:, 1], **columns}, inputs_class=inputs_class)
    assert get_leaking_names(encoder) == set(columns)


@pytest.mark.parametrize(
    "is_labeled",
    [
        pytest.param(NOISE[:, 1] < np.where(SCORE > 1, 0.5, -1.2), id="high scores"),
        pytest.param(abs(SCORE - 1) < 0.8, id="active learning"),
    ],
)
def test_a_feature_by_which_the_labeled_nodes_were_selected_is_kept(is_labeled):
    assert get_leaking_names(fit_encoder({"score": SCORE}, is_labeled=is_labeled)) == set()


def test_features_are_kept_if_the_edges_of_the_unlabeled_nodes_are_uninformative():
    adjacency = make_adjacency(np.where(IS_LABELED, LABELS, 2), 0.8)
    assert get_leaking_names(fit_encoder({"score": SCORE}, adjacency=adjacency)) == set()


def test_features_are_kept_if_a_class_is_rare_among_the_unlabeled_nodes():
    labels = LABELS * (IS_LABELED | (NOISE[:, 1] > 1.7))
    assert get_leaking_names(fit_encoder({"score": 2 * labels + NOISE[:, 0]}, labels)) == set()


def test_a_trend_in_time_explains_a_shift_but_not_a_default_value():
    is_labeled = DAYS < 600
    columns = {
        "created": pd.to_datetime(18000 + DAYS, unit="D").strftime("%Y-%m-%d"),
        "price": SCORE + DAYS / 400,
        "refund": np.where(is_labeled, 2 * LABELS + NOISE[:, 1] + DAYS / 400, 0),
    }
    encoder = fit_encoder(columns, is_labeled=is_labeled, adjacency=make_adjacency(LABELS, 0))
    assert get_leaking_names(encoder) == {"refund"}


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_the_indicators_of_many_small_classes_are_ignored(convert):
    honest_indicators = np.eye(50)[MANY_LABELS] * (NOISE[:, :1] > 0)
    leaking_indicators = np.eye(50)[MANY_LABELS] * IS_LABELED[:, None]
    encoder = fit_encoder({}, MANY_LABELS, matrix=convert(np.hstack([honest_indicators, leaking_indicators])))
    assert list(encoder.ignored_matrix_columns) == (50 + np.flatnonzero(leaking_indicators.sum(0) > 1)).tolist()


def test_the_names_of_many_small_classes_are_removed_from_a_text():
    words = np.random.default_rng(1).integers(200, size=(NUM_NODES, 6))
    honest_text = np.array([" ".join(f"w{word}" for word in row) for row in words], object)
    text = honest_text + np.where(IS_LABELED, np.char.add(" topic", MANY_LABELS.astype(str)), "")
    encoder = fit_encoder({"notes": text}, MANY_LABELS)
    assert encoder.columns[0].reason is ColumnReason.LEAKAGE_BY_TOKENS
    assert len(encoder.scalers[0].count_columns) == 200


def test_the_error_for_a_model_without_features_names_the_leaking_column():
    nodes = pd.DataFrame({"id": range(NUM_NODES), "score": SCORE * IS_LABELED})
    with pytest.raises(InputError, match=r"requires node features.*columns=\{'score': 'number'\}"):
        NodeClassifier("features").fit(make_adjacency(LABELS, 0), np.where(IS_LABELED, LABELS, -1), nodes=nodes)
