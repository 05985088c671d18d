"""``semigcn sweep``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..errors import InputError
from .options import DataDirectoryOption, DeviceOption, OutputDirectoryOption, parse_choices

_BOOLEAN_BY_TEXT = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _parse_value(text: str, value_type: type) -> Any:
    return _BOOLEAN_BY_TEXT[text.lower()] if value_type is bool else value_type(text)


def parse_grid(assignments: list[str], defaults: dict[str, Any]) -> dict[str, list[Any]]:
    """Parse the ``name=value,value`` arguments of ``--set``. Values get the type of the setting's default."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, _, values_text = assignment.partition("=")
        name = name.strip().lower().replace("-", "_")
        if name not in defaults:
            raise InputError(f"--set {assignment}: there is no setting '{name}'; choose from {', '.join(defaults)}")
        try:
            values = [_parse_value(text.strip(), type(defaults[name])) for text in values_text.split(",")]
        except (ValueError, KeyError):
            raise InputError(
                f"--set {assignment}: give comma-separated values such as {name}={defaults[name]}"
            ) from None
        grid[name] = list(dict.fromkeys([*grid.get(name, []), *values]))
    return grid


def run_sweep(
    assignments: Annotated[
        list[str], Option("--set", help="A hyperparameter and its values, as in hidden=8,16. Repeatable.")
    ],
    dataset: Annotated[str, Option(help="citeseer, cora, pubmed or nell.")] = "cora",
    method: Annotated[
        str, Option(help="gcn, best, sage, gat, jk, lp, ica, deepwalk, manireg, semiemb or planetoid.")
    ] = "gcn",
    one_at_a_time: Annotated[
        bool, Option("--one-at-a-time", help="Vary one hyperparameter at a time instead of trying every combination.")
    ] = False,
    runs: Annotated[int, Option(min=1, max=100_000, help="Number of runs per combination.")] = 10,
    data_directory: DataDirectoryOption = None,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = Path("results"),
) -> None:
    """Grid-search a method's hyperparameters, ranked by validation accuracy. Test labels are not read."""
    from ..baselines import METHODS, sweep
    from ..baselines.grid_search import expand_grid
    from ..data import load_planetoid
    from ..reporting.intervals import format_mean_with_interval
    from ..reporting.tables import TextTable
    from ..utils.devices import resolve_device
    from ..utils.environment import collect_environment, format_environment
    from .output import create_progress_bar, save_results

    method_name = parse_choices("--method", method, METHODS)[0]
    torch_device = resolve_device(device)
    base_method = METHODS[method_name]()
    grid = parse_grid(assignments, asdict(base_method))
    overrides = expand_grid(base_method, grid, one_at_a_time)
    planetoid = load_planetoid(dataset, data_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    with create_progress_bar() as progress:
        task = progress.add_task("Sweeping", total=len(overrides))
        data = planetoid.data.to(torch_device)
        trials = sweep(base_method, overrides, data, range(runs), lambda _: progress.advance(task))

    json_rows = []
    table_rows = []
    for trial_overrides, accuracies in trials:
        settings = asdict(base_method) | trial_overrides
        json_rows.append(
            {
                "method": method_name,
                "dataset": planetoid.name,
                "settings": settings,
                "validation_accuracies": accuracies,
            }
        )
        swept_values = [str(settings[name]) for name in grid]
        table_rows.append([*swept_values, str(len(accuracies)), format_mean_with_interval(accuracies)])

    environment = collect_environment(torch_device)
    table = TextTable(
        f"{method_name} on {planetoid.name}",
        header=[*grid, "Runs", "Validation"],
        rows=table_rows,
        notes=["Accuracy in percent, with its 95% interval over the runs.", format_environment(environment)],
        num_text_columns=len(grid),
    )
    save_results(output_directory, "sweep", environment, json_rows, table)
