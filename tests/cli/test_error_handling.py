"""Invalid input or a system failure gives the correct result or one message, and destroys no earlier output."""

import errno
import tempfile

import numpy as np
import pandas as pd
import pytest

EDGES = "source,target\na,b\nb,c\nd,e\ne,f\n"
NODES = "id,size,label\na,1,x\nb,2,x\nc,3,\nd,8,y\ne,9,y\nf,7,\n"

parametrize_memory_limit = pytest.mark.parametrize("memory_options", [[], ["--max-memory", 1]])


@pytest.fixture
def run_on_tables(run_command, tmp_path):
    """Write an edge list and a node table, run a command on them, and return its exit status or error message."""

    def write_and_run(*arguments, edges=EDGES, nodes=NODES, output_name="out"):
        (tmp_path / "e.csv").write_text(edges)
        input_options = ["--edges", tmp_path / "e.csv"]
        if nodes is not None:
            (tmp_path / "n.csv").write_text(nodes)
            input_options += ["--nodes", tmp_path / "n.csv"]
        return run_command(*arguments, *input_options, "--out", tmp_path / output_name).status

    return write_and_run


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@parametrize_memory_limit
@pytest.mark.parametrize(
    ("tables", "expected_message"),
    [
        ({"edges": ""}, "e.csv has no rows"),
        ({"edges": "source,target\n", "nodes": None}, "a table of ids and labels"),
        ({"edges": "source,target\n", "nodes": "id,label\n"}, "n.csv has no rows"),
        ({"nodes": "id,size,label\na,1,\nb,2,\n"}, "no node has a label"),
        ({"nodes": "id,label\na,x\nb,x\n"}, "every label is 'x'"),
        ({"nodes": NODES.replace("3", "inf")}, "line 4, column 'size': 'inf' is not a finite number"),
        ({"nodes": NODES.replace("3", "-1e300")}, "line 4, column 'size'"),
    ],
)
def test_invalid_input_gives_one_message_and_no_output(
    run_on_tables, tmp_path, tables, expected_message, memory_options
):
    assert expected_message in run_on_tables("fit", *memory_options, **tables)
    assert not any((tmp_path / "out").iterdir())


@parametrize_memory_limit
@pytest.mark.parametrize("tables", [{"nodes": NODES.replace("3", "NaN")}, {"edges": "source,target\n"}])
def test_missing_value_or_empty_edge_list_gives_correct_labels(run_on_tables, tmp_path, tables, memory_options):
    assert run_on_tables("fit", "--model", "gcn", *memory_options, **tables) == 0
    assert "".join(pd.read_csv(tmp_path / "out" / "predictions.csv")["label"]) == "xxxyyy"


def test_prepare_and_predict_reject_an_empty_graph(run_on_tables, tmp_path):
    assert run_on_tables("fit", "--model", "lp") == 0
    for arguments in (["prepare"], ["predict", tmp_path / "out"]):
        assert "has no nodes" in run_on_tables(*arguments, edges="source,target\n", nodes=None, output_name="other")


def test_infinite_value_in_a_feature_matrix_is_reported_with_its_row(run_on_tables, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[np.nan, 1], [0, 1], [np.nan, -np.inf]]))
    assert "row 2 of" in run_on_tables("fit", "--features", tmp_path / "x.npy")


def test_graph_over_the_size_limit_is_rejected(run_on_tables, monkeypatch):
    monkeypatch.setattr("semigcn.tasks.node.memory_limits.MAX_NUM_LOGITS", 11)
    assert "6 nodes times 2 classes is over the limit" in run_on_tables("fit", "--model", "gcn")


def test_out_of_memory_gives_one_message(run_on_tables):
    assert run_on_tables("fit", "--hidden", 10**15).startswith("error: out of memory;")


@pytest.mark.parametrize("command", ["fit", "prepare"])
def test_read_only_output_directory_is_rejected(run_on_tables, monkeypatch, command):
    def raise_read_only(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_read_only)
    assert "is not writable: Read-only" in run_on_tables(command)


@pytest.mark.parametrize(
    ("first_arguments", "failing_arguments"),
    [
        (["fit", "--model", "majority"], ["fit", "--model", "lp"]),
        (["fit", "--model", "majority"], ["fit", "--max-memory", 1]),
        (["prepare"], ["prepare"]),
    ],
)
def test_full_disk_keeps_the_earlier_outputs(
    run_on_tables, run_command, tmp_path, small_chunks, first_arguments, failing_arguments
):
    resource = pytest.importorskip("resource")
    edges = EDGES + "".join(f"a,{node}\n" for node in range(300))
    assert run_on_tables(*first_arguments, edges=edges) == 0
    expected_contents = read_directory_contents(tmp_path / "out")

    path_options = ["--edges", tmp_path / "e.csv", "--nodes", tmp_path / "n.csv", "--out", tmp_path / "out"]
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, hard_limit))
    try:
        result = run_command(*failing_arguments, *path_options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert "File too large; check the path, its permissions and the free space" in result.status
    assert read_directory_contents(tmp_path / "out") == expected_contents
