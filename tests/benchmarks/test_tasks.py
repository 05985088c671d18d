import json

import numpy as np
import pytest

from semigcn_benchmarks.task_datasets import PUBLIC_TASKS, Metric
from semigcn_benchmarks.tasks import compute_score


def test_default_regression_outperforms_boosted_trees_with_calibrated_intervals(
    run_command, graphs_directory, tmp_path
):
    options = ["--graphs", graphs_directory, "--datasets", "county-income", "--splits", 1]
    exit_status, _ = run_command("bench", "tasks", *options, "--out", tmp_path)
    assert exit_status == 0

    (row,) = json.loads((tmp_path / "tasks.json").read_text())["rows"]
    assert row["score"] > row["baseline"] > 75
    assert 87 <= row["coverage"] <= 93


@pytest.mark.parametrize("task_name", PUBLIC_TASKS)
def test_task_edges_and_splits_refer_to_valid_nodes(graphs_directory, task_name):
    data = PUBLIC_TASKS[task_name].load(graphs_directory)

    endpoints = data.edges[["source", "target"]].to_numpy()
    assert 0 <= endpoints.min() <= endpoints.max() < len(data.y)
    for train_mask, test_mask in data.splits:
        assert not (train_mask & test_mask).any()
        assert np.isfinite(data.y[train_mask | test_mask]).all()


def test_micro_f1_predicts_the_true_number_of_labels_per_node():
    y = np.array([[1, 1, 0], [0, 0, 1]])
    probabilities = np.array([[0.3, 0.1, 0.2], [0.6, 0.7, 0.8]])

    assert compute_score(Metric.MICRO_F1, y, probabilities) == pytest.approx(100 * 2 / 3)
