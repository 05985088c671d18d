"""The candidate ``resnet``: its label inputs in each task, out of core, and from a model file."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

from semigcn import NodeClassifier, NodeRegressor
from semigcn.io.assemble import read_graph
from semigcn.nn import ResidualGNN
from semigcn.tasks.node.inputs import GraphInputs
from semigcn.tasks.node.network_inference import prepare_network_inference
from semigcn.utils.spill import IN_MEMORY
from semigcn.zoo.spec import FeatureSet

NUM_GROUPS = 60
GROUP_SIZE = 5
SMALL_NETWORK = {"epochs": 30, "hidden": 16, "layers": 1, "learning_rate": 0.05, "dropout": 0.0}


def make_cliques():
    """Return cliques with a random sign each, which only the labels reveal. Each clique's first node is unlabeled."""
    group = np.arange(NUM_GROUPS * GROUP_SIZE) // GROUP_SIZE
    source, target = np.nonzero(np.triu(group[:, None] == group, 1))
    sign = np.random.default_rng(0).choice([-1.0, 1.0], NUM_GROUPS)[group]
    nodes = pd.DataFrame({"noise": np.random.default_rng(1).normal(size=len(group))})
    return pd.DataFrame({"source": source, "target": target}), nodes, sign, np.arange(len(group)) % GROUP_SIZE > 0


@pytest.mark.parametrize("options", [{}, {"max_memory": 1}], ids=["full-batch", "out-of-core"])
@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_model_file_predicts_new_nodes_from_stored_labels(task, options, tmp_path):
    edges, nodes, sign, is_labeled = make_cliques()
    targets = {
        "classification": np.where(sign > 0, "a", "b"),
        "regression": sign + np.linspace(0, 0.1, len(sign)),
        "multilabel": [["a", "c"] if value > 0 else ["b"] for value in sign],
    }
    labeled_nodes = nodes.assign(target=targets[task])[is_labeled]
    labeled_edges = edges[is_labeled[edges.source]]
    if task == "regression":
        estimator = NodeRegressor("resnet", **SMALL_NETWORK, **options)
    else:
        estimator = NodeClassifier("resnet", **SMALL_NETWORK, **options)
    estimator.fit(labeled_edges, nodes=labeled_nodes.rename_axis("id").reset_index(), label="target")
    estimator.save(tmp_path / "model")

    loaded = type(estimator).load(tmp_path / "model")
    table = nodes.rename_axis("id").reset_index()
    values = loaded.answers(edges, nodes=table).values
    is_positive = values[:, 0] > (0 if task == "regression" else 0.5)
    assert (is_positive == (sign > 0))[~is_labeled].mean() > 0.95
    assert loaded.answers(edges, nodes=table[::-1]).values[::-1] == pytest.approx(values, abs=1e-4)


def test_outputs_of_a_labeled_node_do_not_depend_on_its_label():
    adjacency = sparse.csr_array(np.ones((12, 12)) - np.eye(12))
    model = ResidualGNN(9, 8, 2, 3, label_inputs=True)

    def compute_outputs(y):
        graph = read_graph(adjacency, y=y)
        inputs = GraphInputs.from_training_graph(graph, y, column_types={}, device=torch.device("cpu"), spill=IN_MEMORY)
        with torch.no_grad():
            return prepare_network_inference(model, inputs, FeatureSet.STRUCTURAL_FEATURES)()

    y = np.array([0, 1] * 5 + [-1, -1])
    expected = compute_outputs(y)
    y[4] = 1
    actual = compute_outputs(y)
    assert_close(actual.logits[4], expected.logits[4], rtol=0, atol=0)
    assert_close(actual.embeddings[4], expected.embeddings[4], rtol=0, atol=0)
    assert not torch.allclose(actual.logits[5], expected.logits[5])
    assert not torch.allclose(actual.logits[11], expected.logits[11])


@pytest.mark.parametrize(("node", "expected_num_passes"), [(4, 2), (11, 1)], ids=["labeled", "unlabeled"])
def test_inference_for_one_node_runs_only_its_passes(node, expected_num_passes, monkeypatch):
    y = np.array([0, 1] * 5 + [-1, -1])
    graph = read_graph(sparse.csr_array(np.ones((12, 12)) - np.eye(12)), y=y)
    inputs = GraphInputs.from_training_graph(graph, y, column_types={}, device=torch.device("cpu"), spill=IN_MEMORY)
    model = ResidualGNN(9, 8, 2, 3, label_inputs=True)
    with torch.no_grad():
        expected = prepare_network_inference(model, inputs, FeatureSet.STRUCTURAL_FEATURES)()
        monkeypatch.setattr(model, "iter_activations", Mock(wraps=model.iter_activations))
        actual = prepare_network_inference(model, inputs, FeatureSet.STRUCTURAL_FEATURES, torch.tensor([node]))()
    assert_close(actual.logits[node], expected.logits[node], rtol=0, atol=0)
    assert model.iter_activations.call_count == expected_num_passes
