"""Search, on validation labels, for the hyperparameters that the paper does not give, and record every trial."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import typer

from semigcn.baselines import METHODS, Method, Trial, sweep
from semigcn.baselines.grid_search import expand_grid
from semigcn.data import Dataset
from semigcn.utils.files import write_atomically

from .search_spaces import BEST_CANDIDATES, PLANETOID_VARIANTS, get_runs_per_trial, get_stages

CHOSEN_SETTINGS_DIRECTORY = Path(__file__).with_name("chosen")


class SearchResult(TypedDict):
    """The entry of one dataset in ``chosen/<method>.json``. Accuracies are on the validation nodes, in percent."""

    command: str
    settings: dict[str, Any]
    validation: float
    runs_of_a_trial: int
    unpublished_files: list[str]
    tried_instead: dict[str, float]


class _ScoredMethod(NamedTuple):
    method: Method
    validation_accuracy: float


def _build_method(name: str, **settings: Any) -> Method:
    """Construct the method ``name``, which may be a Planetoid variant such as ``planetoid-t``."""
    if name in PLANETOID_VARIANTS:
        return METHODS["planetoid"](**{"variant": PLANETOID_VARIANTS[name]} | settings)
    return METHODS[name](**settings)


def _read_search_results(name: str) -> dict[str, SearchResult]:
    """Return the recorded search of the method ``name`` on each dataset."""
    return json.loads((CHOSEN_SETTINGS_DIRECTORY / f"{name}.json").read_bytes())


def select_best_method(dataset_name: str) -> str:
    """Return the one of ``BEST_CANDIDATES`` whose recorded search has the highest validation accuracy on a dataset."""
    names = [name for name in BEST_CANDIDATES if get_stages(name, dataset_name)]
    return max(names, key=lambda name: _read_search_results(name)[dataset_name]["validation"])


def load_tuned_method(name: str, dataset_name: str) -> Method:
    """Return the method ``name`` with the settings that the search selected for a dataset."""
    return _build_method(name, **_read_search_results(name)[dataset_name]["settings"])


def _print_trial(trial: Trial) -> None:
    typer.echo(f"  {trial.settings}: {trial.mean:.1f}")


def _format_differences(method: Method, reference: Method) -> str:
    """Format the settings in which ``method`` differs from ``reference`` as ``name=value`` pairs."""
    reference_settings = asdict(reference)
    return " ".join(f"{name}={value}" for name, value in asdict(method).items() if value != reference_settings[name])


def search_hyperparameters(name: str, dataset: Dataset) -> SearchResult:
    """Run the stages of a method's search, each from the best settings so far. Ties go to the earliest trial."""
    num_runs = get_runs_per_trial(name, dataset.name)
    method = _build_method(name)
    scored_by_repr: dict[str, _ScoredMethod] = {}
    for stage in get_stages(name, dataset.name):
        overrides = stage if isinstance(stage, list) else expand_grid(method, stage)
        new_overrides = [override for override in overrides if repr(replace(method, **override)) not in scored_by_repr]
        for trial in sweep(method, new_overrides, dataset.data, range(num_runs), _print_trial):
            trial_method = replace(method, **trial.settings)
            scored_by_repr[repr(trial_method)] = _ScoredMethod(trial_method, round(trial.mean, 2))
        best = max(scored_by_repr.values(), key=lambda scored: scored.validation_accuracy)
        method = best.method

    return SearchResult(
        command=f"semigcn reproduce choose --methods {name} --datasets {dataset.name} --out reproduce/chosen",
        settings=asdict(method),
        validation=best.validation_accuracy,
        runs_of_a_trial=1 if method.deterministic else num_runs,
        unpublished_files=list(dataset.unpublished),
        tried_instead={
            _format_differences(scored.method, method): scored.validation_accuracy
            for scored in scored_by_repr.values()
            if scored is not best
        },
    )


def search_and_save(method_names: Sequence[str], dataset: Dataset, output_directory: Path) -> None:
    """Search each method's hyperparameters, and replace this dataset's entry in ``<method>.json``."""
    for name in method_names:
        if not get_stages(name, dataset.name):
            typer.echo(f"{name} has no search space on {dataset.name}; skipped")
            continue
        typer.echo(f"{name} on {dataset.name}")
        result = search_hyperparameters(name, dataset)
        path = output_directory / f"{name}.json"
        result_by_dataset = json.loads(path.read_bytes()) if path.exists() else {}
        result_by_dataset[dataset.name] = result
        write_atomically(path, json.dumps(result_by_dataset, indent=1) + "\n")
