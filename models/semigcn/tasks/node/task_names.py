"""The values of the ``task`` parameter. It imports no numerical library, so that ``--help`` can list them."""

from dataclasses import replace

from ...errors import InputError, format_argument
from ...io.options import ReadOptions

AUTO_TASK = "auto"
CLASSIFICATION = "classification"
MULTILABEL = "multilabel"
REGRESSION = "regression"
TASK_NAMES = (CLASSIFICATION, MULTILABEL, REGRESSION)


def check_task(task_name: str) -> None:
    """Raise ``InputError`` if ``task_name`` is neither ``auto`` nor the name of a task."""
    names = (AUTO_TASK, *TASK_NAMES)
    if task_name not in names:
        raise InputError(f"{format_argument('task', task_name)} is not a task; choose from {', '.join(names)}")


def get_estimator_name(task_name: str) -> str:
    """Return the name of the public class that fits and loads the models of a task."""
    return "NodeRegressor" if task_name == REGRESSION else "NodeClassifier"


def apply_task(read_options: ReadOptions, task_name: str) -> ReadOptions:
    """Return the options with which the labels of a task are read."""
    if task_name == MULTILABEL:
        return replace(read_options, multilabel=True)
    return replace(read_options, regression=True) if task_name == REGRESSION else read_options
