"""The graph that is read from edge tables with extra columns or in other layouts."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.interactions import read_interactions
from semigcn.io.options import ReadOptions
from semigcn.utils.spill import IN_MEMORY

from sample_tables import get_edges

NUM_NODES = 60
NUM_EDGES = 150
GRAPH = nx.gnm_random_graph(NUM_NODES, NUM_EDGES, seed=1, directed=True)
SOURCES, TARGETS = np.array(GRAPH.edges).T
EDGE_NUMBERS = np.arange(NUM_EDGES)
ROLES = np.array(["peer", "boss", "kin"])[EDGE_NUMBERS % 3]
DATES = pd.date_range("2020-01-01", periods=NUM_EDGES).astype(str)
COUNTS = np.random.default_rng(0).integers(1, 400, NUM_EDGES)


def get_expected_edges(prefix=""):
    return {(f"{prefix}{source}", f"{prefix}{target}") for source, target in GRAPH.edges}


def add_prefix(prefix, numbers):
    return [f"{prefix}{number}" for number in numbers]


def make_node_table(ids):
    return pd.DataFrame({"id": ids, "kind": "x"})


@pytest.fixture
def read_edges(tmp_path):
    """A function that writes a DataFrame, or text, to a CSV file and reads it as edges."""

    def write_and_read(edges, nodes=None, write_header=True, **options):
        path = tmp_path / "edges.csv"
        path.write_text(edges if isinstance(edges, str) else edges.to_csv(index=False, header=write_header))
        return read_graph(path, nodes, options=ReadOptions(**options), require_labels=False)

    return write_and_read


@pytest.mark.parametrize("prefix", ["", "n"])
@pytest.mark.parametrize("listed_nodes", [None, range(NUM_NODES), range(0, NUM_NODES, 3)])
@pytest.mark.parametrize(
    "columns",
    [
        {"id": EDGE_NUMBERS, "person_a": "source", "person_b": "target"},
        {"e": EDGE_NUMBERS + 1, "who": "source", "whom": "target"},
        {"Unnamed: 0": EDGE_NUMBERS, "who": "source", "whom": "target"},
        {"code": add_prefix("e", EDGE_NUMBERS), "who": "source", "whom": "target"},
        {":START_ID": "source", "role": ROLES, ":END_ID": "target", ":TYPE": "KNOWS"},
        {"role": ROLES, "since:int": COUNTS, ":START_ID(P)": "source", ":END_ID(P)": "target"},
        {"who": "source", "role": ROLES, "whom": "target"},
        {"day": DATES, "who": "source", "whom": "target"},
        {"at": 1_600_000_000 + COUNTS, "who": "source", "whom": "target"},
        {"who": "source", "whom": "target", "start": DATES, "end": DATES[::-1]},
        {"sender": "source", "subject": add_prefix("re ", COUNTS), "recipient": "target"},
        {"u": "source", "v": "target", "target": EDGE_NUMBERS % 2},
        {"who": "source", "whom": "target", "plays": COUNTS % NUM_NODES},
        {"who": "source", "whom": "target", "row": EDGE_NUMBERS},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_endpoints_are_found_among_other_columns(read_edges, columns, listed_nodes, prefix):
    endpoints = {"source": add_prefix(prefix, SOURCES), "target": add_prefix(prefix, TARGETS)}
    edges = pd.DataFrame(
        {name: endpoints.get(values, values) if isinstance(values, str) else values for name, values in columns.items()}
    )
    nodes = None if listed_nodes is None else make_node_table(add_prefix(prefix, listed_nodes))
    assert set(get_edges(read_edges(edges, nodes, header=True))) == get_expected_edges(prefix)


def test_edge_ids_without_a_header_are_not_sources(read_edges):
    edges = pd.DataFrame([EDGE_NUMBERS, SOURCES, TARGETS]).T
    graph = read_edges(edges, make_node_table(range(NUM_NODES)), write_header=False)
    assert get_edges(graph) == dict.fromkeys(get_expected_edges(), 1)


@pytest.mark.parametrize(
    "columns",
    [
        {"node": np.arange(1, 200), "next": np.arange(2, 201), "cost": np.arange(199) * 7 % 90},
        {"paper": np.arange(200), "venue": np.arange(200) % 9 + 500, "pages": np.arange(200) % 13},
        {"who": add_prefix("u", SOURCES), "what": add_prefix("i", TARGETS), "plays": COUNTS},
        {"who": SOURCES, "what": add_prefix("i", TARGETS), "stars": COUNTS % 5 + 1},
        {"a": add_prefix("0704.00", SOURCES + 10), "b": add_prefix("0704.00", TARGETS + 10), "m": ROLES, "n": ROLES},
    ],
    ids=["path", "one edge per source", "bipartite", "ratings", "arXiv ids"],
)
def test_first_two_columns_stay_the_endpoints_of_ordinary_tables(read_edges, columns):
    edges = pd.DataFrame(columns)
    expected = {(str(source), str(target)) for source, target, *_ in edges.itertuples(index=False)}
    assert set(get_edges(read_edges(edges, header=True))) == expected


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"h": SOURCES, "r": EDGE_NUMBERS % 4, "t": TARGETS}, "could be the columns 'h' and 'r', or 'h' and 't'"),
        (
            {"id": np.arange(40), **{f"n{rank}": (np.arange(40) + rank) % 40 for rank in (1, 2, 3)}},
            "'id' could contain node ids|all contain node ids",
        ),
    ],
)
def test_ambiguous_endpoints_require_the_options(read_edges, columns, expected_message):
    edges = pd.DataFrame(columns)
    with pytest.raises(InputError, match=f"({expected_message}).*`source` and `target`"):
        read_edges(edges)
    assert read_edges(edges, source="1", target="3").edge_index.shape == (2, len(edges))


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("prefix", ["", "n"])
def test_adjacency_matrix_is_read_from_a_table(read_edges, index, header, prefix):
    matrix = 2.5 * nx.to_pandas_adjacency(GRAPH).rename(index=f"{prefix}{{}}".format, columns=f"{prefix}{{}}".format)
    expected = dict.fromkeys(get_expected_edges(prefix if index or header else ""), 2.5)
    assert get_edges(read_edges(matrix.to_csv(index=index, header=header))) == expected


def test_adjacency_matrix_columns_are_matched_to_rows_by_name(read_edges, small_chunks):
    matrix = nx.to_pandas_adjacency(GRAPH, dtype=int).iloc[::-1]
    assert set(get_edges(read_edges(matrix.to_csv()))) == get_expected_edges()
    assert set(get_edges(read_graph(matrix, require_labels=False))) == get_expected_edges()


def test_rectangular_matrix_is_rejected(read_edges):
    with pytest.raises(InputError, match="looks like a matrix"):
        read_edges(nx.to_pandas_adjacency(GRAPH).iloc[:, :20].to_csv())


@pytest.mark.parametrize(("index", "header"), [(False, False), (False, True), (True, True)])
@pytest.mark.parametrize("prefix", ["", "n"])
def test_edge_index_is_read_from_two_rows(read_edges, index, header, prefix):
    edge_index = pd.DataFrame([add_prefix(prefix, SOURCES), add_prefix(prefix, TARGETS)])
    graph = read_edges(edge_index.to_csv(index=index, header=header))
    assert get_edges(graph) == dict.fromkeys(get_expected_edges(prefix), 1)


@pytest.mark.parametrize("format_list", [list, str, ";".join])
def test_lists_of_neighbors_are_expanded(format_list):
    neighbors = [format_list(add_prefix("n", GRAPH[node])) for node in GRAPH]
    edges = pd.DataFrame({"node": add_prefix("n", GRAPH), "neighbors": neighbors})
    assert set(get_edges(read_graph(edges, require_labels=False))) == get_expected_edges("n")


@pytest.mark.parametrize("footer", ["Total,,150", "TOTAL,150,150", ",Sum:,150"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_final_row_of_totals_is_skipped(request, read_edges, footer, is_chunked):
    if is_chunked:
        request.getfixturevalue("small_chunks")
    edges = pd.DataFrame({"source": SOURCES, "target": TARGETS, "weight": 1})
    graph = read_edges(edges.to_csv(index=False) + footer)
    assert get_edges(graph) == dict.fromkeys(get_expected_edges(), 1)
    assert any("line 152 is skipped" in note for note in graph.notes)


def test_node_named_total_is_kept(read_edges):
    assert ("total", "whole") in get_edges(read_edges("source,target\nall,whole\ntotal,whole\n"))


def test_users_and_movies_with_equal_ids_are_different_nodes(read_edges):
    ratings = "userId,movieId,rating\n1,2,5\n2,1,3\n2,3,4\n"
    movies = pd.DataFrame({"movieId": [1, 2, 3], "genre": ["a", "b", "a"]})
    expected = {("user:1", "2"), ("user:2", "1"), ("user:2", "3")}
    assert set(get_edges(read_edges(ratings, movies))) == expected

    with pytest.raises(InputError, match="`bipartite='userId'` or `bipartite='movieId'`"):
        read_edges(ratings, make_node_table([1, 2]))
    assert set(get_edges(read_edges(ratings, make_node_table([1, 2]), bipartite="movieid"))) == expected
    assert len(read_edges(ratings, bipartite="none")) == 3
    assert len(read_edges(ratings.replace("movieId", "friend_id"))) == 3


def test_feature_table_may_describe_the_prefixed_side():
    ratings = pd.DataFrame({"user_id": [1, 2], "item_id": [2, 1]})
    graph = read_graph(
        ratings, pd.DataFrame({"user_id": [1, 2], "label": ["a", "b"]}), ratings[["item_id"]].assign(a=[8, 9])
    )
    actual = dict(zip(graph.ids.to_pylist(), graph.columns["a"].values.to_pylist(), strict=True))
    assert actual == {"1": None, "2": None, "item:2": 8, "item:1": 9}


@pytest.mark.parametrize(
    "names", [["InvoiceNo", "StockCode", "Quantity", "CustomerID"], ["id", "shopper", "thing", "stars"]]
)
def test_interactions_skip_order_and_row_numbers(names):
    users, items = add_prefix("u", SOURCES), add_prefix("i", TARGETS)
    columns = [EDGE_NUMBERS, users, items, COUNTS] if names[0] == "id" else [EDGE_NUMBERS // 3, items, COUNTS, users]
    actual = read_interactions(pd.DataFrame(dict(zip(names, columns, strict=True))), None, None, None, IN_MEMORY)
    assert actual.users.to_pylist() == users
    assert actual.items.to_pylist() == items


def test_item_column_is_not_guessed_among_several():
    interactions = pd.DataFrame({"OrderNo": EDGE_NUMBERS // 3, "CustomerID": SOURCES, "Code": TARGETS})
    with pytest.raises(InputError, match="the item could be in any of the columns OrderNo, Code"):
        read_interactions(interactions, None, None, None, IN_MEMORY)
    assert read_interactions(interactions, None, "code", None, IN_MEMORY).items.to_pylist() == TARGETS.tolist()


def test_unnamed_index_with_repeated_values_may_contain_the_sources(read_edges):
    edges = pd.DataFrame({"role": ROLES, "whom": TARGETS}, index=SOURCES)
    assert set(get_edges(read_edges(edges.to_csv(), header=True))) == get_expected_edges()
    concatenated = pd.DataFrame({"who": SOURCES, "whom": TARGETS}, index=EDGE_NUMBERS % 75)
    assert set(get_edges(read_edges(concatenated.to_csv(), header=True))) == get_expected_edges()


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"id": np.arange(NUM_NODES), "label": ROLES[:NUM_NODES]}, "do not look like the endpoints"),
        ({"edge": list(map(str, GRAPH.edges)), "flag": 1}, "almost none of the ids"),
    ],
)
def test_table_that_is_no_edge_list_is_rejected(read_edges, columns, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_edges(pd.DataFrame(columns), make_node_table(range(NUM_NODES)), header=True)


def test_adjacency_matrix_with_the_default_names_of_r_takes_the_ids_of_the_node_table(read_edges):
    numbers = range(1, NUM_NODES + 1)
    matrix = pd.DataFrame(nx.to_numpy_array(GRAPH), index=numbers, columns=add_prefix("V", numbers))
    assert set(get_edges(read_edges(matrix.to_csv(), make_node_table(range(NUM_NODES))))) == get_expected_edges()
