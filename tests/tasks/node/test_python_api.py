"""The estimators as scikit-learn, pickle and pandas users handle them."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

from semigcn import NodeClassifier, Recommender, prepare
from semigcn.errors import SemigcnWarning

from labeled_graphs import fit_classifier, make_labeled_graph

GRAPH = make_labeled_graph(num_nodes=90)


@pytest.fixture(scope="module")
def classifier():
    return fit_classifier(GRAPH.edges, GRAPH.nodes, "gcn", epochs=20, metric="macro-f1")


def test_a_clone_has_the_parameters_and_is_not_fitted(classifier):
    cloned = clone(classifier)
    assert is_classifier(cloned)
    assert cloned.get_params() == classifier.get_params()
    assert cloned.metric == "macro-f1"
    assert not hasattr(cloned, "classes_")


@pytest.mark.parametrize("source", ["tables", "files", "store", "out-of-core"])
def test_a_fitted_classifier_survives_pickling(tmp_path, small_chunks, source):
    edges = GRAPH.edges
    nodes = GRAPH.nodes.rename_axis("id").reset_index()
    if source != "tables":
        edges.to_csv(tmp_path / "edges.csv", index=False)
        nodes.to_csv(tmp_path / "nodes.csv", index=False)
        edges = tmp_path / "edges.csv"
        nodes = tmp_path / "nodes.csv"
    if source == "store":
        prepare(edges, tmp_path / "store", nodes=nodes, label="kind")
        edges = tmp_path / "store"
        nodes = None
    original = fit_classifier(edges, nodes, "gcn", epochs=2, max_memory=1 if source == "out-of-core" else None)

    restored = pickle.loads(pickle.dumps(original))

    pd.testing.assert_frame_equal(restored.answers().to_frame(), original.answers().to_frame())
    assert restored.predict_proba(edges, nodes=nodes) == pytest.approx(original.predict_proba(), abs=1e-5)
    assert restored.metrics_ == original.metrics_


def test_score_leaves_out_the_training_nodes(classifier):
    nodes = GRAPH.nodes.drop(columns="kind")
    is_unlabeled = GRAPH.nodes["kind"].isna()
    expected = (classifier.predict() == GRAPH.true_labels)[is_unlabeled].mean()
    assert classifier.score(GRAPH.edges, GRAPH.true_labels, nodes=nodes) == pytest.approx(expected)

    with pytest.warns(SemigcnWarning, match="the score is its cross-validated accuracy"):
        assert classifier.score(GRAPH.edges, nodes=GRAPH.nodes) == classifier.metrics_["accuracy"]


def test_a_loaded_classifier_has_a_report(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    assert f"{classifier.metrics_['macro_f1']:.1%}" in NodeClassifier.load(tmp_path / "model").report()


@pytest.mark.parametrize("ids", [[70, 3, -5, 2**60], ["70", "3", "-5", "007"]], ids=["integers", "strings"])
def test_ids_come_back_in_their_type_so_that_a_merge_works(ids):
    nodes = pd.DataFrame({"id": ids, "kind": ["a", "a", "b", "b"]})
    edges = pd.DataFrame({"source": ids[::2], "target": ids[1::2]})
    answers = NodeClassifier("lp").fit(edges, nodes=nodes, label="kind").answers()
    assert answers.ids.tolist() == ids
    assert nodes.merge(answers.to_frame(), on="id")["label"].tolist() == ["a", "a", "b", "b"]


def test_the_integer_nodes_of_networkx_come_back_as_integers():
    answers = NodeClassifier("lp").fit(nx.path_graph([5, 3, 8]), {5: "a", 8: "b"}).answers()
    assert answers.ids.tolist() == [5, 3, 8]


def test_a_recommender_keeps_integer_ids_through_pickling_and_saving(tmp_path):
    rows = [(user, f"{item:03}") for user in range(20) for item in range(user % 2, 16, 2) if item != user]
    recommender = Recommender(top=1, epochs=2).fit(pd.DataFrame(rows, columns=["user", "item"]))
    recommender.save(tmp_path / "model")
    assert clone(recommender).get_params() == recommender.get_params()
    for model in (recommender, pickle.loads(pickle.dumps(recommender)), Recommender.load(tmp_path / "model")):
        assert model.recommend()["user"].dtype == np.int64
        assert model.recommend([3])[["user", "item"]].to_numpy().tolist() == [[3, "003"]]
        assert model.recommend(["3"])["item"].tolist() == ["003"]
