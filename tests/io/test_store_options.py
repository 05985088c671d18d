"""Options that accompany a store, and input options that are repeated."""

import pandas as pd
import pytest
from typer.testing import CliRunner

from semigcn import NodeClassifier
from semigcn.cli import build_app
from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.options import ReadOptions
from semigcn.io.prepare import prepare
from semigcn.utils.spill import IN_MEMORY


@pytest.fixture
def store(tmp_path):
    edges = pd.DataFrame({"source": [0, 1], "target": [1, 2], "weight": [1, 9], "type": ["p", "q"], "cost": ["x", "y"]})
    prepare(edges, tmp_path / "store", nodes=pd.DataFrame({"id": [0, 2], "label": ["a", "b"]}))
    return tmp_path / "store"


def test_store_keeps_the_id_type_and_the_names_of_the_edge_columns(store):
    graph = read_graph(store)
    assert graph.has_integer_ids
    assert (graph.weight_name, graph.edge_type_name, graph.ignored_edge_columns) == ("weight", "type", ("cost",))


def test_weights_and_types_of_a_store_can_be_disabled(store):
    graph = read_graph(store, options=ReadOptions(weight="none", edge_type="none"))
    assert graph.build_adjacency(IN_MEMORY).matrix.data.tolist() == [1, 1, 1, 1]
    assert graph.edge_type is None


@pytest.mark.parametrize("options", [{"weight": "cost"}, {"source": "target"}, {"header": False}, {"id": "label"}])
def test_option_that_a_store_cannot_follow_is_rejected(store, options):
    with pytest.raises(InputError, match="cannot be applied to the store"):
        NodeClassifier("lp").fit(store, **options)


@pytest.mark.parametrize("flag", ["--edges", "--nodes", "--features"])
def test_repeated_input_file_is_rejected(tmp_path, flag):
    arguments = ["prepare", "--edges", "a", "--nodes", "b", "--features", "c", f"{flag}=d", "--out", str(tmp_path)]
    with pytest.raises(InputError, match=f"{flag} is given 2 times"):
        CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
