"""Quoted text, the tables that R, pandas and MovieLens write, and Arrow data."""

import csv
import io
import json

import pandas as pd
import pyarrow as pa
import pytest

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.delimited import read_delimited

from sample_tables import EXPECTED_EDGES, assert_is_sample_graph, get_edges, get_labels

EDGE_FRAME = pd.DataFrame(
    [[*edge, weight] for edge, weight in EXPECTED_EDGES.items()], columns=["from", "to", "weight"]
)
NODE_FRAME = pd.DataFrame({"id": ["007", "b", "c"], "age": [31, None, 5], "kind": ["x", "y", None]})
QUOTED_TEXTS = [
    "About me\n# blue team\n% 5\n#\nend",
    "a b c d\ne f g h\ni j k l\nm n o p\nq r s t",
    'a; b|c\n# he said "so"',
    "a,b\n1,2\n3,4\n5,6",
]


def parse_rows(*text_chunks):
    tables = read_delimited("table", text_chunks)
    return [table.get_row(row) for table in tables for row in range(len(table))]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("value", QUOTED_TEXTS)
def test_quoted_values_are_kept_whole(delimiter, value):
    rows = [["id", "text", "kind"], *([f"n{index}", value, "x"] for index in range(6))]
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(rows)
    text = f'# a 5" comment, "quoted\n{output.getvalue()}# the end\n'
    assert parse_rows(text) == rows
    lines = text.splitlines(keepends=True)
    assert parse_rows("".join(lines[:-4]), *lines[-4:]) == rows


def test_quotes_may_follow_a_space():
    assert parse_rows('id, text\n1, "a, b"\n2, "c, ""d"""\n') == [["id", "text"], ["1", "a, b"], ["2", 'c, "d"']]


@pytest.mark.parametrize(
    ("text", "expected_row"),
    [
        ("1::20::5::978300760\n2::30::4::978300761\n", ["1", "20", "5", "978300760"]),
        ("1::Toy Story (1995)::Comedy|Fantasy\n2::Heat, The::Action\n", ["1", "Toy Story (1995)", "Comedy|Fantasy"]),
        ("std::map,std::pair\nstd::set,std::less\n", ["std::map", "std::pair"]),
        ("2001::1 2001::2\n2001::2 2001::3\n", ["2001::1", "2001::2"]),
    ],
)
def test_double_colon_is_a_delimiter_unless_another_one_fits(text, expected_row):
    assert parse_rows(text)[0] == expected_row


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
@pytest.mark.parametrize("quote", ['"', ""])
def test_r_table_has_no_name_above_its_row_names(read_inputs, delimiter, quote):
    edges = "'from' 'to' 'weight'\n'1' '007' 'b' 1.5\n'4' 'b' 'c' 2\n'7' 'c' 'd' 1\n"
    nodes = "'name' 'age' 'kind'\n'1' '007' 31 'x'\n'2' 'b' NA 'y'\n"
    edges, nodes = (text.replace(" ", delimiter).replace("'", quote) for text in (edges, nodes))
    assert_is_sample_graph(read_inputs(edges, nodes))


def test_r_row_names_may_be_the_ids(read_inputs):
    assert_is_sample_graph(read_inputs(nodes='"kind"\n"007" "x"\n"b" "y"\n'))


def test_header_may_lack_the_trailing_delimiter_of_the_rows(read_inputs):
    assert_is_sample_graph(read_inputs(nodes="id,kind\n007,x,\nb,y,\nc,,\n"))


@pytest.mark.parametrize("text", ["My graph\n1 2 5\n1 3 5\n", "My graph\nfrom to weight\n1 2 5\n1 3 5\n"])
def test_title_is_not_an_r_header(read_inputs, text):
    assert get_edges(read_inputs(text, "id,kind\n1,x\n2,y\n")) == {("1", "2"): 5, ("1", "3"): 5}


JSON_WRITERS = {
    **{
        orient: lambda frame, orient=orient: frame.to_json(orient=orient)
        for orient in ("columns", "index", "records", "split", "table")
    },
    "lines": lambda frame: frame.to_json(orient="records", lines=True),
    "lists": lambda frame: json.dumps(frame.to_dict("list")),
}


@pytest.mark.parametrize("layout", JSON_WRITERS)
def test_pandas_json_orientations(read_inputs, tmp_path, layout):
    (tmp_path / "edges.json").write_text(JSON_WRITERS[layout](EDGE_FRAME))
    (tmp_path / "nodes.json").write_text(JSON_WRITERS[layout](NODE_FRAME))
    graph = read_inputs(tmp_path / "edges.json", tmp_path / "nodes.json")
    assert_is_sample_graph(graph)
    assert list(graph.columns) == ["age"]


@pytest.mark.parametrize("layout", ["columns", "index", "split", "lists"])
def test_pandas_json_edges_with_numbered_columns(read_inputs, tmp_path, layout):
    (tmp_path / "edges.json").write_text(JSON_WRITERS[layout](pd.DataFrame(list(EXPECTED_EDGES))))
    assert list(get_edges(read_inputs(tmp_path / "edges.json"))) == list(EXPECTED_EDGES)


def test_unknown_json_layout_is_refused(read_inputs, tmp_path):
    (tmp_path / "edges.json").write_text('{"id": "b", "children": [{"id": "c"}]}')
    with pytest.raises(InputError, match="keys id, children, which is not a known layout"):
        read_inputs(tmp_path / "edges.json")


@pytest.mark.parametrize("layout", ["columns", "index", "split", "table"])
def test_pandas_json_index_supplies_the_ids(read_inputs, tmp_path, layout):
    (tmp_path / "nodes.json").write_text(JSON_WRITERS[layout](NODE_FRAME.set_index("id")))
    assert_is_sample_graph(read_inputs(nodes=tmp_path / "nodes.json"))


class ArrowStream:
    """Has only the PyCapsule interface, through which a Polars DataFrame or Series is read."""

    def __init__(self, data):
        self.__arrow_c_stream__ = data.__arrow_c_stream__


class LazyQuery:
    """Has the methods by which a Polars LazyFrame is recognized and evaluated."""

    def __init__(self, data):
        self.collect_schema = lambda: data.schema
        self.collect = lambda: ArrowStream(data)


@pytest.mark.parametrize(
    "wrap_table", [lambda table: table, lambda table: table.to_batches()[0], ArrowStream, LazyQuery]
)
def test_arrow_tables_are_accepted(read_inputs, wrap_table):
    # Polars exports strings as views, also in lists and in categorical columns.
    nodes = pa.table(
        {
            "id": pa.array(["007", "b"], pa.string_view()),
            "kind": pa.DictionaryArray.from_arrays(
                pa.array([0, 1], pa.uint32()), pa.array(["x", "y"], pa.string_view())
            ),
        }
    )
    features = pa.table({"id": ["b"], "tags": pa.array([["p", "q"]], pa.large_list(pa.string_view()))})
    graph = read_inputs(wrap_table(pa.table(EDGE_FRAME)), wrap_table(nodes), wrap_table(features))
    assert_is_sample_graph(graph)
    assert graph.columns["tags"].values.to_pylist() == [None, ["p", "q"], None, None]


def test_arrow_column_is_a_sequence_of_labels():
    edges = pa.table({"from": [0, 1, 2], "to": [1, 2, 3]})
    y = ArrowStream(pa.chunked_array([["x"], ["y", None, None]], pa.string_view()))
    assert get_labels(read_graph(edges, y=y)) == {"0": "x", "1": "y"}
    assert get_labels(read_graph(edges, y=pa.array([1, 0, -1, 2]))) == {"0": 1, "1": 0, "3": 2}
