"""The table, the chart and the scaling exponents of ``semigcn bench runtime``."""

import math
import statistics
from collections.abc import Sequence

from matplotlib.figure import Figure

from semigcn.reporting.figures import render_png
from semigcn.reporting.tables import TextTable

from .runtime_records import IMPLEMENTATION_TITLES, PowerLawFit, RuntimeRow

TITLE = "Figure 2 of Kipf & Welling (2017), reproduced"
MIN_FIT_EDGES = 100_000  # on smaller graphs, the per-call overhead hides the scaling
IMPLEMENTATION_COLORS = {"semigcn": "#1f6fb2", "pyg": "#e08a1e"}
BAR_GROUP_WIDTH = 0.8


def _group_series(rows: Sequence[RuntimeRow]) -> dict[tuple[str, str], list[RuntimeRow]]:
    """Group ``rows`` by device and implementation, skipping unavailable devices."""
    series: dict[tuple[str, str], list[RuntimeRow]] = {}
    for row in rows:
        if row["status"] != "unavailable":
            series.setdefault((row["device"], row["implementation"]), []).append(row)
    return series


def _format_series_name(device: str, implementation: str) -> str:
    return f"{IMPLEMENTATION_TITLES[implementation]}, {device.upper()}"


def fit_power_laws(rows: Sequence[RuntimeRow]) -> list[PowerLawFit]:
    """Fit ``seconds ∝ edges ** exponent`` for each device and implementation that has at least two timings.

    Only graphs of ``MIN_FIT_EDGES`` or more edges are used, if there are at least two of them.
    """
    fits = []
    for (device, implementation), series_rows in _group_series(rows).items():
        points = [(row["edges"], row["seconds_per_epoch"]) for row in series_rows if row["seconds_per_epoch"]]
        large_graph_points = [(num_edges, seconds) for num_edges, seconds in points if num_edges >= MIN_FIT_EDGES]
        if len(large_graph_points) > 1:
            points = large_graph_points
        if len(points) < 2:
            continue
        log_edges = [math.log(num_edges) for num_edges, _ in points]
        log_seconds = [math.log(seconds) for _, seconds in points]
        exponent = statistics.linear_regression(log_edges, log_seconds).slope
        min_edges, _ = points[0]
        fits.append(PowerLawFit(device=device, implementation=implementation, exponent=exponent, from_edges=min_edges))
    return fits


def _format_measurements(row: RuntimeRow, pyg_seconds: float | None) -> list[str]:
    """Format the cells for time, speedup over PyG, timed epochs and peak memory."""
    if row["status"] == "out-of-memory":
        return ["*", "", "", ""]
    seconds = row["seconds_per_epoch"]
    peak_bytes = row["peak_bytes"]
    if seconds is None or peak_bytes is None:
        return [row["status"], "", "", ""]
    speedup = f"{pyg_seconds / seconds:.1f}×" if pyg_seconds and row["implementation"] != "pyg" else ""
    return [f"{seconds:.5f}", speedup, str(row["epochs"]), f"{peak_bytes / 1e9:.2f}"]


def build_table(rows: Sequence[RuntimeRow], environment_note: str) -> TextTable:
    """Tabulate every case, with a note for each out-of-memory case and each scaling exponent."""
    pyg_seconds = {
        (row["device"], row["edges"]): row["seconds_per_epoch"] for row in rows if row["implementation"] == "pyg"
    }
    show_gpu_time = any("gpu_seconds_per_epoch" in row for row in rows)
    header = ["", "Edges", "Seconds per epoch", "Speedup", "Timed epochs", "Peak memory (GB)"]
    if show_gpu_time:
        header.append("GPU seconds per epoch")
    table_rows = []
    notes = ["An epoch is forward, loss and backward. Peak memory is process RSS on the CPU and tensors on a GPU."]
    for row in rows:
        name = _format_series_name(row["device"], row["implementation"])
        measurements = _format_measurements(row, pyg_seconds.get((row["device"], row["edges"])))
        if show_gpu_time:
            gpu_seconds = row.get("gpu_seconds_per_epoch")
            measurements.append(f"{gpu_seconds:.5f}" if gpu_seconds else "")
        table_rows.append([name, f"{row['edges']:,}", *measurements])
        if row["status"] == "out-of-memory":
            notes.append(f"* {name}, {row['edges']:,} edges, ran out of memory: {row['reason']}")
    for fit in fit_power_laws(rows):
        name = _format_series_name(fit["device"], fit["implementation"])
        notes.append(f"{name}: time scales as edges^{fit['exponent']:.2f} for {fit['from_edges']:,} or more edges.")
    return TextTable(
        title=TITLE,
        header=header,
        rows=table_rows,
        notes=[*notes, environment_note],
        num_text_columns=1,
    )


def render_chart(rows: Sequence[RuntimeRow]) -> bytes:
    """Render seconds per epoch as a log-scale bar chart in PNG format, with ``*`` for out-of-memory cases."""
    series = _group_series(rows)
    edge_counts = sorted({row["edges"] for row in rows})
    all_seconds = [row["seconds_per_epoch"] for row in rows if row["seconds_per_epoch"]] or [1.0]
    y_min = 10 ** math.floor(math.log10(min(all_seconds) / 2))
    bar_width = BAR_GROUP_WIDTH / max(1, len(series))

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for series_index, ((device, implementation), series_rows) in enumerate(series.items()):
        offset = (series_index + 0.5) * bar_width - BAR_GROUP_WIDTH / 2
        positions = [edge_counts.index(row["edges"]) + offset for row in series_rows]
        color = IMPLEMENTATION_COLORS[implementation]
        axes.bar(
            positions,
            [row["seconds_per_epoch"] or 0 for row in series_rows],
            width=bar_width,
            label=_format_series_name(device, implementation),
            color=color,
            edgecolor="white",
            hatch="" if device == "cpu" else "///",
        )
        for position, row in zip(positions, series_rows, strict=True):
            if row["status"] == "out-of-memory":
                axes.text(position, y_min, "*", color=color, fontsize=20, ha="center", va="bottom")

    axes.set_ylim(y_min, 2 * max(all_seconds))
    axes.set(yscale="log", ylabel="Seconds per epoch", xlabel="Edges", xlim=(-0.5, len(edge_counts) - 0.5), title=TITLE)
    axes.set_xticks(range(len(edge_counts)), [f"{num_edges:,}" for num_edges in edge_counts])
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)
    if series:
        has_out_of_memory_case = any(row["status"] == "out-of-memory" for row in rows)
        axes.legend(title="* out of memory" if has_out_of_memory_case else None)
    return render_png(figure)
