"""``semigcn bench training``: seconds per epoch (training + validation) per run of the Kipf & Welling GCN."""

import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import torch
from torch_geometric.data import Data

from semigcn.data import Dataset, load_planetoid, normalise_rows
from semigcn.nn import GCN
from semigcn.reporting.tables import TextTable
from semigcn.training import AuthorsRule, Settings, train
from semigcn.utils.devices import resolve_device

from .case_runner import CaseBenchmark, run_cases
from .timing import LoopLimits, Workload, measure_gpu_seconds, time_call, time_loop
from .training_baselines import (
    DROPOUT,
    HIDDEN_CHANNELS,
    LEARNING_RATE,
    WEIGHT_DECAY,
    BaselineTrainer,
    CudaGraphTrainer,
    StockPyGTrainer,
    TunedTorchTrainer,
)

MAX_BASELINE_SECONDS = 1.0  # per timing sample
MIN_BASELINE_EPOCHS = 3  # per timing sample, even if they take longer than MAX_BASELINE_SECONDS
NUM_BASELINE_WARMUP_EPOCHS = 2
NUM_SEMIGCN_WARMUP_EPOCHS = 3
NUM_SINGLE_RUNS = 5  # per timing sample of "semigcn-alone"

_BATCHED_IMPLEMENTATIONS = ("semigcn", "semigcn-busy")
_BUSY_LOOP_SCRIPT = """\
import os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
while True: pass"""


class TrainingRow(TypedDict):
    """A row of ``training.json``. Its times are per epoch and run.

    Attributes:
        seconds_per_epoch: The median of the wall times in ``samples``.
        gpu_seconds_per_epoch: On CUDA, the summed kernel time, or None if the profile was incomplete.
        capture_error: Present if the baseline's CUDA graph capture failed, so that it was timed eagerly.
    """

    dataset: str
    implementation: str
    threads: int
    runs: int
    seconds_per_epoch: float
    samples: list[float]
    gpu_seconds_per_epoch: NotRequired[float | None]
    capture_error: NotRequired[str]


class _Variant(NamedTuple):
    """An implementation at one thread count."""

    implementation: str
    num_threads: int


class _Sample(NamedTuple):
    """One measurement of a variant's wall time per epoch and run."""

    seconds: float
    capture_error: str | None = None


def _get_trainer_classes(device: torch.device) -> dict[str, Callable[[Data, int], BaselineTrainer]]:
    return {
        "tuned-pytorch": CudaGraphTrainer if device.type == "cuda" else TunedTorchTrainer,
        "stock-pyg": StockPyGTrainer,
    }


def _time_baseline(
    create_trainer: Callable[[], BaselineTrainer], device: torch.device, num_threads: int, max_epochs: int
) -> _Sample:
    """Measure a baseline's mean seconds per epoch, excluding its setup and warm-up epochs."""
    trainer = create_trainer()
    workload = Workload(trainer.run_epoch)
    previous_num_threads = torch.get_num_threads()
    torch.set_num_threads(num_threads)
    try:
        workload.run_steps(NUM_BASELINE_WARMUP_EPOCHS)
        timing = time_loop(workload, device, LoopLimits(MIN_BASELINE_EPOCHS, max_epochs, MAX_BASELINE_SECONDS))
    finally:
        torch.set_num_threads(previous_num_threads)
    return _Sample(timing.mean_seconds, trainer.capture_error)


class _SemigcnTrainer:
    """Calls ``semigcn.train`` once for each list of seeds in ``seeds_per_call``, with setup and test predictions.

    Attributes:
        total_epochs: The number of epochs in all runs of the last :meth:`train_runs`.
    """

    def __init__(self, data: Data, num_classes: int, seeds_per_call: Sequence[Sequence[int]], max_epochs: int) -> None:
        self._data = data
        self._seeds_per_call = seeds_per_call
        self._model = GCN(data.num_features, HIDDEN_CHANNELS, num_classes, dropout=DROPOUT)
        self._settings = Settings(
            max_epochs, learning_rate=LEARNING_RATE, weight_decay=WEIGHT_DECAY, stopping=AuthorsRule()
        )
        self.total_epochs = 0

    def train_runs(self) -> None:
        data = self._data
        self.total_epochs = sum(
            run.epochs
            for seeds in self._seeds_per_call
            for run in train(self._model, data, seeds, self._settings, predict=data.test_mask, keep_weights=False)
        )

    def time_runs(self) -> _Sample:
        """Measure the mean wall time per epoch and run."""
        seconds = time_call(self.train_runs, self._data.y.device)
        return _Sample(seconds / self.total_epochs)

    def profile_runs(self) -> float | None:
        """Return the mean GPU seconds per epoch and run, or None if the profile is incomplete."""
        seconds = measure_gpu_seconds(Workload(self.train_runs), self._data.y.device, num_steps=1, num_warmup_steps=0)
        return None if seconds is None else seconds / self.total_epochs


@contextmanager
def occupy_one_core() -> Iterator[None]:
    """Run a busy loop in a subprocess, which exits when its standard input closes."""
    with subprocess.Popen([sys.executable, "-c", _BUSY_LOOP_SCRIPT], stdin=subprocess.PIPE):
        yield


def _create_timers(
    data: Data, num_classes: int, device: torch.device, num_runs: int, max_epochs: int
) -> dict[_Variant, Callable[[], _Sample]]:
    """Map each variant, in timing order, to a function that returns one sample of its seconds per epoch."""
    max_threads = torch.get_num_threads()
    batched_trainer = _SemigcnTrainer(data, num_classes, [range(num_runs)], max_epochs)
    single_trainer = _SemigcnTrainer(data, num_classes, [[seed] for seed in range(NUM_SINGLE_RUNS)], max_epochs)

    def time_under_contention() -> _Sample:
        with occupy_one_core():
            return batched_trainer.time_runs()

    timers: dict[_Variant, Callable[[], _Sample]] = {
        _Variant("semigcn", max_threads): batched_trainer.time_runs,
        _Variant("semigcn-alone", max_threads): single_trainer.time_runs,
        _Variant("semigcn-busy", max_threads): time_under_contention,
    }
    thread_counts = {1} if device.type == "cuda" else {1, max_threads}
    for implementation, trainer_class in _get_trainer_classes(device).items():
        create_trainer = partial(trainer_class, data, num_classes)
        for num_threads in thread_counts:
            variant = _Variant(implementation, num_threads)
            timers[variant] = partial(_time_baseline, create_trainer, device, num_threads, max_epochs)
    return timers


def time_dataset(
    dataset: Dataset, device: torch.device, num_runs: int, max_epochs: int, num_rounds: int
) -> list[TrainingRow]:
    """Time every implementation once per round on ``dataset``, and return the medians, fastest first.

    A baseline is reported at the faster of its thread counts.
    """
    data = normalise_rows(dataset.data).to(device)
    timers = _create_timers(data, dataset.num_classes, device, num_runs, max_epochs)
    warmup_trainer = _SemigcnTrainer(data, dataset.num_classes, [[0], range(num_runs)], NUM_SEMIGCN_WARMUP_EPOCHS)
    warmup_trainer.train_runs()  # compiles the kernels

    samples: dict[_Variant, list[float]] = {variant: [] for variant in timers}
    capture_errors: dict[_Variant, str] = {}
    for _ in range(num_rounds):
        for variant, timer in timers.items():
            sample = timer()
            samples[variant].append(sample.seconds)
            if sample.capture_error:
                capture_errors[variant] = sample.capture_error

    fastest_rows: dict[str, TrainingRow] = {}
    for variant in sorted(samples, key=lambda variant: statistics.median(samples[variant])):
        row = TrainingRow(
            dataset=dataset.name,
            implementation=variant.implementation,
            threads=variant.num_threads,
            runs=num_runs if variant.implementation in _BATCHED_IMPLEMENTATIONS else 1,
            seconds_per_epoch=statistics.median(samples[variant]),
            samples=samples[variant],
        )
        if variant in capture_errors:
            row["capture_error"] = capture_errors[variant]
        fastest_rows.setdefault(variant.implementation, row)
    return list(fastest_rows.values())


def profile_dataset(dataset: Dataset, rows: list[TrainingRow], device: torch.device, max_epochs: int) -> None:
    """Add ``gpu_seconds_per_epoch`` to the rows of semigcn's batched runs and of the baselines."""
    data = normalise_rows(dataset.data).to(device)
    trainer_classes = _get_trainer_classes(device)
    for row in rows:
        if row["implementation"] == "semigcn":
            semigcn_trainer = _SemigcnTrainer(data, dataset.num_classes, [range(row["runs"])], max_epochs)
            row["gpu_seconds_per_epoch"] = semigcn_trainer.profile_runs()
        elif row["implementation"] in trainer_classes:
            trainer = trainer_classes[row["implementation"]](data, dataset.num_classes)
            row["gpu_seconds_per_epoch"] = measure_gpu_seconds(Workload(trainer.run_epoch), device)


def build_table(rows: Sequence[TrainingRow], *notes: str) -> TextTable:
    """Tabulate times and speedups, with one column per dataset and one for their geometric mean."""
    dataset_names = list(dict.fromkeys(row["dataset"] for row in rows))
    seconds = {(row["implementation"], row["dataset"]): row["seconds_per_epoch"] for row in rows}
    batched = f"{max(row['runs'] for row in rows)} runs"
    capture_notes = [
        f"Tuned PyTorch on {row['dataset']}: {row['capture_error']}" for row in rows if "capture_error" in row
    ]
    tuned_suffix = ", capture failed" if capture_notes else ""

    def format_values(values: list[float], decimals: int, suffix: str = "") -> list[str]:
        return [f"{value:.{decimals}f}{suffix}" for value in (*values, statistics.geometric_mean(values))]

    def format_milliseconds(implementation: str, decimals: int) -> list[str]:
        return format_values([1e3 * seconds[implementation, name] for name in dataset_names], decimals)

    def format_ratios(numerator: str, denominator: str, decimals: int) -> list[str]:
        ratios = [seconds[numerator, name] / seconds[denominator, name] for name in dataset_names]
        return format_values(ratios, decimals, suffix="×")

    # On a GPU, an epoch of one of the batched runs takes microseconds.
    batched_decimals = 3 if min(seconds.values()) >= 1e-5 else 4
    table_rows = [
        ["Stock PyG (ms)", *format_milliseconds("stock-pyg", decimals=1)],
        [f"Tuned PyTorch{tuned_suffix} (ms)", *format_milliseconds("tuned-pytorch", decimals=2)],
        [f"semigcn, {batched} (ms)", *format_milliseconds("semigcn", batched_decimals)],
        ["semigcn, single run (ms)", *format_milliseconds("semigcn-alone", decimals=3)],
        [f"{batched}: speedup over stock PyG", *format_ratios("stock-pyg", "semigcn", decimals=0)],
        [f"{batched}: speedup over tuned PyTorch", *format_ratios("tuned-pytorch", "semigcn", decimals=1)],
        ["Single run: speedup over tuned PyTorch", *format_ratios("tuned-pytorch", "semigcn-alone", decimals=1)],
        [f"{batched}: slowdown with one core busy", *format_ratios("semigcn-busy", "semigcn", decimals=2)],
    ]
    titles = {"stock-pyg": "Stock PyG", "tuned-pytorch": "Tuned PyTorch", "semigcn": f"semigcn, {batched}"}
    for implementation, title in titles.items():
        gpu_seconds = [row.get("gpu_seconds_per_epoch") for row in rows if row["implementation"] == implementation]
        gpu_milliseconds = [1e3 * value for value in gpu_seconds if value]
        if len(gpu_milliseconds) == len(dataset_names):
            table_rows.append([f"{title}: GPU time (ms)", *format_values(gpu_milliseconds, decimals=4)])
    return TextTable(
        title="Time per epoch (training + validation) per run",
        header=["", *map(str.capitalize, dataset_names), "Geometric mean"],
        rows=table_rows,
        notes=["semigcn's times include setup and prediction; the baselines' times do not.", *capture_notes, *notes],
        num_text_columns=1,
    )


def run_benchmark(
    dataset_names: Sequence[str],
    data_directory: Path | None,
    *,
    num_runs: int,
    max_epochs: int,
    num_rounds: int,
    device_name: str,
    output_directory: Path,
) -> None:
    """Time GCN training on each Planetoid dataset, and save ``training.json`` and its table."""
    device = resolve_device(device_name)
    datasets = {name: load_planetoid(name, data_directory) for name in dataset_names}
    benchmark = CaseBenchmark[str, TrainingRow](
        name="training",
        cases=dataset_names,
        time_case=lambda name: time_dataset(datasets[name], device, num_runs, max_epochs, num_rounds),
        profile_case=lambda name, rows: profile_dataset(datasets[name], rows, device, max_epochs),
        build_table=lambda rows_by_case, notes: build_table([row for rows in rows_by_case for row in rows], *notes),
    )
    run_cases(benchmark, device, output_directory)
