"""Search the candidates on shared folds, and collect their out-of-fold predictions."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ...utils.progress import ProgressCallback
from .candidate_training import CandidateTrainer
from .candidates import Candidate, TrainingOptions
from .folds import NUM_FOLDS, assign_folds
from .inputs import GraphInputs
from .out_of_fold import OutOfFoldOutputs
from .search import CandidateSearch
from .task import Task
from .validation_plan import ValidationPlan

# The fraction of the remaining time limit that is left for stacking, inference and the diagnostics.
RESERVED_TIME_FRACTION = 0.15


class CrossValidationResult(NamedTuple):
    """The result of :func:`cross_validate`.

    Args:
        candidates: The trained candidates that were neither stopped nor skipped, in their original order.
        out_of_fold: Their out-of-fold predictions.
        training_losses: The training loss per epoch of each network's last run.
        scored_rows: The rows of ``out_of_fold`` that the estimate may use, or ``None`` for all.
        notes: Sentences for the user on what the search left out.
    """

    candidates: list[Candidate]
    out_of_fold: OutOfFoldOutputs
    training_losses: dict[str, list[float]]
    scored_rows: np.ndarray | None
    notes: list[str]


def cross_validate(
    candidates: Sequence[Candidate],
    inputs: GraphInputs,
    task: Task,
    y: np.ndarray,
    plan: ValidationPlan,
    options: TrainingOptions,
    progress: ProgressCallback,
) -> CrossValidationResult:
    """Train the candidates without each test fold and on all labels, as far as :class:`CandidateSearch` takes them.

    Args:
        candidates: The untrained candidates.
        inputs: The preprocessed graph.
        task: Supplies the loss settings, the strata and the stacking.
        y: The encoded targets of all nodes.
        plan: The fold of each label.
        options: The seed, sampling, checkpoints, and the deadline of the whole fit.
        progress: Receives the title of the current model and the number of finished runs.
    """
    strata = task.compute_strata(y)
    labeled_nodes = np.flatnonzero(strata >= 0)
    num_runs = int(plan.test_fold.max()) + 2
    train_masks = np.zeros((len(y), num_runs), bool)
    train_masks[labeled_nodes] = plan.test_fold[:, None] != np.arange(num_runs)
    is_predicted = (plan.test_fold >= 0) | task.needs_training_outputs
    if options.deadline is not None:
        reserved_seconds = RESERVED_TIME_FRACTION * (options.deadline - time.monotonic())
        options = options._replace(deadline=options.deadline - reserved_seconds)
    trainer = CandidateTrainer(
        inputs=inputs,
        task=task,
        train_masks=torch.as_tensor(train_masks, device=inputs.device),
        predicted_nodes=torch.as_tensor(labeled_nodes[is_predicted], device=inputs.device),
        options=options,
    )
    search = CandidateSearch(
        candidates, trainer, y[labeled_nodes[is_predicted]], plan.test_fold[is_predicted], progress
    )
    search.run()

    test_fold = np.where(plan.test_fold < search.num_completed_folds, plan.test_fold, -1)
    is_held_out = test_fold >= 0
    held_out_nodes = labeled_nodes[is_held_out]
    held_out_groups = None if plan.group_index is None else plan.group_index[is_held_out]
    fold_index = test_fold[is_held_out]
    if search.num_completed_folds == 1:
        fold_index = _split_holdout(strata[held_out_nodes], held_out_groups, options.seed)
    out_of_fold = OutOfFoldOutputs(
        node_index=held_out_nodes,
        y=y[held_out_nodes],
        fold_index=fold_index,
        outputs_by_model={trial.candidate.name: search.collect_outputs(trial) for trial in search.survivors},
        group_index=held_out_groups,
        fold_outputs_by_model=_collect_fold_outputs(search) if task.needs_training_outputs else {},
        test_fold=test_fold if task.needs_training_outputs else None,
    )
    last_runs = {trial.candidate.name: trial.runs[max(trial.runs)] for trial in search.survivors}
    return CrossValidationResult(
        candidates=[trainer.merge_runs(trial.candidate, trial.runs) for trial in search.survivors],
        out_of_fold=out_of_fold,
        training_losses={name: list(run.losses) for name, run in last_runs.items() if run.losses},
        scored_rows=_select_scored_rows(plan, search),
        notes=search.describe_omissions(),
    )


def _split_holdout(strata: np.ndarray, group_index: np.ndarray | None, seed: int) -> np.ndarray:
    """Split a single holdout fold again, to cross-validate the ensemble."""
    fold_index = assign_folds(strata, NUM_FOLDS, seed, group_index)
    is_single_group = fold_index.max() == 0
    return assign_folds(strata, NUM_FOLDS, seed) if is_single_group else fold_index


def _collect_fold_outputs(search: CandidateSearch) -> dict[str, np.ndarray]:
    folds = range(search.num_completed_folds)
    return {
        trial.candidate.name: np.stack([trial.runs[fold].outputs.numpy(force=True) for fold in folds])
        for trial in search.survivors
        if not trial.candidate.spec.reads_labels
    }


def _select_scored_rows(plan: ValidationPlan, search: CandidateSearch) -> np.ndarray | None:
    """Restrict ``plan.scored_rows`` to the completed folds, without a fold whose labels eliminated candidates."""
    planned_folds = plan.test_fold[plan.test_fold >= 0]
    is_completed = planned_folds < search.num_completed_folds
    if is_completed.all() and not search.eliminated:
        return plan.scored_rows
    is_unbiased = planned_folds >= (1 if search.eliminated else 0)
    is_scored = is_unbiased.copy()
    if plan.scored_rows is not None:
        is_scored &= np.isin(np.arange(len(planned_folds)), plan.scored_rows)
    return np.flatnonzero((is_scored if is_scored[is_completed].any() else is_unbiased)[is_completed])
