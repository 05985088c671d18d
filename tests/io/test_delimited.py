"""Delimiters, quotes, comments, titles and headers of text tables."""

import pytest

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.prepare import prepare

from sample_tables import EDGES_CSV, NODES_CSV, assert_is_sample_graph, get_edges


def uppercase_header(text):
    header, newline, rows = text.partition("\n")
    return header.upper() + newline + rows


def quote_all_values(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


def add_pandas_index(text):
    header, *rows = text.splitlines()
    return f",{header}\n" + "".join(f"{index},{row}\n" for index, row in enumerate(rows))


CSV_VARIANTS = {
    "unchanged": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no trailing newline": lambda text: text[:-1],
    "comments": lambda text: "# made, by; me\n% more\n" + text.replace("\nb", "\n# here\nb"),
    "title": lambda text: "Export of May\n\n" + text,
    "padded title": lambda text: "Export,,\n,,\n" + text + ",,\n",
    "empty rows": lambda text: text.replace("\n", "\n\n"),
    "uppercase header": uppercase_header,
    "quoted": quote_all_values,
    "trailing delimiters": lambda text: text.replace("\n", ",\n"),
    "pandas index": add_pandas_index,
    "commented header": lambda text: "# " + text,
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_graph(read_inputs, variant):
    convert_text = CSV_VARIANTS[variant]
    graph = read_inputs(convert_text(EDGES_CSV), convert_text(NODES_CSV))
    assert_is_sample_graph(graph)
    assert graph.ids.to_pylist() == ["007", "b", "c", "d"]
    assert graph.num_edge_only_nodes == 1
    assert [column.values.to_pylist() for column in graph.columns.values()] == [["31", None, "5", None]]


def test_ragged_whitespace_delimited_tables_without_headers(read_inputs):
    graph = read_inputs("  007 b   1.5\nb\tc 2 \nc d\n", "007 x\nb  y\nc\n", label="2")
    assert_is_sample_graph(graph)


def test_ids_with_a_comment_prefix_are_kept(read_inputs):
    graph = read_inputs("from,to\n#a,#b\n#b,c\n", "id,kind\n#a,x\n#b,y\n")
    assert list(get_edges(graph)) == [("#a", "#b"), ("#b", "c")]


@pytest.mark.parametrize(
    ("invalid_line", "expected_message"),
    [
        ("5", "line 902 has a missing endpoint"),
        ("5,6,7,8", "line 902 has 4 columns"),
        ('5,"6', "line 902 opens a quote"),
    ],
)
def test_error_in_a_later_chunk_reports_its_line_number(small_chunks, tmp_path, invalid_line, expected_message):
    edges_path = tmp_path / "edges.csv"
    edges_path.write_text("source,target\n" + "1,2\n\n" * 450 + invalid_line + "\n" + "3,4\n" * 300)
    with pytest.raises(InputError, match=expected_message):
        prepare(edges_path, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_first_row_is_an_edge_if_its_id_occurs_in_a_later_chunk(small_chunks, tmp_path):
    edges_path = tmp_path / "edges.csv"
    edges_path.write_text("ann,bob\n" + "cy,di\n" * 500 + "di,ann\n")
    graph = read_graph(edges_path, require_labels=False)
    assert graph.edge_index.shape == (2, 502)
