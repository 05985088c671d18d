"""The ``sweep`` command."""

import json

import pytest


@pytest.fixture
def run_sweep(run_command, planetoid_directory, tmp_path):
    """Run ``semigcn sweep`` with two runs per trial, and return its exit code or error message."""

    def run_with_arguments(*arguments):
        return run_command("sweep", "--data", planetoid_directory, "--out", tmp_path, "--runs", 2, *arguments)[0]

    return run_with_arguments


def read_rows(output_directory):
    return json.loads((output_directory / "sweep.json").read_text())["rows"]


def test_sweep_ranks_all_combinations_by_validation_accuracy(run_sweep, tmp_path):
    assert run_sweep("--set", "hidden=1,16", "--set", "graph=no,yes") == 0
    rows = read_rows(tmp_path)
    assert len(rows) == 4
    assert rows[0]["settings"]["hidden"] == 16
    assert rows[0]["settings"]["graph"] is True
    assert "accuracies" not in rows[0]


def test_sweep_can_change_one_setting_at_a_time(run_sweep, tmp_path):
    assert run_sweep("--set", "hidden=1,16", "--set", "graph=no,yes", "--one-at-a-time") == 0
    assert len(read_rows(tmp_path)) == 3


def test_sweep_rejects_invalid_values(run_sweep):
    assert "values such as hidden=16" in run_sweep("--set", "hidden=wide")
    assert "needs hidden > 0" in run_sweep("--set", "hidden=0")
