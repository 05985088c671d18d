"""The metrics against published or directly computed values, and the keys of ``metrics.json``."""

import numpy as np
import pytest
from simulated_predictions import create_task, sample_predictions
from sklearn import metrics as sklearn_metrics

from semigcn.reporting.intervals import compute_wilson_interval
from semigcn.tasks.node import results
from semigcn.tasks.node.classification import ClassificationTask
from semigcn.tasks.node.verdict import compute_accuracy_gain_interval

from labeled_graphs import fit_classifier, make_labeled_graph


@pytest.mark.parametrize("prior", [[0.1, 0.9], [0.9, 0.1], [0.4, 0.3, 0.2, 0.1]])
def test_scores_and_baseline_match_scikit_learn(prior):
    def compute_expected_scores(probabilities):
        y_pred = probabilities.argmax(axis=1)
        classes = [np.argmin(prior)] if len(prior) == 2 else np.arange(len(prior))
        one_hot = np.eye(len(prior))[y][:, classes]
        return {
            "accuracy": sklearn_metrics.accuracy_score(y, y_pred),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y, y_pred),
            "f1": sklearn_metrics.f1_score(y, y_pred, labels=classes, average="macro"),
            "macro_f1": sklearn_metrics.f1_score(y, y_pred, average="macro"),
            "roc_auc": sklearn_metrics.roc_auc_score(one_hot, probabilities[:, classes]),
            "average_precision": sklearn_metrics.average_precision_score(one_hot, probabilities[:, classes]),
            "log_loss": sklearn_metrics.log_loss(y, probabilities),
        }

    y, probabilities = sample_predictions(prior, 300)
    actual = create_task(prior).compute_metrics(y, probabilities)
    expected = compute_expected_scores(probabilities)
    assert {key: actual[key] for key in expected} == pytest.approx(expected)
    assert actual["baseline"] == pytest.approx(compute_expected_scores(np.tile(prior, (300, 1))))


def test_a_class_without_held_out_labels_has_null_scores_and_is_excluded_from_macro_f1():
    task = ClassificationTask(["a", "b", "c"], np.full(3, 1 / 3), balanced=False)
    metrics = task.compute_metrics(np.array([0, 0, 1, 1]), np.eye(3)[[0, 2, 1, 1]])
    assert metrics["accuracy"] == 3 / 4
    assert metrics["macro_f1"] == pytest.approx((2 / 3 + 1) / 2)
    assert metrics["confusion"] == [[0, 0, 1], [0, 2, 1], [1, 1, 2]]
    assert metrics["classes"] == [
        {"class": "a", "held_out": 2, "precision": 1, "recall": 0.5, "f1": pytest.approx(2 / 3), "labels": 2},
        {"class": "b", "held_out": 2, "precision": 1, "recall": 1, "f1": 1, "labels": 2},
        {"class": "c", "held_out": 0, "precision": None, "recall": None, "f1": None, "labels": 0},
    ]


def test_one_test_label_per_class_is_scored_without_a_scikit_learn_warning():
    metrics = create_task([1 / 30] * 30).compute_metrics(np.arange(30), np.eye(30))
    assert metrics["accuracy"] == metrics["macro_f1"] == 1


def test_wilson_interval_matches_newcombe_1998():
    assert compute_wilson_interval(81, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)


def test_accuracy_gain_interval_has_95_percent_coverage():
    true_accuracies = np.array([[0.8], [0.7]])
    trials = np.random.default_rng(1).random((2000, 2, 150)) < true_accuracies
    intervals = [compute_accuracy_gain_interval(is_correct, baseline) for is_correct, baseline in trials]
    coverage = np.mean([lower < 0.1 < upper for lower, upper in intervals])
    assert coverage == pytest.approx(0.95, abs=0.02)


def test_metrics_have_the_keys_of_their_typed_dicts():
    edges, nodes, _ = make_labeled_graph(150)
    nodes.loc[0, "kind"] = "y"
    metrics = fit_classifier(edges, nodes, "lp").metrics_
    for record, record_type in [
        (metrics, results.FitMetrics),
        (metrics["data"], results.GraphStats),
        (metrics["calibration"][0], results.CalibrationBin),
        (metrics["candidates"][0], results.CandidateMetrics),
        (metrics["classes"][0], results.ClassMetrics),
        (metrics["columns"][0], results.ColumnSummary),
        (metrics["labels_that_look_wrong"][0], results.PossibleLabelError),
        (metrics["worth_labelling_next"][0], results.LabelingSuggestion),
    ]:
        assert set(record) - record_type.__optional_keys__ == record_type.__required_keys__
