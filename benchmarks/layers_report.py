"""The result rows and the table of ``semigcn bench layers``."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

from semigcn.reporting.tables import TextTable

from .speedups import compute_speedup

type Mode = Literal["training", "inference"]

MODE_TITLES = {"training": "forward + backward", "inference": "inference"}


class LayerRow(TypedDict):
    """A row of ``layers.json``.

    Attributes:
        entries: The number of directed edges.
        widths: ``in_channels`` and ``out_channels``.
        fresh: Whether each call received a new copy of the graph.
        learned: Whether ``edge_weight`` required a gradient.
        seconds: The median wall time per call.
        peak_bytes: The peak memory of a first call, if it was measured.
        gpu_seconds: On CUDA, the summed kernel time per call, or None if the profile was incomplete.
        is_memory_case: Set if the case exists for its peak memory, and is left out of the means.
    """

    layer: str
    graph: str
    nodes: int
    entries: int
    widths: tuple[int, int]
    weighted: bool
    fresh: bool
    learned: bool
    mode: Mode
    implementation: str
    seconds: float
    peak_bytes: int | None
    gpu_seconds: NotRequired[float | None]
    is_memory_case: NotRequired[bool]


class Speedups(NamedTuple):
    """semigcn's speedup over each group of baselines, or None for a group that was not timed."""

    pyg_default: float | None
    pyg_fastest: float | None
    dgl_or_cusparse: float | None
    fastest_overall: float | None


def compute_speedups(rows: Sequence[LayerRow], use_gpu_time: bool = False) -> Speedups:
    """Compute semigcn's speedups, in wall time or in GPU time, from the rows of one case in one mode."""
    seconds = {row["implementation"]: row.get("gpu_seconds") if use_gpu_time else row["seconds"] for row in rows}
    return Speedups(
        pyg_default=compute_speedup(seconds, ["pyg"]),
        pyg_fastest=compute_speedup(seconds, [name for name in seconds if name.startswith("pyg")]),
        dgl_or_cusparse=compute_speedup(seconds, [name for name in seconds if name.startswith(("dgl", "cusparse"))]),
        fastest_overall=compute_speedup(seconds, [name for name in seconds if name != "semigcn"]),
    )


def _compute_geometric_means(speedups: Sequence[Speedups]) -> Speedups:
    """Return the geometric mean of each field over the cases, or None for a field that some case lacks."""
    columns = zip(*speedups, strict=True)
    return Speedups(*(statistics.geometric_mean(column) if all(column) else None for column in columns))


def _format_speedups(speedups: Iterable[float | None]) -> list[str]:
    return ["" if speedup is None else f"{speedup:.1f}×" for speedup in speedups]


def _format_case_label(row: LayerRow) -> str:
    label = row["graph"]
    if row["learned"]:
        label += ", learned weights"
    elif row["weighted"]:
        label += ", weighted"
    if row["fresh"]:
        label += ", first call"
    return label


def _format_gpu_speedups(speedups: Sequence[Speedups]) -> list[str]:
    """Format the geometric means of the speedups over PyG's default call and over cuSPARSE."""
    means = _compute_geometric_means(speedups)
    return _format_speedups([means.pyg_default, means.dgl_or_cusparse])


def _format_case(rows: Sequence[LayerRow], show_gpu_time: bool) -> list[str]:
    """Format the rows of one case in one mode as one table row."""
    rows_by_implementation = {row["implementation"]: row for row in rows}
    semigcn_row = rows_by_implementation["semigcn"]
    in_channels, out_channels = semigcn_row["widths"]
    peak_bytes = [semigcn_row["peak_bytes"], rows_by_implementation["pyg"]["peak_bytes"]]
    cells = [
        _format_case_label(semigcn_row),
        f"{semigcn_row['entries']:,}",
        f"{in_channels}/{out_channels}",
        f"{semigcn_row['seconds'] * 1e3:,.3f}",
        *_format_speedups(compute_speedups(rows)),
        "/".join(f"{num_bytes / 1e6:,.0f}" for num_bytes in peak_bytes if num_bytes is not None),
    ]
    if show_gpu_time:
        gpu_seconds = semigcn_row.get("gpu_seconds")
        cells.append(f"{gpu_seconds * 1e3:,.3f}" if gpu_seconds else "")
        cells.extend(_format_gpu_speedups([compute_speedups(rows, use_gpu_time=True)]))
    return cells


def _format_means(cases: Sequence[Sequence[LayerRow]], show_gpu_time: bool) -> list[str]:
    """Format the geometric means of the speedups over ``cases`` as one table row."""
    mean_speedups = _compute_geometric_means([compute_speedups(rows) for rows in cases])
    cells = ["Geometric mean, static graphs", "", "", "", *_format_speedups(mean_speedups), ""]
    if show_gpu_time:
        cells.append("")
        cells.extend(_format_gpu_speedups([compute_speedups(rows, use_gpu_time=True) for rows in cases]))
    return cells


def build_table(rows_by_case: Sequence[Sequence[LayerRow]], notes: Sequence[str]) -> TextTable:
    """Tabulate the cases in one section per layer and mode, each with its geometric means over the static graphs."""
    all_rows = [row for case_rows in rows_by_case for row in case_rows]
    show_gpu_time = any("gpu_seconds" in row for row in all_rows)
    has_cusparse = any(row["implementation"] == "cusparse" for row in all_rows)
    other_library = "cuSPARSE" if has_cusparse or show_gpu_time else "DGL"
    header = [
        "Graph",
        "Edges",
        "Channels",
        "Time (ms)",
        "PyG",
        "PyG best",
        other_library,
        "Fastest",
        "Peak MB (semigcn/PyG)",
    ]
    if show_gpu_time:
        header.extend(["GPU time (ms)", "PyG (GPU time)", "cuSPARSE (GPU time)"])

    table_rows = []
    for layer_name, mode in dict.fromkeys((row["layer"], row["mode"]) for row in all_rows):
        table_rows.append([f"{layer_name}: {MODE_TITLES[mode]}", *[""] * (len(header) - 1)])
        static_graph_cases = []
        for case_rows in rows_by_case:
            if case_rows[0]["layer"] != layer_name:
                continue
            rows = [row for row in case_rows if row["mode"] == mode]
            table_rows.append(_format_case(rows, show_gpu_time))
            if not (rows[0]["fresh"] or rows[0]["learned"] or rows[0].get("is_memory_case")):
                static_graph_cases.append(rows)
        if static_graph_cases:
            table_rows.append(_format_means(static_graph_cases, show_gpu_time))

    method_note = (
        "Edges are directed, and channels are input/output. semigcn and PyG are called on a plain edge_index. "
        f"PyG best and {other_library} receive a prenormalized graph if it is static. "
        "Peak memory is that of a first call, including a copy of the graph."
    )
    return TextTable(
        title="Time per layer call in semigcn, and its speedup over each baseline",
        header=header,
        rows=table_rows,
        notes=[method_note, *notes],
        num_text_columns=1,
    )
