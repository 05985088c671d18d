"""GML, GraphML, GEXF, Pajek, N-Triples, and the JSON and text that networkx writes."""

import json
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest

from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.options import ReadOptions

from sample_tables import EXPECTED_EDGES, EXPECTED_LABELS, NODES_CSV, get_edges, get_labels


@pytest.fixture
def read_file(tmp_path):
    def write_and_read(file_name, text, **options):
        path = tmp_path / file_name
        path.write_text(text, encoding="utf-8")
        return read_graph(path, options=ReadOptions(**options), require_labels=False)

    return write_and_read


def get_column(graph, name):
    return dict(zip(graph.ids.to_pylist(), graph.columns[name].values.to_pylist(), strict=True))


def get_undirected_edges(graph):
    return {tuple(sorted(edge)): weight for edge, weight in get_edges(graph).items()}


def make_json_writer(convert_graph):
    return lambda nx_graph, path: path.write_text(json.dumps(convert_graph(nx_graph)))


WRITER_BY_FILE_NAME = {
    "graph.gml": nx.write_gml,
    "graph.graphml": nx.write_graphml,
    "graph.gexf": nx.write_gexf,
    "graph.net": nx.write_pajek,
    "graph.edgelist": nx.write_edgelist,
    "graph.csv": lambda nx_graph, path: nx.write_edgelist(nx_graph, path, delimiter=","),
    "node_link.json": make_json_writer(lambda nx_graph: nx.node_link_data(nx_graph, edges="edges")),
    "links.json": make_json_writer(lambda nx_graph: nx.node_link_data(nx_graph, edges="links")),
    "adjacency.json": make_json_writer(nx.adjacency_data),
    "cytoscape.json": make_json_writer(nx.cytoscape_data),
    "dict_of_dicts.json": make_json_writer(nx.to_dict_of_dicts),
}


@pytest.mark.parametrize("graph_type", [nx.Graph, nx.MultiDiGraph])
@pytest.mark.parametrize("file_name", WRITER_BY_FILE_NAME)
def test_networkx_output_keeps_names_and_weights(read_inputs, tmp_path, file_name, graph_type):
    nx_graph = graph_type()
    nx_graph.add_nodes_from(["d", "b", "007", "c"])
    nx_graph.add_weighted_edges_from((*edge, float(weight)) for edge, weight in EXPECTED_EDGES.items())
    WRITER_BY_FILE_NAME[file_name](nx_graph, tmp_path / file_name)

    graph = read_inputs(tmp_path / file_name)
    assert get_undirected_edges(graph) == EXPECTED_EDGES
    assert get_labels(graph) == EXPECTED_LABELS
    assert list(graph.columns) == ["age"]
    # An edge list is undirected by default, and duplicate edges would double their weights.
    stores_direction = file_name not in ("graph.edgelist", "graph.csv", "dict_of_dicts.json")
    assert graph.directed is (stores_direction and nx_graph.is_directed())
    assert len(get_edges(graph)) == graph.edge_index.shape[1]
    assert graph.edge_index.shape[1] == 3 or file_name == "dict_of_dicts.json"


@pytest.mark.parametrize(
    ("file_name", "text"),
    [("graph.json", '{"a": ["b", "c"], "b": ["c"], "d": []}'), ("graph.adjlist", "# comment\na b c\nb c\nd\n")],
)
def test_adjacency_lists_keep_isolated_nodes(read_file, file_name, text):
    graph = read_file(file_name, text)
    assert set(get_edges(graph)) == {("a", "b"), ("a", "c"), ("b", "c")}
    assert sorted(graph.ids.to_pylist()) == ["a", "b", "c", "d"]


def test_d3_links_refer_to_nodes_by_index(read_file):
    document = {"nodes": [{"id": "a"}, {"id": "b"}, {"id": "c"}], "links": [{"source": 2, "target": 0, "value": 4}]}
    assert get_edges(read_file("graph.json", json.dumps(document))) == {("c", "a"): 4}


def test_edgelist_attributes_are_parsed_and_not_evaluated(read_file, tmp_path):
    marker_path = tmp_path / "marker"
    lines = [
        "a b {}",
        "b c {'note': \"{'weight': 9}\", 'weight': np.float64(0.5), 'type': 'x y'}",
        f"(0, 1) a {{'note': open({str(marker_path)!r}, 'w'), 'weight': 5e-05}}",
    ]
    graph = read_file("edges.txt", "\n".join(lines))
    assert get_edges(graph) == {("a", "b"): 1, ("b", "c"): 0.5, ("(0, 1)", "a"): np.float32(5e-05)}
    assert graph.edge_type.to_pylist() == ["", "x y", ""]
    assert not marker_path.exists()
    with pytest.raises(InputError, match="line 2 is not two node ids and a dict"):
        read_file("edges.txt", "a b {}\nNew York b {}\n")


def test_edgelist_is_read_in_chunks(small_chunks, read_file):
    text = "".join(f"{node} {node + 1} {{'weight': {node}}}\n" for node in range(1, 300))
    assert get_edges(read_file("edges.txt", text)) == {(str(node), str(node + 1)): node for node in range(1, 300)}
    with pytest.raises(InputError, match=r"line 300, column 'weight': the weight -1 is negative"):
        read_file("edges.txt", text + "1 5 {'weight': -1}\n")


@pytest.mark.parametrize("file_name", ["graph.gml", "graph.net"])
def test_integer_names_are_not_confused_with_row_numbers(read_inputs, tmp_path, file_name):
    WRITER_BY_FILE_NAME[file_name](nx.Graph([(2, 0), (0, 3), (3, 1)]), tmp_path / file_name)
    expected = {("0", "2"): 1, ("0", "3"): 1, ("1", "3"): 1}
    assert get_undirected_edges(read_graph(tmp_path / file_name, require_labels=False)) == expected
    assert get_undirected_edges(read_inputs(tmp_path / file_name, "id,kind\n0,x\n1,y\n2,x\n3,y\n")) == expected


IGRAPH_GML = """Creator "igraph"
graph [
  node [ id 0 name "c" ]
  node [ id 1 name "007" ]
  node [ id 2 name "b" ]
  edge [ source 1 target 2 weight 5e-05 ]
  edge [ source 2 target 0 weight 2E+3 ]
]"""


@pytest.mark.parametrize(
    ("nodes", "expected_ids"),
    [
        (NODES_CSV, ["007", "b", "c"]),
        (",name,kind\n0,007,x\n1,b,y\n2,c,\n", ["007", "b", "c"]),
        ("id,kind\n1,x\n2,y\n", ["1", "2", "0"]),
        ("id,name,kind\n0,c,\n1,007,x\n2,b,y\n", ["1", "2", "0"]),
    ],
)
def test_node_table_may_refer_to_ids_or_to_names(read_inputs, tmp_path, nodes, expected_ids):
    (tmp_path / "graph.gml").write_text(IGRAPH_GML)
    graph = read_inputs(tmp_path / "graph.gml", nodes)
    assert get_edges(graph) == dict(zip(pairwise(expected_ids), [np.float32(5e-05), 2000], strict=True))
    assert get_labels(graph) == {expected_ids[0]: "x", expected_ids[1]: "y"}


def test_gml_strings_lists_and_comments(read_file):
    text = r"""# a comment with a " and a [
        graph [ node [ id 1 text "caf&#233; &amp; [1] # e
f" tags "a" tags "b" graphics [ x 1.0 ] score -Inf ]
        node [ id "n2" text "C:\" ]
        node [ id 3 text "a \"b\" c" ] ]"""
    graph = read_file("graph.gml", text)
    assert get_column(graph, "text") == {"1": "café & [1] # e\nf", "n2": "C:\\", "3": 'a "b" c'}
    assert get_column(graph, "tags")["1"] == ["a", "b"]
    assert get_column(graph, "score")["1"] == -np.inf
    assert "graphics" not in graph.columns


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("graph [\nnode [ id 1 ]\nnode [ id 2", "line 3 is not valid GML: a '\\[' is not closed"),
        ("graph [\nnode [ id ]\n]", "line 2 is not valid GML: the key 'id' has no complete value"),
        ("graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "undefined endpoint"),
        ("graph [ node [ id 1 x 1 ] node [ id 1 x 2 ] ]", "two nodes with the id '1' and a different 'x'"),
    ],
)
def test_invalid_gml_is_refused(read_file, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_file("graph.gml", text)


def test_graphml_defaults_nested_graphs_and_mixed_directions(read_file):
    text = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="d0" for="node" attr.name="color" attr.type="string"><default>yellow</default></key>
        <key id="d1" for="edge" attr.name="weight" attr.type="double"><default>2.5</default></key>
        <graph edgedefault="undirected">
          <node id="a"><data key="d0">green</data></node>
          <node id="b">
            <graph edgedefault="directed">
              <node id="b::0"><data key="d0">red</data></node><node id="b::1"/>
              <edge source="b::0" target="b::1"><data key="d1">1e-1</data></edge>
            </graph>
          </node>
          <edge source="a" target="b"/>
          <edge source="a" target="b::1" directed="true"/>
        </graph></graphml>"""
    graph = read_file("graph.graphml", text)
    assert get_column(graph, "color") == {"a": "green", "b": "yellow", "b::0": "red", "b::1": "yellow"}
    assert get_edges(graph) == {("a", "b"): 2.5, ("b", "a"): 2.5, ("a", "b::1"): 2.5, ("b::0", "b::1"): np.float32(0.1)}
    assert graph.directed is True


@pytest.mark.parametrize(
    "namespace", ["http://www.gexf.net/1.3", "http://gexf.net/1.2", "http://www.gexf.net/1.1draft"]
)
def test_gexf_label_attribute_defaults_and_mixed_directions(read_file, namespace):
    text = f"""<gexf xmlns="{namespace}"><graph defaultedgetype="directed">
        <attributes class="node">
          <attribute id="0" title="label" type="string"><default>x</default></attribute>
          <attribute id="1" title="tags" type="liststring"/>
        </attributes>
        <nodes>
          <node id="a" label="Ann"><attvalues><attvalue for="0" value="y"/><attvalue for="1" value="p|q"/></attvalues>
            <nodes><node id="c" label="Cy"/></nodes>
          </node>
          <node id="b" label="Bob"/>
        </nodes>
        <edges><edge source="a" target="b" weight="3"/><edge source="b" target="c" type="undirected"/></edges>
        </graph></gexf>"""
    graph = read_file("graph.gexf", text)
    assert get_labels(graph) == {"a": "y", "b": "x", "c": "x"}
    assert get_column(graph, "name") == {"a": "Ann", "b": "Bob", "c": "Cy"}
    assert get_column(graph, "tags")["a"] == ["p", "q"]
    assert get_edges(graph) == {("a", "b"): 3, ("b", "c"): 1, ("c", "b"): 1}


@pytest.mark.parametrize("root", ["graphml", "gexf"])
def test_xml_entities_are_neither_amplified_nor_loaded(read_file, tmp_path, root):
    (tmp_path / "entity.txt").write_text("external")
    nested_entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(8))
    for declarations in (f'<!ENTITY e0 "0123456789">{nested_entities}', f'<!ENTITY e8 SYSTEM "{tmp_path}/entity.txt">'):
        text = f'<!DOCTYPE {root} [{declarations}]><{root}><graph><node id="a">&e8;</node></graph></{root}>'
        with pytest.raises(InputError, match=r"amplification|undefined entity"):
            read_file(f"graph.{root}", text)


def test_pajek_sections_of_every_kind(read_file):
    text = """% comment
        *Network example
        *Vertices 4
        1 "New York" 0.1 0.2 0.5 box ic Red team blue
        2 b
        *Arcs
        1 2 0.5 c Blue
        *Edgeslist
        3 4
        *Matrix
        0 0 0 7
        """
    graph = read_file("graph.net", text)
    assert get_edges(graph) == {("New York", "b"): 0.5, ("3", "4"): 1, ("4", "3"): 1, ("New York", "4"): 7}
    assert list(graph.columns) == ["team"]
    with pytest.raises(InputError, match="is a Pajek network"):
        read_file("graph.txt", text)
    assert get_edges(read_file("edges.net", "1 2\n")) == {("1", "2"): 1}


def test_ntriples_need_no_whitespace(read_file):
    graph = read_file("graph.nt", '<x:a><x:p><x:b>.\n_:c<x:p>"d e".\n<x:a> <x:p>_:c.\n')
    assert list(get_edges(graph)) == [("x:a", "x:b"), ("_:c", '"d e"'), ("x:a", "_:c")]
