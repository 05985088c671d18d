"""Successive halving: decide which candidates train which runs.

With enough labels there are three rungs. Every candidate trains on the first fold; the better half of the graph models
goes on to the other folds; and the members of the resulting ensemble train on all labels, unless they can average the
runs of all folds instead. With fewer labels one fold cannot rank the candidates, so the first rung has all runs. Only
a deadline makes the schedule depend on the clock.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...errors import format_argument
from ...utils.progress import ProgressCallback
from ...zoo.spec import Algorithm, GraphUsage
from .candidate_training import CandidateTrainer
from .candidates import Candidate
from .folds import NUM_FOLDS
from .trained_runs import TrainedRun

# The number of labels that the first fold must hold out to rank the candidates.
MIN_SCREENING_LABELS = 300
# This many graph models go on to the other folds even if they contribute nothing on the first.
MIN_SURVIVORS = 2


@dataclass(eq=False)
class Trial:
    """A candidate with the runs that it has trained so far, and the duration of its first rung."""

    candidate: Candidate
    runs: dict[int, TrainedRun] = field(default_factory=dict)
    first_rung_seconds: float = 0.0
    num_reported_runs: int = 0

    @property
    def can_be_eliminated(self) -> bool:
        """Whether this is a costly graph model. The others are cheap, or are the baselines of the verdict."""
        spec = self.candidate.spec
        return spec.reads_inputs and spec.graph_usage is GraphUsage.NEIGHBORS

    @property
    def ignores_deadline(self) -> bool:
        """Whether the model trains nothing, so that it gives a result under any time limit."""
        return self.candidate.spec.algorithm in (Algorithm.CLASS_PRIOR, Algorithm.LABEL_PROPAGATION)


class CandidateSearch:
    """Runs the schedule once.

    Args:
        candidates: The untrained candidates.
        trainer: Trains their runs.
        y: The encoded targets of ``trainer.predicted_nodes``.
        test_fold: The fold that holds out each of those nodes, or -1.
        progress: Receives the title of the current model and the number of finished runs.

    Attributes:
        survivors: After :meth:`run`, the trials that have a run for each of the first ``num_completed_folds`` folds,
            in the order of ``candidates``.
        eliminated: The trials that the labels of the first fold stopped.
        skipped: The trials that the deadline left no time for.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        trainer: CandidateTrainer,
        y: np.ndarray,
        test_fold: np.ndarray,
        progress: ProgressCallback,
    ) -> None:
        self._trainer = trainer
        self._y = y
        self._test_fold = test_fold
        self._progress = progress
        self._distributed = trainer.inputs.distributed
        # In a distributed job, only the main process runs the candidates that are not networks.
        self._trials = [
            Trial(candidate)
            for candidate in candidates
            if candidate.spec.is_network or self._distributed.is_main_process
        ]
        self._is_only_candidate = len(candidates) == 1
        self.survivors = list(self._trials)
        self.eliminated: list[Trial] = []
        self.skipped: list[Trial] = []
        self.num_completed_folds = 0
        self._lacking_final_run: list[Trial] = []

    def run(self) -> None:
        """Train the candidates."""
        can_rank = np.count_nonzero(self._test_fold == 0) >= MIN_SCREENING_LABELS
        # The other processes of a distributed job would be idle during each decision of the main one.
        if self._is_only_candidate or not can_rank or self._distributed.world_size > 1:
            self._run_first_rung(range(self._trainer.num_runs))
            self.num_completed_folds = self._trainer.final_run
            return
        self._run_first_rung(range(1))
        self.num_completed_folds = 1
        self._run_remaining_folds()
        # A further run changes the mean of that many little. Out of core, only one run predicts.
        if self.num_completed_folds < NUM_FOLDS or self._trainer.inputs.is_out_of_core:
            self._run_on_all_labels()

    def collect_outputs(self, trial: Trial) -> np.ndarray:
        """Return the prediction for each node in a completed fold, by the run that held it out."""
        is_held_out = self._is_in_completed_fold
        outputs = np.empty((len(is_held_out), self._trainer.task.num_outputs), np.float32)
        for fold in range(self.num_completed_folds):
            is_in_fold = self._test_fold == fold
            outputs[is_in_fold] = trial.runs[fold].outputs.numpy(force=True)[is_in_fold]
        return outputs[is_held_out]

    def describe_omissions(self) -> list[str]:
        """Return a sentence for each kind of work that the search left out."""

        def format_names(trials: Sequence[Trial]) -> str:
            return ", ".join(trial.candidate.name for trial in trials)

        notes = []
        if self.eliminated:
            notes.append(
                f"These models added too little to the ensemble on the first fold, and were stopped: "
                f"{format_names(self.eliminated)}. The estimate leaves out that fold, because it made this choice."
            )
        omissions = []
        if self.skipped:
            omissions.append(f"{format_names(self.skipped)} did not run")
        if truncated := [trial for trial in self.survivors if any(run.is_truncated for run in trial.runs.values())]:
            omissions.append(f"{format_names(truncated)} had fewer epochs or rounds")
        if self.num_completed_folds < self._trainer.final_run:
            omissions.append(f"only {self.num_completed_folds} of {self._trainer.final_run} folds ran")
        if self._lacking_final_run:
            omissions.append(f"{format_names(self._lacking_final_run)} did not train on all labels")
        if omissions:
            notes.append(f"Because of {format_argument('time_limit')}, {'; '.join(omissions)}.")
        return notes

    @property
    def _is_in_completed_fold(self) -> np.ndarray:
        return (self._test_fold >= 0) & (self._test_fold < self.num_completed_folds)

    def _get_remaining_seconds(self) -> float:
        deadline = self._trainer.options.deadline
        return math.inf if deadline is None else deadline - time.monotonic()

    def _run_first_rung(self, run_indices: range) -> None:
        """Train the candidates from the cheapest to the costliest, until the deadline."""
        is_distributed = self._distributed.world_size > 1

        def get_order(trial: Trial) -> tuple[bool, float]:
            # Networks go first in a distributed job, so that the other processes never wait for the main one.
            return is_distributed and not trial.candidate.spec.is_network, trial.candidate.spec.relative_cost

        for trial in sorted(self._trials, key=get_order):
            if self._is_only_candidate or trial.ignores_deadline or self._has_time_for(trial):
                start = time.monotonic()
                self._train(trial, run_indices)
                trial.first_rung_seconds = time.monotonic() - start
            else:
                self.skipped.append(trial)
                self.survivors.remove(trial)

    def _has_time_for(self, trial: Trial) -> bool:
        if trial.candidate.spec.is_network and self._trainer.options.deadline is not None:
            return self._distributed.broadcast_object(lambda: self._get_remaining_seconds() > 0)
        return self._get_remaining_seconds() > 0

    def _run_remaining_folds(self) -> None:
        """Train the better half on as many further folds as fit before the deadline. If none fits, all stay."""
        num_folds = self._trainer.final_run
        if num_folds == 1:
            return
        weaker_trials = self._select_weaker_half()
        stronger_trials = [trial for trial in self.survivors if trial not in weaker_trials]
        pending_trials = [trial for trial in stronger_trials if 1 not in trial.runs]
        seconds_per_fold = sum(trial.first_rung_seconds for trial in pending_trials)
        while self.num_completed_folds < num_folds:
            # The time of one fold is reserved for the runs on all labels.
            num_affordable_folds = self._get_remaining_seconds() / max(seconds_per_fold, 1e-9) - 1
            stop = int(min(num_folds, self.num_completed_folds + num_affordable_folds))
            if stop <= self.num_completed_folds:
                return
            self.eliminated = weaker_trials
            self.survivors = stronger_trials
            for trial in pending_trials:
                self._train(trial, range(self.num_completed_folds, stop))
            self.num_completed_folds = stop

    def _select_weaker_half(self) -> list[Trial]:
        """Return the half of the graph models that contributes least to the ensemble, or all that contribute nothing.

        Unlike its own score, the contribution keeps a model that is weak alone but complements the others. A
        costlier model must contribute more.
        """
        contributions = self._compute_contributions()
        contenders = [trial for trial in self.survivors if trial.can_be_eliminated]
        label_free_trials = [trial for trial in contenders if not trial.candidate.spec.reads_labels]
        if self._trainer.task.needs_training_outputs and label_free_trials:
            # The task propagates the residuals of such a model, a gain that the stacking here does not measure.
            contributions[min(label_free_trials, key=self._compute_loss)] = math.inf

        def get_rank_key(trial: Trial) -> tuple[float, float]:
            cost = trial.candidate.spec.relative_cost
            return contributions[trial] / math.sqrt(cost), -cost

        ranking = sorted(contenders, key=get_rank_key)
        num_unused = sum(contributions[trial] == 0 for trial in contenders)
        num_eliminated = max(0, min(max(len(ranking) // 2, num_unused), len(ranking) - MIN_SURVIVORS))
        return [trial for trial in contenders if trial in ranking[:num_eliminated]]

    def _compute_loss(self, trial: Trial) -> float:
        y = self._y[self._is_in_completed_fold]
        return float(self._trainer.task.compute_losses(self.collect_outputs(trial), y).mean())

    def _compute_contributions(self) -> dict[Trial, float]:
        """Stack the survivors on the completed folds, and return the standard deviation of each one's term."""
        outputs_by_model = {trial.candidate.name: self.collect_outputs(trial) for trial in self.survivors}
        weights = self._trainer.task.fit_stacking(outputs_by_model, self._y[self._is_in_completed_fold]).weights
        return {
            trial: weights.get(name, 0.0) * float(outputs.std(axis=0).mean())
            for trial, (name, outputs) in zip(self.survivors, outputs_by_model.items(), strict=True)
        }

    def _run_on_all_labels(self) -> None:
        """Train the members of the ensemble on all labels. A model without that run predicts with its other runs."""
        contributions = self._compute_contributions()
        final_run = self._trainer.final_run
        for trial in sorted(self.survivors, key=lambda trial: -contributions[trial]):
            if contributions[trial] == 0 or final_run in trial.runs:
                continue
            if trial.ignores_deadline or trial.first_rung_seconds < self._get_remaining_seconds():
                self._train(trial, range(final_run, final_run + 1))
            else:
                self._lacking_final_run.append(trial)

    def _train(self, trial: Trial, run_indices: range) -> None:
        def report_progress(num_new_runs: int = 1) -> None:
            trial.num_reported_runs += num_new_runs
            num_runs = self._trainer.num_runs
            num_stopped_runs = num_runs * (len(self._trials) - len(self.survivors))
            num_finished_runs = num_stopped_runs + sum(survivor.num_reported_runs for survivor in self.survivors)
            self._progress(trial.candidate.spec.title, num_finished_runs, len(self._trials) * num_runs)

        report_progress(num_new_runs=0)
        trial.runs |= self._trainer.train_runs(trial.candidate, list(run_indices), report_progress)
