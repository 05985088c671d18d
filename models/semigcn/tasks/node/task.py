"""What a task supplies to the pipeline: its target encoding, loss, stacking, metrics and output columns.

There are three kinds of arrays with a row per node:

=========== ============================= ========================== ===============================
Task        Encoded targets ``y``         A candidate's ``outputs``  The ensemble's ``values``
=========== ============================= ========================== ===============================
classes     int64 class index, or -1      log-probabilities          probabilities
multi-label float32 0 or 1, or a NaN row  a logit per label          a probability per label
regression  float32 standardized, or NaN  the standardized target    prediction, lower, upper
=========== ============================= ========================== ===============================
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...io.label_markers import LabelMarkers
from ...io.node_graph import Column, NodeGraph
from ...preprocessing.column_types import ColumnSpec
from ...training import Settings
from ...utils.chunks import split_rows
from ...utils.spill import concatenate_chunks
from .ensemble import StackingEnsemble
from .held_out_labels import HeldOutLabels
from .inputs import GraphInputs
from .options import FitOptions
from .out_of_fold import OutOfFoldOutputs
from .predictions import NodePredictions
from .results import Metrics


class EnsembleFit(NamedTuple):
    """The result of :meth:`Task.fit_ensemble`.

    Args:
        task: The task, with what it fits on out-of-fold predictions, such as a decision rule.
        ensemble: The weight of each selected candidate, and the bias.
        values: The cross-validated values of the ensemble for the held-out nodes.
        metrics: The cross-validated estimate. It has at least the keys ``model``, ``headline``, ``held_out_labels``,
            ``candidates`` and ``verdict``.
    """

    task: "Task"
    ensemble: StackingEnsemble
    values: np.ndarray
    metrics: Metrics


class FitEvidence(NamedTuple):
    """What :meth:`Task.compute_diagnostics` reads.

    Args:
        inputs: The training graph.
        y: The encoded training targets of all nodes.
        out_of_fold: The held-out nodes, and the candidates' outputs for them.
        ensemble_fit: The ensemble's values for the held-out nodes, and its metrics.
        values: The final model's values for all nodes.
        is_labeled: Whether each node has a training label or a test label, shape ``[num_nodes]``.
    """

    inputs: GraphInputs
    y: np.ndarray
    out_of_fold: OutOfFoldOutputs
    ensemble_fit: EnsembleFit
    values: np.ndarray
    is_labeled: np.ndarray


class TaskDiagnostics(NamedTuple):
    """Warnings about the labels, and the rows of ``labels_that_look_wrong`` and ``worth_labelling_next``."""

    warnings: Sequence[str] = ()
    label_errors: Sequence[Mapping[str, Any]] = ()
    suggestions: Sequence[Mapping[str, Any]] = ()


class Task(ABC):
    """The interface of a task. An implementation is a frozen dataclass.

    Attributes:
        name: The value of the ``task`` parameter.
        needs_training_outputs: Whether :meth:`fit_ensemble` reads ``OutOfFoldOutputs.fold_outputs_by_model``.
        metric: The name of the headline metric, or ``auto``.
    """

    name: ClassVar[str]
    needs_training_outputs: ClassVar[bool] = False
    metric: str

    @staticmethod
    @abstractmethod
    def from_labels(
        labels: Column, *, missing_label: LabelMarkers, balanced: bool, metric: str
    ) -> tuple["Task", np.ndarray]:
        """Return the task and ``y`` for a column in which a null or ``missing_label`` marks an unlabeled node."""

    @staticmethod
    @abstractmethod
    def from_record(record: Mapping[str, Any], options: FitOptions) -> "Task":
        """Undo :meth:`to_record`."""

    @abstractmethod
    def to_record(self) -> dict[str, Any]:
        """Return the fitted state under the keys of the model file."""

    def with_metric(self, metric: str) -> Self:
        """Return a copy that reports ``metric`` first."""
        return replace(self, metric=metric)  # type: ignore[type-var]

    @property
    @abstractmethod
    def num_outputs(self) -> int:
        """The number of outputs of a candidate per node."""

    @property
    def num_label_features(self) -> int:
        """The number of columns of :meth:`encode_label_features`."""
        return self.num_outputs + 1

    @property
    def reads_labels(self) -> bool:
        """Whether :meth:`predict_values` reads the training targets."""
        return False

    @abstractmethod
    def compute_strata(self, y: np.ndarray) -> np.ndarray:
        """Return the int64 stratum of each node for folds and leakage checks, or -1 if it is unlabeled."""

    def encode_label_features(self, y: Tensor, mask: Tensor | None = None) -> Tensor:
        """Encode the targets of some nodes for models that read labels: the targets, and then a column of 1.

        Returns:
            float32, shape ``[num_rows, num_label_features]``, with a zero row if it is unlabeled or not under ``mask``.
        """
        targets = y.reshape(len(y), self.num_outputs)
        is_visible = ~targets[:, :1].isnan()
        if mask is not None:
            is_visible = is_visible & mask[:, None]
        return torch.cat([torch.where(is_visible, targets, 0), is_visible], dim=1).float()

    @abstractmethod
    def decode_label_sums(self, sums: Tensor) -> Tensor:
        """Convert weighted sums of label features to outputs. A zero row gives the prior."""

    @abstractmethod
    def get_prior_output(self, device: torch.device) -> Tensor:
        """Return the outputs of the best constant model, shape ``[num_outputs]``."""

    @abstractmethod
    def configure_loss(self, settings: Settings) -> Settings:
        """Return ``settings`` with this task's loss."""

    def create_output_transform(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return the function that maps the last layer of a network on ``device`` to outputs."""
        return lambda logits: logits

    @abstractmethod
    def activate_outputs(self, outputs: Tensor) -> Tensor:
        """Apply the inverse link function. The result is the embedding of a candidate that is not a network."""

    @abstractmethod
    def compute_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the loss of each labeled row, shape ``[num_rows]``."""

    @abstractmethod
    def fit_stacking(self, outputs_by_model: Mapping[str, np.ndarray], y: np.ndarray) -> StackingEnsemble:
        """Fit only the weights and the bias of an ensemble, to the candidates' outputs for some labeled rows."""

    @abstractmethod
    def fit_ensemble(
        self, out_of_fold: OutOfFoldOutputs, inputs: GraphInputs, y: np.ndarray, scored_rows: np.ndarray | None
    ) -> EnsembleFit:
        """Stack the candidates, and cross-validate the stacking.

        Args:
            out_of_fold: The candidates' outputs for the held-out nodes.
            inputs: The training graph.
            y: The encoded training targets of all nodes.
            scored_rows: The indices of the held-out rows that the metrics use, or ``None`` for all.
        """

    @abstractmethod
    def combine_outputs(self, ensemble: StackingEnsemble, outputs_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        """Combine the candidates' outputs for some nodes into values, row by row."""

    def predict_values(
        self, ensemble: StackingEnsemble, outputs_by_model: Mapping[str, np.ndarray], inputs: GraphInputs
    ) -> np.ndarray:
        """Combine the candidates' outputs for all nodes of ``inputs`` into values."""
        chunks = (
            self.combine_outputs(ensemble, {name: outputs[rows] for name, outputs in outputs_by_model.items()})
            for rows in split_rows(inputs.num_nodes, self.num_outputs)
        )
        return concatenate_chunks(chunks, inputs.spill)

    @abstractmethod
    def create_predictions(self, graph: NodeGraph, values: np.ndarray, embeddings: np.ndarray) -> NodePredictions:
        """Return the result of ``answers``, which defines the output columns."""

    @abstractmethod
    def encode_held_out_labels(self, labels: Column, mask: np.ndarray, markers: LabelMarkers) -> HeldOutLabels:
        """Encode the labels under ``mask``, shape ``[num_nodes]``, for scoring."""

    def check_held_out_labels(self, held_out: HeldOutLabels) -> None:  # noqa: B027 (optional)
        """Raise ``InputError`` if the labels are evidently not of the kind that the model predicts."""

    def describe_held_out_labels(self, held_out: HeldOutLabels) -> list[str]:
        """Return notes for the user on how the labels are scored."""
        return []

    @abstractmethod
    def score_held_out_labels(self, held_out: HeldOutLabels, values: np.ndarray) -> Metrics:
        """Score the values of all nodes. The result has at least the keys ``headline`` and ``held_out_labels``."""

    def compute_diagnostics(self, evidence: FitEvidence) -> TaskDiagnostics:
        """Inspect the labels and the predictions of a fit."""
        return TaskDiagnostics()

    @abstractmethod
    def describe_labels(self) -> str:
        """Return the end of the sentence that counts the labels, such as ``"in 7 classes"``."""

    @abstractmethod
    def format_metrics(self, metrics: Metrics, prefix: str) -> list[str]:
        """Return lines for the terminal: the headline metric after ``prefix``, such as ``"Test"``, then the others."""

    @abstractmethod
    def tabulate_candidates(self, metrics: Metrics) -> tuple[list[str], list[list[str]]]:
        """Return the header and the rows of the candidates' titles, scores and ensemble weights."""

    @abstractmethod
    def render_report(
        self, metrics: Metrics, predictions: NodePredictions | None, columns: Sequence[ColumnSpec]
    ) -> str:
        """Return ``report.html``. For a model that was loaded from a file, ``predictions`` is ``None``."""
