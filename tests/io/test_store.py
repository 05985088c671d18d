"""Writing, reading and replacing stores."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.options import ReadOptions
from semigcn.io.prepare import prepare
from semigcn.utils.spill import IN_MEMORY

from labeled_graphs import make_labeled_graph

STORED_FILES_DIRECTORY = Path(__file__).parents[1] / "tasks" / "stored"


def to_comparable_dict(graph):
    """Convert a graph to plain Python values that do not depend on the order of its nodes."""
    ids = np.array(graph.ids.to_pylist())
    order = ids.argsort()
    adjacency = graph.build_adjacency(IN_MEMORY)
    edge_attributes = [values.tolist() for values in (graph.edge_weight, graph.edge_type) if values is not None]
    features = None
    if graph.feature_matrix is not None:
        dense_features = sparse.csr_array(graph.feature_matrix.values)[order].toarray()
        features = np.nan_to_num(dense_features, nan=-9).tolist()
    return {
        "ids": ids[order].tolist(),
        "edges": list(zip(*ids[graph.edge_index].tolist(), *edge_attributes, strict=True)),
        "columns": {name: column.values.take(order).to_pylist() for name, column in graph.columns.items()},
        "labels": graph.labels.values.take(order).to_pylist(),
        "adjacency": (adjacency.weight_scale * adjacency.matrix[order][:, order].toarray()).round(3).tolist(),
        "features": features,
        "directed": graph.directed,
        "num_edge_only_nodes": graph.num_edge_only_nodes,
        "num_self_loops": adjacency.num_self_loops,
        "num_duplicate_edges": adjacency.num_duplicate_edges,
    }


@pytest.fixture
def input_directory(tmp_path):
    """A directory with the edges, nodes and features of one graph in several formats."""
    edges, nodes, _ = make_labeled_graph(300)
    edges["weight"] = edges.index % 5 + 1
    edges["relation"] = np.where(edges.index % 7, "p", "q")
    nodes["remark"] = np.where(nodes.index % 9, 'a 5" disk', 'two\nlines, "quoted"')
    nodes = pd.concat([nodes[20:], nodes[30:35]])  # some nodes are missing, and some are duplicated

    (tmp_path / "edges.csv").write_text("Made in May\n\n" + edges.to_csv(index=False, sep=";") + ";;;\n# the end\n")
    edges.to_parquet(tmp_path / "edges.parquet", row_group_size=100)
    nodes.to_csv(tmp_path / "nodes.csv.gz", index_label="id")
    nodes.rename_axis("id").reset_index().to_parquet(tmp_path / "nodes.parquet")
    nodes[["a"]][:100][::-1].rename(columns={"a": "d"}).to_csv(tmp_path / "features.csv", index_label="id")
    np.save(tmp_path / "features.npy", np.arange(900.0).reshape(300, 3))
    sparse.save_npz(tmp_path / "features.npz", sparse.eye_array(300, format="csr"))
    return tmp_path


@pytest.mark.parametrize("features_name", [None, "features.csv", "features.npy", "features.npz"])
@pytest.mark.parametrize(
    ("edges_name", "nodes_name"), [("edges.csv", "nodes.csv.gz"), ("edges.parquet", "nodes.parquet")]
)
def test_store_written_in_chunks_equals_the_input_files(
    request, input_directory, edges_name, nodes_name, features_name
):
    edges = input_directory / edges_name
    nodes = input_directory / nodes_name
    features = None if features_name is None else input_directory / features_name
    store = input_directory / "store"
    options = ReadOptions(label="kind")
    expected = to_comparable_dict(read_graph(edges, nodes, features, options=options))

    request.getfixturevalue("small_chunks")
    input_paths = set(input_directory.iterdir())
    prepare(edges, store, nodes=nodes, features=features)
    assert to_comparable_dict(read_graph(store, options=options)) == expected
    assert to_comparable_dict(read_graph(edges, nodes, features, options=options)) == expected
    created_names = {path.name for path in set(input_directory.iterdir()) - input_paths}
    assert created_names <= {"store", ".store.lock"}


def test_node_table_can_be_joined_to_a_store(tmp_path):
    edges, nodes, _ = make_labeled_graph(60)
    prepare(edges, tmp_path / "store", nodes=nodes.drop(columns="kind"))
    labels = pd.DataFrame({"id": [5, 999], "label": ["x", "y"]})
    graph = read_graph(tmp_path / "store", labels)
    assert len(graph) == 61
    assert graph.build_adjacency(IN_MEMORY).matrix.shape == (61, 61)
    assert graph.labels.values[5].as_py() == "x"


def test_corruption_of_any_file_and_a_newer_version_are_detected(input_directory):
    store = input_directory / "store"
    prepare(input_directory / "edges.csv", store, features=input_directory / "features.npz")
    for path in store.iterdir():
        original = path.read_bytes()
        truncated = original[:-3]
        with_flipped_bit = bytearray(original)
        with_flipped_bit[-60] ^= 1
        for corrupted in (truncated, with_flipped_bit):
            path.write_bytes(corrupted)
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                read_graph(store)
        path.write_bytes(original)

    (store / "semigcn-store.json").write_text(json.dumps({"version": 4}))
    with pytest.raises(InputError, match=r"format version 4.*upgrade"):
        read_graph(store)


def test_prepare_replaces_only_a_store_and_does_so_atomically(input_directory, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    edges_path = input_directory / "edges.csv"
    store = input_directory / "store"
    with pytest.raises(InputError, match="is not a store"):
        prepare(edges_path, input_directory)

    for num_nodes in (30, 60):
        edges = make_labeled_graph(num_nodes).edges
        prepare(edges, store)
    (store / "notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt is not part of the store"):
        prepare(edges_path, store)
    (store / "notes.txt").unlink()

    store.rename(input_directory / ".store.old")  # the state after a crash between the two renames
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        prepare(edges_path, store)
    assert len(read_graph(store, require_labels=False)) == 60
    assert not (input_directory / ".store.draft").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_store_of_each_format_version_is_readable(version):
    """The stored fixture pins the format, so it must never be regenerated."""
    features = sparse.eye_array(40, format="csr")
    expected = read_graph(STORED_FILES_DIRECTORY / "edges.csv", STORED_FILES_DIRECTORY / "nodes.csv", features)
    actual = read_graph(STORED_FILES_DIRECTORY / f"store{version}")
    assert to_comparable_dict(actual) == to_comparable_dict(expected)
    assert (actual.weight_name, actual.edge_type_name) == ((None, None) if version == 1 else ("weight", "relation"))
