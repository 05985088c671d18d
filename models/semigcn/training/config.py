"""Hyperparameters and execution options of :func:`~semigcn.train`."""

from dataclasses import dataclass

from ..errors import InputError
from ..utils.distributed import SINGLE_PROCESS, DistributedContext
from .early_stopping import AuthorsRule, Patience
from .regularizers import Consistency, PassConsistency, Smoothness


@dataclass(frozen=True)
class Sampling:
    """Mini-batch training with neighbor sampling: one optimizer step per batch of training nodes.

    Args:
        fanout: The maximum number of neighbors sampled per node and layer. ``None`` uses all neighbors.
        batch_size: The maximum number of training nodes in a batch.
        distributed: Whether to split each batch among the processes of torch's default process group. Every process
            must then make the same call to :func:`~semigcn.train`.

    Raises:
        InputError: If ``fanout`` or ``batch_size`` is less than 1.
    """

    fanout: int | None = 10
    batch_size: int = 512
    distributed: bool = False

    def __post_init__(self) -> None:
        if self.batch_size < 1 or (self.fanout is not None and self.fanout < 1):
            raise InputError(f"{self} needs fanout ≥ 1 or None, and batch_size ≥ 1")

    @property
    def distributed_context(self) -> DistributedContext:
        """The processes among which each batch is split."""
        return DistributedContext.from_process_group() if self.distributed else SINGLE_PROCESS


@dataclass(frozen=True)
class Settings:
    """Training hyperparameters. Adam minimizes the mean loss plus ``weight_decay · ½‖Θ‖²``.

    Args:
        epochs: The maximum number of epochs.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty.
        stopping: The early stopping rule. With ``None``, a run trains for all ``epochs`` and keeps its last weights.
        decayed_layers: The number of layers, from the first, whose weights ``Θ`` are in the L2 penalty: all
            parameters with two or more dimensions.
        balanced: Whether to weight the nodes so that each class contributes equally to the cross-entropy.
        unlabelled: A regularizer over all nodes, labeled or not. It is added to the training loss, but is not
            included in :attr:`Run.losses`.
        sampling: The mini-batch options, or ``None`` for full-batch training.
        decoupled_weight_decay: Whether to use AdamW, which multiplies ``Θ`` by ``1 − learning_rate · weight_decay`` in
            each step, in place of the L2 penalty.
        annealing_fraction: The learning rate decreases linearly towards zero over this final fraction of ``epochs``.

    Raises:
        InputError: If a value is out of range, or both ``unlabelled`` and ``sampling`` are set.
    """

    epochs: int = 200
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    stopping: Patience | AuthorsRule | None = Patience()  # noqa: RUF009 (Patience is frozen)
    decayed_layers: int = 1
    balanced: bool = False
    unlabelled: Consistency | PassConsistency | Smoothness | None = None
    sampling: Sampling | None = None
    decoupled_weight_decay: bool = False
    annealing_fraction: float = 0.0

    def __post_init__(self) -> None:
        if not (self.epochs >= 1 and self.learning_rate > 0 and self.weight_decay >= 0):
            raise InputError(f"{self} needs epochs ≥ 1, learning_rate > 0 and weight_decay ≥ 0")
        if not 0 <= self.annealing_fraction <= 1:
            raise InputError(f"annealing_fraction must be from 0 to 1, got {self.annealing_fraction}")
        if self.sampling and self.unlabelled:
            raise InputError(
                f"unlabelled={self.unlabelled} needs full-batch training; set unlabelled=None or sampling=None"
            )


@dataclass(frozen=True)
class Execution:
    """Options that change the speed of training, and its results only by rounding.

    Args:
        prune: Whether to compute only the receptive field of the training, validation and prediction nodes.
        replay: Whether to record one epoch's kernel launches and replay them in later epochs, without running Python
            code. The default does so unless the model has your own layers or hooks. Pass ``True`` for such a model if
            its code runs the same operators, with the same Python values, in every epoch.
        runs_at_once: The number of runs that a thread trains together. The default is as many as fit in its cache.
        epochs_at_once: The number of epochs between two reads of the losses from the device. The default is 1 on the
            CPU and several on a GPU. A run that stops between two reads keeps the weights of its stopping epoch.

    Raises:
        InputError: If ``runs_at_once`` or ``epochs_at_once`` is less than 1.
    """

    prune: bool = True
    replay: bool | None = None
    runs_at_once: int | None = None
    epochs_at_once: int | None = None

    def __post_init__(self) -> None:
        if any(value is not None and value < 1 for value in (self.runs_at_once, self.epochs_at_once)):
            raise InputError(f"{self} needs runs_at_once ≥ 1 and epochs_at_once ≥ 1")
