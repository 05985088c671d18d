"""``semigcn bench fit``: end-to-end time and peak memory of ``semigcn fit``, including imports and file I/O."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.csv

from semigcn.cli.output import create_progress_bar, save_results
from semigcn.io.node_graph import NodeGraph
from semigcn.reporting.tables import TextTable
from semigcn.utils.devices import resolve_device
from semigcn.utils.environment import collect_environment, format_environment

from .public_graphs import PUBLIC_GRAPHS
from .python_process import PYG_FIT_SCRIPT_PATH, PythonArguments, run_python
from .synthetic_csv import write_synthetic_graph

NUM_GENERATED_FEATURES = 32
LABELED_FRACTION = 0.1

# Values of "command" in the results.
_FIT_DEFAULT = "fit"
_FIT_GCN = "fit --model gcn"
_PYG_SCRIPT = "PyG script"
_READ_ONLY = "reading alone"

_READ_GRAPH_SCRIPT = """\
import sys, time
from semigcn.io.assemble import read_graph
start = time.perf_counter()
read_graph(*sys.argv[1:])
print(time.perf_counter() - start)"""


class FitCommandRow(TypedDict):
    """A row of ``fit.json``. ``peak_bytes`` is the peak RSS of the process."""

    graph: str
    command: str
    seconds: float
    peak_bytes: int


def _write_partially_labeled_graph(graph: NodeGraph, edges_path: Path, nodes_path: Path) -> None:
    """Write ``graph`` as two CSV files, with a random ``LABELED_FRACTION`` of its labels.

    The column ``features`` is omitted, because the commands read it from the original JSON file.
    """
    assert graph.labels is not None
    is_unlabeled = np.random.default_rng(0).random(graph.num_nodes) >= LABELED_FRACTION
    labels = graph.labels.values.take(pa.array(np.arange(graph.num_nodes), mask=is_unlabeled))
    feature_columns = {name: column.values for name, column in graph.columns.items() if name != "features"}
    pyarrow.csv.write_csv(pa.table({"id": graph.ids, **feature_columns, "label": labels}), nodes_path)
    source, target = graph.edge_index
    pyarrow.csv.write_csv(pa.table({"source": graph.ids.take(source), "target": graph.ids.take(target)}), edges_path)


def _build_fit_arguments(edges_path: Path, nodes_path: Path, output_directory: Path) -> list[str | Path]:
    return ["-m", "semigcn", "fit", "--edges", edges_path, "--nodes", nodes_path, "--out", output_directory]


def _measure_command(graph_name: str, command: str, arguments: PythonArguments) -> FitCommandRow:
    result = run_python(arguments)
    seconds = result.parse_printed_seconds() if command == _READ_ONLY else result.seconds
    return FitCommandRow(graph=graph_name, command=command, seconds=seconds, peak_bytes=result.peak_rss_bytes)


def measure_public_graph(graph_name: str, graphs_directory: Path, work_directory: Path) -> Iterator[FitCommandRow]:
    """Convert a public graph to CSV files, and time ``fit``, ``fit --model gcn`` and the PyG script on them."""
    edges_path = work_directory / "edges.csv"
    nodes_path = work_directory / "nodes.csv"
    files = PUBLIC_GRAPHS[graph_name]
    _write_partially_labeled_graph(files.read_graph(graphs_directory), edges_path, nodes_path)

    fit_arguments = _build_fit_arguments(edges_path, nodes_path, work_directory)
    pyg_arguments: list[str | Path] = [PYG_FIT_SCRIPT_PATH, edges_path, nodes_path, "label", work_directory / "pyg.csv"]
    features_path = files.resolve_paths(graphs_directory).features
    if features_path is not None:
        fit_arguments += ["--features", features_path]
        pyg_arguments.append(features_path)
    yield _measure_command(graph_name, _FIT_DEFAULT, fit_arguments)
    yield _measure_command(graph_name, _FIT_GCN, [*fit_arguments, "--model", "gcn"])
    yield _measure_command(graph_name, _PYG_SCRIPT, pyg_arguments)


def measure_generated_graph(num_nodes: int, work_directory: Path) -> Iterator[FitCommandRow]:
    """Generate a graph as CSV files, and time ``read_graph`` and ``fit --model gcn`` on them."""
    edges_path = work_directory / "edges.csv"
    nodes_path = work_directory / "nodes.csv"
    write_synthetic_graph(edges_path, nodes_path, num_nodes, NUM_GENERATED_FEATURES, LABELED_FRACTION)

    graph_name = f"{num_nodes:,} nodes"
    fit_arguments = _build_fit_arguments(edges_path, nodes_path, work_directory)
    yield _measure_command(graph_name, _READ_ONLY, ["-c", _READ_GRAPH_SCRIPT, edges_path, nodes_path])
    yield _measure_command(graph_name, _FIT_GCN, [*fit_arguments, "--model", "gcn"])


def build_table(rows: Sequence[FitCommandRow], environment_note: str) -> TextTable:
    """Tabulate each command's time, peak memory and speedup over the PyG script."""
    pyg_seconds = {row["graph"]: row["seconds"] for row in rows if row["command"] == _PYG_SCRIPT}
    table_rows = []
    for row in rows:
        speedup = f"{pyg_seconds[row['graph']] / row['seconds']:.1f}×" if row["graph"] in pyg_seconds else ""
        peak_gigabytes = row["peak_bytes"] / 1e9
        table_rows.append([row["graph"], row["command"], f"{row['seconds']:.1f}", f"{peak_gigabytes:.1f}", speedup])
    method_note = (
        f"One run per command, with {LABELED_FRACTION:.0%} of the nodes labeled. "
        f"The time of '{_READ_ONLY}' excludes imports."
    )
    return TextTable(
        title="End-to-end time of semigcn fit",
        header=["Graph", "Command", "Time (s)", "Peak RSS (GB)", "Speedup over PyG"],
        rows=table_rows,
        notes=[method_note, environment_note],
    )


def run_benchmark(
    graph_names: Sequence[str], graphs_directory: Path, *, num_generated_nodes: int, output_directory: Path
) -> None:
    """Time the commands on each graph, public or ``"generated"``, and save ``fit.json`` and its table."""
    environment = collect_environment(resolve_device("auto"))
    rows: list[FitCommandRow] = []
    with create_progress_bar() as progress:
        for graph_name in progress.track(graph_names, description="Timing"):
            with tempfile.TemporaryDirectory() as work_directory:
                if graph_name == "generated":
                    rows += measure_generated_graph(num_generated_nodes, Path(work_directory))
                else:
                    rows += measure_public_graph(graph_name, graphs_directory, Path(work_directory))
    table = build_table(rows, format_environment(environment))
    save_results(output_directory, "fit", environment, rows, table)
