"""``semigcn bench further-models``: GAT, GraphSAGE, R-GCN and LightGCN on their standard datasets and settings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from semigcn.reporting.intervals import format_mean_with_interval
from semigcn.reporting.tables import TextTable

from .cpu_runner import run_cpu_benchmark
from .published_classifiers import ClassifierRow, evaluate_classifiers
from .published_recommenders import RECALL_CUTOFF, RecommenderRow, evaluate_recommenders

type ModelRow = ClassifierRow | RecommenderRow


def evaluate_models(graphs_directory: Path, num_runs: int, num_recommender_epochs: int) -> Iterator[ModelRow]:
    """Train and evaluate the node classifiers and then the recommenders, yielding one row per model."""
    seeds = range(num_runs)
    yield from evaluate_classifiers(graphs_directory, seeds)
    yield from evaluate_recommenders(graphs_directory, seeds, num_recommender_epochs)


def _format_row(row: ModelRow) -> list[str]:
    if "accuracies" in row:
        return [row["model"], format_mean_with_interval(row["accuracies"]), "", ""]
    return [row["model"], "", f"{np.mean(row['recalls']):.4f}", f"{1e3 * row['seconds_per_epoch']:.0f}"]


def build_table(rows: Sequence[ModelRow], environment_note: str) -> TextTable:
    """Tabulate each classifier's accuracy, and each recommender's recall and time per epoch."""
    return TextTable(
        title="Published models on their standard datasets",
        header=["Model", "Accuracy", f"Recall@{RECALL_CUTOFF}", "Time per epoch (ms)"],
        rows=[_format_row(row) for row in rows],
        notes=["Test accuracy in percent, with its 95% confidence interval.", environment_note],
        num_text_columns=1,
    )


def run_benchmark(
    graphs_directory: Path, *, num_runs: int, num_recommender_epochs: int, output_directory: Path
) -> None:
    """Evaluate every model, and save ``further-models.json`` and its table."""
    measurements = evaluate_models(graphs_directory, num_runs, num_recommender_epochs)
    run_cpu_benchmark("further-models", measurements, build_table, output_directory)
