"""The few steps of an explanation that depend on the task."""

import numpy as np
from scipy.special import logit

from ....errors import InputError, format_argument
from ....io.column_names import format_names
from ..classification import ClassificationTask
from ..multilabel import MultilabelTask
from ..regression import RegressionTask
from ..task import Task

# A float32 probability cannot be resolved closer to 1, unless the probabilities of the other classes are known.
MIN_PROBABILITY = 1e-6
MIN_CLASS_PROBABILITY = 1e-12


def read_prediction(task: Task, values: np.ndarray, output_index: int) -> float:
    """Return one of a node's ``values``. A probability has finite log-odds."""
    values = values.astype(float)
    if isinstance(task, ClassificationTask):
        return float(np.clip(values[output_index] / values.sum(), MIN_CLASS_PROBABILITY, 1 - MIN_CLASS_PROBABILITY))
    if isinstance(task, MultilabelTask):
        return float(np.clip(values[output_index], MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    return float(values[output_index])


def convert_to_outputs(task: Task, values: np.ndarray) -> np.ndarray:
    """Convert the ensemble's values back to the outputs that ``task.compute_losses`` takes."""
    if isinstance(task, RegressionTask):
        return task.transform.encode(values[:, 0])[:, None]
    if isinstance(task, MultilabelTask):
        return logit(values.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    return np.log(values.clip(min=MIN_CLASS_PROBABILITY))


def find_class(task: Task, class_name: object) -> int:
    """Return the index of the class or label ``class_name``, or raise ``InputError``."""
    argument = format_argument("class_name", class_name)
    if not isinstance(task, ClassificationTask | MultilabelTask):
        raise InputError(f"{argument} does not apply to a regression model; omit it")
    if class_name in task.classes:
        return list(task.classes).index(class_name)
    names = [str(name) for name in task.classes]
    if str(class_name) not in names:
        raise InputError(f"{argument} is not a class of the model; choose from {format_names(names)}")
    return names.index(str(class_name))


def select_default_output(task: Task, values: np.ndarray) -> int:
    """Return the index in one node's ``values`` of its predicted class, its likeliest label, or its prediction."""
    if isinstance(task, ClassificationTask):
        return int(task.predict_classes(values[None])[0])
    return int(values.argmax()) if isinstance(task, MultilabelTask) else 0


def get_class_name(task: Task, output_index: int) -> str | None:
    """Return the name of a class or label, or ``None`` for regression."""
    return str(task.classes[output_index]) if isinstance(task, ClassificationTask | MultilabelTask) else None
