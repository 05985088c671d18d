"""The candidates of gradient-boosted trees: their training runs, their stored tensors, and their inference.

The tensors are ``num_columns``, a :class:`ColumnReduction` for each feature matrix under ``<feature set>.``, and a
:class:`Forest` for each run under ``runs.<index>.``.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, takewhile

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ...errors import InputError
from ...serialization.schema import SchemaError
from ...training.workers import map_in_parallel
from ...utils.resources import limit_threads_to_quota
from ...zoo.spec import FeatureSet, ModelSpec
from .boosting import fit_forest
from .column_reduction import ColumnReduction
from .forest import Forest
from .inputs import GraphInputs
from .task import Task
from .task_names import CLASSIFICATION, REGRESSION
from .trained_runs import TrainedRun
from .tree_inputs import TreeInputs, get_feature_matrices, rank_outputs

# The other outputs, which are the rarest, keep their initial scores.
MAX_BOOSTED_OUTPUTS = 64
# A run with a larger table trains on a random sample of its rows.
MAX_TRAINING_VALUES = 2**25

_NUM_COLUMNS = "num_columns"
_RUN_PREFIX = "runs.{}."
_REDUCED_FEATURE_SETS = (FeatureSet.NODE_FEATURES, FeatureSet.STRUCTURAL_FEATURES)
_CPU = torch.device("cpu")


@limit_threads_to_quota()
def train_tree_runs(
    spec: ModelSpec,
    inputs: GraphInputs,
    task: Task,
    *,
    train_masks: Tensor,
    seeds: Sequence[int],
    predicted_nodes: Tensor,
    deadline: float | None,
    on_run_finished: Callable[[], None],
) -> list[TrainedRun]:
    """Train one run for each column of ``train_masks``. A run reads no other labels, as targets or as features."""
    reductions = {name: ColumnReduction.fit(matrix) for name, matrix in get_feature_matrices(spec, inputs).items()}
    shared_tensors: dict[str, Tensor] = {}
    for feature_set, reduction in reductions.items():
        shared_tensors |= reduction.to_tensors(f"{feature_set.value}.")
    unlabeled_table = TreeInputs.from_reductions(spec, inputs, task, reductions)
    num_workers = min(torch.get_num_threads(), len(seeds))

    def train_run(index: int) -> TrainedRun:
        start = time.monotonic()
        num_remaining_waves = math.ceil((len(seeds) - index) / num_workers)
        run_deadline = math.inf if deadline is None else start + (deadline - start) / num_remaining_waves
        table = unlabeled_table.with_labels(train_masks[:, index])
        nodes = _sample_training_nodes(train_masks[:, index], table.num_columns, seeds[index])
        outputs = _select_boosted_outputs(task)
        chunks = table.split_nodes(nodes)
        forest, is_truncated = fit_forest(
            np.vstack([table.select_rows(chunk) for chunk in chunks]),
            np.vstack(
                [task.encode_label_features(inputs.targets[chunk]).numpy(force=True)[:, outputs] for chunk in chunks]
            ),
            np.vstack([table.compute_initial_scores(chunk)[:, outputs] for chunk in chunks]),
            outputs,
            is_regression=task.name == REGRESSION,
            seed=seeds[index],
            deadline=run_deadline,
        )
        weights = shared_tensors | forest.to_tensors(_RUN_PREFIX.format(0))
        weights[_NUM_COLUMNS] = torch.tensor([table.num_columns])
        predictions = torch.cat(list(_iter_outputs(table, [forest], task, predicted_nodes.numpy(force=True))))
        on_run_finished()
        return TrainedRun(weights, predictions, is_truncated=is_truncated)

    return map_in_parallel(train_run, range(len(seeds)), _CPU)


def _sample_training_nodes(train_mask: Tensor, num_columns: int, seed: int) -> np.ndarray:
    nodes = np.flatnonzero(train_mask.numpy(force=True))
    return np.sort(np.random.default_rng(seed).permutation(nodes)[: MAX_TRAINING_VALUES // num_columns])


def _has_two_classes(task: Task) -> bool:
    return task.name == CLASSIFICATION and task.num_outputs == 2


def _select_boosted_outputs(task: Task) -> list[int]:
    return [1] if _has_two_classes(task) else rank_outputs(task)[:MAX_BOOSTED_OUTPUTS].tolist()


def _iter_outputs(table: TreeInputs, forests: Sequence[Forest], task: Task, nodes: np.ndarray) -> Iterator[Tensor]:
    """Yield the task's outputs for chunks of ``nodes``, from the mean scores of ``forests``."""
    for chunk in table.split_nodes(nodes):
        x = table.select_rows(chunk)
        leaf_sums = np.mean([forest.sum_leaves(x, task.num_outputs) for forest in forests], axis=0)
        scores = torch.from_numpy(table.compute_initial_scores(chunk) + leaf_sums)
        if _has_two_classes(task):
            scores[:, 0] = -scores[:, 1]
        yield logsigmoid(scores).log_softmax(1) if task.name == CLASSIFICATION else scores


def merge_tree_runs(runs: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Combine the tensors of single runs, which share their reductions."""
    tensors = dict(runs[0])
    for index, run in enumerate(runs):
        tensors |= Forest.from_tensors(run, _RUN_PREFIX.format(0)).to_tensors(_RUN_PREFIX.format(index))
    return tensors


def _read_forests(tensors: Mapping[str, Tensor]) -> list[Forest]:
    prefixes = takewhile(lambda prefix: f"{prefix}roots" in tensors, map(_RUN_PREFIX.format, count()))
    return [Forest.from_tensors(tensors, prefix) for prefix in prefixes]


def _read_reductions(tensors: Mapping[str, Tensor]) -> dict[FeatureSet, ColumnReduction]:
    return {
        feature_set: ColumnReduction.from_tensors(tensors, f"{feature_set.value}.")
        for feature_set in _REDUCED_FEATURE_SETS
        if f"{feature_set.value}.projection" in tensors
    }


def check_tree_tensors(tensors: Mapping[str, Tensor], num_outputs: int) -> None:
    """Raise ``SchemaError`` unless ``tensors`` hold well-formed trees and reductions, and nothing else."""
    try:
        forests = _read_forests(tensors)
        reductions = _read_reductions(tensors)
        num_columns = tensors[_NUM_COLUMNS]
    except KeyError as error:
        raise SchemaError(f"its trees lack the tensor {error}") from error
    num_expected_tensors = 1 + sum(map(len, [*forests, *reductions.values()]))
    if not (forests and reductions) or len(tensors) != num_expected_tensors:
        raise SchemaError("its trees have missing or unknown tensors")
    if num_columns.shape != (1,) or num_columns.dtype != torch.int64:
        raise SchemaError(f"the {_NUM_COLUMNS} of its trees is not one integer")
    for reduction in reductions.values():
        reduction.check_structure()
    for forest in forests:
        forest.check_structure(int(num_columns), num_outputs)


def predict_with_trees(
    spec: ModelSpec,
    tensors: Mapping[str, Tensor],
    inputs: GraphInputs,
    task: Task,
    *,
    nodes: np.ndarray,
    runs: slice = slice(None),
) -> Tensor:
    """Return the outputs of ``nodes`` on ``inputs.storage_device``, from the mean scores of ``runs``.

    Raises:
        InputError: If the trees were not trained on the columns of ``inputs``, which means a modified model file.
    """
    mismatch = InputError("the trees in the model file do not match its features; pass an unmodified model file")
    reductions = _read_reductions(tensors)
    actual_widths = {name: matrix.shape[1] for name, matrix in get_feature_matrices(spec, inputs).items()}
    if actual_widths != {name: len(reduction.projection) for name, reduction in reductions.items()}:
        raise mismatch
    table = TreeInputs.from_reductions(spec, inputs, task, reductions).with_labels()
    if table.num_columns != int(tensors[_NUM_COLUMNS]):
        raise mismatch
    chunks = _iter_outputs(table, _read_forests(tensors)[runs], task, nodes)
    return inputs.concatenate_rows(chunk.to(inputs.storage_device) for chunk in chunks)
