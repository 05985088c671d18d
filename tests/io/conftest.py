import pytest

from semigcn.io.assemble import read_graph
from semigcn.io.options import ReadOptions

from sample_tables import EDGES_CSV, NODES_CSV


@pytest.fixture
def read_inputs(tmp_path):
    """A function that reads a graph, by default the sample tables. A string input is the content of a CSV file."""

    def write_if_text(role, value):
        if not isinstance(value, str):
            return value
        path = tmp_path / f"{role}.csv"
        path.write_bytes(value.encode())
        return path

    def write_and_read(edges=EDGES_CSV, nodes=NODES_CSV, features=None, label="kind", **options):
        return read_graph(
            write_if_text("edges", edges),
            write_if_text("nodes", nodes),
            write_if_text("features", features),
            options=ReadOptions(label=label, **options),
        )

    return write_and_read
