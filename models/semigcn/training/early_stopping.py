"""Early stopping rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..errors import InputError


@dataclass(frozen=True)
class Patience:
    """Stop when the validation loss no longer improves, and restore the weights of the best epoch.

    Args:
        epochs: The number of consecutive epochs without a lower validation loss after which a run stops.
    """

    epochs: int = 20
    includes_l2_penalty: ClassVar[bool] = False
    restores_best_weights: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.epochs < 1:
            raise InputError(f"{self} needs epochs ≥ 1")

    def should_stop(self, losses: Sequence[float], best_epoch: int) -> bool:
        """Return whether ``epochs`` epochs have passed since ``best_epoch``, which counts from 1."""
        return len(losses) - best_epoch >= self.epochs


@dataclass(frozen=True)
class AuthorsRule:
    """Stop when the validation loss, including the L2 penalty, exceeds its moving average. Keep the last weights.

    This is the rule in Kipf & Welling's code. Use it only to reproduce the paper: it sometimes stops at the earliest
    possible epoch, ``window + 2``, before the model has learned anything.

    Args:
        window: The number of preceding epochs in the moving average.
    """

    window: int = 10
    includes_l2_penalty: ClassVar[bool] = True
    restores_best_weights: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.window < 1:
            raise InputError(f"{self} needs window ≥ 1")

    def should_stop(self, losses: Sequence[float], best_epoch: int) -> bool:
        """Return whether the last of ``losses`` exceeds the mean of the ``window`` losses before it."""
        if len(losses) <= self.window + 1:
            return False
        preceding_losses = losses[-self.window - 1 : -1]
        return losses[-1] > sum(preceding_losses) / self.window
