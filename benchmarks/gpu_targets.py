"""``semigcn bench targets``: the GPU speed targets beside the saved results of the benchmarks that measure them."""

import json
import statistics
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from semigcn.cli.output import save_results
from semigcn.errors import InputError
from semigcn.reporting.tables import TextTable
from semigcn.utils.environment import Environment, format_environment

from .gpu_suite import GRAPHS, LAYER_WIDTHS, SPMM_WIDTHS
from .layers_report import LayerRow, compute_speedups
from .options import CITATION_DATASETS
from .runtime_records import RuntimeRow
from .speedups import compute_speedup, drop_missing, format_mean_and_lowest
from .spmm_report import SpmmRow, compute_spmm_speedup
from .training import TrainingRow

RESULT_NAMES = ("spmm", "layers-gpu", "training", "runtime")
NUM_LAYER_GRAPHS = len(GRAPHS) - 1  # all but SPMM_ONLY_GRAPH
LARGE_GRAPHS = ("hubs", "uniform")
NUM_TRAINING_RUNS = 100
LARGEST_EDGE_COUNT = 10**8
MAX_PEAK_BYTES = 80 * 10**9

type Verdict = Literal["met", "missed", "incomplete", "not measured", "capture failed"]


class TargetRow(TypedDict):
    """A row of ``targets.json``, formatted as in its table.

    Attributes:
        measured: The quantity that the target applies to.
        other_clock: The same comparison in GPU time if ``measured`` is in wall time, and the reverse.
        cases: The numbers of measured and of expected cases.
    """

    comparison: str
    target: str
    measured: str
    other_clock: str
    cases: str
    verdict: Verdict


class Target(NamedTuple):
    """The lower bounds on the geometric mean and on the lowest of the ratios in ``num_cases`` cases."""

    comparison: str
    num_cases: int
    min_mean: float | None = None
    min_lowest: float | None = None


def _evaluate_ratios(target: Target, ratios: Sequence[float], other_clock: str = "") -> TargetRow:
    verdict: Verdict
    if not ratios:
        verdict = "not measured"
    elif len(ratios) < target.num_cases:
        verdict = "incomplete"
    elif statistics.geometric_mean(ratios) >= (target.min_mean or 0) and min(ratios) >= (target.min_lowest or 0):
        verdict = "met"
    else:
        verdict = "missed"
    mean_bound = f"{target.min_mean:g}×" if target.min_mean else ""
    lowest_bound = f"({target.min_lowest:.1f})" if target.min_lowest else ""
    return TargetRow(
        comparison=target.comparison,
        target=f"{mean_bound} {lowest_bound}".strip(),
        measured=format_mean_and_lowest(ratios),
        other_clock=other_clock,
        cases=f"{len(ratios)}/{target.num_cases}",
        verdict=verdict,
    )


def _evaluate_speedups[Case](
    target: Target, cases: Sequence[Case], compute: Callable[[Case, bool], float | None], use_gpu_time: bool = False
) -> TargetRow:
    """Evaluate ``target`` on ``compute(case, use_gpu_time)``, and show the speedups by the other clock beside it."""
    speedups = drop_missing(compute(case, use_gpu_time) for case in cases)
    other_speedups = drop_missing(compute(case, not use_gpu_time) for case in cases)
    other_clock = ""
    if other_speedups and len(other_speedups) == len(cases):
        other_clock = f"{'wall' if use_gpu_time else 'GPU'} time: {format_mean_and_lowest(other_speedups)}"
    return _evaluate_ratios(target, speedups, other_clock)


def _group_rows[Row](rows: Sequence[Row], get_key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(get_key(row), []).append(row)
    return list(groups.values())


def _evaluate_spmm(rows: Sequence[SpmmRow]) -> TargetRow:
    target = Target("SpMM kernel over cuSPARSE, GPU time", len(GRAPHS) * len(SPMM_WIDTHS), min_mean=2, min_lowest=1.1)
    cases = _group_rows(rows, lambda row: (row["graph"], row["width"]))
    return _evaluate_speedups(target, cases, compute_spmm_speedup, use_gpu_time=True)


def _compute_speedup_over_pyg(rows: Sequence[LayerRow], use_gpu_time: bool) -> float | None:
    return compute_speedups(rows, use_gpu_time).pyg_default


def _compute_speedup_over_cusparse(rows: Sequence[LayerRow], use_gpu_time: bool) -> float | None:
    baselines = [row for row in rows if not row["implementation"].startswith("dgl")]
    return compute_speedups(baselines, use_gpu_time).dgl_or_cusparse


def _compute_memory_ratio(rows: Sequence[LayerRow]) -> float | None:
    return compute_speedup({row["implementation"]: row["peak_bytes"] for row in rows}, ["pyg"])


def _evaluate_layers(rows: Sequence[LayerRow]) -> Iterator[TargetRow]:
    all_cases = _group_rows(rows, lambda row: (row["layer"], row["graph"], tuple(row["widths"])))
    cases = {name: [case for case in all_cases if case[0]["layer"] == name] for name in LAYER_WIDTHS}
    num_cases = {name: NUM_LAYER_GRAPHS * len(widths) for name, widths in LAYER_WIDTHS.items()}

    target = Target("GCNConv step over a cuSPARSE layer", num_cases["GCNConv"], min_mean=1.5, min_lowest=1)
    yield _evaluate_speedups(target, cases["GCNConv"], _compute_speedup_over_cusparse)
    for name, min_mean in (("GCNConv", 5), ("SAGEConv", 4)):
        target = Target(f"{name} step over PyG", num_cases[name], min_mean)
        yield _evaluate_speedups(target, cases[name], _compute_speedup_over_pyg)

    large_gat_cases = [case for case in cases["GATConv"] if case[0]["graph"] in LARGE_GRAPHS]
    target = Target("GATConv step over PyG, 10M nonzeros", len(LARGE_GRAPHS), min_mean=10)
    yield _evaluate_speedups(target, large_gat_cases, _compute_speedup_over_pyg)
    target = Target("GATConv peak memory, PyG over semigcn", len(LARGE_GRAPHS), min_mean=5)
    yield _evaluate_ratios(target, drop_missing(map(_compute_memory_ratio, large_gat_cases)))

    target = Target("Any layer over PyG", sum(num_cases.values()), min_lowest=1.2)
    yield _evaluate_speedups(target, all_cases, _compute_speedup_over_pyg)


def _compute_training_speedup(baseline: str, rows: Sequence[TrainingRow], use_gpu_time: bool) -> float | None:
    seconds = {
        row["implementation"]: row.get("gpu_seconds_per_epoch") if use_gpu_time else row["seconds_per_epoch"]
        for row in rows
        if "capture_error" not in row and (row["implementation"] != "semigcn" or row["runs"] == NUM_TRAINING_RUNS)
    }
    return compute_speedup(seconds, [baseline])


def _evaluate_training(rows: Sequence[TrainingRow]) -> Iterator[TargetRow]:
    cases = _group_rows(rows, lambda row: row["dataset"])
    target = Target(f"{NUM_TRAINING_RUNS} runs over stock PyG", len(CITATION_DATASETS), min_mean=300)
    yield _evaluate_speedups(target, cases, partial(_compute_training_speedup, "stock-pyg"))

    target = Target(f"{NUM_TRAINING_RUNS} runs over tuned PyTorch in a CUDA graph", len(CITATION_DATASETS), min_mean=10)
    target_row = _evaluate_speedups(target, cases, partial(_compute_training_speedup, "tuned-pytorch"))
    if any("capture_error" in row for row in rows):
        target_row["verdict"] = "capture failed"
    yield target_row


def _evaluate_largest_graph(rows: Sequence[RuntimeRow]) -> TargetRow:
    target_row = TargetRow(
        comparison="Peak memory of an epoch on 100M edges",
        target=f"{MAX_PEAK_BYTES / 1e9:g} GB",
        measured="",
        other_clock="",
        cases="0/1",
        verdict="not measured",
    )
    for row in rows:
        is_measured_on_gpu = row["device"] != "cpu" and row["status"] != "unavailable"
        if is_measured_on_gpu and row["implementation"] == "semigcn" and row["edges"] == LARGEST_EDGE_COUNT:
            peak_bytes = row["peak_bytes"]
            target_row["measured"] = "out of memory" if peak_bytes is None else f"{peak_bytes / 1e9:.1f} GB"
            target_row["cases"] = "1/1"
            target_row["verdict"] = "met" if peak_bytes is not None and peak_bytes <= MAX_PEAK_BYTES else "missed"
    return target_row


def _read_results(directory: Path) -> tuple[Environment, dict[str, list[Any]]]:
    """Return the common environment of the result files in ``directory``, and the rows of each of ``RESULT_NAMES``."""
    rows_by_name: dict[str, list[Any]] = {name: [] for name in RESULT_NAMES}
    environments: dict[str, Environment] = {}
    for name in RESULT_NAMES:
        path = directory / f"{name}.json"
        if path.exists():
            try:
                results = json.loads(path.read_text())
                rows_by_name[name] = results["rows"]
                environments[path.name] = results["environment"]
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path} is not a result file of semigcn bench: {error!r}") from error
    if not environments:
        file_names = ", ".join(f"{name}.json" for name in RESULT_NAMES)
        raise InputError(f"{directory} contains none of {file_names}; run those benchmarks with the same --out")
    first_name, environment = next(iter(environments.items()))
    for name, other_environment in environments.items():
        if other_environment != environment:
            raise InputError(f"{first_name} and {name} in {directory} are from different hardware or versions")
    return environment, rows_by_name


def save_report(directory: Path) -> None:
    """Evaluate every target on the result files in ``directory``, and save ``targets.json`` and its table there.

    Raises:
        InputError: If there is no result file, one is malformed, or they are from different environments.
    """
    environment, rows_by_name = _read_results(directory)
    rows = [
        _evaluate_spmm(rows_by_name["spmm"]),
        *_evaluate_layers(rows_by_name["layers-gpu"]),
        *_evaluate_training(rows_by_name["training"]),
        _evaluate_largest_graph(rows_by_name["runtime"]),
    ]
    notes = ["Ratios are geometric means, with the lowest in parentheses, in wall time unless stated otherwise."]
    if environment["gpu"] is None:
        notes.append("These results are from a CPU. The targets apply to a GPU.")
    table = TextTable(
        title="GPU speed targets",
        header=["Comparison", "Target", "Measured", "By the other clock", "Cases", "Verdict"],
        rows=[[str(cell) for cell in row.values()] for row in rows],
        notes=[*notes, format_environment(environment)],
        num_text_columns=1,
    )
    save_results(directory, "targets", environment, rows, table)
