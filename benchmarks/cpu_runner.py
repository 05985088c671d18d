"""The driver of the benchmarks that run on the CPU only and yield one row at a time."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from semigcn.cli.output import save_results
from semigcn.reporting.tables import TextTable
from semigcn.utils.devices import resolve_device
from semigcn.utils.environment import collect_environment, format_environment


def run_cpu_benchmark[Row: Mapping[str, object]](
    name: str,
    measurements: Iterator[Row],
    build_table: Callable[[Sequence[Row], str], TextTable],
    output_directory: Path,
) -> None:
    """Collect a benchmark's result rows and save them, including the completed rows after an error or Ctrl-C.

    Args:
        name: The stem of the output file names.
        measurements: A generator that runs one case per step and yields its row.
        build_table: Builds the summary table from the rows and a one-line description of the environment.
        output_directory: An existing directory for the output files.
    """
    environment = collect_environment(resolve_device("cpu"))
    rows: list[Row] = []
    try:
        with warnings.catch_warnings(action="ignore"):  # the competing libraries emit warnings
            for row in measurements:
                rows.append(row)
    finally:
        if rows:
            table = build_table(rows, format_environment(environment))
            save_results(output_directory, name, environment, rows, table)
