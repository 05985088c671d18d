"""Warnings about the labels of a multi-label task, and the labels that look wrong or missing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...io.column_names import format_names
from .diagnostics import MAX_LISTED_NODES, suggest_nodes_to_label
from .folds import NUM_FOLDS
from .results import Label
from .task import FitEvidence, TaskDiagnostics

# A possible error has at least this out-of-fold probability of the opposite value, and also if the label were as
# common as its absence. Otherwise the prior alone would contradict every occurrence of a rare label.
MIN_ERROR_CONFIDENCE = 0.9
MIN_BALANCED_ERROR_CONFIDENCE = 0.95


def _collect_warnings(label_metrics: Sequence[Mapping[str, Any]]) -> list[str]:
    rare_labels = [str(row["class"]) for row in label_metrics if row["labels"] < NUM_FOLDS]
    if not rare_labels:
        return []
    return [
        f"Fewer than {NUM_FOLDS} nodes have each of these labels, too few to evaluate and possibly too few to learn: "
        f"{format_names(rare_labels)}."
    ]


def _find_possible_errors(evidence: FitEvidence, labels: Sequence[Label], prior: np.ndarray) -> list[dict[str, Any]]:
    """List the pairs of a node and a label that out-of-fold predictions contradict, most confident first."""
    is_given = evidence.out_of_fold.y > 0
    probabilities = evidence.ensemble_fit.values
    rows, columns = np.nonzero(np.abs(probabilities - is_given) >= MIN_ERROR_CONFIDENCE)
    confidence = np.abs(probabilities[rows, columns] - is_given[rows, columns])
    opposite_prior = np.abs(prior[columns] - is_given[rows, columns])
    weighted_confidence = confidence * (1 - opposite_prior)
    balanced_confidence = weighted_confidence / (weighted_confidence + (1 - confidence) * opposite_prior)
    order = np.argsort(-balanced_confidence, kind="stable")[:MAX_LISTED_NODES]
    return [
        {
            "id": evidence.inputs.graph.ids[evidence.out_of_fold.node_index[rows[index]]].as_py(),
            "label": labels[columns[index]],
            "given": bool(is_given[rows[index], columns[index]]),
            "confidence": float(confidence[index]),
        }
        for index in order[balanced_confidence[order] >= MIN_BALANCED_ERROR_CONFIDENCE]
    ]


def diagnose_label_sets(evidence: FitEvidence, labels: Sequence[Label], prior: np.ndarray) -> TaskDiagnostics:
    """Inspect a fit whose labels have the frequencies ``prior``."""
    return TaskDiagnostics(
        warnings=_collect_warnings(evidence.ensemble_fit.metrics["classes"]),
        label_errors=_find_possible_errors(evidence, labels, prior),
        suggestions=suggest_nodes_to_label(evidence.inputs, evidence.is_labeled, evidence.values, labels),
    )
