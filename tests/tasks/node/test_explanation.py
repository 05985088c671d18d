"""``explain`` and permutation importance, on graphs with a planted cause."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit

from semigcn import NodeClassifier, NodeRegressor
from semigcn.errors import InputError
from semigcn.tasks.node.explanation import importance, node_explainer
from semigcn.tasks.node.explanation.effect_search import search_effects

from labeled_graphs import make_labeled_graph

NUM_NODES = 450
# The nodes from this one on are unlabeled.
FIRST_UNLABELED_NODE = 400


def make_noise_graph():
    """Return a ring in which node ``i`` is adjacent to ``i ± 1`` and ``i ± 7``, and independent random columns."""
    rng = np.random.default_rng(0)
    source = np.tile(np.arange(NUM_NODES), 2)
    edges = pd.DataFrame({"source": source, "target": (source + np.repeat([1, 7], NUM_NODES)) % NUM_NODES})
    words = ["red", "green", "blue", "tall", "short", "urgent", "old", "new", "fast", "slow"]
    nodes = pd.DataFrame(
        {
            "id": np.arange(NUM_NODES),
            "age": rng.normal(40, 10, NUM_NODES).round(1),
            "noise": rng.normal(size=NUM_NODES),
            "flag": (rng.random(NUM_NODES) < 0.1).astype(int),
            "city": rng.choice(["Oslo", "Lima", "<b>Rome</b>"], NUM_NODES),
            "note": [" ".join(rng.choice(words, 3, replace=False)) for _ in range(NUM_NODES)],
        }
    )
    return edges, nodes


def fit_on_labels(estimator, edges, nodes, labels):
    y = dict(enumerate(list(labels)[:FIRST_UNLABELED_NODE]))
    return estimator.set_params(columns={"note": "text"}).fit(edges, y, nodes=nodes)


def find_unlabeled_node(mask):
    return FIRST_UNLABELED_NODE + int(np.flatnonzero(np.asarray(mask)[FIRST_UNLABELED_NODE:])[0])


def get_importance_by_name(estimator):
    return {row["name"]: row["loss_increase"] for row in estimator.metrics_["importance"]["inputs"]}


def assert_only_important_inputs(estimator, expected_names):
    increases = get_importance_by_name(estimator)
    least_expected = min(increases.pop(name) for name in expected_names)
    assert least_expected > 3 * max(map(abs, increases.values()), default=0)


def list_neighbors(node):
    return [(node + offset) % NUM_NODES for offset in (-7, -1, 1, 7)]


@pytest.fixture(scope="module")
def neighbor_model():
    """A node is ``exposed`` if one of its neighbors has the flag."""
    edges, nodes = make_noise_graph()
    counts = np.array([nodes.flag[list_neighbors(node)].sum() for node in range(NUM_NODES)])
    labels = np.where(counts > 0, "exposed", "safe")
    return fit_on_labels(NodeClassifier("trees"), edges, nodes, labels), edges, nodes, find_unlabeled_node(counts == 1)


def test_a_planted_feature_of_one_neighbor_is_found(neighbor_model):
    classifier, edges, nodes, node = neighbor_model
    explanation = classifier.explain(edges, node, nodes=nodes)
    [cause] = [neighbor for neighbor in list_neighbors(node) if nodes.flag[neighbor]]
    assert explanation.class_name == "exposed"
    assert explanation.prediction == pytest.approx(classifier.predict_proba()[node, 0], abs=1e-6)
    assert explanation.neighbors[0].name == str(cause)
    assert explanation.neighbors[0].prediction_without < 0.5
    assert explanation.neighbor_features[0].name == "flag"
    assert_only_important_inputs(classifier, ["flag", "edges"])


def test_the_effect_of_a_neighbor_is_that_of_deleting_it_from_the_input():
    edges, nodes, _ = make_labeled_graph(90)
    nodes = nodes.assign(id=nodes.index)
    classifier = NodeClassifier("gcn", epochs=20).fit(edges, nodes=nodes, label="kind")
    explanation = classifier.explain(edges, 5, nodes=nodes, class_name="y")
    assert len(explanation.neighbors) > 2
    for effect in explanation.neighbors[:3]:
        remaining_edges = edges[(edges != int(effect.name)).all(axis=1)]
        expected = classifier.predict_proba(remaining_edges, nodes=nodes)[5, 1]
        assert effect.prediction_without == pytest.approx(expected, abs=1e-4)
        assert effect.effect == pytest.approx(logit(explanation.prediction) - logit(expected), abs=1e-3)


@pytest.mark.parametrize("model", ["lp", "trees", "resnet", "spectral"])
def test_neighbors_labels_are_found(model):
    """All nodes of the ring have the same structure and no features, and blocks of 50 nodes have the same label."""
    edges, nodes = make_noise_graph()
    y = {node: "xyz"[node // 50 % 3] for node in range(NUM_NODES) if node % 3}
    inputs = {"nodes": nodes[["id"]]}
    classifier = NodeClassifier(model, epochs=20 if model == "resnet" else None).fit(edges, y, **inputs)
    explanation = classifier.explain(edges, 75, **inputs)
    effects = {effect.name: effect.effect for effect in explanation.inputs}
    assert explanation.class_name == "y"
    assert effects["All neighbors"] > 1
    if model != "spectral":  # its weights hold the labels
        assert effects["Other nodes' labels"] > 1
    assert get_importance_by_name(classifier)["edges"] > 0.5


def test_importance_has_the_same_baseline_on_a_subgraph_with_all_nodes(monkeypatch):
    """The baseline is otherwise from cross-validation, so the runs must reproduce it, with their labels hidden."""
    edges, nodes, _ = make_labeled_graph(150)
    nodes.loc[150] = [0, 0, 0, "red", None]  # an isolated node, which the subgraph omits
    losses = []
    for max_nodes in (151, 150):
        monkeypatch.setattr(importance, "MIN_SUBGRAPH_NODES", max_nodes)
        monkeypatch.setattr(importance, "SUBGRAPH_NODES_PER_LABEL", 0)
        classifier = NodeClassifier("resnet", epochs=5).fit(edges, nodes=nodes, label="kind")
        losses.append(classifier.metrics_["importance"]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_regression_finds_a_planted_number_in_the_units_of_the_target():
    edges, nodes = make_noise_graph()
    regressor = fit_on_labels(NodeRegressor("features"), edges, nodes, 100 * nodes.age + 50 * nodes.noise)
    node = find_unlabeled_node(nodes.age > 55)
    explanation = regressor.explain(edges, node, nodes=nodes)
    assert explanation.prediction == pytest.approx(regressor.predict()[node], rel=1e-5)
    assert (explanation.features[0].name, explanation.features[0].value) == ("age", f"{nodes.age[node]:g}")
    assert explanation.features[0].effect == pytest.approx(100 * (nodes.age[node] - 40), rel=0.2)
    assert_only_important_inputs(regressor, ["age"])
    with pytest.raises(InputError, match="does not apply to a regression"):
        regressor.explain(edges, node, nodes=nodes, class_name="high")


def test_propagated_residuals_count_as_the_effect_of_other_labels():
    edges, nodes = make_noise_graph()
    y = {node: np.sin(node / 30) for node in range(NUM_NODES) if node % 3}
    inputs = {"nodes": nodes[["id", "noise"]]}
    regressor = NodeRegressor("sage", epochs=5).fit(edges, y, **inputs)
    explanation = regressor.explain(edges, 48, **inputs)
    assert regressor.task_.reads_labels
    assert explanation.prediction == pytest.approx(regressor.predict()[48], abs=1e-5)
    assert {effect.name: effect.effect for effect in explanation.inputs}["Other nodes' labels"] > 0.7
    assert_only_important_inputs(regressor, ["edges"])
    assert "trained on this node's label" in regressor.explain(edges, 47, **inputs).notes[-1]


def test_each_label_of_a_set_is_explained_by_its_own_word_or_category():
    edges, nodes = make_noise_graph()
    is_urgent = nodes.note.str.contains("urgent")
    is_andean = nodes.city == "Lima"
    labels = [
        [name for name, is_set in zip(("u", "a"), flags, strict=True) if is_set] or ["plain"]
        for flags in zip(is_urgent, is_andean, strict=True)
    ]
    classifier = fit_on_labels(NodeClassifier("features"), edges, nodes, labels)
    node = find_unlabeled_node(is_urgent & is_andean)
    for label, expected in [("u", ("note: urgent", "present")), ("a", ("city", "Lima"))]:
        cause = classifier.explain(edges, node, nodes=nodes, class_name=label).features[0]
        assert (cause.name, cause.value) == expected
        assert cause.effect > 0
    assert_only_important_inputs(classifier, ["note", "city"])


def test_the_command_writes_escaped_files_and_rejects_an_unknown_node(run_command, tmp_path):
    edges, nodes = make_noise_graph()
    is_roman = nodes.city == "<b>Rome</b>"
    labels = np.where(is_roman | (nodes.flag == 1), "<i>&\x1b", "other")
    classifier = fit_on_labels(NodeClassifier("features"), edges, nodes, labels)
    classifier.save(tmp_path / "model")
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    inputs = [tmp_path / "model", "--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"]

    status, output = run_command("explain", *inputs, "--node", find_unlabeled_node(is_roman), "--out", tmp_path)
    assert status == 0
    assert "city = <b>Rome</b>" in output
    assert "\x1b" not in output
    assert json.loads((tmp_path / "explanation.json").read_text())["class_name"] == "<i>&\x1b"
    picture = ElementTree.parse(tmp_path / "explanation.svg")
    assert "city = <b>Rome</b>" in [element.text for element in picture.iter()]
    assert 'id="importance"' in classifier.report()

    status, _ = run_command("explain", *inputs, "--node", "nobody", "--out", tmp_path)
    assert status.startswith("error: --node nobody is not a node of the graph")


def test_a_bounded_neighborhood_gives_the_same_cause_and_a_note(neighbor_model, monkeypatch):
    classifier, edges, nodes, node = neighbor_model
    expected = classifier.explain(edges, node, nodes=nodes)
    monkeypatch.setattr(node_explainer, "MAX_PREDICTION_NODES", 100)
    monkeypatch.setattr(node_explainer, "MAX_PERTURBED_NODES", 40)
    actual = classifier.explain(edges, node, nodes=nodes)
    assert actual.prediction == pytest.approx(expected.prediction, abs=1e-5)
    assert actual.neighbors[0].name == expected.neighbors[0].name
    assert actual.neighbors[0].effect == pytest.approx(expected.neighbors[0].effect, abs=1e-3)
    assert any("closest" in note for note in actual.notes)


def test_group_testing_finds_few_large_effects_among_many_items():
    effects = np.random.default_rng(0).normal(0, 0.001, 10_000)
    effects[[17, 5000, 9001]] = [3, -2, 1]
    groups = []

    def measure(items):
        groups.append(items)
        return effects[items].sum()

    assert search_effects(np.arange(10_000), measure, 40) == pytest.approx({17: 3, 5000: -2, 9001: 1})
    assert len(groups) <= 50


def test_a_matrix_is_one_input_and_its_columns_are_named_by_index():
    edges, nodes = make_noise_graph()
    matrix = (np.random.default_rng(0).random((NUM_NODES, 200)) < 0.02).astype(np.float32)
    matrix[:, 123] = nodes.age > 45
    inputs = {"nodes": nodes[["id", "noise"]], "features": sparse.csr_array(matrix)}
    y = dict(enumerate(np.where(matrix[:FIRST_UNLABELED_NODE, 123], "old", "young")))
    classifier = NodeClassifier("mlp", epochs=60).fit(edges, y, **inputs)
    assert_only_important_inputs(classifier, ["features"])
    cause = classifier.explain(edges, find_unlabeled_node(nodes.age > 45), **inputs).features[0]
    assert (cause.name, cause.value) == ("features[123]", "1")


def test_importance_ignores_test_labels_and_memorized_training_labels():
    edges, nodes = make_noise_graph()
    rng = np.random.default_rng(1)
    nodes = nodes[["id", "age", "noise"]].assign(split=np.where(nodes.id < 100, "train", "test"))
    labels = rng.choice(["a", "b"], NUM_NODES)
    results = []
    for test_labels in (labels, np.where(nodes.age > 40, "a", "b")):
        table = nodes.assign(kind=np.where(nodes.split == "train", labels, test_labels))
        classifier = NodeClassifier("feature-trees").fit(edges, nodes=table, label="kind", split="split")
        results.append(classifier.metrics_["importance"])
    assert results[0] == results[1]
    assert 20 <= results[0]["held_out_labels"] <= 100
    assert results[0]["loss"] == pytest.approx(np.log(2), abs=0.1)


def test_out_of_core_skips_importance_but_explains():
    edges, nodes, _ = make_labeled_graph(90)
    classifier = NodeClassifier("gcn", epochs=3, max_memory="10kB").fit(edges, nodes=nodes, label="kind")
    assert "out of core" in classifier.metrics_["importance"]["skipped"]
    assert "Not measured: out of core" in classifier.report()
    assert classifier.explain(edges, 5, nodes=nodes, class_name="x").prediction == pytest.approx(
        classifier.predict_proba()[5, 0], abs=1e-5
    )
