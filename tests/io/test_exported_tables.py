"""Tables as pandas, R and SQL databases export them, and integer columns that could be mistaken for node ids."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.interactions import read_interactions
from semigcn.io.options import ReadOptions
from semigcn.utils.spill import IN_MEMORY

from sample_tables import get_edges, get_labels

NUM_NODES = 100
EDGES_BY_MODEL = {
    "uniform": np.array(nx.gnm_random_graph(NUM_NODES, 400, seed=1).edges),
    "preferential": np.array(nx.barabasi_albert_graph(NUM_NODES, 3, seed=1).edges),
    "tree": np.array([(child, (child - 1) // 2) for child in range(1, NUM_NODES)]),
}
EDGES = EDGES_BY_MODEL["uniform"]
NODES = pd.DataFrame({"id": range(NUM_NODES), "label": "x"})
SHUFFLED_IDS = np.random.default_rng(0).permutation(NUM_NODES)


def make_counts(num_edges, maximum):
    return np.random.default_rng(2).integers(1, maximum, num_edges)


def make_expected_edges(edges, weights=None):
    pairs = [(str(source), str(target)) for source, target in edges]
    return dict.fromkeys(pairs, 1) if weights is None else dict(zip(pairs, weights, strict=True))


def format_rows(*columns):
    return pd.DataFrame(np.column_stack(columns)).to_csv(index=False, header=False)


@pytest.mark.parametrize("model", ["uniform", "preferential"])
@pytest.mark.parametrize("maximum", [6, 50, 100, 1000])
def test_count_between_the_endpoints_is_not_read_as_the_target(read_inputs, model, maximum):
    edges = EDGES_BY_MODEL[model]
    frame = pd.DataFrame({"p": edges[:, 0], "calls": make_counts(len(edges), maximum), "q": edges[:, 1]})
    with pytest.raises(InputError, match="specify the columns with `source` and `target`"):
        read_inputs(frame, NODES, label=None)
    assert get_edges(read_inputs(frame, NODES, label=None, source="p", target="q")) == make_expected_edges(edges)


@pytest.mark.parametrize("model", EDGES_BY_MODEL)
@pytest.mark.parametrize("maximum", [6, 40, 100, 1000])
@pytest.mark.parametrize("node_step", [1, 4])
def test_count_after_the_endpoints_is_the_weight(read_inputs, model, maximum, node_step):
    edges = EDGES_BY_MODEL[model]
    weights = make_counts(len(edges), maximum)
    graph = read_inputs(format_rows(edges, weights), NODES[::node_step], label=None)
    assert get_edges(graph) == make_expected_edges(edges, weights)


def test_row_numbers_of_a_sparse_graph_are_not_read_as_sources(read_inputs):
    edges = EDGES[:60]
    with pytest.raises(InputError, match="'1' could contain node ids, or ids of edges"):
        read_inputs(format_rows(np.arange(len(edges)), edges), NODES, label=None)


def test_header_may_omit_the_name_of_the_weights_or_of_the_row_names(read_inputs):
    tree = EDGES_BY_MODEL["tree"] + 1000
    weights = make_counts(len(tree), 40)
    graph = read_inputs("source,target\n" + format_rows(tree, weights), NODES.assign(id=NODES.id + 1000), label=None)
    assert get_edges(graph) == make_expected_edges(tree, weights)

    for row_names in (np.arange(len(EDGES)) + 1, np.arange(len(EDGES)) * 2 + 1):
        graph = read_inputs("from,to\n" + format_rows(row_names, EDGES), NODES, label=None)
        assert get_edges(graph) == make_expected_edges(EDGES)


def test_default_column_names_of_pandas_are_a_header_above_other_ids(read_inputs):
    nodes = pd.DataFrame([[1000, "a"], [1001, "b"]]).to_csv(index=False)
    graph = read_inputs(pd.DataFrame(EDGES + 1000).to_csv(index=False), nodes, label=None)
    assert get_edges(graph) == make_expected_edges(EDGES + 1000)
    assert get_labels(graph) == {"1000": "a", "1001": "b"}
    assert ("0", "1") in get_edges(read_inputs("0,1\n2,3\n", NODES, label=None))


@pytest.mark.parametrize("marker", ["NULL", "\\N", "NA"])
def test_missing_value_marker_does_not_become_a_hub(read_inputs, marker):
    edges = f"source,target\n1,2\n3,{marker}\n4,{marker}\n"
    with pytest.raises(InputError, match=r"2 times, which could be a missing value.*`exact_ids=True`"):
        read_inputs(edges, NODES, label=None)
    assert ("3", marker) in get_edges(read_inputs(edges, NODES, label=None, exact_ids=True))
    assert ("3", marker) in get_edges(read_inputs(edges, f"id,kind\n1,a\n{marker},b\n"))


def test_repeated_header_of_concatenated_node_tables_is_not_a_class(read_inputs):
    graph = read_inputs("source,target\n1,2\n", "id,kind\n1,a\nid,kind\n2,b\n")
    assert get_labels(graph) == {"1": "a", "2": "b"}


def test_row_numbers_of_a_node_table_are_not_read_as_its_ids(read_inputs):
    labels = SHUFFLED_IDS % 3
    expected = {str(node): node % 3 for node in range(NUM_NODES)}
    nodes = pd.DataFrame({"Unnamed: 0": range(NUM_NODES), "paper": SHUFFLED_IDS, "kind": labels})
    assert get_labels(read_inputs(format_rows(EDGES), nodes)) == expected

    nodes = nodes.rename(columns={"Unnamed: 0": "n"})
    with pytest.raises(InputError, match="could be in the column 'n', which also numbers the rows, or in 'paper'"):
        read_inputs(format_rows(EDGES), nodes)
    assert get_labels(read_inputs(format_rows(EDGES), nodes, id="paper")) == expected

    ranked = pd.DataFrame({"paper": range(NUM_NODES), "rank": SHUFFLED_IDS, "kind": np.arange(NUM_NODES) % 3})
    assert get_labels(read_inputs(format_rows(EDGES), ranked)) == expected


@pytest.mark.parametrize("index", [["who", "whom"], "who"])
def test_endpoints_may_be_in_the_index_of_a_dataframe(index):
    edges = np.char.add("n", EDGES.astype(str))
    frame = pd.DataFrame(edges, columns=["who", "whom"]).assign(calls=make_counts(len(edges), 40), weight=1)
    actual = get_edges(read_graph(frame.set_index(index), require_labels=False))
    assert set(map(frozenset, actual)) == set(map(frozenset, edges))


@pytest.mark.parametrize("ids", [np.arange(NUM_NODES) * 10**10, np.char.add("n", np.arange(NUM_NODES).astype(str))])
def test_edge_array_may_contain_ids_that_are_not_indices(ids):
    for edges in (ids[EDGES], ids[EDGES].T):
        graph = read_graph(edges, NODES.assign(id=ids))
        assert graph.num_nodes == NUM_NODES
        assert get_edges(graph) == make_expected_edges(ids[EDGES])


@pytest.fixture
def read_json(tmp_path):
    def write_and_read(document, **options):
        path = tmp_path / "graph.json"
        path.write_text(json.dumps(document))
        return read_graph(path, options=ReadOptions(**options), require_labels=False)

    return write_and_read


def test_links_may_refer_to_nodes_by_name(read_json):
    nodes = [{"name": "a", "group": "x"}, {"name": "b", "group": "y"}]
    graph = read_json({"nodes": nodes, "links": [{"source": "b", "target": "a"}]}, label="group")
    assert get_edges(graph) == {("b", "a"): 1}
    assert get_labels(graph) == {"a": "x", "b": "y"}
    with pytest.raises(InputError, match="refers to one of its nodes"):
        read_json({"nodes": nodes, "links": [{"source": "c", "target": "d"}]})


def test_rows_of_an_adjacency_matrix_in_json_are_numbered_from_zero(read_json):
    matrix = np.zeros((NUM_NODES, NUM_NODES), dtype=int)
    matrix[*EDGES.T] = 1
    assert get_edges(read_json(matrix.tolist())) == make_expected_edges(EDGES)


def test_item_column_is_one_whose_values_users_share():
    users, items = EDGES.T
    events = pd.DataFrame({"user": users, "event": items, "n": items % 3})
    assert read_interactions(events, None, None, None, IN_MEMORY).items.to_pylist() == items.tolist()

    for values in (users + 500, np.array(["view", "buy"])[items % 2]):
        log = pd.DataFrame({"user": users, "event": values, "thing": items})
        with pytest.raises(InputError, match="the item could be in any of the columns event, thing"):
            read_interactions(log, None, None, None, IN_MEMORY)
