"""``semigcn reproduce``. The experiments import torch only when a command runs."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from semigcn.cli.options import DataDirectoryOption, DatasetsOption, DeviceOption, OutputDirectoryOption, parse_choices

from .options import ExperimentOptions
from .paper import CITATION_DATASETS, DATASET_TITLES, EXPERIMENTS, TABLE2, TABLE3

MethodsOption = Annotated[str, typer.Option(help="Comma-separated names of the table's rows.")]
RunsOption = Annotated[
    int | None,
    typer.Option(min=1, max=100_000, help="Number of runs per cell.", show_default="100; fewer in expensive cells"),
]
SeedOption = Annotated[
    int, typer.Option(min=0, max=2_000_000_000, help="Seed of the first run. Later runs use consecutive seeds.")
]
QuickOption = Annotated[bool, typer.Option("--quick", help="Use fewer and shorter runs.")]
DEFAULT_OUTPUT_DIRECTORY = Path("results")

app = typer.Typer(help="Recompute the paper's results.", no_args_is_help=True)


def _run_experiment(name: str, options: ExperimentOptions) -> None:
    from .runner import run_experiment

    run_experiment(name, options)


@app.command("table1", help=EXPERIMENTS["table1"])
def run_table1(
    datasets: DatasetsOption = "citeseer,cora,pubmed,nell",
    data_directory: DataDirectoryOption = None,
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    dataset_names = parse_choices("--datasets", datasets, DATASET_TITLES)
    options = ExperimentOptions(output_directory, data_directory=data_directory, datasets=dataset_names)
    _run_experiment("table1", options)


def _add_accuracy_table_command(name: str, dataset_choices: Collection[str], method_choices: Collection[str]) -> None:
    """Register the command of a table of methods by datasets."""
    all_datasets = ",".join(dataset_choices)
    all_methods = ",".join(method_choices)

    @app.command(name, help=EXPERIMENTS[name])
    def run_command(
        datasets: DatasetsOption = all_datasets,
        methods: MethodsOption = all_methods,
        runs: RunsOption = None,
        seed: SeedOption = 0,
        quick: QuickOption = False,
        data_directory: DataDirectoryOption = None,
        device: DeviceOption = "auto",
        output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
    ) -> None:
        options = ExperimentOptions(
            output_directory,
            device,
            data_directory,
            datasets=parse_choices("--datasets", datasets, dataset_choices),
            methods=parse_choices("--methods", methods, method_choices),
            num_runs=runs,
            seed=seed,
            quick=quick,
        )
        _run_experiment(name, options)


_add_accuracy_table_command("table2", DATASET_TITLES, TABLE2)
_add_accuracy_table_command("table3", CITATION_DATASETS, TABLE3)


@app.command("depth", help=EXPERIMENTS["depth"])
def run_depth(
    datasets: DatasetsOption = "citeseer,cora,pubmed",
    seed: SeedOption = 0,
    quick: QuickOption = False,
    data_directory: DataDirectoryOption = None,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    dataset_names = parse_choices("--datasets", datasets, CITATION_DATASETS)
    options = ExperimentOptions(output_directory, device, data_directory, dataset_names, seed=seed, quick=quick)
    _run_experiment("depth", options)


@app.command("karate", help=EXPERIMENTS["karate"])
def run_karate(
    runs: RunsOption = None,
    seed: SeedOption = 0,
    quick: QuickOption = False,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    _run_experiment("karate", ExperimentOptions(output_directory, device, num_runs=runs, seed=seed, quick=quick))


def _add_single_run_command(name: str) -> None:
    """Register the command of an experiment with fixed datasets and one run."""

    @app.command(name, help=EXPERIMENTS[name])
    def run_command(
        seed: SeedOption = 0,
        data_directory: DataDirectoryOption = None,
        device: DeviceOption = "auto",
        output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
    ) -> None:
        _run_experiment(name, ExperimentOptions(output_directory, device, data_directory, seed=seed))


_add_single_run_command("tsne")
_add_single_run_command("wl")


def _add_ablation_command(name: str) -> None:
    """Register the command of an experiment with a fixed dataset and several runs per row."""

    @app.command(name, help=EXPERIMENTS[name])
    def run_command(
        runs: RunsOption = None,
        seed: SeedOption = 0,
        quick: QuickOption = False,
        data_directory: DataDirectoryOption = None,
        device: DeviceOption = "auto",
        output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
    ) -> None:
        options = ExperimentOptions(output_directory, device, data_directory, num_runs=runs, seed=seed, quick=quick)
        _run_experiment(name, options)


_add_ablation_command("tuning")
_add_ablation_command("nell")


@app.command("choose")
def run_hyperparameter_search(
    datasets: DatasetsOption = "citeseer,cora,pubmed,nell",
    methods: Annotated[str | None, typer.Option(help="Comma-separated method names.", show_default="all")] = None,
    data_directory: DataDirectoryOption = None,
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY / "chosen",
) -> None:
    """Repeat the search, on validation labels, for the hyperparameters that Table 2 reads from reproduce/chosen."""
    from semigcn.data import load_planetoid

    from .hyperparameter_search import search_and_save
    from .search_spaces import SEARCHED_METHODS

    method_names = parse_choices("--methods", methods, SEARCHED_METHODS) if methods else SEARCHED_METHODS
    for dataset_name in parse_choices("--datasets", datasets, DATASET_TITLES):
        search_and_save(method_names, load_planetoid(dataset_name, data_directory), output_directory)


@app.command("report")
def run_report(output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY) -> None:
    """Write an HTML report of the results in the output directory."""
    from .report import write_report

    typer.echo(f"Saved as {write_report(output_directory)}")


@app.command("all")
def run_all_experiments(
    seed: SeedOption = 0,
    quick: QuickOption = False,
    data_directory: DataDirectoryOption = None,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Run every experiment, and write the report. Finished cells are reused."""
    options = ExperimentOptions(output_directory, device, data_directory, seed=seed, quick=quick)
    for name in EXPERIMENTS:
        _run_experiment(name, options)
    run_report(output_directory)
