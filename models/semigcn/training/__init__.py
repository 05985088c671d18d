"""Node classification training: several runs batched together, computed on the receptive field of the loss."""

from .checkpoint import Checkpoints
from .config import Execution, Sampling, Settings
from .early_stopping import AuthorsRule, Patience
from .regularizers import Consistency, PassConsistency, Smoothness
from .trainer import Run, train

__all__ = [
    "AuthorsRule",
    "Checkpoints",
    "Consistency",
    "Execution",
    "PassConsistency",
    "Patience",
    "Run",
    "Sampling",
    "Settings",
    "Smoothness",
    "train",
]
