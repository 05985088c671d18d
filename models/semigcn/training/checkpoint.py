"""Checkpoints from which an interrupted call to :func:`~semigcn.train` resumes."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ..errors import warn
from ..serialization.checkpoint import FORMAT, PROGRESS, TENSOR_PREFIXES
from ..serialization.schema import report_schema_errors
from ..utils.distributed import DistributedContext
from ..utils.files import write_atomically

_KEPT_WEIGHTS_PREFIX = "kept_weights/"


@dataclass
class RunProgress:
    """The loss history of one run. Epochs count from 1, and 0 means that there is no such epoch yet.

    Args:
        losses: The loss after each completed epoch.
        best_epoch: The first epoch with the lowest loss.
        kept_epoch: The epoch whose weights the run will return.
        is_finished: Whether the run has stopped early or reached its last epoch.
    """

    losses: list[float] = field(default_factory=list)
    best_epoch: int = 0
    kept_epoch: int = 0
    is_finished: bool = False


class RunState(NamedTuple):
    """The contents of one run's checkpoint.

    Args:
        progress: The loss history.
        trainer_state: The result of ``BatchedTrainer.get_slot_state``. It is empty for a finished run.
        kept_weights: The weights after ``progress.kept_epoch``, by parameter name.
    """

    progress: RunProgress
    trainer_state: dict[str, Tensor]
    kept_weights: dict[str, Tensor]


def _encode_state(state: RunState) -> bytes:
    """Serialize ``state`` as the contents of a checkpoint file."""
    kept_weights = {_KEPT_WEIGHTS_PREFIX + name: weight for name, weight in state.kept_weights.items()}
    tensors = state.trainer_state | kept_weights
    stored_tensors = {TENSOR_PREFIXES.encode_prefix(name, "/"): tensor for name, tensor in tensors.items()}
    return FORMAT.to_bytes(PROGRESS.encode(asdict(state.progress)), stored_tensors)


def _read_state_file(path: Path) -> RunState:
    contents = FORMAT.read(path)
    with report_schema_errors(path):
        progress = RunProgress(**PROGRESS.decode(contents.description))
        tensors = {TENSOR_PREFIXES.decode_prefix(key, "/"): tensor for key, tensor in contents.tensors.items()}

    trainer_state = {}
    kept_weights = {}
    for name, tensor in tensors.items():
        if name.startswith(_KEPT_WEIGHTS_PREFIX):
            kept_weights[name.removeprefix(_KEPT_WEIGHTS_PREFIX)] = tensor
        else:
            trainer_state[name] = tensor
    return RunState(progress, trainer_state, kept_weights)


@dataclass(frozen=True)
class Checkpoints:
    """Where and how often :func:`~semigcn.train` saves each run, so that the same call can resume later.

    In distributed training, only the main process reads and writes the files.

    Args:
        folder: The directory for one file per run. Calls may share it: a file's name has a hash of the architecture,
            data, settings and seed, so a run with any of them changed starts afresh. A layer's code is not hashed.
        seconds: A run is saved after an epoch if this many seconds have passed since it started or was last saved.
            It is saved when it finishes if this many seconds have passed since ``began``.
        prefix: The start of each file name, which is ``<prefix>-<run index>-<hash>.safetensors``.
        began: The ``time.monotonic()`` at which the job started. The default is the time of construction.
        is_exclusive: Whether ``folder`` and ``prefix`` already identify the call, so that file names need no hash.
        run_fingerprints: The hash of each run, which ``train`` sets.
    """

    folder: Path
    seconds: float
    prefix: str = "run"
    began: float = field(default_factory=time.monotonic)
    is_exclusive: bool = field(default=False, kw_only=True)
    run_fingerprints: Sequence[str] = field(default=(), kw_only=True, repr=False)

    def with_prefix(self, prefix: str) -> "Checkpoints":
        """Return a copy with another file name prefix, for one of a job's several calls to ``train``."""
        return replace(self, prefix=prefix)

    def is_due(self, since: float) -> bool:
        """Return whether ``seconds`` have passed since the ``time.monotonic()`` value ``since``."""
        return time.monotonic() - since >= self.seconds

    def write_state(self, run_index: int, state: RunState) -> None:
        """Atomically write the checkpoint file of one run."""
        write_atomically(self._get_path(run_index), _encode_state(state))

    def read_state(self, run_index: int, distributed_context: DistributedContext) -> RunState | None:
        """Read one run's checkpoint in the main process and broadcast it. Return ``None`` if there is no file.

        Raises:
            InputError: If the file is corrupt or has an unknown format.
        """
        return distributed_context.broadcast_object(lambda: self._read_local_state(run_index))

    def _read_local_state(self, run_index: int) -> RunState | None:
        path = self._get_path(run_index)
        if path.exists():
            return _read_state_file(path)
        unhashed_path = self._get_unhashed_path(run_index)
        if not unhashed_path.exists():
            return None
        state = _read_state_file(unhashed_path)
        warn(
            f"Resuming from {unhashed_path}, which is from a release that did not record a run's data, settings and "
            "seed. Delete the file if any of them has changed."
        )
        return state

    def _get_path(self, run_index: int) -> Path:
        if not self.run_fingerprints:
            return self._get_unhashed_path(run_index)
        return self.folder / f"{self.prefix}-{run_index}-{self.run_fingerprints[run_index]}.safetensors"

    def _get_unhashed_path(self, run_index: int) -> Path:
        return self.folder / f"{self.prefix}-{run_index}.safetensors"
