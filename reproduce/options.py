"""The command-line options of an experiment. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ExperimentOptions:
    """What to compute, and where.

    Args:
        output_directory: Receives the results and the cache of finished cells.
        device: A device name, or ``auto``.
        data_directory: A directory of ``ind.*`` files; by default they are downloaded.
        datasets: Dataset names; by default, all that the experiment has.
        methods: Row names; by default, all that the experiment has.
        num_runs: The number of runs per cell; by default, each cell's own.
        seed: The seed of the first run.
        quick: Whether to use fewer and shorter runs.
    """

    output_directory: Path
    device: str = "cpu"
    data_directory: Path | None = None
    datasets: Sequence[str] = ()
    methods: Sequence[str] = ()
    num_runs: int | None = None
    seed: int = 0
    quick: bool = False
