"""The choice between GRAND and the recipe for the last row of Table 2."""

import json
import shutil

import pytest

from semigcn_reproduce import hyperparameter_search

from planetoid_samples import make_planetoid_files, write_files


@pytest.fixture
def chosen_directory(tmp_path, monkeypatch):
    directory = shutil.copytree(hyperparameter_search.CHOSEN_SETTINGS_DIRECTORY, tmp_path / "chosen")
    monkeypatch.setattr(hyperparameter_search, "CHOSEN_SETTINGS_DIRECTORY", directory)
    return directory


def record_validation_accuracy(path, accuracy):
    """Overwrite the validation accuracy on Cora, and shorten the recorded training."""
    results = json.loads(path.read_text())
    results["cora"]["validation"] = accuracy
    results["cora"]["settings"] |= {"epochs": 2, "dropout": 0.0}
    path.write_text(json.dumps(results))


@pytest.mark.parametrize(
    ("grand_accuracy", "options", "expected"), [(81, [], "GRAND"), (80, [], "Best"), (81, ["--quick"], "Best")]
)
def test_best_row_trains_the_method_with_the_higher_validation_accuracy(
    grand_accuracy, options, expected, chosen_directory, run_command, tmp_path
):
    record_validation_accuracy(chosen_directory / "best.json", 80)
    record_validation_accuracy(chosen_directory / "grand.json", grand_accuracy)
    data_directory = write_files(tmp_path / "data", make_planetoid_files())
    cell_options = ["--datasets", "cora", "--methods", "best", "--runs", 1, *options]
    status, _ = run_command("reproduce", "table2", "--data", data_directory, "--out", tmp_path / "out", *cell_options)
    assert status == 0
    [row] = json.loads((tmp_path / "out" / "table2.json").read_text())["rows"]
    assert row["selected_method"] == expected
    assert ("passes" in row["settings"]) == (expected == "GRAND")


def test_nell_has_only_the_recipe():
    assert hyperparameter_search.select_best_method("nell") == "best"
