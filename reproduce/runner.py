"""Run an experiment, and save its table and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import typer

from semigcn.cli.output import create_progress_bar, save_results
from semigcn.errors import InputError
from semigcn.utils.devices import resolve_device
from semigcn.utils.environment import Environment, collect_environment, format_environment
from semigcn.utils.files import write_atomically

from .experiment import ExperimentContext, Summary
from .options import ExperimentOptions
from .result_cache import ResultCache

QUICK_NOTE = (
    "Run with --quick: fewer runs than in the paper, and shorter ones in expensive cells, so figures are noisy."
)


def summarize_experiment(name: str, rows: Sequence[Mapping[str, Any]]) -> Summary:
    """Build the table, claims and figures of the experiment ``name`` from its rows."""
    return import_module(f".{name}", __package__).summarize_rows(rows)


def list_provenance_notes(environment: Environment, quick: bool) -> list[str]:
    """Return the table notes that say how the results were obtained."""
    notes = [QUICK_NOTE] if quick else []
    notes.append(format_environment(environment))
    return notes


def _save_experiment(
    name: str, rows: Sequence[Mapping[str, Any]], environment: Environment, options: ExperimentOptions
) -> None:
    """Write an experiment's rows, table and figures to the output directory."""
    summary = summarize_experiment(name, rows)
    notes = [*summary.table.notes, *map(str, summary.claims), *list_provenance_notes(environment, options.quick)]
    table = replace(summary.table, notes=notes)
    save_results(options.output_directory, name, environment, rows, table, quick=options.quick)
    for file_name, render in summary.figures.items():
        path = options.output_directory / file_name
        write_atomically(path, render())
        typer.echo(f"Saved as {path}")


def run_experiment(name: str, options: ExperimentOptions) -> None:
    """Compute the experiment ``name``, reusing cached cells, and save its results."""
    device = resolve_device(options.device)
    environment = collect_environment(device)
    cache = ResultCache(options.output_directory / "cells", environment)
    rows = []
    try:
        with create_progress_bar() as progress:
            context = ExperimentContext(options, device, cache, progress)
            for row in import_module(f".{name}", __package__).compute_rows(context):
                rows.append(row)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The finished cells are cached; run the same command to resume.", err=True)
        raise
    except InputError:
        if rows:  # if a dataset is unavailable, the rows of the earlier datasets are still saved
            _save_experiment(name, rows, environment, options)
        raise
    _save_experiment(name, rows, environment, options)
