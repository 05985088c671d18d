"""The values of the ``metric`` parameter. It imports no numerical library, so that ``--help`` can list them."""

from typing import Literal

from ...errors import InputError, format_argument
from .task_names import AUTO_TASK, CLASSIFICATION, MULTILABEL, REGRESSION

# A classification metric's key in ``metrics.json``.
MetricKey = Literal["accuracy", "balanced_accuracy", "f1", "macro_f1", "roc_auc", "average_precision", "log_loss"]

# The value of ``metric`` that chooses by class balance, and leaves the decision rule unchanged.
AUTO_METRIC = "auto"
METRIC_TITLES: dict[MetricKey, str] = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "macro_f1": "macro-F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
}
METRIC_KEY_BY_NAME: dict[str, MetricKey] = {key.replace("_", "-"): key for key in METRIC_TITLES}
METRIC_NAMES_BY_TASK: dict[str, list[str]] = {
    CLASSIFICATION: list(METRIC_KEY_BY_NAME),
    MULTILABEL: ["micro-f1", "macro-f1", "micro-f1-at-k", "roc-auc", "average-precision", "log-loss"],
    REGRESSION: ["r2", "rmse", "mae"],
}
_TITLE_BY_KEY = {
    **{str(key): title for key, title in METRIC_TITLES.items()},
    "micro_f1": "micro-F1",
    "micro_f1_at_k": "micro-F1 at the true label count",
}
ALL_METRIC_NAMES = list(dict.fromkeys(name for names in METRIC_NAMES_BY_TASK.values() for name in names))


def get_metric_title(key: str) -> str:
    """Return the title of a metric of single-label or multi-label classification."""
    return _TITLE_BY_KEY[key]


def normalize_metric_name(metric: str) -> str:
    """Return the spelling of a metric that ``METRIC_NAMES_BY_TASK`` uses."""
    return str(metric).lower().replace("_", "-")


def parse_metric(metric: str) -> MetricKey | None:
    """Return the key of the classification metric with this name, or ``None`` for ``auto``.

    >>> parse_metric("roc-auc"), parse_metric("ROC_AUC"), parse_metric("auto")
    ('roc_auc', 'roc_auc', None)
    """
    check_metric(metric, CLASSIFICATION)
    return METRIC_KEY_BY_NAME.get(normalize_metric_name(metric))


def check_metric(metric: str, task_name: str = AUTO_TASK) -> None:
    """Raise ``InputError`` if ``metric`` is neither ``auto`` nor a metric of the task, by default of any task."""
    name = normalize_metric_name(metric)
    names = [AUTO_METRIC, *METRIC_NAMES_BY_TASK.get(task_name, ALL_METRIC_NAMES)]
    if name not in names:
        scope = f" for {task_name}" if name in ALL_METRIC_NAMES else ""
        raise InputError(f"{format_argument('metric', metric)} is not a metric{scope}; choose from {', '.join(names)}")
