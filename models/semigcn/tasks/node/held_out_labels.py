"""Separate the labels that are only scored from those that are trained on."""

from typing import NamedTuple

import numpy as np

from ...errors import InputError, format_argument
from ...io.node_graph import Column, NodeGraph
from ...io.values import to_numpy_mask
from ...utils.spill import IN_MEMORY
from .results import Label
from .splits import NO_SPLIT, Split

# A caller's own ``y`` follows the masks of a file if it labels this fraction of their training nodes.
MIN_TRAINING_SET_COVERAGE = 0.95


class HeldOutLabels(NamedTuple):
    """Labeled nodes, and their targets ``y``. Class indices continue from a model's classes into ``unseen_classes``."""

    node_index: np.ndarray
    y: np.ndarray
    unseen_classes: list[Label]


def select_training_labels(labels: Column, split: Split) -> Column:
    """Return ``labels`` with nulls outside the training and validation sets.

    Raises:
        InputError: If those sets have no label.
    """
    training_mask = split.training_mask
    training_labels = labels.take(np.where(training_mask, np.arange(len(training_mask)), -1), IN_MEMORY)
    if training_labels.values.null_count == len(training_mask) > labels.values.null_count:
        raise InputError(
            f"no training or validation node of the split '{split.name}' has a label; select another column with "
            f"{format_argument('split')}, or pass {format_argument('split', NO_SPLIT)} to train on all labels"
        )
    return training_labels


def is_own_selection(graph: NodeGraph, split: Split) -> bool:
    """Return whether a caller's ``y`` selects other training nodes than the masks that come with a file's labels."""
    if graph.builtin_label_name is None or graph.labels is None:
        return False
    is_labeled = to_numpy_mask(graph.labels.values.is_valid())
    labels_training_set = is_labeled[split.training_mask].sum() >= MIN_TRAINING_SET_COVERAGE * split.training_mask.sum()
    return not (labels_training_set and is_labeled[split.test_mask].any())
