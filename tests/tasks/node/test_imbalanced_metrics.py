"""The headline metric and its interval, the decision rule, the verdict, calibration and possible label errors."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import log_softmax
from simulated_predictions import create_task, sample_predictions
from sklearn.metrics import f1_score, precision_score, recall_score

from semigcn import NodeClassifier
from semigcn.errors import InputError
from semigcn.tasks.node.diagnostics import find_possible_label_errors
from semigcn.tasks.node.ensemble import OutOfFoldPredictions, smoothed_log_proba
from semigcn.tasks.node.folds import assign_folds
from semigcn.tasks.node.summary import format_metrics

RARE_PRIOR = [0.95, 0.05]


def create_out_of_fold(y, probabilities_by_model, fold_index=None, group_index=None):
    num_classes = y.max() + 1
    prior = np.bincount(y) / len(y)
    return OutOfFoldPredictions(
        node_index=np.arange(len(y)),
        y=y,
        fold_index=assign_folds(y, 5, seed=0) if fold_index is None else fold_index,
        log_proba_by_model={
            name: smoothed_log_proba(np.log(probabilities), prior)
            for name, probabilities in probabilities_by_model.items()
        },
        num_classes=num_classes,
        is_informative=np.ones(len(y), bool),
        group_index=group_index,
    )


def evaluate(task, out_of_fold, **options):
    return task.evaluate_ensemble(out_of_fold, out_of_fold.fit_ensemble(), out_of_fold.y, **options)


def make_rare_class_graph(seed, num_nodes=300, homophily=0.0):
    """Return the edges and nodes of a graph with 5% positives, whose edges join positives with this probability."""
    rng = np.random.default_rng(seed)
    y = (np.arange(num_nodes) < num_nodes // 20).astype(int)
    source, target = rng.integers(num_nodes, size=(2, 3 * num_nodes))
    target = np.where(y[source] & (rng.random(len(source)) < homophily), target % y.sum(), target)
    nodes = pd.DataFrame({"id": np.arange(num_nodes), "value": rng.normal(size=num_nodes), "fraud": y})
    return pd.DataFrame({"source": source, "target": target}), nodes


@pytest.mark.parametrize(
    ("prior", "balanced", "expected"),
    [
        ([0.6, 0.4], False, "accuracy"),
        ([0.6, 0.4], True, "balanced_accuracy"),
        (RARE_PRIOR, False, "average_precision"),
        (RARE_PRIOR[::-1], True, "average_precision"),
        ([0.5, 0.3, 0.2], False, "accuracy"),
        ([0.48, 0.48, 0.04], False, "macro_f1"),
    ],
)
def test_headline_suits_the_class_balance(prior, balanced, expected):
    metrics = create_task(prior, balanced=balanced).compute_metrics(*sample_predictions(prior, 200))
    assert metrics["headline"]["metric"] == expected
    assert metrics["headline"]["value"] == metrics[expected]
    assert metrics["headline"]["baseline"] == metrics["baseline"][expected]


def test_unknown_metric_is_refused():
    with pytest.raises(InputError, match="`metric='auc'` is not a metric; choose from auto, accuracy"):
        NodeClassifier(metric="auc").fit(pd.DataFrame({"source": [0], "target": [1]}), {0: "a", 1: "b"})


@pytest.mark.parametrize("metric", ["macro-f1", "average-precision", "log-loss"])
def test_headline_interval_covers_the_population_value(metric):
    task = create_task([0.9, 0.1], metric=metric)
    expected = task.compute_metrics(*sample_predictions([0.9, 0.1], 30_000, seed=99))["headline"]["value"]
    intervals = np.array(
        [
            task.compute_metrics(*sample_predictions([0.9, 0.1], 400, seed=seed))["headline"]["interval"]
            for seed in range(12)
        ]
    )
    assert ((intervals[:, 0] < expected) & (expected < intervals[:, 1])).sum() >= 10
    assert np.diff(intervals).mean() < 0.35


def test_threshold_table_and_curve_match_scikit_learn():
    y, probabilities = sample_predictions(RARE_PRIOR, 1000, signal=1)
    [curve] = create_task(RARE_PRIOR).compute_metrics(y, probabilities)["precision_recall"]
    assert curve["class"] == 1
    assert curve["recall"][-1] == 1
    assert curve["table"][0] == {"threshold": 0.99, "predicted": 0, "precision": None, "recall": 0}
    points = [(row["threshold"], row["precision"], row["recall"]) for row in curve["table"] if row["predicted"]]
    points += list(zip(curve["threshold"], curve["precision"], curve["recall"], strict=True))[::10]
    for threshold, precision, recall in points:
        y_pred = probabilities[:, 1] >= threshold
        assert (precision, recall) == pytest.approx((precision_score(y, y_pred), recall_score(y, y_pred)))


def test_a_label_that_is_unseen_in_training_is_an_error():
    metrics = create_task([0.5, 0.5]).compute_metrics(np.array([0, 1, 2, 2]), np.eye(2)[[0, 1, 0, 1]], ["new"])
    assert metrics["accuracy"] == 0.5
    assert [(row["class"], row["recall"]) for row in metrics["classes"]] == [(0, 1), (1, 1), ("new", 0)]


def test_ranking_metrics_are_null_if_the_test_labels_have_one_class():
    metrics = create_task(RARE_PRIOR).compute_metrics(np.zeros(5, int), np.tile(RARE_PRIOR, (5, 1)))
    assert metrics["roc_auc"] is metrics["average_precision"] is metrics["f1"] is None
    assert format_metrics(metrics, "Test")[0] == "Test average precision for class '1': n/a (too few labels per class)."
    json.dumps(metrics, allow_nan=False)


@pytest.mark.parametrize(("prior", "metric"), [(RARE_PRIOR, "f1"), ([0.9, 0.06, 0.04], "macro-f1")])
def test_decision_rule_raises_f1_and_its_estimate_holds_on_new_data(prior, metric):
    y, probabilities = sample_predictions(prior, 3000, signal=0.8)
    evaluation = evaluate(create_task(prior, metric=metric), create_out_of_fold(y, {"gcn": probabilities}))
    new_y, new_probabilities = sample_predictions(prior, 30_000, signal=0.8, seed=1)
    average = "binary" if metric == "f1" else "macro"
    actual = f1_score(new_y, evaluation.task.predict_classes(new_probabilities), average=average)
    assert actual > f1_score(new_y, new_probabilities.argmax(axis=1), average=average) + 0.05
    lower, upper = evaluation.metrics["headline"]["interval"]
    assert lower < actual < upper


def test_decision_rule_is_not_selected_on_the_rows_that_it_is_scored_on():
    """With 15 positives, the best threshold depends on the rows, so its in-sample F1 is optimistic."""
    y, probabilities = sample_predictions(RARE_PRIOR, 300, signal=0.5)
    evaluation = evaluate(create_task(RARE_PRIOR, metric="f1"), create_out_of_fold(y, {"gcn": probabilities}))
    assert evaluation.metrics["f1"] < f1_score(y, evaluation.task.predict_classes(evaluation.probabilities))


@pytest.mark.parametrize("metric", ["auto", "roc-auc", "log-loss"])
def test_other_metrics_keep_the_decision_rule(metric):
    y, probabilities = sample_predictions(RARE_PRIOR, 300)
    evaluation = evaluate(create_task(RARE_PRIOR, metric=metric), create_out_of_fold(y, {"gcn": probabilities}))
    assert evaluation.task.decision_weights is None


def test_only_the_scored_rows_are_scored():
    y, probabilities = sample_predictions([0.5, 0.5], 200)
    rows = np.arange(50, 120)
    evaluation = evaluate(create_task([0.5, 0.5]), create_out_of_fold(y, {"gcn": probabilities}), scored_rows=rows)
    assert evaluation.metrics["held_out_labels"] == 70
    assert evaluation.metrics["accuracy"] == (evaluation.probabilities.argmax(axis=1) == y)[rows].mean()


def test_duplicates_do_not_narrow_the_intervals():
    def compute_interval_widths(num_copies):
        rows = np.arange(len(y)).repeat(num_copies)
        models = {"majority": np.full((len(rows), 2), 0.5), "gcn": probabilities[rows]}
        metrics = evaluate(create_task([0.5, 0.5]), create_out_of_fold(y[rows], models, rows % 5, rows)).metrics
        return np.diff([metrics["accuracy_interval"], metrics["graph"]["log_loss_interval"]]).ravel()

    y, probabilities = sample_predictions([0.5, 0.5], 300, signal=0.7)
    assert compute_interval_widths(9) == pytest.approx(compute_interval_widths(1), rel=0.1)


@pytest.mark.parametrize("balanced", [False, True])
def test_random_edges_are_not_credited_with_a_rare_class(balanced):
    edges, nodes = make_rare_class_graph(seed=0)
    classifier = NodeClassifier(balanced=balanced).fit(edges, nodes=nodes, label="fraud")
    assert classifier.metrics_["graph"]["helps"] is not True


def test_a_better_ranking_is_credited_although_accuracy_is_unchanged():
    y, probabilities = sample_predictions(RARE_PRIOR, 3000, signal=0.6)
    models = {"majority": np.tile(RARE_PRIOR, (len(y), 1)), "gcn": probabilities}
    metrics = evaluate(create_task(RARE_PRIOR), create_out_of_fold(y, models)).metrics
    assert metrics["graph"]["gain"] == pytest.approx(0, abs=0.002)
    assert metrics["verdict"].startswith("The graph helps")


def list_label_errors(y, probabilities):
    out_of_fold = create_out_of_fold(y, {"gcn": probabilities})
    return find_possible_label_errors(pa.array(range(len(y))), out_of_fold, probabilities, range(y.max() + 1))


@pytest.mark.parametrize("prior", [RARE_PRIOR, [0.25] * 4])
def test_planted_label_errors_are_listed_for_every_class(prior):
    y, probabilities = sample_predictions(prior, 1000, signal=3.5)
    planted_rows = np.concatenate([np.flatnonzero(y == index)[:4] for index in range(len(prior))])
    y[planted_rows] = (y[planted_rows] + 1) % len(prior)
    listed_rows = [row["id"] for row in list_label_errors(y, probabilities)]
    assert np.isin(planted_rows, listed_rows).mean() >= 0.75
    assert np.isin(listed_rows, planted_rows).mean() >= 0.5


@pytest.mark.parametrize("signal", [0.1, 0.7])
def test_a_rare_class_is_not_listed_as_label_errors(signal):
    y, probabilities = sample_predictions(RARE_PRIOR, 2000, signal=signal)
    assert (probabilities[y == 1, 0] > 0.8).mean() > 0.7
    assert sum(row["given"] == 1 for row in list_label_errors(y, probabilities)) <= 3


def simulate_confidence_error(seed):
    """Return mean confidence minus accuracy of a stacked kernel classifier with 60 classes and 3 labels for each."""

    def predict(features, is_train):
        distances = ((features[:, None] - labeled_features[is_train]) ** 2).sum(axis=2)
        scores = np.exp(-distances / 16) @ np.eye(num_classes)[y[is_train]]
        return np.exp(log_softmax(3 * np.log(scores), axis=1))

    num_classes = 60
    rng = np.random.default_rng(seed)
    centroids = rng.normal(size=(num_classes, 12))
    y = np.arange(3 * num_classes) % num_classes
    labeled_features = centroids[y] + 0.8 * rng.normal(size=(len(y), 12))
    fold_index = assign_folds(y, 11, seed=0)
    probabilities = np.empty((len(y), num_classes))
    for fold in range(11):
        probabilities[fold_index == fold] = predict(labeled_features[fold_index == fold], fold_index != fold)
    ensemble = create_out_of_fold(y, {"gcn": probabilities}, fold_index).fit_ensemble()

    new_y = np.arange(1200) % num_classes
    new_probabilities = predict(centroids[new_y] + 0.8 * rng.normal(size=(1200, 12)), np.ones(len(y), bool))
    actual = ensemble.predict_proba({"gcn": smoothed_log_proba(np.log(new_probabilities), 1 / num_classes)})
    return actual.max(axis=1).mean() - (actual.argmax(axis=1) == new_y).mean()


def test_confidence_is_calibrated_with_many_classes_and_few_labels():
    assert abs(np.mean([simulate_confidence_error(seed) for seed in range(4)])) < 0.05


def test_estimates_are_null_with_one_label_per_class(run_command, tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\nc,d\n")
    (tmp_path / "nodes.csv").write_text("id,label\na,x\nb,\nc,y\nd,\n")
    inputs = ["--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"]
    result = run_command("fit", *inputs, "--model", "lp", "--out", tmp_path / "out")
    assert "Estimated accuracy: n/a" in result.output
    assert "0.0%" not in result.output
    assert "0.0%" not in (tmp_path / "out" / "report.html").read_text()
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    for key in ("accuracy", "accuracy_interval", "macro_f1", "log_loss", "calibration_error"):
        assert metrics[key] is None
    assert metrics["candidates"][0]["accuracy"] is metrics["classes"][0]["recall"] is None


def test_command_stores_the_decision_rule_and_reports_the_test_split(run_command, tmp_path):
    edges, nodes = make_rare_class_graph(seed=0, num_nodes=600, homophily=0.5)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.assign(split=np.where(nodes.index % 4, "train", "test")).to_csv(tmp_path / "nodes.csv", index=False)
    inputs = ["--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv", "--label", "fraud"]
    result = run_command("fit", *inputs, "--model", "lp", "--metric", "f1", "--out", tmp_path / "out")
    assert "To maximize F1, class '1' is predicted if its probability is above" in result.output
    assert "Test F1 for class '1': " in result.output

    classifier = NodeClassifier.load(tmp_path / "out")
    predictions = classifier.answers(tmp_path / "edges.csv", nodes=tmp_path / "nodes.csv")
    assert (predictions.class_index != predictions.probabilities.argmax(axis=1)).any()
    assert predictions.labels.astype(int).tolist() == pd.read_csv(tmp_path / "out" / "predictions.csv").label.tolist()
    assert 'id="test-confusion"' in classifier.report()
