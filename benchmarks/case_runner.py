"""The driver of the benchmarks that also run on a GPU: wall times first, then GPU times, saved after each case."""

import io
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import torch

from semigcn.cli.output import create_progress_bar, save_results
from semigcn.errors import SemigcnError, SemigcnWarning
from semigcn.reporting.tables import TextTable
from semigcn.utils.environment import collect_environment, format_environment


class CaseBenchmark[Case, Row: Mapping[str, object]](NamedTuple):
    """A benchmark that consists of independent cases.

    Attributes:
        name: The stem of the output file names.
        cases: The cases in timing order. The ``str`` of a case identifies it in a failure message.
        time_case: Measures the wall times of a case and returns its rows, or no rows if the case is skipped.
        profile_case: Adds the GPU times to the rows of a case. It is called only on CUDA.
        build_table: Builds the summary table from the rows of each case and the notes to append.
    """

    name: str
    cases: Sequence[Case]
    time_case: Callable[[Case], list[Row]]
    profile_case: Callable[[Case, list[Row]], None]
    build_table: Callable[[Sequence[Sequence[Row]], Sequence[str]], TextTable]


def suppress_stdout() -> AbstractContextManager[object]:
    """Discard standard output, such as the table that ``save_results`` prints for intermediate results."""
    return redirect_stdout(io.StringIO())


@contextmanager
def _record_failure(description: str, failures: list[str]) -> Iterator[None]:
    """Catch an exception and append its first line to ``failures``. An unexpected one also prints its traceback."""
    try:
        yield
    except SemigcnError as error:
        failures.append(f"{description} failed: {error}".splitlines()[0])
    except Exception as error:
        traceback.print_exc()
        failures.append(f"{description} failed: {type(error).__name__}: {error}".splitlines()[0])


def run_cases[Case, Row: Mapping[str, object]](
    benchmark: CaseBenchmark[Case, Row], device: torch.device, output_directory: Path
) -> None:
    """Time every case, then profile every case if ``device`` is a GPU, and print the table.

    The output files are rewritten after each case, so that a timeout or a crash loses only the running case.

    Raises:
        SemigcnError: If a case raised an exception, after the other cases have been measured and saved.
    """
    environment = collect_environment(device)
    timed_cases: list[tuple[Case, list[Row]]] = []
    failures: list[str] = []

    def save_timed_cases() -> None:
        rows_by_case = [case_rows for _, case_rows in timed_cases]
        if rows_by_case:
            table = benchmark.build_table(rows_by_case, [*failures, format_environment(environment)])
            rows = [row for case_rows in rows_by_case for row in case_rows]
            save_results(output_directory, benchmark.name, environment, rows, table)

    with create_progress_bar() as progress, warnings.catch_warnings(action="ignore"):  # the baselines emit warnings
        warnings.simplefilter("default", SemigcnWarning)
        for case in progress.track(benchmark.cases, description="Timing"):
            with _record_failure(f"Timing {case}", failures):
                if case_rows := benchmark.time_case(case):
                    timed_cases.append((case, case_rows))
            with suppress_stdout():
                save_timed_cases()
        if device.type == "cuda":
            for case, case_rows in progress.track(timed_cases, description="Profiling"):
                with _record_failure(f"Profiling {case}", failures):
                    benchmark.profile_case(case, case_rows)
                with suppress_stdout():
                    save_timed_cases()

    save_timed_cases()
    if failures:
        raise SemigcnError("\n".join(failures))
