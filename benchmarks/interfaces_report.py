"""The result rows and the table of ``semigcn bench interfaces``."""

import statistics
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple, Required, TypedDict

from semigcn.reporting.tables import TextTable

STARTUP = "start-up"  # the value of "way" in the rows that have no graph
MIN_BYTES_FOR_MEMORY_SCALING = 2**24  # below this, the allocator's cached memory hides the scaling


class InterfaceRow(TypedDict, total=False):
    """A row of ``interfaces.json``. The ``peer_*`` keys hold the same measurements for the PyG baseline.

    Attributes:
        way: The interface: ``"layer"``, ``"python"``, ``"command"`` or ``STARTUP``.
        feature: The workload's name.
        entries: The number of directed edges.
        bytes: The peak increase in RSS during a call, or the peak anonymous RSS of a command.
        cold: Seconds for a call on a new graph, or for a command with an empty kernel cache.
        warm: Seconds for a repeated call or command.
    """

    way: Required[str]
    feature: Required[str]
    shape: str
    size: str
    nodes: int
    entries: int
    bytes: int
    cold: float
    warm: float
    peer_bytes: int
    peer_cold: float
    peer_warm: float


class _Ratio(NamedTuple):
    """A ratio of two measurements, with the name of the graph on which they were taken."""

    value: float
    graph_label: str

    def __str__(self) -> str:
        return f"{self.value:.1f}× ({self.graph_label})"


def _format_mean_seconds(rows: Sequence[InterfaceRow], key: Literal["cold", "warm"]) -> str:
    """Format the geometric mean of ``key`` at the usual size, or at all sizes if it was not measured there."""
    measured_rows = [row for row in rows if key in row]
    usual_size_rows = [row for row in measured_rows if row["size"] == "usual"]
    return f"{statistics.geometric_mean(row[key] for row in usual_size_rows or measured_rows):.3g}"


def _format_speedup(
    rows: Sequence[InterfaceRow], key: Literal["cold", "warm"], pyg_key: Literal["peer_cold", "peer_warm"]
) -> str:
    """Format the geometric mean and the minimum of the speedup over PyG, or nothing if there is no baseline."""
    speedups = [_Ratio(row[pyg_key] / row[key], f"{row['shape']}, {row['size']}") for row in rows if pyg_key in row]
    if not speedups:
        return ""
    mean_speedup = statistics.geometric_mean(speedup.value for speedup in speedups)
    return f"{mean_speedup:.1f}×; {min(speedups, key=attrgetter('value'))}"


def _format_max_ratio(ratios: Sequence[_Ratio]) -> str:
    return str(max(ratios, key=attrgetter("value"))) if ratios else ""


def _format_scaling(rows: Sequence[InterfaceRow]) -> list[str]:
    """Format the largest growth over the shapes, of time and of memory, from the usual to the tenfold size."""
    usual_size_rows = {row["shape"]: row for row in rows if row["size"] == "usual"}
    time_ratios = []
    memory_ratios = []
    for row in rows:
        shape = row["shape"]
        if row["size"] == "tenfold" and shape in usual_size_rows:
            usual_size_row = usual_size_rows[shape]
            time_ratios.append(_Ratio(row["warm"] / usual_size_row["warm"], shape))
            if usual_size_row["bytes"] > MIN_BYTES_FOR_MEMORY_SCALING:
                memory_ratios.append(_Ratio(row["bytes"] / usual_size_row["bytes"], shape))
    return [_format_max_ratio(time_ratios), _format_max_ratio(memory_ratios)]


def build_table(rows: Sequence[InterfaceRow], environment_note: str) -> TextTable:
    """Tabulate each workload's time, speedup over PyG and scaling, aggregated over the graphs."""
    rows_by_workload: dict[tuple[str, str], list[InterfaceRow]] = {}
    startup_notes = []
    for row in rows:
        if row["way"] == STARTUP:
            startup_notes.append(f"{row['feature']} takes {row['warm']:.2f} s.")
        else:
            rows_by_workload.setdefault((row["way"], row["feature"]), []).append(row)

    table_rows = [
        [
            interface,
            feature,
            _format_mean_seconds(workload_rows, "cold"),
            _format_mean_seconds(workload_rows, "warm"),
            _format_speedup(workload_rows, "cold", "peer_cold"),
            _format_speedup(workload_rows, "warm", "peer_warm"),
            *_format_scaling(workload_rows),
        ]
        for (interface, feature), workload_rows in rows_by_workload.items()
    ]
    method_note = (
        "Times are geometric means over the shapes at size 'usual'. A speedup is the geometric mean over all graphs, "
        "then the minimum. Scaling is the largest ratio of size 'tenfold' to size 'usual'."
    )
    return TextTable(
        title="Time per interface and feature, and speedup over PyG",
        header=[
            "Interface",
            "Feature",
            "Cold (s)",
            "Warm (s)",
            "Cold speedup",
            "Warm speedup",
            "Time scaling",
            "Memory scaling",
        ],
        rows=table_rows,
        notes=[*startup_notes, method_note, environment_note],
    )
