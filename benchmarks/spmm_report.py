"""The result rows and the table of ``semigcn bench spmm``."""

import statistics
from collections.abc import Sequence
from typing import NotRequired, TypedDict

from semigcn.reporting.tables import TextTable

from .speedups import compute_speedup, drop_missing, format_mean_and_lowest

BASELINES = ("torch-matmul", "torch-addmm")


class SpmmRow(TypedDict):
    """A row of ``spmm.json``.

    Attributes:
        width: The number of columns of the dense operand.
        seconds: The median wall time per product.
        gpu_seconds: On CUDA, the summed kernel time per product, or None if the profile was incomplete.
    """

    graph: str
    nodes: int
    nnz: int
    width: int
    implementation: str
    seconds: float
    gpu_seconds: NotRequired[float | None]


def compute_spmm_speedup(
    rows: Sequence[SpmmRow], use_gpu_time: bool, baselines: Sequence[str] = BASELINES
) -> float | None:
    """Return semigcn's speedup over the fastest of ``baselines``, from the rows of one case."""
    seconds = {row["implementation"]: row.get("gpu_seconds") if use_gpu_time else row["seconds"] for row in rows}
    return compute_speedup(seconds, baselines)


def _format_geometric_mean(cases: Sequence[Sequence[SpmmRow]], use_gpu_time: bool) -> str:
    speedups = drop_missing(compute_spmm_speedup(rows, use_gpu_time) for rows in cases)
    return f"{statistics.geometric_mean(speedups):.2f}×" if speedups else ""


def _format_section(
    rows_by_case: Sequence[Sequence[SpmmRow]], widths: Sequence[int], use_gpu_time: bool
) -> list[list[str]]:
    """Format one table row per graph and one for their geometric means, each with a cell per width and for all."""

    def format_cells(cases: Sequence[Sequence[SpmmRow]]) -> list[str]:
        cases_by_width = [[rows for rows in cases if rows[0]["width"] == width] for width in widths]
        return [_format_geometric_mean(column_cases, use_gpu_time) for column_cases in (*cases_by_width, cases)]

    table_rows = []
    for graph_name, nnz in dict.fromkeys((rows[0]["graph"], rows[0]["nnz"]) for rows in rows_by_case):
        graph_cases = [rows for rows in rows_by_case if rows[0]["graph"] == graph_name]
        table_rows.append([graph_name, f"{nnz:,}", *format_cells(graph_cases)])
    table_rows.append(["Geometric mean", "", *format_cells(rows_by_case)])
    return table_rows


def _format_summary(rows_by_case: Sequence[Sequence[SpmmRow]], title: str, use_gpu_time: bool) -> str:
    speedups = drop_missing(compute_spmm_speedup(rows, use_gpu_time) for rows in rows_by_case)
    matmul_speedups = drop_missing(compute_spmm_speedup(rows, use_gpu_time, ["torch-matmul"]) for rows in rows_by_case)
    return (
        f"{title}, geometric mean (lowest) of {len(speedups)} cases: {format_mean_and_lowest(speedups)}; "
        f"over matrix @ x alone: {format_mean_and_lowest(matmul_speedups)}."
    )


def build_table(rows_by_case: Sequence[Sequence[SpmmRow]], library: str, notes: Sequence[str]) -> TextTable:
    """Tabulate the speedups over ``library`` by graph and width: in GPU time if it was measured, and in wall time."""
    widths = sorted({rows[0]["width"] for rows in rows_by_case})
    header = ["Graph", "Nonzeros", *(f"Width {width}" for width in widths), "All widths"]
    table_rows = []
    summaries = []
    for title, use_gpu_time in (("GPU time", True), ("Wall time", False)):
        if any(compute_spmm_speedup(rows, use_gpu_time) for rows in rows_by_case):
            table_rows.append([title, *[""] * (len(header) - 1)])
            table_rows.extend(_format_section(rows_by_case, widths, use_gpu_time))
            summaries.append(_format_summary(rows_by_case, title, use_gpu_time))
    method_note = "The baseline is the faster of matrix @ x and addmm with beta=0, on a CSR tensor with int32 indices."
    return TextTable(
        title=f"Speedup of semigcn's SpMM over {library}",
        header=header,
        rows=table_rows,
        notes=[*summaries, method_note, *notes],
        num_text_columns=1,
    )
