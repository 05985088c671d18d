"""The parts of the pipeline that are specific to multi-label classification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, format_argument
from ...io.column_names import format_names
from ...io.label_markers import LabelMarkers
from ...io.label_sets import encode_label_sets, match_labels
from ...io.node_graph import Column, NodeGraph
from ...preprocessing.column_types import ColumnSpec
from ...serialization.multilabel import MULTILABEL_TASK
from ...training import Settings
from ...utils.chunks import split_rows
from . import multilabel_summary
from .ensemble import StackingEnsemble
from .held_out_labels import HeldOutLabels
from .inputs import GraphInputs
from .metric_names import AUTO_METRIC, check_metric, normalize_metric_name
from .multilabel_diagnostics import diagnose_label_sets
from .multilabel_metrics import LabeledSets, compute_multilabel_metrics
from .multilabel_predictions import MultilabelPredictions
from .multilabel_stacking import fit_label_stacking, predict_label_probabilities, smooth_logits
from .multilabel_thresholds import DEFAULT_THRESHOLD, apply_thresholds
from .multilabel_validation import evaluate_label_stacking
from .options import FitOptions
from .out_of_fold import OutOfFoldOutputs
from .predictions import NodePredictions
from .results import Label, Metrics
from .task import EnsembleFit, FitEvidence, Task, TaskDiagnostics
from .task_names import MULTILABEL

# The limit on num_nodes * num_labels. The targets are a dense float32 matrix in memory, even out of core.
MAX_NUM_TARGETS = 500_000_000
# The weight of the prior in a sum of label features. It decides the nodes that no label reaches.
PRIOR_WEIGHT = 1e-6
MIN_PROBABILITY = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class MultilabelTask(Task):
    """Multi-label classification: a node has any number of labels, each with its own probability.

    Args:
        classes: The label of each column of the targets.
        label_prior: The smoothed fraction of the training nodes that have each label, float32, shape ``[num_labels]``.
        thresholds: The probability at which each label is predicted, in the same shape.
        allows_empty_sets: Whether a training node has no label. Otherwise every node is predicted at least one.
        delimiter: Separates labels in ``predictions.csv``.
        balanced: Whether the thresholds, and the default headline metric, weight all labels equally.
        metric: The name of the headline metric, or ``auto``.
    """

    name: ClassVar[str] = MULTILABEL

    classes: list[Label]
    label_prior: np.ndarray
    thresholds: np.ndarray
    allows_empty_sets: bool
    delimiter: str
    balanced: bool = False
    metric: str = AUTO_METRIC

    def __post_init__(self) -> None:
        check_metric(self.metric, MULTILABEL)

    @staticmethod
    def from_labels(
        labels: Column, *, missing_label: LabelMarkers, balanced: bool, metric: str
    ) -> tuple["MultilabelTask", np.ndarray]:
        """Return the task and ``y``: indicators, or NaN for an unlabeled node, shape ``[num_nodes, num_labels]``.

        Raises:
            InputError: If all labeled nodes have the same labels, or ``y`` would be too large.
        """
        classes, indicators, is_labeled, delimiter = encode_label_sets(labels, missing_label)
        num_labeled = int(is_labeled.sum())
        label_counts = indicators.sum(axis=0)
        if np.isin(label_counts, (0, num_labeled)).all():
            problem = "all labeled nodes have the same labels" if label_counts.any() else "no node has a label"
            raise InputError(
                f"{problem}; label nodes with different sets of labels, or name another column with "
                f"{format_argument('label')}"
            )
        if len(is_labeled) * len(classes) > MAX_NUM_TARGETS:
            raise InputError(
                f"{len(is_labeled):,} nodes times {len(classes):,} labels is over the limit of {MAX_NUM_TARGETS:,}; "
                "remove the rarest labels, or use a subgraph"
            )
        y = indicators.astype(np.float32).toarray()
        y[~is_labeled] = np.nan
        task = MultilabelTask(
            classes=classes,
            label_prior=((label_counts + 0.5) / (num_labeled + 1)).astype(np.float32),
            thresholds=np.full(len(classes), DEFAULT_THRESHOLD, np.float32),
            allows_empty_sets=bool((np.diff(indicators.indptr)[is_labeled] == 0).any()),
            delimiter=delimiter,
            balanced=balanced,
            metric=metric,
        )
        return task, y

    @staticmethod
    def from_record(record: Mapping[str, Any], options: FitOptions) -> "MultilabelTask":
        values = MULTILABEL_TASK.decode(record)
        values["label_prior"] = np.array(values["label_prior"], np.float32)
        values["thresholds"] = np.array(values["thresholds"], np.float32)
        return MultilabelTask(**values, balanced=options.balanced, metric=options.metric)

    def to_record(self) -> dict[str, Any]:
        values = {
            "classes": self.classes,
            "label_prior": self.label_prior.tolist(),
            "thresholds": self.thresholds.tolist(),
            "allows_empty_sets": self.allows_empty_sets,
            "delimiter": self.delimiter,
        }
        return MULTILABEL_TASK.encode(values)

    @property
    def num_outputs(self) -> int:
        return len(self.classes)

    @property
    def headline_key(self) -> str:
        """The key in ``metrics.json`` of the metric to report first."""
        name = normalize_metric_name(self.metric)
        if name == AUTO_METRIC:
            return "macro_f1" if self.balanced else "micro_f1"
        return name.replace("-", "_")

    @property
    def maximizes_macro_f1(self) -> bool:
        """Whether the thresholds are selected by macro-F1, instead of micro-F1."""
        return self.headline_key == "macro_f1" or (self.balanced and self.headline_key != "micro_f1")

    def compute_strata(self, y: np.ndarray) -> np.ndarray:
        """Stratify by each node's rarest label, as Sechidis et al. (2011) do first. Empty sets are a stratum too."""
        priority = 2 - self.label_prior
        rarest_label = np.concatenate(
            [np.c_[np.ones(len(y[rows])) / 2, y[rows] * priority].argmax(axis=1) for rows in split_rows(*y.shape)]
        )
        is_labeled = ~np.isnan(y[:, 0])
        strata = np.full(len(y), -1, np.int64)
        strata[is_labeled] = np.unique(rarest_label[is_labeled], return_inverse=True)[1]
        return strata

    def decode_label_sums(self, sums: Tensor) -> Tensor:
        prior = torch.as_tensor(self.label_prior, device=sums.device)
        return ((sums[:, :-1] + PRIOR_WEIGHT * prior) / (sums[:, -1:] + PRIOR_WEIGHT)).logit(MIN_PROBABILITY)

    def get_prior_output(self, device: torch.device) -> Tensor:
        return torch.as_tensor(self.label_prior, device=device).logit()

    def configure_loss(self, settings: Settings) -> Settings:
        return replace(settings, balanced=False, unlabelled=None)

    def activate_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def compute_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        logits = smooth_logits(outputs, self.label_prior)
        return (np.logaddexp(0, logits) - logits * y).sum(axis=1, dtype=float)

    def fit_stacking(self, outputs_by_model: Mapping[str, np.ndarray], y: np.ndarray) -> StackingEnsemble:
        return fit_label_stacking(outputs_by_model, y, self.label_prior)

    def fit_ensemble(
        self, out_of_fold: OutOfFoldOutputs, inputs: GraphInputs, y: np.ndarray, scored_rows: np.ndarray | None
    ) -> EnsembleFit:
        return evaluate_label_stacking(self, out_of_fold, y, scored_rows)

    def combine_outputs(self, ensemble: StackingEnsemble, outputs_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        return predict_label_probabilities(ensemble, outputs_by_model, self.label_prior)

    def predict_indicators(self, probabilities: np.ndarray) -> np.ndarray:
        """Apply the decision rule to ``probabilities``, shape ``[num_rows, num_labels]``."""
        return apply_thresholds(probabilities, self.thresholds, allows_empty_sets=self.allows_empty_sets)

    def describe_decision_rule(self) -> str:
        """Return a sentence that says how :meth:`predict_indicators` chooses labels."""
        threshold = f"{self.thresholds.max():.2g}"
        if self.thresholds.min() < self.thresholds.max():
            threshold += f" for the commonest label, down to {self.thresholds.min():.2g} for the rarest"
        purpose = "macro-F1" if self.maximizes_macro_f1 else "micro-F1"
        minimum = "" if self.allows_empty_sets else ", and every node is predicted at least one"
        return f"To maximize {purpose}, a label is predicted if its probability is at least {threshold}{minimum}."

    def create_predictions(self, graph: NodeGraph, values: np.ndarray, embeddings: np.ndarray) -> MultilabelPredictions:
        return MultilabelPredictions(graph, self, values, embeddings)

    def encode_held_out_labels(self, labels: Column, mask: np.ndarray, markers: LabelMarkers) -> HeldOutLabels:
        """The boolean ``y`` has a column for each of ``classes``, and then for each label that training lacked."""
        label_sets = encode_label_sets(labels, markers, self.classes)
        node_index = np.flatnonzero(mask & label_sets.is_labeled)
        rows, label_index = label_sets.indicators[node_index].nonzero()
        columns = match_labels(label_sets.labels, self.classes)
        unseen_indices = np.intersect1d(np.flatnonzero(columns < 0), label_index)
        columns[unseen_indices] = self.num_outputs + np.arange(len(unseen_indices))
        y = np.zeros((len(node_index), self.num_outputs + len(unseen_indices)), bool)
        y[rows, columns[label_index]] = True
        return HeldOutLabels(node_index, y, [label_sets.labels[index] for index in unseen_indices])

    def check_held_out_labels(self, held_out: HeldOutLabels) -> None:
        if held_out.unseen_classes and not held_out.y[:, : self.num_outputs].any():
            raise InputError(
                f"the labels {_format_labels(held_out.unseen_classes)} are none of the model's labels "
                f"{_format_labels(self.classes)}; select another column with {format_argument('label')}"
            )

    def describe_held_out_labels(self, held_out: HeldOutLabels) -> list[str]:
        if not held_out.unseen_classes:
            return []
        num_nodes = np.count_nonzero(held_out.y[:, self.num_outputs :].any(axis=1))
        names = _format_labels(held_out.unseen_classes)
        return [
            f"{num_nodes:,} scored nodes have a label that did not occur in training, and counts as missed: {names}."
        ]

    def score_held_out_labels(self, held_out: HeldOutLabels, values: np.ndarray) -> Metrics:
        probabilities = values[held_out.node_index]
        padding = (0, len(held_out.unseen_classes))
        predictions = LabeledSets(
            y_true=held_out.y,
            y_pred=np.pad(self.predict_indicators(probabilities), [(0, 0), padding]),
            probabilities=np.pad(probabilities, [(0, 0), padding]),
        )
        return compute_multilabel_metrics(
            predictions,
            labels=[*self.classes, *held_out.unseen_classes],
            prior=np.pad(self.label_prior, padding),
            label_counts=predictions.support,
            headline_key=self.headline_key,
        )

    def compute_diagnostics(self, evidence: FitEvidence) -> TaskDiagnostics:
        return diagnose_label_sets(evidence, self.classes, self.label_prior)

    def describe_labels(self) -> str:
        return f"as subsets of {len(self.classes):,} classes"

    def format_metrics(self, metrics: Metrics, prefix: str) -> list[str]:
        return multilabel_summary.format_metrics(metrics, prefix)

    def tabulate_candidates(self, metrics: Metrics) -> tuple[list[str], list[list[str]]]:
        return multilabel_summary.tabulate_candidates(metrics)

    def render_report(
        self, metrics: Metrics, predictions: NodePredictions | None, columns: Sequence[ColumnSpec]
    ) -> str:
        from .multilabel_report import render_multilabel_report

        return render_multilabel_report(metrics, predictions, columns)


def _format_labels(labels: Sequence[Label]) -> str:
    return format_names([str(label) for label in labels])
