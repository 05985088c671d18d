"""Train some runs of one candidate, and combine its runs into a trained candidate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...training import Checkpoints, train
from ...zoo.spec import Algorithm
from .boosted_trees import merge_tree_runs, train_tree_runs
from .candidates import Candidate, TrainingOptions, predict_without_weights
from .fingerprint import compute_checkpoint_prefix
from .inputs import GraphInputs
from .spectral import train_spectral
from .task import Task
from .trained_runs import TrainedRun


@dataclass(frozen=True, eq=False, kw_only=True)
class CandidateTrainer:
    """What all runs of a fit share. Run ``i`` holds out fold ``i``, and the last run trains on all labels.

    Args:
        inputs: The graph and its labels.
        task: Supplies the loss settings and the output transform.
        train_masks: The training labels of each run, shape ``[num_nodes, num_folds + 1]``.
        predicted_nodes: The nodes that each run predicts, shape ``[num_predicted]``.
        options: The seed, sampling, checkpoints, and the deadline of training.
    """

    inputs: GraphInputs
    task: Task
    train_masks: Tensor
    predicted_nodes: Tensor
    options: TrainingOptions

    @property
    def num_runs(self) -> int:
        return self.train_masks.size(1)

    @property
    def final_run(self) -> int:
        """The index of the run on all labels, which is also the number of folds."""
        return self.num_runs - 1

    def train_runs(
        self, candidate: Candidate, run_indices: Sequence[int], on_run_finished: Callable[[], None]
    ) -> dict[int, TrainedRun]:
        """Train the runs ``run_indices``, and return them by index. A model whose runs share work may return more."""
        match candidate.spec.algorithm:
            case Algorithm.NETWORK:
                runs = self._train_networks(candidate, run_indices, on_run_finished)
            case Algorithm.BOOSTED_TREES:
                runs = train_tree_runs(
                    candidate.spec,
                    self.inputs,
                    self.task,
                    train_masks=self.train_masks[:, run_indices],
                    seeds=self._get_seeds(run_indices),
                    predicted_nodes=self.predicted_nodes,
                    deadline=self.options.deadline,
                    on_run_finished=on_run_finished,
                )
            case Algorithm.SPECTRAL:
                return dict(enumerate(self._train_all_spectral_runs(on_run_finished)))
            case _:
                runs = [self._run_without_weights(candidate, index, on_run_finished) for index in run_indices]
        return dict(zip(run_indices, runs, strict=True))

    def merge_runs(self, candidate: Candidate, run_by_index: Mapping[int, TrainedRun]) -> Candidate:
        """Return ``candidate`` with the weights of its runs: those of the first folds, and possibly the final one.

        Out of core, it keeps only the last of them, since inference costs a pass per run.
        """
        indices = sorted(run_by_index)
        is_only_last_kept = self.inputs.is_out_of_core and len(indices) > 1
        weights = [run_by_index[index].weights for index in (indices[-1:] if is_only_last_kept else indices)]
        num_fold_runs = sum(index != self.final_run for index in indices)
        match candidate.spec.algorithm:
            case Algorithm.NETWORK:
                merged_weights = {name: torch.stack([run[name] for run in weights]) for name in weights[0]}
            case Algorithm.BOOSTED_TREES:
                merged_weights = merge_tree_runs(weights)
            case Algorithm.SPECTRAL:
                return replace(candidate, weights=weights[-1])
            case _:
                return replace(candidate, num_fold_runs=num_fold_runs)
        return replace(candidate, weights=merged_weights, num_fold_runs=0 if is_only_last_kept else num_fold_runs)

    def _get_seeds(self, run_indices: Sequence[int]) -> list[int]:
        return [(self.options.seed * self.num_runs + run_index) % 2**31 for run_index in run_indices]

    def _run_without_weights(
        self, candidate: Candidate, run_index: int, on_run_finished: Callable[[], None]
    ) -> TrainedRun:
        outputs = torch.empty(0, self.task.num_outputs)
        if run_index != self.final_run:  # the run on all labels has nothing to compute before inference
            outputs = predict_without_weights(candidate.spec, self.inputs, self.task, self.train_masks[:, run_index])
            outputs = outputs[self.predicted_nodes.to(outputs.device)]
        on_run_finished()
        return TrainedRun({}, outputs)

    def _train_all_spectral_runs(self, on_run_finished: Callable[[], None]) -> list[TrainedRun]:
        weights, fold_outputs = train_spectral(
            self.inputs, self.task, self.train_masks, self.predicted_nodes, self.options.seed, on_run_finished
        )
        return [*(TrainedRun({}, outputs) for outputs in fold_outputs), TrainedRun(weights, fold_outputs[0, :0])]

    def _train_networks(
        self, candidate: Candidate, run_indices: Sequence[int], on_run_finished: Callable[[], None]
    ) -> list[TrainedRun]:
        assert candidate.config is not None
        data = self.inputs.to_data(candidate.spec.feature_set, with_edge_types=candidate.spec.uses_edge_types)
        data.y = self.inputs.targets
        data.train_mask = self.train_masks[:, run_indices]
        model, data, settings = candidate.config.prepare_training(data, self.task.num_outputs)
        runs = train(
            model,
            data,
            seeds=self._get_seeds(run_indices),
            settings=self.task.configure_loss(replace(settings, sampling=self.options.sampling)),
            predict=self.predicted_nodes,
            on_finish=lambda run: on_run_finished(),
            checkpoints=self._get_checkpoints(candidate, run_indices, in_channels=data.x.size(1)),
            deadline=self.options.deadline,
        )
        to_outputs = self.task.create_output_transform(self.inputs.device)
        return [
            TrainedRun(run.weights, to_outputs(run.logits), run.losses, is_truncated=run.epochs < settings.epochs)
            for run in runs
        ]

    def _get_checkpoints(
        self, candidate: Candidate, run_indices: Sequence[int], in_channels: int
    ) -> Checkpoints | None:
        """Return the checkpoints of one call to ``train``, which numbers its runs from 0.

        The prefix names the first run unless that is run 0, so a file always belongs to the same fold.
        """
        if self.options.checkpoints is None:
            return None
        assert candidate.config is not None
        assert list(run_indices) == list(range(run_indices[0], run_indices[-1] + 1))
        prefix = compute_checkpoint_prefix(candidate.name, candidate.config, in_channels=in_channels)
        return self.options.checkpoints.with_prefix(f"{prefix}-from{run_indices[0]}" if run_indices[0] else prefix)
