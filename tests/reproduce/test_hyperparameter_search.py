import json
from statistics import fmean

import pytest

from semigcn_reproduce.hyperparameter_search import CHOSEN_SETTINGS_DIRECTORY, load_tuned_method
from semigcn_reproduce.search_spaces import SEARCHED_METHODS, STAGES


def read_search_results(method_name):
    return json.loads((CHOSEN_SETTINGS_DIRECTORY / f"{method_name}.json").read_text())


def test_recorded_command_reproduces_the_recorded_search(run_command, planetoid_directory, tmp_path):
    expected = read_search_results("lp")["cora"]
    _, *arguments, _ = expected["command"].split()  # without the program's name and the output directory
    assert run_command(*arguments, tmp_path, "--data", planetoid_directory).status == 0
    assert json.loads((tmp_path / "lp.json").read_text()) == {"cora": expected}


@pytest.mark.parametrize("method_name", SEARCHED_METHODS)
def test_recorded_settings_are_complete_and_best_on_validation(method_name):
    for dataset_name, result in read_search_results(method_name).items():
        assert vars(load_tuned_method(method_name, dataset_name)).keys() == result["settings"].keys()
        assert all(result["validation"] >= accuracy for accuracy in result["tried_instead"].values())


@pytest.mark.parametrize("method_name", STAGES)
def test_recorded_settings_give_their_recorded_validation_accuracy(method_name, cora):
    result = read_search_results(method_name)["cora"]
    data = cora.data
    method = load_tuned_method(method_name, "cora").fit(data, range(result["runs_of_a_trial"]), data.val_mask)
    actual = fmean(method.compute_accuracies(data.y[data.val_mask]))
    assert actual == pytest.approx(result["validation"], abs=0.5)  # processors round differently
