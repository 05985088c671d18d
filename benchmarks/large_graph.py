"""``semigcn bench large``: out-of-core ``prepare``, ``fit`` and ``predict`` on a generated graph."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow.csv

from semigcn.reporting.tables import TextTable

from .cpu_runner import run_cpu_benchmark
from .python_process import PythonArguments, run_python
from .synthetic_csv import EDGES_PER_NODE, write_synthetic_graph

NUM_FEATURES = 64
LABELED_FRACTION = 0.01
MAX_MEMORY = "4GB"  # the value of --max-memory


class LargeGraphRow(TypedDict):
    """A row of ``large.json``.

    Attributes:
        own_bytes: The peak anonymous RSS of the process, which excludes memory-mapped files.
        accuracy: The accuracy on all nodes in percent, for a command that writes predictions.
    """

    nodes: int
    edges: int
    csv_bytes: int
    command: str
    seconds: float
    own_bytes: int
    store_bytes: int
    accuracy: NotRequired[float]


def _sum_file_sizes(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def _score_predictions_file(path: Path, y: np.ndarray) -> float:
    """Return the accuracy in percent of a ``predictions.csv`` file against the true classes ``y``."""
    convert_options = pyarrow.csv.ConvertOptions(include_columns=["label"])
    predicted = pyarrow.csv.read_csv(path, convert_options=convert_options)["label"].to_numpy()
    return 100 * float((predicted == y).mean())


def measure_commands(num_nodes: int, include_model_search: bool, parent_directory: Path) -> Iterator[LargeGraphRow]:
    """Generate a graph in a temporary subdirectory of ``parent_directory``, and measure each command on it."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as work_directory:
        edges_path = Path(work_directory, "edges.csv")
        nodes_path = Path(work_directory, "nodes.csv")
        store_directory = Path(work_directory, "store")
        model_directory = Path(work_directory, "fit")
        predict_directory = Path(work_directory, "predict")
        y = write_synthetic_graph(edges_path, nodes_path, num_nodes, NUM_FEATURES, LABELED_FRACTION)
        csv_bytes = _sum_file_sizes([edges_path, nodes_path])

        options: PythonArguments = ["--edges", store_directory, "--max-memory", MAX_MEMORY]
        commands: dict[str, PythonArguments] = {
            "prepare": ["prepare", "--edges", edges_path, "--nodes", nodes_path, "--out", store_directory],
            "fit --model gcn --epochs 1": ["fit", *options, "--model", "gcn", "--epochs", 1, "--out", model_directory],
            "predict": ["predict", model_directory, *options, "--out", predict_directory],
        }
        if include_model_search:
            commands["fit"] = ["fit", *options, "--out", model_directory]

        for command, arguments in commands.items():
            result = run_python(["-m", "semigcn", *arguments])
            row = LargeGraphRow(
                nodes=num_nodes,
                edges=EDGES_PER_NODE * num_nodes,
                csv_bytes=csv_bytes,
                command=command,
                seconds=result.seconds,
                own_bytes=result.peak_anonymous_bytes,
                store_bytes=_sum_file_sizes(store_directory.iterdir()),
            )
            if command != "prepare":
                output_directory = predict_directory if command == "predict" else model_directory
                row["accuracy"] = _score_predictions_file(output_directory / "predictions.csv", y)
            yield row


def build_table(rows: Sequence[LargeGraphRow], environment_note: str) -> TextTable:
    """Tabulate each command's time, peak anonymous RSS and accuracy."""
    table_rows = []
    for row in rows:
        accuracy = f"{row['accuracy']:.4}" if "accuracy" in row else ""
        table_rows.append([row["command"], f"{row['seconds']:.0f}", f"{row['own_bytes'] / 1e9:.1f}", accuracy])
    first_row = rows[0]
    graph_note = (
        f"{first_row['nodes']:,} nodes ({LABELED_FRACTION:.0%} labeled), {first_row['edges']:,} edges and "
        f"{NUM_FEATURES} features. The CSV files take {first_row['csv_bytes'] / 1e9:.1f} GB and the store "
        f"{first_row['store_bytes'] / 1e9:.1f} GB. Anonymous RSS excludes memory-mapped files."
    )
    return TextTable(
        title="Out-of-core commands on a large graph",
        header=["Command", "Time (s)", "Peak anonymous RSS (GB)", "Accuracy (%)"],
        rows=table_rows,
        notes=[graph_note, environment_note],
        num_text_columns=1,
    )


def run_benchmark(num_nodes: int, *, include_model_search: bool, output_directory: Path) -> None:
    """Measure the commands, with temporary files in ``output_directory``, and save ``large.json`` and its table."""
    measurements = measure_commands(num_nodes, include_model_search, parent_directory=output_directory)
    run_cpu_benchmark("large", measurements, build_table, output_directory)
