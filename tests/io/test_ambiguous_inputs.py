"""Error messages for invalid or ambiguous input, and the options that they recommend."""

import pytest

from semigcn.errors import InputError

from sample_tables import EDGES_CSV, EXPECTED_EDGES, EXPECTED_LABELS, NODES_CSV, get_edges, get_labels

EXPECTED_UNWEIGHTED_EDGES = dict.fromkeys([*EXPECTED_EDGES, ("a", "b")], 1)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"edges": "p,q\nc,b\n"}, "edges.csv line 1 .* header or an edge; pass `header=True` or `header=False`"),
        ({"edges": "# c\nsource,b\n007,b\n"}, "line 2 .* header or an edge"),
        ({"nodes": NODES_CSV + "\nb,,x\n"}, "line 6 repeats the id 'b' of line 3 .* `duplicates='first'`"),
        ({"edges": EDGES_CSV + "a,b,-1\n"}, "line 5, column 'weight': the weight -1 is negative"),
        ({"edges": EDGES_CSV + "a,b,heavy\n"}, "line 5, column 'weight': 'heavy' is not a finite"),
        ({"edges": 'from,to,weight\n007,b,"1,500"\n'}, "could be a decimal mark or a thousands separator"),
        ({"edges": EDGES_CSV + "a\n"}, "line 5 has a missing endpoint"),
        ({"edges": EDGES_CSV + "a,b,1,2\n"}, "line 5 has 4 columns"),
        ({"edges": EDGES_CSV + '"a,b,1\nc,d,2\n'}, "line 5 opens a quote"),
        ({"edges": "\n"}, "has no rows"),
        ({"edges": "1,2\n2,3\n"}, "none of the ids in column 'id'"),
        ({"label": "class"}, "no column 'class'; set `label` to one of age, kind"),
    ],
)
def test_error_names_the_location_and_the_cause(read_inputs, arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_inputs(**arguments)


@pytest.mark.parametrize(
    ("arguments", "expected_edges", "expected_labels"),
    [
        ({"edges": "p,q\nc,b\n", "header": True}, {("c", "b"): 1}, EXPECTED_LABELS),
        ({"edges": "p,q\nc,b\n", "header": False}, {("p", "q"): 1, ("c", "b"): 1}, EXPECTED_LABELS),
        ({"edges": "# c\nsource,b\n007,b\n", "header": False}, {("source", "b"): 1, ("007", "b"): 1}, EXPECTED_LABELS),
        ({"nodes": NODES_CSV + "\nb,,x\n", "duplicates": "first"}, EXPECTED_EDGES, {"007": "x", "b": "y"}),
        ({"nodes": NODES_CSV + "\nb,,x\n", "duplicates": "last"}, EXPECTED_EDGES, {"007": "x", "b": "x"}),
        ({"edges": EDGES_CSV + "a,b,-1\n", "weight": "none"}, EXPECTED_UNWEIGHTED_EDGES, EXPECTED_LABELS),
        ({"edges": EDGES_CSV + "a,b,heavy\n", "weight": "none"}, EXPECTED_UNWEIGHTED_EDGES, EXPECTED_LABELS),
    ],
)
def test_recommended_option_gives_the_expected_graph(read_inputs, arguments, expected_edges, expected_labels):
    graph = read_inputs(**arguments)
    assert get_edges(graph) == expected_edges
    assert get_labels(graph) == expected_labels


def test_na_label_requires_the_unlabelled_option(read_inputs):
    graph = read_inputs(nodes="id,kind\n007,x\nb,y\nc,NA\n")
    with pytest.raises(InputError, match="line 4, column 'kind': 'NA' could be a class or mean no label"):
        get_labels(graph)
    assert get_edges(graph) == EXPECTED_EDGES
    assert get_labels(graph, unlabelled="NA") == EXPECTED_LABELS
    assert get_labels(graph, unlabelled="")["c"] == "NA"
