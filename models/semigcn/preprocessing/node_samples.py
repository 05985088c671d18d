"""Samples of the labeled nodes and of the nodes to predict, and a test of whether a quantity differs between them."""

from typing import NamedTuple, Self

import numpy as np

MAX_SAMPLED_NODES = 2000
MIN_SAMPLED_NODES = 10
MIN_Z_SCORE = 4


class NodeSamples(NamedTuple):
    """Sorted random samples of the labeled nodes, with their class indices ``y``, and of the target nodes."""

    labeled_nodes: np.ndarray
    y: np.ndarray
    target_nodes: np.ndarray

    @classmethod
    def from_nodes(cls, y: np.ndarray, target_nodes: np.ndarray) -> Self:
        """Sample the nodes for which ``y``, shape ``[num_nodes]``, is not negative, and ``target_nodes``."""
        rng = np.random.default_rng(0)
        labeled_sample, target_sample = (
            np.sort(rng.choice(nodes, min(len(nodes), MAX_SAMPLED_NODES), replace=False))
            for nodes in (np.flatnonzero(y >= 0), target_nodes)
        )
        return cls(labeled_sample, y[labeled_sample], target_sample)

    def compute_class_means(self, values: np.ndarray) -> np.ndarray:
        """Average one value per labeled node in each class. Classes with few nodes count as one.

        A difference between labeled and target nodes that one class does not show may be due to the class balance.
        """
        class_index = np.where(np.bincount(self.y)[self.y] >= MIN_SAMPLED_NODES, self.y + 1, 0)
        class_sizes = np.bincount(class_index)
        is_large = class_sizes >= MIN_SAMPLED_NODES
        return np.bincount(class_index, values)[is_large] / class_sizes[is_large]


def compute_fractions_above(labeled_values: np.ndarray, target_values: np.ndarray) -> np.ndarray:
    """Return for each labeled value the fraction of larger target values. A tie counts half, so the mean is the AUC."""
    sorted_values = np.sort(target_values)
    ranks = np.searchsorted(sorted_values, labeled_values) + np.searchsorted(sorted_values, labeled_values, "right")
    return 1 - ranks / (2 * len(target_values))


def is_significant_auc(auc: float, num_labeled: int, num_target: int) -> bool:
    """Return whether the Mann-Whitney test finds that ``auc`` exceeds one half."""
    standard_error = np.sqrt((num_labeled + num_target + 1) / (12 * num_labeled * num_target))
    return bool(auc - 0.5 >= MIN_Z_SCORE * standard_error)
