"""Cross-validate the stacking and the thresholds of a multi-label task, and measure whether the graph helps."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import entr

from ...zoo.registry import MODELS
from ...zoo.spec import Algorithm
from .multilabel_metrics import LabeledSets, compute_baseline_score, compute_multilabel_metrics, compute_set_score
from .multilabel_stacking import cross_val_predict_labels
from .multilabel_thresholds import select_thresholds
from .out_of_fold import OutOfFoldOutputs
from .results import GraphGain
from .task import EnsembleFit
from .verdict import UNMEASURED_VERDICT, can_measure_graph_gain, compute_graph_gains, compute_loss_gain, format_verdict

if TYPE_CHECKING:
    from .multilabel import MultilabelTask

CANDIDATE_METRIC_KEYS = ("micro_f1", "macro_f1", "log_loss")


class _CrossValidatedSets(NamedTuple):
    """An ensemble's probabilities for all held-out rows, its predictions for the scored ones, and its thresholds."""

    probabilities: np.ndarray
    predictions: LabeledSets
    thresholds: np.ndarray


def _compute_graph_gain(predictions: LabeledSets, baseline: LabeledSets, headline_key: str) -> GraphGain:
    prevalence = predictions.y_true.mean(axis=0)
    loss_gain = compute_loss_gain(
        baseline.log_losses - predictions.log_losses,
        predictions.group_index,
        constant_model_loss=float((entr(prevalence) + entr(1 - prevalence)).sum()),
    )
    return {
        "gain": None,
        "interval": None,
        "log_loss_gain": loss_gain.mean,
        "log_loss_interval": loss_gain.interval,
        "baseline_score": compute_set_score(baseline, headline_key),
        "helps": loss_gain.helps,
    }


def evaluate_label_stacking(
    task: "MultilabelTask", out_of_fold: OutOfFoldOutputs, y: np.ndarray, scored_rows: np.ndarray | None
) -> EnsembleFit:
    """Fit the ensemble and the thresholds on all folds, and score each fold with those that the other folds give."""
    rows = slice(None) if scored_rows is None else scored_rows
    y_true = out_of_fold.y[rows] > 0
    group_index = None if out_of_fold.group_index is None else out_of_fold.group_index[rows]
    model_names = out_of_fold.model_names
    headline_key = task.headline_key
    prior = task.label_prior

    def cross_val_predict(names: list[str]) -> _CrossValidatedSets:
        if all(MODELS[name].algorithm is Algorithm.CLASS_PRIOR for name in names):
            # Stacking would score it below chance: a label that is rare in the other folds is frequent in this one.
            probabilities = np.tile(prior, (len(out_of_fold.y), 1))
        else:
            probabilities = cross_val_predict_labels(out_of_fold, names, prior)
        thresholds, y_pred = select_thresholds(
            y_true,
            probabilities[rows],
            out_of_fold.fold_index[rows],
            prior,
            is_macro=task.maximizes_macro_f1,
            allows_empty_sets=task.allows_empty_sets,
        )
        sets = LabeledSets(y_true=y_true, y_pred=y_pred, probabilities=probabilities[rows], group_index=group_index)
        return _CrossValidatedSets(probabilities, sets, thresholds)

    result = cross_val_predict(model_names)
    ensemble = task.fit_stacking(out_of_fold.outputs_by_model, out_of_fold.y)
    fitted_task = replace(task, thresholds=result.thresholds)

    def predict_with_models(names: list[str]) -> LabeledSets:
        return result.predictions if names == model_names else cross_val_predict(names).predictions

    def summarize_candidate(name: str) -> dict[str, Any]:
        predictions = predict_with_models([name])
        is_baseline = MODELS[name].algorithm is Algorithm.CLASS_PRIOR and len(model_names) > 1
        scores = {
            key: compute_baseline_score(predictions, prior, key) if is_baseline else compute_set_score(predictions, key)
            for key in (*CANDIDATE_METRIC_KEYS, headline_key)
        }
        return {
            "model": name,
            "title": "Label frequencies" if MODELS[name].algorithm is Algorithm.CLASS_PRIOR else MODELS[name].title,
            **{key: scores[key] for key in CANDIDATE_METRIC_KEYS},
            "score": scores[headline_key],
            "weight": ensemble.weights.get(name, 0.0),
        }

    def compute_gain_over(baseline_names: list[str]) -> GraphGain:
        return _compute_graph_gain(result.predictions, predict_with_models(baseline_names), headline_key)

    metrics: dict[str, Any] = {
        "model": " + ".join(sorted(ensemble.weights, key=lambda name: -ensemble.weights[name])),
        **compute_multilabel_metrics(
            result.predictions,
            labels=task.classes,
            prior=prior,
            label_counts=np.count_nonzero(y > 0, axis=0),
            headline_key=headline_key,
        ),
        "decision_rule": fitted_task.describe_decision_rule(),
        "thresholds": result.thresholds.astype(float).round(6).tolist(),
        "candidates": [summarize_candidate(name) for name in model_names],
        "verdict": UNMEASURED_VERDICT,
    }
    if can_measure_graph_gain(model_names) and len(y_true) > 1:
        graph_gain, neighbor_gain = compute_graph_gains(model_names, compute_gain_over)
        has_features = any(MODELS[name].requires_features for name in model_names)
        metrics["graph"] = graph_gain
        metrics["neighbours"] = neighbor_gain
        metrics["verdict"] = format_verdict(graph_gain, neighbor_gain, metrics["headline"], has_features=has_features)
    return EnsembleFit(fitted_task, ensemble, result.probabilities, metrics)
