"""Multi-label classification: its metrics against scikit-learn, its stacking, and the whole pipeline."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sklearn_metrics

from semigcn import NodeClassifier
from semigcn.errors import InputError
from semigcn.tasks.node.multilabel_metrics import LabeledSets, compute_multilabel_metrics
from semigcn.tasks.node.multilabel_stacking import fit_label_stacking, predict_label_probabilities
from semigcn.tasks.node.multilabel_thresholds import THRESHOLDS, select_thresholds

LABELS = np.array(["<b>a", "=b", "c, d", "e"])
PROBABILITY_COLUMNS = [f"p_{label}" for label in LABELS]


def make_label_set_graph(num_nodes=240, *, has_random_edges=False):
    """Return edges between nodes that share a label, a table with the labels of two thirds, and the indicators."""
    rng = np.random.default_rng(0)
    y = rng.random((num_nodes, len(LABELS))) < 0.3
    num_shared = y.astype(int) @ y.T
    edge_probability = 0.03 if has_random_edges else 0.003 + 0.08 * num_shared
    source, target = np.triu(rng.random(num_shared.shape) < edge_probability, 1).nonzero()
    tags = [";".join(LABELS[row]) or "[]" for row in y]
    nodes = pd.DataFrame({"id": range(num_nodes), "tags": tags})
    nodes["tags"] = nodes.tags.where(nodes.id % 3 > 0)
    return pd.DataFrame({"source": source, "target": target}), nodes, y


def simulate_logits(num_rows):
    rng = np.random.default_rng(0)
    logits = rng.normal([-3, -2, -1, 0], 2, (num_rows, 4)).astype(np.float32)
    return logits, rng.random(logits.shape) < expit(logits)


@pytest.fixture(scope="module")
def classifier():
    edges, nodes, _ = make_label_set_graph()
    return NodeClassifier().fit(edges, nodes=nodes)


def test_metrics_equal_those_of_scikit_learn():
    logits, y = simulate_logits(300)
    probabilities = expit(logits)
    y_pred = probabilities > 0.4
    prior = y.mean(axis=0)
    actual = compute_multilabel_metrics(
        LabeledSets(y_true=y, y_pred=y_pred, probabilities=probabilities),
        labels=list("abcd"),
        prior=prior,
        label_counts=y.sum(axis=0),
        headline_key="micro_f1",
    )
    top_ranked = (-logits).argsort(axis=1).argsort(axis=1) < y.sum(axis=1, keepdims=True)
    expected = {
        "micro_f1": sklearn_metrics.f1_score(y, y_pred, average="micro"),
        "macro_f1": sklearn_metrics.f1_score(y, y_pred, average="macro"),
        "micro_f1_at_k": sklearn_metrics.f1_score(y, top_ranked, average="micro"),
        "average_precision": sklearn_metrics.average_precision_score(y, probabilities),
        "roc_auc": sklearn_metrics.roc_auc_score(y, probabilities),
        "log_loss": 4 * sklearn_metrics.log_loss(y.ravel(), probabilities.ravel()),
    }
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    expected_precision = sklearn_metrics.precision_score(y, y_pred, average=None)
    assert [row["precision"] for row in actual["classes"]] == pytest.approx(expected_precision)
    constant_sets = [np.broadcast_to(prior >= threshold, y.shape) for threshold in prior]
    best_constant_f1 = max(sklearn_metrics.f1_score(y, sets, average="micro") for sets in constant_sets)
    assert actual["baseline"]["micro_f1"] == pytest.approx(best_constant_f1)
    assert actual["baseline"]["average_precision"] == pytest.approx(prior.mean())

    samples = np.random.default_rng(1).integers(len(y), size=(500, len(y)))
    scores = (
        2 * (y & y_pred)[samples].sum(axis=(1, 2)) / (y[samples].sum(axis=(1, 2)) + y_pred[samples].sum(axis=(1, 2)))
    )
    assert actual["headline"]["interval"] == pytest.approx(np.quantile(scores, [0.025, 0.975]), abs=0.015)


def test_stacking_calibrates_the_informative_model_and_drops_noise():
    logits, y = simulate_logits(4000)
    prior = y.mean(axis=0).astype(np.float32)
    noise = np.random.default_rng(1).normal(logit(prior), 1, logits.shape).astype(np.float32)
    constant = np.broadcast_to(logit(prior), logits.shape)
    logits_by_model = {"majority": constant, "mlp": noise, "gcn": logits / 2 + np.float32([1, 0, -1, 0.5])}
    ensemble = fit_label_stacking(logits_by_model, y.astype(np.float32), prior)
    assert ensemble.weights == pytest.approx({"gcn": 2}, abs=0.1)
    assert np.abs(predict_label_probabilities(ensemble, logits_by_model, prior) - expit(logits)).mean() < 0.015


def test_each_fold_is_predicted_with_the_best_threshold_of_the_others():
    logits, y = simulate_logits(60)
    probabilities = expit(logits)
    fold_index = np.arange(len(y)) % 2
    actual = select_thresholds(y, probabilities, fold_index, y.mean(axis=0), is_macro=False, allows_empty_sets=True)

    def find_best_threshold(rows):
        scores = [sklearn_metrics.f1_score(y[rows], probabilities[rows] >= t, average="micro") for t in THRESHOLDS]
        return THRESHOLDS[np.argmax(scores)]

    assert actual.thresholds == pytest.approx([find_best_threshold(fold_index >= 0)] * 4)
    for fold in range(2):
        expected = probabilities[fold_index == fold] >= find_best_threshold(fold_index != fold)
        assert (actual.y_pred[fold_index == fold] == expected).all()


def test_fit_predicts_label_sets_and_estimates_their_quality(classifier):
    _, nodes, y = make_label_set_graph()
    is_unlabeled = nodes.tags.isna().to_numpy()
    answers = classifier.answers()
    assert classifier.classes_.tolist() == LABELS.tolist()
    assert classifier.predict().tolist() == [LABELS[row].tolist() for row in answers.indicators]
    score = sklearn_metrics.f1_score(y[is_unlabeled], answers.indicators[is_unlabeled], average="micro")
    metrics = classifier.metrics_
    assert score > metrics["baseline"]["micro_f1"] + 0.2
    assert metrics["micro_f1"] == pytest.approx(score, abs=0.1)
    assert metrics["verdict"].startswith("The graph helps")

    table = answers.to_frame()
    assert table.columns.tolist() == ["id", "labels", "given_labels", *PROBABILITY_COLUMNS, "out_of_fold"]
    out_of_fold = table.loc[table.out_of_fold, PROBABILITY_COLUMNS]
    expected = sklearn_metrics.average_precision_score(y[table.out_of_fold], out_of_fold)
    assert metrics["average_precision"] == pytest.approx(expected, abs=1e-3)


def test_random_edges_are_not_credited():
    edges, nodes, _ = make_label_set_graph(has_random_edges=True)
    assert not NodeClassifier().fit(edges, nodes=nodes).metrics_["graph"]["helps"]


def test_the_csv_distinguishes_empty_sets_and_reads_back(classifier, tmp_path):
    edges, nodes, _ = make_label_set_graph()
    file = io.BytesIO()
    classifier.answers().get_output_files()["predictions.csv"](file)
    table = pd.read_csv(io.BytesIO(file.getvalue()))
    assert not table["labels"].dropna().str.startswith("=").any()
    assert table.given_labels.str.removeprefix("'").fillna("").tolist() == nodes.tags.fillna("").tolist()
    table[["id", "given_labels"]].to_csv(tmp_path / "nodes.csv", index=False)
    refitted = NodeClassifier("majority").fit(edges, nodes=tmp_path / "nodes.csv")
    assert refitted.classes_.tolist() == LABELS.tolist()


def test_a_model_file_predicts_and_evaluates(classifier, tmp_path):
    edges, nodes, y = make_label_set_graph()
    classifier.save(tmp_path / "model")
    loaded = NodeClassifier.load(tmp_path / "model")
    answers = loaded.answers(edges, nodes=nodes[["id"]])
    np.testing.assert_allclose(answers.probabilities, classifier.predict_proba(), atol=1e-5)
    assert (answers.indicators == classifier.answers().indicators).all()
    for report in (classifier.report(), loaded.report()):
        assert "&lt;b&gt;a" in report
        assert "<b>a" not in report
        assert f"Estimated micro-F1: {classifier.metrics_['micro_f1']:.1%}" in report

    y_with_new_label = np.c_[y, np.arange(len(y)) < 10]
    metrics = loaded.evaluate(edges, pd.DataFrame(y_with_new_label, columns=[*LABELS, "new"])).metrics
    is_new = nodes.tags.isna().to_numpy()
    y_pred = np.c_[answers.indicators, np.zeros(len(y))]
    expected = sklearn_metrics.f1_score(y_with_new_label[is_new], y_pred[is_new], average="micro")
    assert metrics["micro_f1"] == pytest.approx(expected)
    assert metrics["excluded_training_nodes"] == np.count_nonzero(~is_new)


def test_test_labels_are_only_scored():
    edges, nodes, _ = make_label_set_graph()
    is_test = nodes.tags.isna()
    nodes = nodes.assign(split=np.where(is_test, "test", "train"))
    fits = [NodeClassifier("lp").fit(edges, nodes=nodes.fillna(tags)) for tags in ("e", "e;other")]
    assert (fits[0].predict_proba() == fits[1].predict_proba()).all()
    assert fits[1].metrics_["test"]["held_out_labels"] == is_test.sum()
    assert 'id="test-classes"' in fits[1].report()


def test_out_of_core_fit_agrees_with_full_batch(small_chunks):
    edges, nodes, _ = make_label_set_graph()
    expected = NodeClassifier("lp").fit(edges, nodes=nodes).answers()
    actual = NodeClassifier("lp", fanout=5).fit(edges, nodes=nodes).answers()
    np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-3)
    assert actual.to_frame().given_labels.isna().tolist() == nodes.tags.isna().tolist()


def test_every_node_gets_a_label_if_every_training_node_has_one():
    edges, nodes, _ = make_label_set_graph()
    classifier = NodeClassifier("lp", metric="macro-f1").fit(edges, nodes=nodes.replace("[]", None))
    assert classifier.answers().indicators.any(axis=1).all()
    assert "To maximize macro-F1" in classifier.metrics_["decision_rule"]


def test_unusable_labels_and_metrics_are_refused():
    edges, nodes, _ = make_label_set_graph()
    with pytest.raises(InputError, match="all labeled nodes have the same labels"):
        NodeClassifier().fit(edges, {0: ["a", "b"], 1: ["b", "a"]})
    with pytest.raises(InputError, match="is not a metric for multilabel"):
        NodeClassifier(metric="accuracy").fit(edges, nodes=nodes)
