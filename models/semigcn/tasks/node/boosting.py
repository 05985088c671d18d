"""Train gradient-boosted trees with LightGBM, one booster per output. The settings depend only on sizes."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .forest import Forest, concatenate_forests

MAX_ROUNDS = 400
# The trees of all outputs together, so that the cost does not grow with their number.
MAX_TREES = 1200
# The learning rate times the number of rounds. No labels are set aside to stop early.
TOTAL_STEP_SIZE = 12
MAX_LEARNING_RATE = 0.3
ROWS_PER_LEAF = 200
MIN_LEAVES = 8
MAX_LEAVES = 63
MAX_MIN_ROWS_IN_LEAF = 20
# A number needs finer partitions than a class: these bounds raised the cross-validated R² by 0.01 to 0.03.
MIN_REGRESSION_LEAVES = 31
MAX_REGRESSION_MIN_ROWS_IN_LEAF = 5


class BoostingResult(NamedTuple):
    """The trees, and whether the deadline left them with fewer rounds than planned."""

    forest: Forest
    is_truncated: bool


def _choose_parameters(num_rows: int, num_rounds: int, *, is_regression: bool, seed: int) -> dict[str, Any]:
    min_leaves = MIN_REGRESSION_LEAVES if is_regression else MIN_LEAVES
    max_min_rows = MAX_REGRESSION_MIN_ROWS_IN_LEAF if is_regression else MAX_MIN_ROWS_IN_LEAF
    return {
        "objective": "regression" if is_regression else "binary",
        "learning_rate": min(TOTAL_STEP_SIZE / num_rounds, MAX_LEARNING_RATE),
        "num_leaves": min(max(num_rows // ROWS_PER_LEAF, min_leaves), MAX_LEAVES),
        "min_data_in_leaf": min(max(num_rows // 20, 1), max_min_rows),
        "lambda_l2": 5.0,
        "feature_fraction": 0.3,
        "extra_trees": True,
        "max_bin": 63,
        "use_missing": False,
        "feature_pre_filter": False,
        "seed": seed,
        # With one thread per booster the result is the same on any machine. The runs are parallel instead.
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


def fit_forest(
    x: np.ndarray,
    targets: np.ndarray,
    initial_scores: np.ndarray,
    outputs: Sequence[int],
    *,
    is_regression: bool,
    seed: int,
    deadline: float,
) -> BoostingResult:
    """Boost each output under the squared error or, against the rest, the logistic loss.

    Args:
        x: The training rows, float32 of shape ``[num_rows, num_columns]``.
        targets: Numbers, or 0 and 1, shape ``[num_rows, len(outputs)]``.
        initial_scores: The scores that the trees are added to, in the shape of ``targets``.
        outputs: The output that each column of ``targets`` has in the result.
        is_regression: Whether ``targets`` are numbers.
        seed: The seed of the sampled columns and thresholds.
        deadline: The ``time.monotonic()`` by which to finish. The outputs share the time evenly.
    """
    import lightgbm

    num_rounds = min(MAX_ROUNDS, MAX_TREES // len(outputs))
    parameters = _choose_parameters(len(x), num_rounds, is_regression=is_regression, seed=seed)
    dataset = lightgbm.Dataset(x, targets[:, 0].copy(), params=parameters).construct()
    forests = []
    is_truncated = False
    for column, output in enumerate(outputs):
        dataset.set_label(targets[:, column].copy())
        dataset.set_init_score(initial_scores[:, column].astype(float))
        booster = lightgbm.Booster(parameters, dataset)
        start = time.monotonic()
        output_deadline = start + (deadline - start) / (len(outputs) - column)
        for num_remaining_rounds in reversed(range(num_rounds)):
            booster.update()
            if num_remaining_rounds and time.monotonic() >= output_deadline:
                is_truncated = True
                break
        forests.append(Forest.from_lightgbm(booster.model_to_string(), output))
    return BoostingResult(concatenate_forests(forests), is_truncated)
