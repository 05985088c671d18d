"""Assign labeled nodes to cross-validation folds."""

import math

import numpy as np

NUM_FOLDS = 5
# With few labels, holding out a fifth costs much accuracy, so a graph that is small enough gets more folds.
NUM_FOLDS_SMALL_DATASET = 11
MAX_SMALL_DATASET_LABELS = 200
MAX_SMALL_DATASET_NODES = 10_000
# With more labels than this, only as many folds are held out as have MAX_HOLDOUT_LABELS labels in total.
MAX_K_FOLD_LABELS = 5000
MAX_HOLDOUT_LABELS = 10_000


def assign_stratified_folds(y: np.ndarray, num_folds: int, seed: int) -> np.ndarray:
    """Assign each labeled node to a cross-validation fold, stratified by class.

    This assignment must not change, for example to that of ``StratifiedKFold``. A checkpoint of an earlier release is
    resumed by fold index, so with other folds a run would be scored on labels that it was trained on.

    Returns:
        The fold index of each element of ``y``, shape ``[num_labeled]``.
    """
    permutation = np.random.default_rng(seed).permutation(len(y))
    shuffled_by_class = permutation[y[permutation].argsort(kind="stable")]
    fold_index = np.empty(len(y), int)
    fold_index[shuffled_by_class] = np.arange(len(y)) % num_folds
    return fold_index


def assign_folds(y: np.ndarray, num_folds: int, seed: int, group_index: np.ndarray | None = None) -> np.ndarray:
    """Assign stratified folds, with all nodes that have the same ``group_index`` in one fold.

    Groups are stratified by their size and by the class of their first node. Unlike ``StratifiedGroupKFold``, this has
    no Python loop over the groups.
    """
    if group_index is None:
        return assign_stratified_folds(y, num_folds, seed)
    _, first_nodes, groups, sizes = np.unique(group_index, return_index=True, return_inverse=True, return_counts=True)
    strata = sizes * (y.max() + 1) + y[first_nodes]
    return assign_stratified_folds(strata, num_folds, seed)[groups]


def assign_test_folds(y: np.ndarray, num_nodes: int, seed: int, group_index: np.ndarray | None = None) -> np.ndarray:
    """Choose k-fold or holdout validation by dataset size, and return each label's test fold, or -1 for none."""
    if len(y) > MAX_K_FOLD_LABELS:
        num_folds = max(NUM_FOLDS, math.ceil(len(y) / MAX_HOLDOUT_LABELS))
        num_test_folds = max(1, MAX_HOLDOUT_LABELS * num_folds // len(y))
        fold_index = assign_folds(y, num_folds, seed, group_index)
        return np.where(fold_index < num_test_folds, fold_index, -1)
    is_small = len(y) <= MAX_SMALL_DATASET_LABELS and num_nodes <= MAX_SMALL_DATASET_NODES
    return assign_folds(y, NUM_FOLDS_SMALL_DATASET if is_small else NUM_FOLDS, seed, group_index)
