"""How ``fit`` chooses the direction and the aggregates of the edges, and how ``predict`` checks them."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch_geometric.data import Data

from semigcn import NodeClassifier
from semigcn.errors import InputError, SemigcnWarning
from semigcn.io.assemble import read_graph
from semigcn.io.options import ReadOptions
from semigcn.preprocessing.edge_selection import select_edge_features
from semigcn.utils.spill import IN_MEMORY

NUM_NODES = 400
NUM_EDGES = 3000
CLASSES = np.random.default_rng(0).integers(0, 2, NUM_NODES)
IS_LABELED = np.random.default_rng(1).random(NUM_NODES) < 0.5
Y = np.where(IS_LABELED, CLASSES, -1)
NODES = pd.DataFrame({"id": range(NUM_NODES), "label": pd.Series(CLASSES).where(IS_LABELED)})


def make_random_edges(seed=2):
    source, target = np.random.default_rng(seed).integers(0, NUM_NODES, (2, NUM_EDGES))
    return pd.DataFrame({"source": source, "target": target})


def flip_edges(edges, mask):
    return edges.assign(
        source=np.where(mask, edges["target"], edges["source"]), target=np.where(mask, edges["source"], edges["target"])
    )


def make_payments():
    """Return edges in a random orientation, whose amounts are larger at the nodes of class 1."""
    edges = make_random_edges()
    edges = edges[~pd.DataFrame(np.sort(edges.to_numpy())).duplicated()]
    rng = np.random.default_rng(3)
    amount = rng.lognormal(3 + CLASSES[edges["source"]] + CLASSES[edges["target"]], 0.7).round(2)
    return edges.assign(amount=amount, time=rng.integers(1, 100, len(edges)))


def select_features(edges, y=Y, targets=None, nodes=NODES, **options):
    graph = read_graph(edges, nodes=nodes, options=ReadOptions(**options))
    return select_edge_features(graph.attach_adjacency(IN_MEMORY), y, targets, IN_MEMORY)


def get_attribute_names(selection):
    return [spec.name for spec in selection.aggregator.attributes]


def make_directed_edges():
    """Return edges that mostly leave the nodes of class 1. Without direction, they are random."""
    edges = make_random_edges()
    return flip_edges(edges, (CLASSES[edges["target"]] == 1) & (np.arange(NUM_EDGES) % 4 > 0))


def test_an_informative_direction_is_used_unless_the_user_decides():
    selection = select_features(make_directed_edges())
    assert selection.graph.directed
    assert "read as directed, because validation shows a gain" in selection.graph.notes[-2]
    assert select_features(make_directed_edges(), directed=False).aggregator is None
    assert select_features(make_random_edges(), directed=True).graph.directed


def test_the_direction_is_validated_on_numeric_targets():
    targets = np.where(IS_LABELED, CLASSES + np.random.default_rng(4).normal(0, 0.3, NUM_NODES), np.nan)
    assert select_features(make_directed_edges(), np.where(IS_LABELED, 0, -1), targets).graph.directed


@pytest.mark.parametrize("seed", range(5))
def test_random_edges_with_random_attributes_get_no_features(seed):
    edges = make_random_edges(seed).assign(amount=np.random.default_rng(seed).random(NUM_EDGES))
    selection = select_features(edges)
    assert not selection.graph.directed
    assert selection.aggregator is None
    assert "(amount) are not used" in selection.graph.notes[-2]


@pytest.mark.parametrize("listing", ["by id", "by table row", "by source", "mostly by id", "data object"])
def test_an_orientation_by_node_order_does_not_leak_a_sorted_label(listing):
    y = np.where(IS_LABELED, np.arange(NUM_NODES) >= NUM_NODES / 2, -1)
    edges = make_random_edges()
    edges = flip_edges(edges, edges["source"] > edges["target"])
    nodes = NODES
    ids = np.random.default_rng(5).permutation(NUM_NODES)
    if listing == "by table row":
        edges = edges.map(ids.item)
        nodes = NODES.assign(id=ids)
    elif listing == "by source":
        edges = edges.sort_values("source").map(ids.item)
        y = y[ids.argsort()]
    elif listing == "mostly by id":
        edges = flip_edges(edges, np.arange(NUM_EDGES) % 5 == 0)
    elif listing == "data object":
        edges = Data(edge_index=torch.tensor(edges.to_numpy().T), num_nodes=NUM_NODES)
    selection = select_features(edges, y, nodes=nodes)
    assert not selection.graph.directed
    assert selection.aggregator is None


def test_a_real_direction_is_used_although_the_label_is_sorted():
    order = CLASSES.argsort(kind="stable")
    assert select_features(make_directed_edges().map(order.argsort().item), Y[order]).graph.directed


def test_a_direction_that_only_labeled_nodes_follow_is_not_used():
    edges = make_random_edges()
    selection = select_features(flip_edges(edges, (Y[edges["target"]] == 1) | (Y[edges["source"]] == 0)))
    assert not selection.graph.directed
    assert "The direction of the edges shows target leakage" in selection.warnings[0]


@pytest.mark.parametrize("kind", ["missing", "flag", "noisy"])
def test_an_attribute_that_leaks_is_left_out(kind):
    edges = make_payments()
    labels = Y[edges["source"]]
    noise = np.random.default_rng(6).normal(0, 0.5, len(edges))
    values = {
        "missing": np.where(labels >= 0, labels + noise, np.nan),
        "flag": (labels == 1) | (Y[edges["target"]] == 1),
        "noisy": 2 * (labels == 1) + noise,
    }
    edges = edges.assign(reviewed=values[kind])
    selection = select_features(edges)
    assert get_attribute_names(selection) == ["amount", "time"]
    assert "'reviewed' shows target leakage" in selection.warnings[0]
    assert not selection.graph.directed
    assert get_attribute_names(select_features(edges, edge_attributes="reviewed")) == ["reviewed"]


@pytest.mark.parametrize("is_leaking", [False, True])
def test_repeats_are_used_unless_only_labeled_nodes_have_them(is_leaking):
    edges = make_payments()[["source", "target"]]
    is_repeated = (Y if is_leaking else CLASSES)[edges.to_numpy().T].min(axis=0) == 1
    selection = select_features(pd.concat([edges, edges[is_repeated]]))
    assert (selection.aggregator is None) == is_leaking
    assert any("repeated edges shows target leakage" in warning for warning in selection.warnings) == is_leaking


def test_weights_that_leak_are_dropped_unless_the_user_has_named_them():
    edges = make_random_edges()
    edges["weight"] = np.where(Y[edges["source"]] >= 0, 2 + 5 * Y[edges["source"]], np.nan)
    assert not select_features(edges).graph.adjacency.is_weighted
    selection = select_features(edges, weight="weight")
    assert selection.graph.adjacency.is_weighted
    assert "is still the edge weight" in selection.warnings[0]


@pytest.mark.parametrize("user_labels", [Y, CLASSES])
def test_the_ratings_of_a_bipartite_graph_are_not_taken_for_leakage(user_labels):
    rng = np.random.default_rng(7)
    users, items = rng.integers([[0], [NUM_NODES]], [[NUM_NODES], [NUM_NODES + 100]], (2, NUM_EDGES))
    edges = pd.DataFrame({"source": users, "target": items, "rating": rng.integers(1, 5, NUM_EDGES) + CLASSES[users]})
    selection = select_features(edges, np.append(user_labels, np.full(100, -1)))
    assert get_attribute_names(selection) == ["rating"]
    assert selection.warnings == []


def test_constants_and_row_numbers_are_left_out():
    edges = make_payments()
    selection = select_features(edges.assign(fee=2.5, txn=np.arange(len(edges)) * 3))
    assert get_attribute_names(selection) == ["amount", "time"]
    assert selection.warnings == []


def fit_classifier(edges, **options):
    return NodeClassifier("structure", epochs=30, **options).fit(edges, nodes=NODES, label="label")


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    fitted_classifier = fit_classifier(make_payments())
    fitted_classifier.save(path)
    loaded_classifier = NodeClassifier.load(path)
    assert_array_equal(loaded_classifier.predict_proba(make_payments(), nodes=NODES), fitted_classifier.predict_proba())
    return loaded_classifier


@pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")
def test_an_undirected_model_reads_the_amounts_and_not_the_orientation(classifier):
    edges = make_payments()
    expected = classifier.predict_proba(edges, nodes=NODES)
    assert (expected.argmax(1) == CLASSES)[~IS_LABELED].mean() > 0.85
    flipped_edges = flip_edges(edges, np.arange(len(edges)) % 2 == 0)
    for other_edges in (flipped_edges, pd.concat([edges, flip_edges(edges, True)])):
        assert_array_equal(classifier.predict_proba(other_edges, nodes=NODES), expected)


def test_a_directed_model_is_fitted_and_predicts_out_of_core(tmp_path):
    edges = make_directed_edges()
    fitted_classifier = fit_classifier(edges, batch_size=64)
    assert fitted_classifier.metrics_["data"]["directed"]
    assert (fitted_classifier.predict_proba().argmax(1) == CLASSES)[~IS_LABELED].mean() > 0.8
    assert_allclose(fitted_classifier.predict_proba(edges, nodes=NODES), fitted_classifier.predict_proba(), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "name", "message"),
    [
        (lambda edges: edges.rename(columns={"amount": "sum"}), "amount", "do not have; if it has been renamed to sum"),
        (lambda edges: edges.assign(amount=edges["amount"] * 100), "edges", "'amount' has values from"),
        (lambda edges: edges.assign(amount="large"), "amount", "was not read as numbers or dates"),
        (lambda edges: edges.assign(time=edges["time"] * 1000), "time", "'time' has times up to 99000"),
        (lambda edges: edges.assign(time="2020-01-01"), "time", "'time' has dates, but had numbers"),
    ],
)
def test_a_changed_attribute_is_refused_unless_it_is_allowed(change, name, message, classifier):
    edges = change(make_payments())
    with pytest.raises(InputError, match=message):
        classifier.predict_proba(edges, nodes=NODES)
    with pytest.warns(SemigcnWarning, match=message):
        assert np.isfinite(classifier.predict_proba(edges, nodes=NODES, allow_drift=name)).all()


def test_an_attribute_that_fit_requested_is_needed_only_if_the_model_reads_it():
    edges = make_random_edges()[["source", "target"]]
    training_edges = edges.assign(fee=np.random.default_rng(0).random(len(edges)))

    def fit_model(name, **options):
        return NodeClassifier(name, **options).fit(training_edges, Y, nodes=NODES, edge_attributes="fee")

    ignoring_classifier = fit_model("lp")
    assert_allclose(ignoring_classifier.predict_proba(edges, nodes=NODES), ignoring_classifier.predict_proba())

    reading_classifier = fit_model("structure", epochs=5)
    assert_allclose(reading_classifier.predict_proba(training_edges, nodes=NODES), reading_classifier.predict_proba())
    message = "the model reads the edge attribute 'fee', which these edges do not have"
    with pytest.raises(InputError, match=f"(?i){message}"):
        reading_classifier.predict(edges, nodes=NODES)
    with pytest.warns(SemigcnWarning, match=f"(?i){message}"):
        reading_classifier.predict(edges, nodes=NODES, allow_drift="fee")


def test_a_later_period_gives_the_same_predictions(classifier):
    edges = make_payments()
    with pytest.warns(SemigcnWarning, match="from a later period"):
        actual = classifier.predict_proba(edges.assign(time=edges["time"] + 365), nodes=NODES)
    assert_array_equal(actual, classifier.predict_proba(edges, nodes=NODES))


def test_a_signed_value_column_stays_an_attribute_without_negative_numbers():
    edges = make_payments().rename(columns={"amount": "value"})
    edges.loc[0, "value"] = -1
    fitted_classifier = fit_classifier(edges)
    actual = fitted_classifier.predict_proba(edges[1:], nodes=NODES)
    expected = fitted_classifier.predict_proba(edges[1:], nodes=NODES, edge_attributes=["value", "time"], weight="none")
    assert_allclose(actual, expected, atol=1e-5)  # weights are read as float32


@pytest.mark.parametrize("label_rates", [(0.6, 0.6), (0.05, 0.5)])
def test_the_transfers_are_directed_and_their_attributes_are_used(label_rates, graphs_directory):
    directory = graphs_directory / "transactions"
    nodes = pd.read_csv(directory / "nodes.csv")
    is_labeled = np.random.default_rng(0).random(len(nodes)) < np.take(label_rates, nodes["isFraud"])
    y = np.where(is_labeled, nodes["isFraud"], -1)
    selection = select_features(directory / "transactions.csv.gz", y, nodes=nodes, label="isFraud")
    assert selection.graph.directed
    assert get_attribute_names(selection) == ["value", "time"]
    assert selection.warnings == []
