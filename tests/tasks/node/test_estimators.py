"""The interface of ``NodeClassifier``: input formats, saving and loading, errors, and scikit-learn's conventions."""

import inspect
import pickle
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted
from torch_geometric.data import Data

from semigcn import NodeClassifier
from semigcn.errors import InputError, SemigcnWarning, TrainingError
from semigcn.zoo.registry import MODELS

from labeled_graphs import fit_classifier, make_labeled_graph

DEFAULT_PARAMETERS = {
    "model": "auto",
    "hidden": None,
    "layers": None,
    "dropout": None,
    "learning_rate": None,
    "weight_decay": None,
    "epochs": None,
    "balanced": False,
    "columns": {},
    "seed": 0,
    "device": "auto",
    "fanout": None,
    "batch_size": None,
    "max_memory": None,
    "metric": "auto",
    "task": "auto",
    "time_limit": None,
}


@pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")
@pytest.mark.parametrize("featureless", [False, True])
@pytest.mark.parametrize("model", ["auto", *MODELS])
def test_every_model_round_trips_through_a_file_and_predicts_new_nodes(tmp_path, model, featureless):
    edges, nodes, _ = make_labeled_graph(150, signal=2)
    if featureless:
        nodes = nodes[["kind"]]
    if model == "rgcn":
        edges["relation"] = np.where(edges.index % 2, "p", "q")
    if featureless and model in ("features", "mlp", "feature-trees"):
        with pytest.raises(InputError, match="requires node features"):
            fit_classifier(edges, nodes, model)
        return
    with warnings.catch_warnings(action="ignore", category=SemigcnWarning):  # weak models have a low recall
        classifier = fit_classifier(edges, nodes, model)
    classifier.save(tmp_path / "model")
    loaded = NodeClassifier.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(edges, nodes=nodes), classifier.predict_proba())
    np.testing.assert_array_equal(loaded.transform(edges, nodes=nodes), classifier.transform())

    reversed_probabilities = loaded.predict_proba(edges[::-1], nodes=nodes[::-1].drop(columns="kind"))
    assert reversed_probabilities[::-1] == pytest.approx(classifier.predict_proba(), abs=1e-4)

    # The new node 999 is adjacent to all nodes labeled "y", and its features point to that class too.
    new_edges = pd.DataFrame({"source": 999, "target": nodes.index[nodes.kind == "y"]})
    new_node = pd.DataFrame({"b": 3.0, "color": "unseen"}, index=[999])
    predictions = loaded.answers(pd.concat([edges, new_edges]).ffill(), nodes=pd.concat([nodes, new_node]))
    assert predictions.ids[-1] == 999
    assert predictions.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    uses_only_structural_features = model == "structure" or (featureless and model == "root-gcn")
    if model != "majority" and not uses_only_structural_features:
        assert predictions.labels[-1] == "y"


def test_stored_labels_are_not_applied_to_a_different_graph():
    edges, nodes, _ = make_labeled_graph()
    classifier = fit_classifier(edges, nodes, "lp")
    different_edges = make_labeled_graph(seed=1).edges
    with pytest.warns(SemigcnWarning, match="not the graph that the model was fitted on") as records:
        predictions = classifier.answers(different_edges, nodes=nodes)
    assert [record.filename for record in records] == [__file__]
    assert np.ptp(predictions.confidence) < 1e-6


def test_all_graph_formats_give_the_same_predictions():
    edges, nodes, _ = make_labeled_graph(150)
    edges = edges.drop_duplicates()
    x = nodes[list("abc")].to_numpy(np.float32)
    labels = nodes.kind.map({"x": 0, "y": 1, "z": 2})
    y = labels.fillna(-1).to_numpy(int)
    edge_index = edges.to_numpy().T
    networkx_graph = nx.empty_graph(150)
    networkx_graph.add_edges_from(edges.to_numpy().tolist())

    data = Data(torch.tensor(x), torch.tensor(edge_index), y=torch.tensor(y))
    expected = NodeClassifier("gcn").fit(data).predict_proba()
    for graph, arguments in [
        (sparse.coo_array((np.ones(len(edges)), edge_index), shape=(150, 150)), {"y": y, "features": x}),
        (networkx_graph, {"y": labels.dropna(), "features": sparse.csr_array(x)}),
        (edges, {"nodes": nodes[list("abc")].assign(label=labels)}),
    ]:
        classifier = NodeClassifier("gcn").fit(graph, **arguments)
        assert classifier.classes_.tolist() == [0, 1, 2]
        assert classifier.predict_proba() == pytest.approx(expected, abs=1e-3)


def test_errors_name_the_cause_and_the_python_parameter():
    edges, nodes, _ = make_labeled_graph(150)
    with pytest.raises(TrainingError, match="lower the learning rate"):
        fit_classifier(edges, nodes, learning_rate=1e30)
    with pytest.raises(InputError, match="every label is 'x'"):
        fit_classifier(edges, nodes.assign(kind="x"))
    with pytest.raises(InputError, match="no node has a label"):
        fit_classifier(edges, nodes.assign(kind=None))
    with pytest.raises(InputError, match="`model='lp'` has no hyperparameter `hidden`"):
        fit_classifier(edges, nodes, "lp", hidden=3)
    with pytest.raises(InputError, match="call fit or load"):
        NodeClassifier().predict()


def test_get_params_has_the_constructor_parameters_and_defaults():
    assert NodeClassifier().get_params() == DEFAULT_PARAMETERS
    assert list(inspect.signature(NodeClassifier).parameters) == list(DEFAULT_PARAMETERS)
    assert "NodeClassifier" in estimator_html_repr(NodeClassifier())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"model": "gnn"}, "`model='gnn'` is not a model"), ({"seed": -1}, "`seed=-1` is out of range")],
)
def test_parameters_are_validated_by_the_constructor_and_again_by_fit(parameters, message):
    with pytest.raises(InputError, match=message):
        NodeClassifier(**parameters)
    classifier = NodeClassifier().set_params(**parameters)
    with pytest.raises(InputError, match=message):
        classifier.fit(nx.path_graph(2), ["a", "b"])


def test_clone_copies_the_parameters_but_not_the_fit():
    edges, nodes, _ = make_labeled_graph(150)
    original = fit_classifier(edges, nodes, "lp", columns={"a": "ignore"}, seed=3)
    cloned = clone(original)
    assert cloned.get_params() == DEFAULT_PARAMETERS | {"model": "lp", "columns": {"a": "ignore"}, "seed": 3}
    assert not hasattr(cloned, "classes_")

    cloned.set_params(model="majority").fit(edges, nodes=nodes, label="kind")
    assert cloned.metrics_["model"] == "majority"
    assert original.metrics_["model"] == "lp"


def test_check_is_fitted_passes_only_after_fit_or_load(tmp_path):
    edges, nodes, _ = make_labeled_graph(150)
    classifier = NodeClassifier("lp")
    with pytest.raises(NotFittedError):
        check_is_fitted(classifier)
    with pytest.raises(NotFittedError):
        classifier.predict()

    classifier.fit(edges, nodes=nodes, label="kind").save(tmp_path / "model")
    check_is_fitted(classifier)
    assert "NodeClassifier" in estimator_html_repr(classifier)
    loaded = NodeClassifier.load(tmp_path / "model")
    check_is_fitted(loaded)
    check_is_fitted(pickle.loads(pickle.dumps(loaded)))
