"""The parts of the pipeline that are specific to classification."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...errors import InputError, format_argument
from ...io.column_names import format_names
from ...io.label_markers import LabelMarkers, normalize_labels
from ...io.labels import encode_labels
from ...io.node_graph import Column, NodeGraph
from ...io.values import find_indices
from ...preprocessing.column_types import ColumnSpec
from ...serialization.classifier import CLASSIFICATION_TASK
from ...training import Settings
from ...zoo.registry import MODELS
from ...zoo.spec import Algorithm
from . import diagnostics, summary
from .decision_rule import apply_decision_weights, list_decision_weights, select_decision_rule
from .ensemble import OutOfFoldPredictions, StackingEnsemble, fit_stacking_ensemble, smoothed_log_proba
from .held_out_labels import HeldOutLabels
from .inputs import GraphInputs
from .metric_names import AUTO_METRIC, METRIC_TITLES, MetricKey, parse_metric
from .metrics import compute_classification_metrics, predict_majority_class
from .options import FitOptions
from .out_of_fold import OutOfFoldOutputs
from .predictions import NodePredictions, Predictions
from .results import CandidateMetrics, ClassificationMetrics, CrossValidationMetrics, GraphGain, Label, Metrics
from .scores import LabeledPredictions, compute_score
from .task import EnsembleFit, FitEvidence, Task, TaskDiagnostics
from .task_names import CLASSIFICATION
from .verdict import UNMEASURED_VERDICT, can_measure_graph_gain, compute_graph_gain, compute_graph_gains, format_verdict

# Accuracy is not the headline if the largest class has this many times the labels of the smallest one.
MIN_BINARY_IMBALANCE = 3
MIN_MULTICLASS_IMBALANCE = 10
# The weight of the class prior in a sum of labels. It decides the nodes that no label reaches.
LABEL_SUM_PRIOR_WEIGHT = 1e-6


class Evaluation(NamedTuple):
    """The metrics, the ensemble's out-of-fold ``probabilities``, and the ``task`` with the selected decision rule."""

    metrics: CrossValidationMetrics
    probabilities: np.ndarray
    task: "ClassificationTask"


@dataclass(frozen=True, eq=False)
class ClassificationTask(Task):
    """Single-label classification: its target encoding, loss settings, metrics, decision rule and output columns.

    Args:
        classes: The label of each class index, sorted.
        class_prior: Each class's fraction of the training labels, float32, shape ``[num_classes]``.
        balanced: Whether the loss and the decision rule weight all classes equally.
        metric: The name of the headline metric, or ``auto``.
        decision_weights: The weight of each class's probability in the decision rule, if ``metric`` selected one. It
            takes precedence over ``balanced``.
    """

    name: ClassVar[str] = CLASSIFICATION

    classes: list[Label]
    class_prior: np.ndarray
    balanced: bool
    metric: str = AUTO_METRIC
    decision_weights: list[float] | None = None

    @staticmethod
    def from_labels(
        labels: Column, *, missing_label: LabelMarkers, balanced: bool, metric: str = AUTO_METRIC
    ) -> tuple["ClassificationTask", np.ndarray]:
        """Encode a label column, in which a null or ``missing_label`` marks an unlabeled node.

        Returns:
            The task, and ``y``: each node's class index or -1, shape ``[num_nodes]``.

        Raises:
            InputError: If there are fewer than two classes.
        """
        classes, y = encode_labels(labels, missing_label)
        if len(classes) < 2:
            problem = f"every label is '{classes[0]}'" if classes else "no node has a label"
            raise InputError(
                f"{problem}; label nodes of at least two classes, or name another column with "
                f"{format_argument('label')}"
            )
        label_counts = _count_labels(y)
        class_prior = (label_counts / label_counts.sum()).astype(np.float32)
        return ClassificationTask(classes, class_prior, balanced, metric), y

    @staticmethod
    def from_record(record: Mapping[str, Any], options: FitOptions) -> "ClassificationTask":
        values = CLASSIFICATION_TASK.decode(record)
        class_prior = np.array(values["class_prior"], np.float32)
        return ClassificationTask(
            values["classes"], class_prior, options.balanced, options.metric, values["decision_weights"]
        )

    def to_record(self) -> dict[str, Any]:
        return CLASSIFICATION_TASK.encode(
            {
                "classes": self.classes,
                "class_prior": self.class_prior.tolist(),
                "decision_weights": self.decision_weights,
            }
        )

    @property
    def num_outputs(self) -> int:
        return len(self.classes)

    @property
    def num_label_features(self) -> int:
        return len(self.classes)

    @property
    def positive_class(self) -> int | None:
        """The index of the rarer of two classes, the second one in a tie; ``None`` if there are more classes."""
        if len(self.classes) > 2:
            return None
        return int(self.class_prior[1] <= self.class_prior[0])

    @property
    def headline_key(self) -> MetricKey:
        """The metric to report first: ``metric``, or else the one that suits the class balance."""
        if (key := parse_metric(self.metric)) is not None:
            return key
        imbalance = round(float(self.class_prior.max() / self.class_prior.min()), 4)
        if len(self.classes) == 2 and imbalance >= MIN_BINARY_IMBALANCE:
            return "average_precision"
        if self.balanced:
            return "balanced_accuracy"
        return "macro_f1" if imbalance >= MIN_MULTICLASS_IMBALANCE else "accuracy"

    def compute_strata(self, y: np.ndarray) -> np.ndarray:
        return y

    def encode_label_features(self, y: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the one-hot encoding of the class indices under ``mask``."""
        visible_y = y if mask is None else torch.where(mask, y, -1)
        return (visible_y[:, None] == torch.arange(len(self.classes), device=y.device)).float()

    def decode_label_sums(self, sums: Tensor) -> Tensor:
        scores = sums + LABEL_SUM_PRIOR_WEIGHT * self.get_prior_tensor(sums.device)
        return (scores / scores.sum(1, keepdim=True)).log()

    def get_prior_output(self, device: torch.device) -> Tensor:
        return self.get_prior_tensor(device).log()

    def activate_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.exp()

    def compute_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -smoothed_log_proba(outputs[np.arange(len(y)), y], self.class_prior[y])

    def configure_loss(self, settings: Settings) -> Settings:
        """Return ``settings`` with this task's class weighting."""
        return replace(settings, balanced=self.balanced)

    def get_prior_tensor(self, device: torch.device) -> Tensor:
        """Return ``class_prior`` on ``device``."""
        return torch.as_tensor(self.class_prior, device=device)

    def create_output_transform(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return the function that maps the logits of a network on ``device`` to log-probabilities."""
        log_prior = self.get_prior_tensor(device).log()

        def to_log_proba(logits: Tensor) -> Tensor:
            if self.balanced:
                # A class-balanced loss fits the posterior under a uniform prior.
                logits = logits + log_prior.to(logits)
            return logits.log_softmax(-1)

        return to_log_proba

    def predict_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Apply the decision rule: by default the most probable class, under a uniform prior if ``balanced``."""
        if self.decision_weights is not None:
            return apply_decision_weights(probabilities, np.array(self.decision_weights))
        if self.balanced:
            probabilities = probabilities / self.class_prior
        return probabilities.argmax(axis=1)

    def compute_metrics(
        self, y_true: np.ndarray, probabilities: np.ndarray, unseen_classes: Sequence[Label] = ()
    ) -> ClassificationMetrics:
        """Score the predictions for labeled nodes that the model was not trained on.

        Args:
            y_true: Their indices in ``classes + unseen_classes``, shape ``[num_rows]``.
            probabilities: The predicted probabilities, shape ``[num_rows, num_classes]``.
            unseen_classes: The labels that did not occur in training. They have a probability of 0.
        """
        classes = [*self.classes, *unseen_classes]
        padding = (0, len(unseen_classes))
        predictions = LabeledPredictions(
            y_true=y_true,
            y_pred=self.predict_classes(probabilities),
            probabilities=np.pad(probabilities, [(0, 0), padding]) if unseen_classes else probabilities,
            is_estimable=np.ones(len(classes), bool),
            positive_class=self.positive_class,
        )
        return compute_classification_metrics(
            predictions,
            classes=classes,
            class_prior=np.pad(self.class_prior, padding),
            label_counts=predictions.support,
            headline_key=self.headline_key,
        )

    def fit_stacking(self, outputs_by_model: Mapping[str, np.ndarray], y: np.ndarray) -> StackingEnsemble:
        return fit_stacking_ensemble(self._smooth_outputs(outputs_by_model), y, self.num_outputs)

    def fit_ensemble(
        self, out_of_fold: OutOfFoldOutputs, inputs: GraphInputs, y: np.ndarray, scored_rows: np.ndarray | None
    ) -> EnsembleFit:
        predictions = self._smooth_out_of_fold(out_of_fold, y)
        ensemble = predictions.fit_ensemble()
        evaluation = self.evaluate_ensemble(predictions, ensemble, y, scored_rows)
        return EnsembleFit(evaluation.task, ensemble, evaluation.probabilities, evaluation.metrics)

    def _smooth_out_of_fold(self, out_of_fold: OutOfFoldOutputs, y: np.ndarray) -> OutOfFoldPredictions:
        return OutOfFoldPredictions(
            node_index=out_of_fold.node_index,
            y=out_of_fold.y,
            fold_index=out_of_fold.fold_index,
            log_proba_by_model=self._smooth_outputs(out_of_fold.outputs_by_model),
            num_classes=self.num_outputs,
            is_informative=_count_labels(y)[out_of_fold.y] > 1,
            group_index=out_of_fold.group_index,
        )

    def _smooth_outputs(self, outputs_by_model: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: smoothed_log_proba(outputs, self.class_prior) for name, outputs in outputs_by_model.items()}

    def combine_outputs(self, ensemble: StackingEnsemble, outputs_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        return ensemble.predict_proba(self._smooth_outputs(outputs_by_model))

    def evaluate_ensemble(
        self,
        out_of_fold: OutOfFoldPredictions,
        ensemble: StackingEnsemble,
        y: np.ndarray,
        scored_rows: np.ndarray | None = None,
    ) -> Evaluation:
        """Cross-validate the stacking of the candidates and the selection of the decision rule.

        Args:
            out_of_fold: The candidates' out-of-fold predictions.
            ensemble: The final ensemble. Its weights are reported, but it is not scored, because it saw all folds.
            y: The class index of each node with a training label, or -1, shape ``[num_nodes]``.
            scored_rows: The indices of the held-out rows that the metrics and the decision rule use; by default, all.
        """
        rows = slice(None) if scored_rows is None else scored_rows
        model_names = out_of_fold.model_names
        label_counts = np.bincount(y[y >= 0], minlength=self.num_outputs)
        headline_key = self.headline_key
        predictions, fitted_task = self._cross_val_predict(out_of_fold, out_of_fold.probabilities, rows, label_counts)

        def predict_with_models(names: list[str]) -> LabeledPredictions:
            if names == model_names:
                return predictions
            probabilities = out_of_fold.cross_val_predict_proba(names)
            return self._cross_val_predict(out_of_fold, probabilities, rows, label_counts)[0]

        def compute_gain_over(baseline_names: list[str]) -> GraphGain:
            return compute_graph_gain(predictions, predict_with_models(baseline_names), headline_key)

        def summarize_candidate(name: str) -> CandidateMetrics:
            if MODELS[name].algorithm is Algorithm.CLASS_PRIOR and len(model_names) > 1:
                # Stacking would score it below chance: a class that is rare in the other folds is frequent in this one.
                candidate_predictions = predict_majority_class(predictions, self.class_prior)
            else:
                candidate_predictions = predict_with_models([name])
            return {
                "model": name,
                "title": MODELS[name].title,
                "accuracy": compute_score(candidate_predictions, "accuracy"),
                "macro_f1": compute_score(candidate_predictions, "macro_f1"),
                "log_loss": compute_score(candidate_predictions, "log_loss"),
                "score": compute_score(candidate_predictions, headline_key),
                "weight": ensemble.weights.get(name, 0.0),
            }

        metrics: CrossValidationMetrics = {
            "model": " + ".join(sorted(ensemble.weights, key=lambda name: -ensemble.weights[name])),
            **compute_classification_metrics(
                predictions,
                classes=self.classes,
                class_prior=self.class_prior,
                label_counts=label_counts,
                headline_key=headline_key,
            ),
            "decision_rule": fitted_task.describe_decision_rule(),
            "candidates": [summarize_candidate(name) for name in model_names],
            "verdict": UNMEASURED_VERDICT,
        }
        if can_measure_graph_gain(model_names):
            graph_gain, neighbor_gain = compute_graph_gains(model_names, compute_gain_over)
            has_features = any(MODELS[name].requires_features for name in model_names)
            metrics["graph"] = graph_gain
            metrics["neighbours"] = neighbor_gain
            metrics["verdict"] = format_verdict(
                graph_gain, neighbor_gain, metrics["headline"], has_features=has_features
            )
        return Evaluation(metrics, out_of_fold.probabilities, fitted_task)

    def _cross_val_predict(
        self,
        out_of_fold: OutOfFoldPredictions,
        probabilities: np.ndarray,
        rows: np.ndarray | slice,
        label_counts: np.ndarray,
    ) -> tuple[LabeledPredictions, "ClassificationTask"]:
        """Classify ``rows`` of the out-of-fold ``probabilities``, and return the task with the selected rule too."""
        probabilities = probabilities[rows]
        predictions = LabeledPredictions(
            y_true=out_of_fold.y[rows],
            y_pred=self.predict_classes(probabilities),
            probabilities=probabilities,
            is_estimable=label_counts > 1,
            positive_class=self.positive_class,
            group_index=None if out_of_fold.group_index is None else out_of_fold.group_index[rows],
        )
        key = parse_metric(self.metric)
        if key is None or (rules := list_decision_weights(key, self.class_prior)) is None:
            return predictions, self
        if not predictions.has_estimate:
            rules = rules[:1]
        fold_index = out_of_fold.fold_index[rows]
        rule = select_decision_rule(
            rules, predictions.y_true, probabilities, fold_index, predictions.select_classes(key)
        )
        return replace(predictions, y_pred=rule.y_pred), replace(self, decision_weights=rule.weights.tolist())

    def describe_decision_rule(self) -> str:
        """Return a sentence that says how :meth:`predict_classes` chooses a class."""
        if self.decision_weights is None and self.balanced:
            return "The predicted class is the most probable one if all classes are weighted equally."
        if self.decision_weights is None or len(set(self.decision_weights)) == 1:
            return "The predicted class is the most probable one."
        purpose = f"To maximize {METRIC_TITLES[self.headline_key]}"
        if self.positive_class is None:
            return f"{purpose}, the probabilities of rare classes get more weight in the choice of the predicted class."
        threshold = 1 - self.decision_weights[self.positive_class] / sum(self.decision_weights)
        label = self.classes[self.positive_class]
        return f"{purpose}, class '{label}' is predicted if its probability is above {threshold:.3g}."

    def create_predictions(self, graph: NodeGraph, values: np.ndarray, embeddings: np.ndarray) -> Predictions:
        return Predictions(graph, self, values, embeddings)

    def encode_held_out_labels(self, labels: Column, mask: np.ndarray, markers: LabelMarkers) -> HeldOutLabels:
        classes, y = encode_labels(labels, markers)
        node_index = np.flatnonzero(mask & (y >= 0))
        if len(node_index) == 0:
            return HeldOutLabels(node_index, y[node_index], [])
        class_index = find_indices(normalize_labels(pa.array(classes)), normalize_labels(pa.array(self.classes))).copy()
        unseen_indices = np.intersect1d(np.flatnonzero(class_index < 0), y[node_index])
        class_index[unseen_indices] = self.num_outputs + np.arange(len(unseen_indices))
        unseen_classes = [classes[index] for index in unseen_indices]
        return HeldOutLabels(node_index, class_index[y[node_index]].astype(np.int64), unseen_classes)

    def check_held_out_labels(self, held_out: HeldOutLabels) -> None:
        if (held_out.y >= self.num_outputs).all():
            raise InputError(
                f"the labels {_format_labels(held_out.unseen_classes)} are none of the model's classes "
                f"{_format_labels(self.classes)}; select another column with {format_argument('label')}"
            )

    def describe_held_out_labels(self, held_out: HeldOutLabels) -> list[str]:
        if not held_out.unseen_classes:
            return []
        num_errors = np.count_nonzero(held_out.y >= self.num_outputs)
        names = _format_labels(held_out.unseen_classes)
        return [
            f"{num_errors:,} scored nodes have a class that did not occur in training, and count as errors: {names}."
        ]

    def score_held_out_labels(self, held_out: HeldOutLabels, values: np.ndarray) -> ClassificationMetrics:
        return self.compute_metrics(held_out.y, values[held_out.node_index], held_out.unseen_classes)

    def compute_diagnostics(self, evidence: FitEvidence) -> TaskDiagnostics:
        inputs = evidence.inputs
        out_of_fold = self._smooth_out_of_fold(replace(evidence.out_of_fold, outputs_by_model={}), evidence.y)
        return TaskDiagnostics(
            warnings=diagnostics.collect_class_warnings(
                evidence.ensemble_fit.metrics["classes"],
                has_decision_rule=self.balanced or self.decision_weights is not None,
            ),
            label_errors=diagnostics.find_possible_label_errors(
                inputs.graph.ids, out_of_fold, evidence.ensemble_fit.values, self.classes
            ),
            suggestions=diagnostics.suggest_nodes_to_label(inputs, evidence.is_labeled, evidence.values, self.classes),
        )

    def describe_labels(self) -> str:
        return f"in {len(self.classes):,} classes"

    def format_metrics(self, metrics: Metrics, prefix: str) -> list[str]:
        return summary.format_metrics(cast(ClassificationMetrics, metrics), prefix)

    def tabulate_candidates(self, metrics: Metrics) -> tuple[list[str], list[list[str]]]:
        return summary.tabulate_candidates(cast(CrossValidationMetrics, metrics))

    def render_report(
        self, metrics: Metrics, predictions: NodePredictions | None, columns: Sequence[ColumnSpec]
    ) -> str:
        from .report import render_report

        return render_report(cast(CrossValidationMetrics, metrics), cast(Predictions | None, predictions), columns)


def _format_labels(labels: Sequence[Label]) -> str:
    return format_names([str(label) for label in labels])


def _count_labels(y: np.ndarray) -> np.ndarray:
    return np.bincount(y[y >= 0])
