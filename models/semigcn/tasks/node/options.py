"""The estimator parameters that determine the result of a fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

from ...errors import InputError, format_argument
from ...utils.seeding import check_seed
from ...zoo.registry import AUTO, MODELS
from .metric_names import AUTO_METRIC, check_metric
from .task_names import AUTO_TASK, check_task


def check_model_and_seed(model: str, seed: int) -> None:
    """Raise ``InputError`` if ``model`` is not in the registry or ``seed`` is out of range."""
    model_names = [AUTO, *MODELS]
    if model not in model_names:
        raise InputError(f"{format_argument('model', model)} is not a model; choose from {', '.join(model_names)}")
    check_seed(seed)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The parameters of an estimator that the model file stores: all but ``device`` and ``max_memory``."""

    model: str
    hidden: int | None
    layers: int | None
    dropout: float | None
    learning_rate: float | None
    weight_decay: float | None
    epochs: int | None
    balanced: bool
    columns: Mapping[str, str]
    seed: int
    fanout: int | None
    batch_size: int | None
    metric: str = AUTO_METRIC
    task: str = AUTO_TASK
    time_limit: float | None = None

    def __post_init__(self) -> None:
        check_model_and_seed(self.model, self.seed)
        check_task(self.task)
        check_metric(self.metric, self.task)
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and 0 < self.time_limit < math.inf):
            raise InputError(f"{format_argument('time_limit', self.time_limit)} is not a positive number of seconds")

    @property
    def hyperparameter_overrides(self) -> dict[str, float]:
        """The network hyperparameters that the user set, which replace the model's defaults."""
        hyperparameters = {
            "hidden": self.hidden,
            "layers": self.layers,
            "dropout": self.dropout,
            "learning_rate": self.learning_rate,
            "weight_decay": self.weight_decay,
            "epochs": self.epochs,
        }
        return {name: value for name, value in hyperparameters.items() if value is not None}
