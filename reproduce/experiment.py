"""The inputs and outputs of an experiment.

An experiment is a module with two functions. ``compute_rows(context)`` yields JSON-compatible rows, and
``summarize_rows(rows)`` builds a :class:`Summary` from those rows alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from rich.progress import Progress

from semigcn.data import Dataset, load_planetoid
from semigcn.reporting.tables import TextTable

from .options import ExperimentOptions
from .paper import DATASET_TITLES
from .result_cache import ResultCache

MAX_QUICK_RUNS = 3

# Advances the progress bar of the current cell by one step.
StepCallback = Callable[[], None]


class Claim(NamedTuple):
    """A published claim, whether the results reproduce it, and the figures that decide that."""

    text: str
    reproduced: bool
    evidence: str

    def __str__(self) -> str:
        return f"{'Reproduced' if self.reproduced else 'Not reproduced'}: {self.text} ({self.evidence})."


@dataclass(frozen=True)
class Summary:
    """The table, claims and figures of an experiment. ``figures`` maps a file name to the function that renders it."""

    table: TextTable
    claims: Sequence[Claim] = ()
    figures: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)


@dataclass(frozen=True)
class ExperimentContext:
    """The options of a command, with the device, the result cache and the progress bar that its experiment uses."""

    options: ExperimentOptions
    device: torch.device
    cache: ResultCache
    progress: Progress

    def get_seeds(self, default_num_runs: int, max_runs: int | None = None) -> range:
        """Return one seed per run of a cell, according to ``--seed``, ``--runs`` and ``--quick``."""
        num_runs = default_num_runs
        if self.options.num_runs:
            num_runs = self.options.num_runs
        elif self.options.quick:
            num_runs = min(num_runs, MAX_QUICK_RUNS)
        if max_runs is not None:
            num_runs = min(num_runs, max_runs)
        return range(self.options.seed, self.options.seed + num_runs)

    def load_dataset(self, name: str) -> Dataset:
        """Load a Planetoid dataset, and show that in the progress bar."""
        task = self.progress.add_task(f"Loading {DATASET_TITLES[name]}", total=None)
        try:
            return load_planetoid(name, self.options.data_directory)
        finally:
            self.progress.remove_task(task)

    def run_cell[Row: Mapping[str, Any]](
        self, title: str, key: Sequence[object], num_steps: int, compute: Callable[[StepCallback], Row]
    ) -> Row:
        """Return one cell of a table from the cache, or compute it, and print a line about it.

        Args:
            title: The description in the progress bar, which is also part of the cache key.
            key: All other values that the result depends on.
            num_steps: How often ``compute`` calls the callback that it is passed.
            compute: Computes the row.
        """
        task = self.progress.add_task(title, total=num_steps)

        def advance_progress() -> None:
            self.progress.advance(task)

        try:
            row, is_cached = self.cache.get_or_compute([title, *key], lambda: compute(advance_progress))
        finally:
            self.progress.remove_task(task)

        message = title
        if row.get("unpublished_files"):
            message += "†"
        if "mean" in row:
            message += f": {row['mean']:.1f}"
        if is_cached:
            message += " (reused)"
        self.progress.console.print(message)
        return row


def format_dataset_title(name: str, unpublished_files: Sequence[str]) -> str:
    """Return a dataset's title, with a dagger if some of its files differ from the published ones."""
    return f"{DATASET_TITLES[name]}†" if unpublished_files else DATASET_TITLES[name]


def format_unpublished_note(name: str) -> str:
    """Return the table note for a dataset whose files differ from the published ones."""
    return f"The files of {DATASET_TITLES[name]} differ from the published ones."
