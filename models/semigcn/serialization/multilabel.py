"""The record of a multi-label task in a model file."""

from .schema import Schema

# ``thresholds`` and ``prior`` have an element for each of ``labels``.
MULTILABEL_TASK = Schema(
    "multi-label task",
    *("delimiter", "thresholds", "allows_empty_sets"),
    renamed={"labels": "classes", "prior": "label_prior"},
)
