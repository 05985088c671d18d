"""The folds follow the way in which the labeled nodes differ from the unlabeled ones."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from semigcn import NodeClassifier
from semigcn.io.assemble import read_graph
from semigcn.tasks.node.folds import assign_stratified_folds
from semigcn.tasks.node.inputs import GraphInputs
from semigcn.tasks.node.out_of_core_inputs import OutOfCoreInputs
from semigcn.tasks.node.validation_plan import plan_validation
from semigcn.utils.spill import IN_MEMORY

NUM_NODES = 900
RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=NUM_NODES)
NOISE = RNG.normal(size=(NUM_NODES, 8))
EDGES = RNG.integers(NUM_NODES, size=(2, 3 * NUM_NODES))
WORDS = RNG.integers(2000, size=(NUM_NODES, 12))
# The first 300 nodes are labeled. In the tests of duplicates, nodes 100 to 199 are copies of nodes 0 to 99.
IS_LABELED = np.arange(NUM_NODES) < 300
ORIGINALS = np.r_[0:100, 0:100, 200:NUM_NODES]


def make_adjacency(edges, num_nodes=NUM_NODES):
    return sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(num_nodes, num_nodes))


def join_words(words):
    return [" ".join(f"w{word}" for word in row) for row in words]


def make_plan(labels=LABELS, is_labeled=IS_LABELED, edges=EDGES, matrix=None, inputs_class=GraphInputs, **columns):
    y = np.where(is_labeled, labels, -1)
    nodes = pd.DataFrame({"id": range(len(y)), **columns}) if columns else None
    graph = read_graph(make_adjacency(edges, len(y)), nodes, matrix, require_labels=False)
    inputs = inputs_class.from_training_graph(graph, y, column_types={}, device=torch.device("cpu"), spill=IN_MEMORY)
    return plan_validation(graph, inputs, y, np.flatnonzero(y < 0), seed=0)


def make_twin_edges():
    edges = EDGES[:, (ORIGINALS[EDGES] == EDGES).all(axis=0)]
    edges = np.hstack([edges, edges[::-1]])
    return np.hstack([edges, edges[:, edges[0] < 100] + [[100], [0]]])


def test_ordinary_data_keeps_the_stratified_folds():
    plan = make_plan(matrix=NOISE, text=join_words(WORDS), year=2000 + RNG.integers(20, size=NUM_NODES))
    assert (plan.scheme, plan.has_default_folds, plan.scored_rows, plan.warnings) == ("random", True, None, ())
    assert plan.test_fold.tolist() == assign_stratified_folds(LABELS[:300], 5, seed=0).tolist()


@pytest.mark.parametrize("inputs_class", [GraphInputs, OutOfCoreInputs])
@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param({"text": join_words(WORDS[ORIGINALS]), "size": NOISE[:, 0]}, id="text"),
        pytest.param({"text": join_words(np.c_[WORDS[ORIGINALS, :-1], WORDS[:, -1]])}, id="edited text"),
        pytest.param({"matrix": NOISE[ORIGINALS] + 0.01 * NOISE[::-1]}, id="jittered vector"),
        pytest.param({"edges": make_twin_edges()}, id="neighbors"),
    ],
)
def test_duplicates_are_in_one_fold(arguments, inputs_class):
    plan = make_plan(LABELS[ORIGINALS], inputs_class=inputs_class, **arguments)
    assert (plan.scheme, plan.has_default_folds) == ("grouped", False)
    assert (plan.test_fold[:100] == plan.test_fold[100:200]).mean() >= 0.95
    assert np.bincount(plan.test_fold).min() >= 50


def test_duplicates_are_not_grouped_if_unlabeled_nodes_have_labeled_duplicates_too():
    originals = RNG.integers(300, size=NUM_NODES)
    assert make_plan(LABELS[originals], text=join_words(WORDS[originals])).has_default_folds


def test_grouped_folds_give_an_honest_estimate_and_have_their_own_checkpoints(tmp_path):
    def fit(workspace, **options):
        y = np.where(IS_LABELED, LABELS[ORIGINALS], -1)
        nodes = pd.DataFrame({"id": range(NUM_NODES), "text": join_words(WORDS[ORIGINALS])})
        return NodeClassifier("features").fit(make_adjacency(EDGES), y, nodes=nodes, workspace=workspace, **options)

    grouped = fit(tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("semigcn.tasks.node.validation_plan.find_duplicate_groups", lambda *arguments: None)
        ungrouped = fit(tmp_path)
    assert grouped.metrics_["accuracy"] < 0.45 < ungrouped.metrics_["accuracy"]
    assert grouped.checkpoints_ != ungrouped.checkpoints_
    assert grouped.metrics_["validation"]["scheme"] == "grouped"
    assert "Duplicated nodes were held out together" in grouped.report()


@pytest.mark.parametrize(
    "columns",
    [
        {"opened": pd.date_range("2020-01-01", periods=NUM_NODES).strftime("%d.%m.%Y")},
        {"timestamp": np.arange(NUM_NODES)},
        {"first_seen": 1.6e9 + 1000.5 * np.arange(NUM_NODES)},
        {"days_ago": 1.5 * np.arange(NUM_NODES)[::-1]},
    ],
)
def test_the_latest_labels_are_held_out_if_the_unlabeled_nodes_are_later(columns):
    plan = make_plan(**columns)
    assert plan.scheme == "temporal"
    assert plan.test_fold.tolist() == [-1] * 210 + [0] * 90
    assert f"'{next(iter(columns))}'" in plan.description


def test_labels_from_a_single_time_give_a_warning():
    plan = make_plan(year=np.where(IS_LABELED, 2019, 2020))
    assert plan.has_default_folds
    assert "later than the labeled nodes by the column 'year'" in plan.warnings[0]


def test_communities_are_held_out_whole_if_the_unlabeled_nodes_are_in_other_communities():
    community = np.arange(NUM_NODES) // 15
    targets = np.where(NOISE[EDGES[1], 0] < 2, 15 * community[EDGES[0]] + EDGES[1] % 15, EDGES[1])
    plan = make_plan(LABELS[community], edges=np.stack([EDGES[0], targets]))
    assert plan.scheme == "clustered"
    assert (np.ptp(plan.test_fold.reshape(-1, 15), axis=1) == 0).mean() >= 0.8


def test_the_estimate_uses_the_labeled_nodes_that_resemble_the_unlabeled_ones():
    is_labeled = NOISE[:, 0] + NOISE[:, 1] > 0
    plan = make_plan(is_labeled=is_labeled, size=NOISE[:, 0])
    assert (plan.scheme, plan.has_default_folds) == ("matched", True)
    assert NOISE[is_labeled, 0][plan.scored_rows].mean() == pytest.approx(NOISE[~is_labeled, 0].mean(), abs=0.25)


def test_edges_that_reveal_the_label_give_a_warning():
    class_edges = np.stack([np.arange(300), NUM_NODES - 1 - LABELS[:300]])
    plan = make_plan(edges=np.hstack([EDGES, class_edges]))
    assert "target leakage: 897, 898, 899." in plan.warnings[-1]


def test_a_category_that_only_labeled_nodes_share_is_held_out_whole():
    household = np.arange(NUM_NODES) // 4
    labels = np.where(NOISE[:, 0] < 1, LABELS[household], LABELS)
    plan = make_plan(labels, household=[f"h{index}" for index in household])
    assert plan.scheme == "grouped"
    assert not np.ptp(plan.test_fold.reshape(-1, 4), axis=1).any()


def test_noisy_copies_of_wide_rows_are_in_one_fold():
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(NUM_NODES, 100))[ORIGINALS] + 0.15 * rng.normal(size=(NUM_NODES, 100))
    plan = make_plan(LABELS[ORIGINALS], matrix=matrix)
    assert (plan.test_fold[:100] == plan.test_fold[100:200]).mean() > 0.8


def test_shifted_numbers_are_not_duplicates():
    columns = {f"x{index}": NOISE[:, index] + 3 * IS_LABELED * (index == 0) for index in range(4)}
    assert make_plan(**columns).group_index is None


def test_unlabeled_nodes_without_values_give_a_warning():
    is_missing = ~IS_LABELED & (NOISE[:, 0] > -0.2)
    plan = make_plan(size=NOISE[:, 1], score=np.where(is_missing, np.nan, LABELS + 0.5 * NOISE[:, 2]))
    assert "The estimate may be too high" in plan.warnings[0]


def test_labeled_hubs_are_neither_duplicates_nor_leaking():
    rng = np.random.default_rng(1)
    hubs = np.arange(90).repeat(40)
    followers = [rng.choice(np.flatnonzero(LABELS[:240] == label)) for label in LABELS[hubs]]
    plan = make_plan(is_labeled=np.arange(NUM_NODES) < 90, edges=np.hstack([EDGES, [hubs, followers]]))
    assert plan.group_index is None
    assert not any("leakage" in warning for warning in plan.warnings)
