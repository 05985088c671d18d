"""Reading the further columns of the edges. ``stored/store3`` must never be generated again."""

from datetime import UTC, date, datetime
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch_geometric.data import Data

from semigcn import prepare
from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.io.edge_attributes import EdgeAttributeReader
from semigcn.io.options import ReadOptions
from semigcn.io.table import Table
from semigcn.utils.spill import IN_MEMORY

STORED_DIRECTORY = Path(__file__).with_name("stored")
PAYMENTS_CSV = """tx_id,source,target,weight,amount,paid on,memo,settled
1,a,b,2,"$1,200.50",25/03/2023,rent,true
2,b,c,1,(30),01/04/2023,refund,false
3,c,a,4,n/a,,gift,true
"""


def count_days(*fields):
    return (date(*fields) - date(1970, 1, 1)).days


def read_edges(edges, **options):
    return read_graph(edges, options=ReadOptions(**options), require_labels=False)


def get_values(graph):
    return {attribute.name: attribute.values for attribute in graph.edge_attributes}


def assert_has_payments(graph):
    actual = get_values(graph)
    assert list(actual) == ["amount", "paid on", "settled"]
    assert [attribute.is_date for attribute in graph.edge_attributes] == [False, True, False]
    assert_array_equal(actual["amount"], [1200.5, -30, np.nan])
    assert_array_equal(actual["paid on"], [count_days(2023, 3, 25), count_days(2023, 4, 1), np.nan])
    assert_array_equal(actual["settled"], [1, 0, 1])
    assert graph.ignored_edge_columns == ("tx_id", "memo")
    assert not graph.is_direction_declared


@pytest.fixture
def payments_path(tmp_path):
    path = tmp_path / "payments.csv"
    path.write_text(PAYMENTS_CSV)
    return path


def test_numbers_dates_and_booleans_are_read_and_ids_and_text_are_not(payments_path):
    graph = read_edges(payments_path)
    assert_has_payments(graph)
    assert "attributes: amount, paid on, settled; ignored columns: tx_id, memo" in graph.notes[-1]


def test_a_store_keeps_the_attributes_and_can_be_replaced(payments_path, tmp_path):
    for _ in range(2):
        prepare(payments_path, tmp_path / "store")
    assert_has_payments(read_edges(tmp_path / "store"))


def test_the_stored_store_of_version_3_opens():
    assert_has_payments(read_edges(STORED_DIRECTORY / "store3"))


@pytest.mark.parametrize("is_stored", [False, True])
def test_requested_attributes_replace_the_default_ones(is_stored, payments_path, tmp_path):
    path = payments_path
    if is_stored:
        path = tmp_path / "store"
        prepare(payments_path, path)
    assert get_values(read_edges(path, edge_attributes="none")) == {}
    graph = read_edges(path, edge_attributes=["Amount", "weight"], weight="none")
    assert list(get_values(graph)) == ["amount", "weight"]
    assert graph.edge_weight is None
    assert "weight" not in get_values(read_edges(path, weight="none"))
    with pytest.raises(InputError, match=r"edge_attributes='price'` is not a column of the edges; choose from none"):
        read_edges(path, edge_attributes="price")
    with pytest.raises(InputError, match="'memo'` was not read as numbers or dates"):
        read_edges(path, edge_attributes="memo")


def test_prepare_takes_the_attributes_and_the_task(payments_path, tmp_path, run_command):
    (tmp_path / "nodes.csv").write_text("id,label\na,x\na,y\nb,x\n")
    flags = ["--nodes", tmp_path / "nodes.csv", "--edge-attributes", "amount", "--task", "multilabel"]
    run_command("prepare", "--edges", payments_path, *flags, "--out", tmp_path / "store")
    graph = read_edges(tmp_path / "store")
    assert list(get_values(graph)) == ["amount"]
    assert graph.labels.values[0].as_py() == ["x", "y"]


@pytest.mark.parametrize("convert", [lambda frame: frame, lambda frame: nx.from_pandas_edgelist(frame, edge_attr=True)])
def test_a_value_column_with_negative_numbers_is_an_attribute(convert):
    edges = convert(pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "value": [5.0, -2.0]}))
    graph = read_edges(edges)
    assert graph.edge_weight is None
    assert_array_equal(get_values(graph)["value"], [5, -2])
    with pytest.raises(InputError, match="the weight -2 is negative"):
        read_edges(edges, weight="value")


def read_chunks(*chunks):
    tables = [Table("edges", [pa.array(values, pa.string())], ["column"]) for values in chunks]
    reader = EdgeAttributeReader(["column"], ReadOptions(), IN_MEMORY)
    for table in tables:
        reader.add_chunk(table)
    return reader.finalize(tables)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([[None], ["1,397"], ["0,5"]], [np.nan, 1.397, 0.5]),
        ([["05/07/2023"], ["25/07/2023"]], [count_days(2023, 7, 5), count_days(2023, 7, 25)]),
        ([["05/07/2023"], ["07/25/2023 12:00"]], [count_days(2023, 5, 7), count_days(2023, 7, 25) + 0.5]),
        ([["05.07.2023"], ["2023-07-06"]], [count_days(2023, 7, 5), count_days(2023, 7, 6)]),
        ([["1"] * 30, ["unknown"]], [1] * 30 + [np.nan]),
    ],
)
def test_the_notation_is_inferred_from_all_chunks(chunks, expected):
    assert_allclose(read_chunks(*chunks).attributes[0].values, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["05/07/2023", "06/07/2023"], "whether the day or the month is first"),
        (["25/07/2023", "07/25/2023"], "whether the day or the month is first"),
        (["1,397", "2,500"], "could be a decimal mark or a thousands separator"),
        (["1", "2", "x"], "1 values that are not numbers, so it is ignored"),
    ],
)
def test_an_ambiguous_column_is_ignored_with_a_note(values, reason):
    result = read_chunks(values)
    assert result.attributes == ()
    assert reason in result.notes[0]


def test_the_attributes_of_a_multigraph_and_its_file_are_read(tmp_path):
    nx_graph = nx.MultiDiGraph([("a", "b", {"amount": 3.5}), ("a", "b", {"amount": 1.0}), ("b", "c", {})])
    nx.write_graphml(nx_graph, tmp_path / "graph.graphml")
    for source in (nx_graph, tmp_path / "graph.graphml"):
        graph = read_edges(source)
        assert_array_equal(get_values(graph)["amount"], [3.5, 1, np.nan])
        assert graph.is_direction_declared


def test_the_timestamps_of_a_dataframe_are_dates():
    times = [datetime(2020, 1, 1, 6, tzinfo=UTC), datetime(2020, 1, 3, tzinfo=UTC)]
    graph = read_edges(pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "sent": times}))
    assert_array_equal(get_values(graph)["sent"], [count_days(2020, 1, 1) + 0.25, count_days(2020, 1, 3)])


def test_edge_attr_is_read_from_a_data_object_and_an_npz_file(tmp_path):
    edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
    edge_attr = torch.tensor([[1, -4], [2, 5], [3, 6]])
    np.savez(tmp_path / "graph.npz", edge_index=edge_index.numpy(), edge_attr=edge_attr.numpy())
    for source in (Data(edge_index=edge_index, edge_attr=edge_attr, num_nodes=3), tmp_path / "graph.npz"):
        actual = {name: values.tolist() for name, values in get_values(read_edges(source)).items()}
        assert actual == {"edge_attr_0": [1, 2, 3], "edge_attr_1": [-4, 5, 6]}
    graph = read_edges(Data(edge_index=edge_index, edge_attr=edge_attr[:2], num_nodes=3))
    assert graph.notes == ("edge_attr is ignored, because it does not have one row of numbers for each edge.",)
