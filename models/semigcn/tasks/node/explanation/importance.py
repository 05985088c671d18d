"""Permutation importance of the user's columns and of the edges, on held-out training labels."""

import time
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
import torch

from ..candidates import Candidate, predict_nodes_with_candidate
from ..cross_validation import CrossValidationResult
from ..inputs import GraphInputs
from ..model import FittedModel
from ..task_names import REGRESSION
from ..validation_plan import ValidationPlan
from .effect_search import search_effects
from .feature_origins import FeatureOrigin, group_by_origin, list_feature_origins
from .neighborhood import select_neighborhood
from .perturbed_inputs import PerturbedInputs, replace_entries
from .task_outputs import convert_to_outputs

EDGES_ORIGIN = FeatureOrigin("edges", "edges")
MIN_HELD_OUT_LABELS = 20
# Further folds are used until they hold out this many labels, as long as the passes suffice for every column.
TARGET_HELD_OUT_LABELS = 1000
MAX_HELD_OUT_LABELS = 5000
# The limit on the inference passes of one run per member. It is lower if a member trained for few epochs,
# and on a small graph, where the fixed cost of a pass equals that of many epochs.
MAX_PASSES = 36
MIN_PASSES = 8
EPOCHS_PER_PASS = 5
VALUES_PER_PASS = 5000
# With few labels, training reads a small part of a large graph, and so do the passes.
MIN_SUBGRAPH_NODES = 30_000
SUBGRAPH_NODES_PER_LABEL = 20


class InputImportance(TypedDict):
    """The increase of the mean loss when one input is permuted, and its standard error over the held-out nodes."""

    name: str
    type: str
    loss_increase: float
    standard_error: float


class Importance(TypedDict):
    """The value of ``importance`` in ``metrics.json``. ``inputs`` is sorted, or empty if ``skipped`` says why."""

    skipped: str | None
    loss_name: str
    loss: float | None
    held_out_labels: int
    unmeasured_columns: int
    inputs: list[InputImportance]


def compute_importance(
    model: FittedModel,
    inputs: GraphInputs,
    validation: CrossValidationResult,
    plan: ValidationPlan,
    out_of_fold_values: np.ndarray,
    *,
    deadline: float | None,
) -> Importance:
    """Permute each column among the nodes, and measure the loss of the runs that held out some labels.

    Args:
        model: The fitted model.
        inputs: The training graph, which has no test labels.
        validation: The candidates with their runs, and their outputs for the held-out nodes.
        plan: The fold of each label.
        out_of_fold_values: The ensemble's cross-validated values for the held-out nodes.
        deadline: The value of ``time.monotonic()`` at which the time limit of the fit ends.
    """
    result = Importance(
        skipped=None,
        loss_name="standardized squared error" if model.task.name == REGRESSION else "log loss",
        loss=None,
        held_out_labels=0,
        unmeasured_columns=0,
        inputs=[],
    )
    origins, origin_by_column = group_by_origin(
        [origin._replace(part=None) for origin in list_feature_origins(model.preprocessor.encoder)]
    )
    # The other members' outputs do not depend on any column, so those from cross-validation stay valid.
    readers = [
        candidate
        for candidate in validation.candidates
        if origins and candidate.name in model.ensemble.weights and candidate.spec.reads_inputs
    ]
    max_passes = _get_max_passes(inputs, validation.candidates, readers)
    test_fold = np.full(inputs.num_nodes, -1)
    test_fold[inputs.y.numpy(force=True) >= 0] = plan.test_fold
    fold_by_row = test_fold[validation.out_of_fold.node_index]
    num_folds = _choose_num_folds(readers, fold_by_row, max_passes // (len(origins) + 1))
    generator = np.random.default_rng(model.options.seed)
    rows = np.sort(generator.permutation(np.flatnonzero(fold_by_row < num_folds))[:MAX_HELD_OUT_LABELS])
    if deadline is not None and time.monotonic() > deadline:
        return result | {"skipped": "the time limit was reached"}
    if len(fold_by_row) < MIN_HELD_OUT_LABELS:
        return result | {"skipped": f"it needs {MIN_HELD_OUT_LABELS} held-out labels"}
    if num_folds == 0:
        return result | {"skipped": "out of core, the runs of cross-validation are not kept"}

    scorer = _HeldOutScorer(model, inputs, validation, readers, rows, test_fold, out_of_fold_values)
    base_losses = scorer.compute_losses()
    increases_by_origin = {EDGES_ORIGIN: scorer.compute_losses_with_permuted_edges() - base_losses}

    def measure_origins(origin_indices: np.ndarray) -> float:
        columns = np.flatnonzero(np.isin(origin_by_column, origin_indices))
        increases = scorer.compute_losses_with_permuted_columns(columns) - base_losses
        if len(origin_indices) == 1:
            increases_by_origin[origins[origin_indices[0]]] = increases
        return float(increases.mean())

    search_effects(np.arange(len(origins)), measure_origins, max_passes - 1)
    measured_inputs = [
        InputImportance(
            name=origin.column,
            type=origin.kind,
            loss_increase=float(increases.mean()),
            standard_error=float(increases.std() / np.sqrt(len(rows))),
        )
        for origin, increases in increases_by_origin.items()
    ]
    return result | {
        "loss": float(base_losses.mean()),
        "held_out_labels": len(rows),
        "unmeasured_columns": len(origins) + 1 - len(measured_inputs),
        "inputs": sorted(measured_inputs, key=lambda row: -row["loss_increase"]),
    }


def _get_max_passes(inputs: GraphInputs, candidates: Sequence[Candidate], readers: Sequence[Candidate]) -> int:
    """Return the number of passes of ``readers`` that costs a small fraction of the training of ``candidates``."""
    if not readers:
        return MIN_PASSES
    assert inputs.features is not None
    num_values = inputs.adjacency.matrix.nnz + inputs.features.size
    num_trained = sum(candidate.spec.reads_inputs for candidate in candidates)
    size_limit = (MIN_PASSES + num_values // VALUES_PER_PASS) * num_trained // len(readers)
    epoch_limits = [reader.config.epochs // EPOCHS_PER_PASS for reader in readers if reader.config is not None]
    return max(MIN_PASSES, min(MAX_PASSES, size_limit, *epoch_limits))


def _choose_num_folds(readers: Sequence[Candidate], fold_by_row: np.ndarray, num_affordable_folds: int) -> int:
    """Return the number of folds to use, from the first. It is 0 if a reader has no run of a fold."""
    cumulative_sizes = np.bincount(fold_by_row, minlength=1).cumsum()
    if not readers:
        return len(cumulative_sizes)
    min_folds, target_folds = 1 + np.searchsorted(cumulative_sizes, [MIN_HELD_OUT_LABELS, TARGET_HELD_OUT_LABELS])
    num_folds = int(np.clip(num_affordable_folds, min_folds, target_folds))
    return min(num_folds, *(reader.num_fold_runs for reader in readers))


class _HeldOutScorer:
    """Computes the loss of each of some ``rows`` of the out-of-fold predictions, with the run that held it out."""

    def __init__(
        self,
        model: FittedModel,
        inputs: GraphInputs,
        validation: CrossValidationResult,
        readers: Sequence[Candidate],
        rows: np.ndarray,
        test_fold: np.ndarray,
        out_of_fold_values: np.ndarray,
    ) -> None:
        out_of_fold = validation.out_of_fold
        self._model = model
        self._readers = readers
        self._y = out_of_fold.y[rows]
        self._outputs_by_model = {name: out_of_fold.outputs_by_model[name][rows] for name in model.ensemble.weights}
        self._propagated_residuals = np.zeros((len(rows), 1))
        if model.task.reads_labels:
            ensemble_outputs = convert_to_outputs(model.task, out_of_fold_values[rows])
            self._propagated_residuals = ensemble_outputs - self._combine_outputs(self._outputs_by_model)

        self._nodes = out_of_fold.node_index[rows]
        fold_by_row = test_fold[self._nodes]
        self._rows_by_fold = {int(fold): np.flatnonzero(fold_by_row == fold) for fold in np.unique(fold_by_row)}
        self._generator = np.random.default_rng(model.options.seed)
        if not readers:
            return
        max_nodes = max(MIN_SUBGRAPH_NODES, SUBGRAPH_NODES_PER_LABEL * int((inputs.y >= 0).sum()))
        subgraph_nodes = None
        if inputs.num_nodes > max_nodes:
            adjacency = inputs.adjacency.matrix
            subgraph_nodes = select_neighborhood(adjacency, self._nodes, max_nodes=max_nodes, max_nnz=adjacency.nnz)
            self._nodes = np.arange(len(rows))
            test_fold = test_fold[subgraph_nodes]
        self._test_fold = test_fold
        self._is_whole_graph = subgraph_nodes is None
        self._inputs = PerturbedInputs(inputs, subgraph_nodes, model.preprocessor)
        self._node_permutation = self._generator.permutation(self._inputs.num_nodes)

    def compute_losses(self) -> np.ndarray:
        """Return the losses without a permutation. On the whole graph, cross-validation has computed the outputs."""
        outputs = self._predict_outputs(None if not self._readers or self._is_whole_graph else self._inputs)
        return self._model.task.compute_losses(outputs, self._y)

    def compute_losses_with_permuted_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the losses after these encoded columns are permuted among all nodes, neighbors included."""
        features = self._inputs.features
        assert features is not None
        block = features[:, columns][self._node_permutation]
        permuted_features = replace_entries(features, np.arange(self._inputs.num_nodes), columns, block)
        outputs = self._predict_outputs(self._inputs.replace_matrices(permuted_features, None))
        return self._model.task.compute_losses(outputs, self._y)

    def compute_losses_with_permuted_edges(self) -> np.ndarray:
        """Return the losses after each held-out node gets the edges of another node of its fold.

        Moving its features and its target to that node has the same result, and the graph need not be built again.
        """
        source_rows = np.arange(len(self._y))
        for rows in self._rows_by_fold.values():
            cycle = self._generator.permutation(rows)
            source_rows[cycle] = np.roll(cycle, 1)
        permuted_inputs = None
        if self._readers:
            features = self._inputs.features
            assert features is not None
            source_nodes = np.arange(self._inputs.num_nodes)
            source_nodes[self._nodes] = self._nodes[source_rows]
            permuted_inputs = self._inputs.replace_matrices(features[source_nodes], None)
        losses = np.empty(len(source_rows))
        losses[source_rows] = self._model.task.compute_losses(
            self._predict_outputs(permuted_inputs), self._y[source_rows]
        )
        return losses

    def _predict_outputs(self, inputs: PerturbedInputs | None) -> np.ndarray:
        """Return the ensemble's outputs, with the readers run on ``inputs``."""
        outputs_by_model = {name: outputs.copy() for name, outputs in self._outputs_by_model.items()}
        if inputs is not None:
            for fold, rows in self._rows_by_fold.items():
                fold_inputs = inputs.hide_labels(np.flatnonzero(self._test_fold == fold))
                nodes = torch.as_tensor(self._nodes[rows])
                for reader in self._readers:
                    outputs = predict_nodes_with_candidate(reader, fold_inputs, self._model.task, nodes, fold=fold)
                    outputs_by_model[reader.name][rows] = outputs.numpy(force=True)
        return self._combine_outputs(outputs_by_model) + self._propagated_residuals

    def _combine_outputs(self, outputs_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        task = self._model.task
        return convert_to_outputs(task, task.combine_outputs(self._model.ensemble, outputs_by_model))
