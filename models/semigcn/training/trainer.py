""":func:`train`: schedule the runs, and apply early stopping and checkpointing to each."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..errors import InputError, TrainingError
from ..nn import GCN
from ..utils.resources import limit_threads_to_quota
from ..utils.seeding import fork_rng
from .batched_trainer import BatchedTrainer, StateDict
from .checkpoint import Checkpoints, RunProgress, RunState
from .config import Execution, Settings
from .fingerprint import compute_run_fingerprints
from .replay_safety import runs_user_code
from .training_data import TrainingData
from .workers import WorkerPlan, plan_workers, run_workers

MAX_SEED = 2**31 - 1


@dataclass(frozen=True)
class Run:
    """The result of training with one seed.

    Args:
        seed: The seed of the initial weights and the dropout masks.
        losses: The validation loss after each epoch, or the training loss if there are no validation nodes.
        kept_epoch: The epoch whose weights were kept, counted from 1.
        logits: The output of those weights on the nodes to predict, ``[num_predicted_nodes, out_channels]``.
        weights: Those weights, for ``model.load_state_dict``. Empty with ``keep_weights=False``.
    """

    seed: int
    losses: list[float]
    kept_epoch: int
    logits: Tensor
    weights: StateDict

    @property
    def epochs(self) -> int:
        """The number of epochs that were trained."""
        return len(self.losses)


@limit_threads_to_quota()
def train(
    model: GCN,
    data: Data,
    seeds: Iterable[int] = (0,),
    settings: Settings = Settings(),
    *,
    predict: Tensor | None = None,
    keep_weights: bool = True,
    on_finish: Callable[[Run], None] | None = None,
    execution: Execution = Execution(),
    checkpoints: Checkpoints | None = None,
    deadline: float | None = None,
) -> list[Run]:
    """Train a newly initialized copy of ``model`` on the labeled nodes, once per seed.

    Apart from rounding, a run depends only on its seed and its split. Only the labels under ``train_mask`` and
    ``val_mask`` are read. Training runs on the device of ``data``.

    Args:
        model: The architecture. It is not modified.
        data: The graph, with ``x`` (``[num_nodes, in_channels]``, dense or sparse), ``edge_index``, ``y``,
            ``train_mask`` and, for early stopping, ``val_mask``. It may have ``edge_weight``, or ``edge_type`` for
            ``RGCNConv``. A mask is ``[num_nodes]`` or ``[num_nodes, num_splits]``; run ``i`` uses split
            ``i % num_splits``. ``y`` selects the loss: the cross-entropy for integers of shape ``[num_nodes]``, the
            squared error for floats of that shape, and the binary cross-entropy for ``[num_nodes, out_channels]``.
        seeds: One integer from 0 to 2³¹ − 1 per run.
        settings: The optimizer's hyperparameters, the loss and the early stopping rule.
        predict: A boolean mask or an index tensor of the nodes whose logits are returned. The default is all nodes.
        keep_weights: Whether to return each run's weights.
        on_finish: Called from a worker thread with each run when it finishes.
        execution: Options that change only the speed.
        checkpoints: Where runs are saved during training. A run resumes only from its own checkpoint.
        deadline: A ``time.monotonic()`` value by which training ends. The runs share the time evenly, and each trains
            for at least one step. The results then depend on the speed of the machine.

    Returns:
        One :class:`Run` per seed, in the order of ``seeds``.

    Raises:
        InputError: If ``data`` or ``seeds`` is invalid, or ``model`` does not support ``settings.sampling``.
        TrainingError: If a loss becomes NaN or infinite.

    >>> from torch_geometric.datasets import KarateClub
    >>> [run] = train(GCN(34, 16, 4), KarateClub()[0], settings=Settings(epochs=50, stopping=None))
    >>> run.logits.shape
    torch.Size([34, 4])
    """
    trackers = [_RunTracker(run_index, int(seed)) for run_index, seed in enumerate(seeds)]
    for tracker in trackers:
        if not 0 <= tracker.seed <= MAX_SEED:
            raise InputError(f"the seed {tracker.seed} is out of range; use seeds from 0 to {MAX_SEED}")

    # Lazy layers initialize their weights here, and each run replaces them. `fork_rng` keeps that initialization from
    # affecting the random numbers of another thread.
    with torch.inference_mode(False), fork_rng(0):
        model = deepcopy(model)
        training_data = TrainingData(model, data, settings, predict, prune=execution.prune)
    if settings.stopping and training_data.validation is None:
        raise InputError("early stopping needs validation nodes; add a val_mask to data, or set stopping=None")
    if checkpoints and not checkpoints.is_exclusive:
        fingerprints = compute_run_fingerprints(model, data, settings, [tracker.seed for tracker in trackers])
        checkpoints = replace(checkpoints, run_fingerprints=fingerprints)

    plan = plan_workers(model, training_data, len(trackers), execution)
    job = _Job(
        model=model,
        data=training_data,
        settings=settings,
        plan=plan,
        replay=not runs_user_code(model, settings) if execution.replay is None else execution.replay,
        keep_weights=keep_weights,
        on_finish=on_finish,
        checkpoints=checkpoints,
        deadline=deadline,
    )

    def train_assigned_runs(worker_index: int, cancel_event: threading.Event) -> None:
        # The assignment is static, so that even the rounding is reproducible.
        _Worker(job, trackers[worker_index :: plan.num_workers], cancel_event).train_runs()

    run_workers(plan, train_assigned_runs, training_data.device)
    return [job.results[tracker.run_index] for tracker in trackers]


@dataclass(frozen=True)
class _Job:
    """What the workers of one call to :func:`train` share. They store each finished run in ``results``, by index."""

    model: GCN
    data: TrainingData
    settings: Settings
    plan: WorkerPlan
    replay: bool
    keep_weights: bool
    on_finish: Callable[[Run], None] | None
    checkpoints: Checkpoints | None
    deadline: float | None
    results: dict[int, Run] = field(default_factory=dict)


@dataclass
class _RunTracker:
    """The loss history and the kept weights of one run during training."""

    run_index: int
    seed: int
    progress: RunProgress = field(default_factory=RunProgress)
    kept_weights: StateDict = field(default_factory=dict)
    last_save_time: float = 0.0  # the start time, until the first checkpoint
    deadline: float = math.inf

    def record_losses(self, new_losses: Iterable[float], settings: Settings) -> None:
        """Append the losses of consecutive epochs to ``progress``, and ignore any after the run finishes."""
        progress = self.progress
        losses = progress.losses
        stopping = settings.stopping
        for loss in new_losses:
            losses.append(loss)
            epoch = len(losses)
            if not math.isfinite(loss):
                raise TrainingError(
                    f"the loss of seed {self.seed} became {loss} at epoch {epoch}; check x and edge_weight for NaN or "
                    "very large values, or lower the learning rate"
                )
            if progress.best_epoch == 0 or loss < losses[progress.best_epoch - 1]:
                progress.best_epoch = epoch
            if epoch >= settings.epochs or (stopping and stopping.should_stop(losses, progress.best_epoch)):
                progress.is_finished = True
                return


class _Worker:
    """Trains a queue of runs in the slots of one :class:`BatchedTrainer`, refilling a slot when its run finishes."""

    def __init__(self, job: _Job, trackers: Sequence[_RunTracker], cancel_event: threading.Event) -> None:
        self._job = job
        self._cancel_event = cancel_event
        self._pending_runs = deque(trackers)
        self._run_by_slot: dict[int, _RunTracker] = {}
        self._num_slots = min(job.plan.num_slots, len(trackers))
        self._trainer = BatchedTrainer(
            job.model, job.data, job.settings, self._num_slots, replay=job.replay, cancel_event=cancel_event
        )

    def train_runs(self) -> None:
        """Train until every run has finished or the job is canceled."""
        plan = self._job.plan
        while not self._cancel_event.is_set():
            if self._pending_runs and len(self._run_by_slot) < self._num_slots:
                self._fill_empty_slots()
            if not self._run_by_slot:
                break
            if len(self._run_by_slot) < plan.min_slot_occupancy * self._num_slots:
                self._drop_empty_slots()

            deadline = min(tracker.deadline for tracker in self._run_by_slot.values())
            losses_by_slot = list(zip(*self._trainer.train_epochs(plan.epochs_at_once, deadline), strict=True))
            if self._cancel_event.is_set():  # the last epoch may be incomplete
                break
            for slot, tracker in list(self._run_by_slot.items()):
                self._process_losses(tracker, slot, losses_by_slot[slot])
                if tracker.progress.is_finished:
                    self._finish_run(tracker)
                    del self._run_by_slot[slot]

    def _fill_empty_slots(self) -> None:
        """Start pending runs in the empty slots. A run whose checkpoint is already finished occupies no slot."""
        deadline = self._compute_run_deadline()
        for slot in range(self._num_slots):
            while self._pending_runs and slot not in self._run_by_slot:
                tracker = self._pending_runs.popleft()
                tracker.deadline = deadline
                self._start_run(tracker, slot)
                if tracker.progress.is_finished:
                    self._finish_run(tracker)
                else:
                    self._run_by_slot[slot] = tracker

    def _compute_run_deadline(self) -> float:
        """Return the deadline of the runs that start now, which leaves an equal time for each later group of runs."""
        if self._job.deadline is None:
            return math.inf
        now = time.monotonic()
        return now + (self._job.deadline - now) / math.ceil(len(self._pending_runs) / self._num_slots)

    def _drop_empty_slots(self) -> None:
        """Shrink the trainer to the occupied slots, and renumber them."""
        self._trainer.select_slots(list(self._run_by_slot))
        self._run_by_slot = dict(enumerate(self._run_by_slot.values()))
        self._num_slots = len(self._run_by_slot)

    def _start_run(self, tracker: _RunTracker, slot: int) -> None:
        """Initialize a run in ``slot``, and resume it from its checkpoint if there is one."""
        job = self._job
        self._trainer.reset_slot(slot, tracker.seed, split_index=tracker.run_index % job.data.num_splits)
        tracker.last_save_time = time.monotonic()
        if not job.checkpoints:
            return
        state = job.checkpoints.read_state(tracker.run_index, job.data.distributed_context)
        if state is not None:
            self._trainer.load_slot_state(slot, state.trainer_state)
            tracker.progress = state.progress
            tracker.kept_weights = self._trainer.convert_weights(state.kept_weights)

    def _process_losses(self, tracker: _RunTracker, slot: int, losses: Sequence[float]) -> None:
        """Record a run's latest losses, copy the weights that it must keep, and save a checkpoint if one is due."""
        job = self._job
        progress = tracker.progress
        last_trained_epoch = len(progress.losses) + len(losses)
        tracker.record_losses(losses, job.settings)
        is_overdue = job.deadline is not None and job.data.distributed_context.broadcast_object(
            lambda: time.monotonic() >= tracker.deadline
        )
        progress.is_finished |= is_overdue

        stopping = job.settings.stopping
        if stopping and stopping.restores_best_weights:
            epoch_to_keep = progress.best_epoch
        elif progress.is_finished:
            epoch_to_keep = len(progress.losses)
        else:
            epoch_to_keep = 0
        if epoch_to_keep > progress.kept_epoch:
            progress.kept_epoch = epoch_to_keep
            tracker.kept_weights = self._trainer.copy_weights(slot, epochs_ago=last_trained_epoch - epoch_to_keep)

        checkpoints = job.checkpoints
        # A later call must not resume an overdue run as a finished one.
        if checkpoints and job.data.distributed_context.is_main_process and not is_overdue:
            if checkpoints.is_due(since=checkpoints.began if progress.is_finished else tracker.last_save_time):
                trainer_state = {} if progress.is_finished else self._trainer.get_slot_state(slot)
                checkpoints.write_state(tracker.run_index, RunState(progress, trainer_state, tracker.kept_weights))
                tracker.last_save_time = time.monotonic()

    def _finish_run(self, tracker: _RunTracker) -> None:
        """Compute the logits of a finished run's kept weights, store its :class:`Run`, and call ``on_finish``."""
        job = self._job
        weights = tracker.kept_weights
        tracker.kept_weights = {}  # the tracker outlives the run, and must not keep its weights in memory
        returned_weights = {name: weight.contiguous() for name, weight in weights.items()} if job.keep_weights else {}
        run = Run(
            seed=tracker.seed,
            losses=tracker.progress.losses,
            kept_epoch=tracker.progress.kept_epoch,
            logits=self._trainer.predict_logits(weights, split_index=tracker.run_index % job.data.num_splits),
            weights=returned_weights,
        )
        job.results[tracker.run_index] = run
        if job.on_finish:
            job.on_finish(run)
