"""Node ids that the inputs spell differently."""

import itertools
import string
import unicodedata

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from semigcn.errors import SemigcnWarning
from semigcn.io.assemble import read_graph
from semigcn.io.options import ReadOptions
from semigcn.reporting.csv_writer import encode_csv

from sample_tables import get_edges, get_labels

NUM_NODES = 40
EDGES = [(node, (node + step) % NUM_NODES) for node in range(NUM_NODES) for step in (1, 7)]
SPELLINGS = {
    "float": (str, "{}.0".format),
    "exponent": (str, lambda node: f"{node:.18e}"),
    "padding": (str, "{:04}".format),
    "padding after a prefix": ("n{}".format, "n{:03}".format),
    "case": ("u{}@x.org".format, "U{}@X.org".format),
    "Unicode form": ("José{}".format, lambda node: unicodedata.normalize("NFD", f"José{node}")),
}
parametrize_spellings = pytest.mark.parametrize(("spell", "respell"), SPELLINGS.values(), ids=SPELLINGS)


def make_edge_table(spell_source, spell_target):
    rows = [(spell_source(source), spell_target(target)) for source, target in EDGES]
    return pd.DataFrame(rows, columns=["source", "target"])


def make_node_table(spell, nodes=range(NUM_NODES)):
    return pd.DataFrame({"age": [node % 5 for node in nodes], "code": map(spell, nodes), "label": "x"})


def get_expected_edges(spell):
    return {(spell(source), spell(target)) for source, target in EDGES}


@parametrize_spellings
def test_nodes_take_the_spelling_of_the_node_table(spell, respell):
    graph = read_graph(make_edge_table(spell, spell), make_node_table(respell))
    assert set(get_edges(graph)) == get_expected_edges(respell)
    assert len(graph) == NUM_NODES
    assert any("spelled differently" in note for note in graph.notes)


@parametrize_spellings
@pytest.mark.parametrize("listed_nodes", [None, range(4), range(NUM_NODES)])
def test_sources_and_targets_with_different_spellings_are_merged(spell, respell, listed_nodes):
    nodes = None if listed_nodes is None else make_node_table(spell, listed_nodes).drop(columns="age")
    graph = read_graph(make_edge_table(spell, respell), nodes, require_labels=False)
    assert len(graph) == NUM_NODES
    assert set(get_edges(graph)) == get_expected_edges(spell)


@parametrize_spellings
def test_spellings_within_a_column_are_merged_if_the_table_lists_one(spell, respell):
    edges = make_edge_table(spell, spell)
    edges[::3] = make_edge_table(respell, respell)[::3]
    assert set(get_edges(read_graph(edges, make_node_table(spell)))) == get_expected_edges(spell)


@parametrize_spellings
def test_features_and_labels_join_under_another_spelling(spell, respell):
    features = pd.DataFrame({"id": map(respell, range(NUM_NODES)), "size": range(NUM_NODES)})[::-1]
    graph = read_graph(make_edge_table(spell, spell), make_node_table(spell), features, y={respell(3): "a"})
    assert graph.columns["size"].values.to_pylist() == list(range(NUM_NODES))
    assert get_labels(graph) == {spell(3): "a"}


@parametrize_spellings
def test_spellings_that_the_node_table_distinguishes_stay_distinct(spell, respell):
    nodes = pd.concat([make_node_table(spell), make_node_table(respell)], ignore_index=True)
    graph = read_graph(make_edge_table(spell, respell), nodes)
    assert set(get_edges(graph)) == {(spell(source), respell(target)) for source, target in EDGES}


@pytest.mark.parametrize("listed_fraction", [0.3, 0.7, 0.95])
def test_case_sensitive_ids_stay_distinct_with_a_partial_table(listed_fraction):
    generator = np.random.default_rng(0)
    ids = generator.permutation(list(map("".join, itertools.product(string.ascii_letters, repeat=2))))[:800]
    edges = pd.DataFrame({"source": ids, "target": np.roll(ids, 1)})
    graph = read_graph(edges, pd.DataFrame({"id": ids[: int(800 * listed_fraction)], "label": "x"}))
    assert len(graph) == 800


def test_case_differences_without_evidence_are_reported_and_follow_the_option():
    edges = pd.DataFrame({"source": ["Apple", "apple", "pear"], "target": ["pear", "pear", "plum"]})
    with pytest.warns(SemigcnWarning, match=r"'Apple' and 'apple'.*`exact_ids=False`"):
        assert len(read_graph(edges, require_labels=False)) == 4
    assert len(read_graph(edges, options=ReadOptions(exact_ids=True), require_labels=False)) == 4
    assert len(read_graph(edges, options=ReadOptions(exact_ids=False), require_labels=False)) == 3


def test_decimal_codes_are_not_floats():
    edges = pd.DataFrame({"source": ["250", "250.0", "250.00"], "target": "250.1"})
    assert len(read_graph(edges, require_labels=False)) == 4


def test_escaped_ids_of_a_predictions_file_join_to_the_edges(tmp_path):
    ids = ["@ann", "+44 20", "-2", "=x", "'tis", "@isolated"]
    path = tmp_path / "predictions.csv"
    path.write_bytes(encode_csv(pa.table({"id": ids, "label": ["a"] * 6})))
    graph = read_graph(pd.DataFrame({"source": ids[:4], "target": ids[1:5]}), path)
    assert graph.ids.to_pylist() == ids


def test_ids_are_integers_only_if_supplied_as_such(read_inputs):
    edges = pd.DataFrame(EDGES, columns=["source", "target"])
    assert read_graph(edges, require_labels=False).has_integer_ids
    assert read_graph(nx.path_graph(3), require_labels=False).has_integer_ids
    assert not read_graph(edges, pd.DataFrame({"id": ["0", "x"], "label": "a"})).has_integer_ids
    assert not read_inputs(edges.to_csv(index=False), "id,kind\n0,a\n").has_integer_ids
