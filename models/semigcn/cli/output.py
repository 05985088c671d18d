"""Progress bars and result files of the commands."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from ..reporting.tables import TextTable
from ..utils.files import write_atomically
from ..utils.progress import ProgressCallback


def create_progress_bar(visible: bool = True) -> Progress:
    """Create a progress bar on standard error. It refreshes rarely, because rendering blocks the training threads."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    is_disabled = not (visible and console.is_terminal)
    return Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=is_disabled)


@contextmanager
def show_progress(initial_description: str, visible: bool = True) -> Iterator[ProgressCallback]:
    """Show a progress bar and the library's log messages, and yield the callback that updates the bar."""
    logger = logging.getLogger("semigcn")
    with create_progress_bar(visible) as progress_bar:
        task = progress_bar.add_task(initial_description, total=None)

        def update_progress(description: str, completed: int, total: int) -> None:
            progress_bar.update(task, description=description, completed=completed, total=total)

        handler = logging.StreamHandler()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield update_progress
        finally:
            logger.removeHandler(handler)


def save_results(
    output_directory: Path,
    name: str,
    environment: Mapping[str, object],
    rows: Sequence[Mapping[str, object]],
    table: TextTable,
    **extra: object,
) -> None:
    """Write ``rows`` to ``<name>.json`` and ``table`` to ``<name>.md`` and ``<name>.tex``, and print the table.

    The JSON file also holds ``environment``, and each keyword of ``extra``.
    """
    results = {"environment": environment, "rows": rows, **extra}
    write_atomically(output_directory / f"{name}.json", json.dumps(results, indent=1) + "\n")
    write_atomically(output_directory / f"{name}.md", table.to_markdown())
    write_atomically(output_directory / f"{name}.tex", table.to_latex())
    table.print()
    print(f"Saved as {output_directory / name}.json, .md and .tex")
