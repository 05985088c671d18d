"""The rows of Tables 2 and 3, and their comparison with the published accuracies."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NotRequired

from torch_geometric.data import Data

from semigcn.data import Dataset
from semigcn.reporting.intervals import compute_standard_error
from semigcn.reporting.tables import TextTable

from .experiment import Claim, format_dataset_title
from .paper import DATASET_TITLES
from .protocol import Measurement

TOLERANCE_POINTS = 1.0
HEADER = ("Method", "Dataset", "Runs", "Ours", "Paper", "Gap", "Median", "At chance", "Seconds")
LEGEND = (
    "Test accuracy in percent: mean ± standard error, and its gap to the paper. At chance: runs that the authors' rule "
    "stopped with a validation loss above 99% of that of a uniform prediction; the mean includes them. "
    "Seconds: training time of all runs. A figure counts as reproduced unless ours is lower by more than one point and "
    "by more than two standard errors."
)


class AccuracyRow(Measurement):
    """One method on one dataset. ``paper`` is the published accuracy, if there is one."""

    method: str
    dataset: str
    mean: float
    standard_error: float | None
    median: float
    paper: float | None
    paper_standard_error: float | None
    unpublished_files: list[str]
    labelled_nodes: dict[str, int]
    variants: NotRequired[list[Measurement]]
    selected_method: NotRequired[str]  # of the row `best`
    lambda_max: NotRequired[float]


def count_labeled_nodes(data: Data) -> dict[str, int]:
    """Count the labeled nodes in total, and in each of the three masks."""
    counts = {"all": int((data.y >= 0).sum())}
    for split_name in ("train", "val", "test"):
        counts[split_name] = int(data[f"{split_name}_mask"].sum())
    return counts


def build_accuracy_row(
    method: str,
    dataset: Dataset,
    split: Data,
    measurement: Measurement,
    paper_accuracy: float | None,
    paper_standard_error: float | None = None,
) -> AccuracyRow:
    """Add summary statistics, the published accuracy and the sizes of ``split`` to a measurement."""
    accuracies = measurement["accuracies"]
    return {
        "method": method,
        "dataset": dataset.name,
        "mean": statistics.fmean(accuracies),
        "standard_error": compute_standard_error(accuracies),
        "median": statistics.median(accuracies),
        "paper": paper_accuracy,
        "paper_standard_error": paper_standard_error,
        "unpublished_files": list(dataset.unpublished),
        "labelled_nodes": count_labeled_nodes(split),
        **measurement,
    }


def _format_dataset(row: AccuracyRow) -> str:
    return format_dataset_title(row["dataset"], row["unpublished_files"])


def _format_gap_to_paper(row: AccuracyRow) -> str:
    return "" if row["paper"] is None else f"{round(row['mean'], 1) - row['paper']:+z.1f}"


def _format_with_standard_error(accuracy: float | None, standard_error: float | None, error_digits: int) -> str:
    if accuracy is None:
        return ""
    if standard_error is None:
        return f"{accuracy:.1f}"
    return f"{accuracy:.1f} ± {standard_error:.{error_digits}f}"


def _build_accuracy_claim(method_title: str, rows: Sequence[AccuracyRow], reproduced: bool) -> Claim:
    datasets = ", ".join(map(_format_dataset, rows))
    gaps = ", ".join(map(_format_gap_to_paper, rows))
    return Claim(f"{method_title} on {datasets}", reproduced, gaps)


def compare_with_paper(rows: Sequence[AccuracyRow], method_titles: Mapping[str, str]) -> list[Claim]:
    """Return, for each method, one claim for its reproduced accuracies and one for each that is not reproduced."""
    claims = []
    for method, title in method_titles.items():
        reproduced_rows = []
        failed_rows = []
        for row in rows:
            if row["method"] != method or row["paper"] is None:
                continue
            standard_error = math.hypot(row["standard_error"] or 0, row["paper_standard_error"] or 0)
            if row["mean"] >= row["paper"] - max(TOLERANCE_POINTS, 2 * standard_error):
                reproduced_rows.append(row)
            else:
                failed_rows.append(row)
        if reproduced_rows:
            claims.append(_build_accuracy_claim(title, reproduced_rows, reproduced=True))
        claims += [_build_accuracy_claim(title, [row], reproduced=False) for row in failed_rows]
    return claims


def format_data_note(
    dataset_name: str, unpublished_files: Sequence[str], label_counts: Mapping[str, int], random_splits: bool = False
) -> str:
    """Return the footnote that lists the files that differ from the published ones, and the labels available."""
    note = (
        f"† {DATASET_TITLES[dataset_name]} was not measured on the published data: these files differ: "
        f"{', '.join(unpublished_files)}. {label_counts['all']:,} nodes have a label"
    )
    if random_splits:
        return f"{note}; random splits are drawn from those."
    return f"{note}, among them {label_counts['val']} of the 500 validation nodes."


def build_accuracy_table(title: str, rows: Sequence[AccuracyRow], method_titles: Mapping[str, str]) -> TextTable:
    """Build a table with one row per method and dataset, in the order of ``method_titles``."""
    method_order = list(method_titles)
    table_rows = []
    note_by_dataset = {}
    for row in sorted(rows, key=lambda row: method_order.index(row["method"])):
        if row["unpublished_files"] and row["dataset"] not in note_by_dataset:
            note_by_dataset[row["dataset"]] = format_data_note(
                row["dataset"],
                row["unpublished_files"],
                row["labelled_nodes"],
                random_splits=row["method"] == "gcn-random-splits",
            )
        table_rows.append(
            [
                method_titles[row["method"]],
                _format_dataset(row),
                str(len(row["accuracies"])),
                _format_with_standard_error(row["mean"], row["standard_error"], error_digits=2),
                _format_with_standard_error(row["paper"], row["paper_standard_error"], error_digits=1),
                _format_gap_to_paper(row),
                f"{row['median']:.1f}",
                str(row.get("stopped_at_chance", "")),
                f"{row['seconds']:.1f}",
            ]
        )
    return TextTable(title, HEADER, table_rows, [LEGEND, *note_by_dataset.values()])
