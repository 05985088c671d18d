"""Per-node aggregates of the edges against pandas, and the quantile scaler against SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from semigcn.io import adjacency, incidence
from semigcn.io.node_graph import EdgeAttribute, NodeGraph, make_sequential_ids
from semigcn.preprocessing.edge_aggregator import AttributeSpec, EdgeAggregator, EdgeSource
from semigcn.preprocessing.quantile_scaling import QuantileScaler
from semigcn.utils import chunks, spill
from semigcn.utils.spill import IN_MEMORY, SpillContext

NUM_NODES = 25


def make_edges():
    """Return edges with repeats, self-loops, ties and missing amounts. The last two nodes are isolated."""
    rng = np.random.default_rng(0)
    source, target = rng.integers(0, [[15], [NUM_NODES - 2]], (2, 150))
    amount = np.where(rng.random(150) < 0.2, np.nan, rng.integers(-5, 20, 150))
    return pd.DataFrame({"source": source, "target": target, "amount": amount, "time": rng.integers(1, 40, 150) * 1.0})


def make_graph(edges, *, directed):
    attributes = tuple(EdgeAttribute(name, edges[name].to_numpy()) for name in ("amount", "time"))
    edge_index = edges[["source", "target"]].to_numpy(np.int32).T
    return NodeGraph(make_sequential_ids(NUM_NODES), edge_index, directed=directed, edge_attributes=attributes)


def make_specs(graph):
    return [AttributeSpec.from_attribute(attribute, graph) for attribute in graph.edge_attributes]


def reverse_edges(edges):
    return edges.rename(columns={"source": "target", "target": "source"})


def summarize_side(rows):
    """Return the aggregates of the edges of one node, which is their source."""
    repeats = rows["target"].value_counts()
    result = {
        ("", "count"): len(rows),
        ("", "neighbor_count"): len(repeats),
        ("", "mean_repeats"): repeats.mean(),
        ("", "max_repeats"): repeats.max(),
        ("amount", "sum"): rows["amount"].sum(),
    }
    for name in ("amount", "time"):
        values = rows[name].dropna()
        result |= {
            (name, "mean"): values.mean(),
            (name, "minimum"): values.min(),
            (name, "maximum"): values.max(),
            (name, "median"): values.median(),
            (name, "range"): values.max() - values.min(),
            (name, "deviation"): values.std(ddof=0),
            (name, "distinct_fraction"): (~values.duplicated()).mean(),
            (name, "present_fraction"): rows[name].notna().mean(),
        }
    gaps = rows["time"].sort_values().diff()
    return result | {
        ("time", "mean_gap"): gaps.mean(),
        ("time", "minimum_gap"): gaps.min(),
        ("time", "maximum_gap"): gaps.max(),
        ("time", "gap_deviation"): gaps.std(ddof=0),
    }


def summarize_node(edges, node):
    edges = edges.assign(time=edges["time"] - edges["time"].max()).query("source != target")
    outgoing = edges[edges["source"] == node]
    incoming = reverse_edges(edges[edges["target"] == node])
    rows_by_side = {"out": outgoing, "in": incoming, "any": pd.concat([outgoing, incoming])}
    result = {(side, *key): value for side, rows in rows_by_side.items() for key, value in summarize_side(rows).items()}
    inflow, outflow = incoming["amount"].sum(), outgoing["amount"].sum()
    sources, targets = set(incoming["target"]), set(outgoing["target"])
    return result | {
        ("any", "", "reciprocity"): len(sources & targets) / (len(sources | targets) or np.nan),
        ("any", "", "balance"): (len(incoming) - len(outgoing)) / (len(incoming) + len(outgoing) or np.nan),
        ("any", "amount", "net_inflow"): inflow - outflow,
        ("any", "amount", "balance"): (inflow - outflow) / (abs(inflow) + abs(outflow) or np.nan),
        ("any", "time", "first_delay"): outgoing["time"].min() - incoming["time"].min(),
        ("any", "time", "last_delay"): outgoing["time"].max() - incoming["time"].max(),
    }


@pytest.fixture(params=[False, True], ids=["in memory", "out of core"])
def spill_context(request, monkeypatch, tmp_path):
    if not request.param:
        return IN_MEMORY
    monkeypatch.setattr(adjacency, "MAX_BUCKET_ENDPOINTS", 70)
    monkeypatch.setattr(incidence, "MAX_CHUNK_EDGES", 30)
    monkeypatch.setattr(chunks, "CHUNK_NUMEL", 128)
    monkeypatch.setattr(spill, "MAX_IN_MEMORY_BYTES", 64)
    return SpillContext(tmp_path)


def test_the_aggregates_equal_those_of_pandas(spill_context):
    edges = make_edges()
    graph = make_graph(edges, directed=True)
    nodes = np.arange(0, NUM_NODES, 2)
    actual = EdgeSource(graph, make_specs(graph), directed=True, spill=spill_context).compute_aggregates(nodes)
    expected = [summarize_node(edges, node) for node in nodes]
    assert set(actual) == set(expected[0])
    for key, values in actual.items():
        assert_allclose(values, [row[key] for row in expected], atol=1e-12, err_msg=str(key))


def test_undirected_aggregates_ignore_the_orientation_the_order_and_a_second_listing(spill_context):
    edges = make_edges()
    graph = make_graph(edges, directed=False)
    aggregator = EdgeAggregator.fit(graph, make_specs(graph), IN_MEMORY)
    expected = aggregator.transform(graph, IN_MEMORY)
    flipped_edges = pd.concat([reverse_edges(edges[::2]), edges[1::2]])
    for other_edges in (flipped_edges, pd.concat([edges, reverse_edges(edges)]), pd.concat([edges, flipped_edges])):
        assert_array_equal(aggregator.transform(make_graph(other_edges, directed=False), spill_context), expected)


def test_quantile_scores_approximate_the_normal_scores_of_the_ranks():
    rng = np.random.default_rng(0)
    x = np.stack([rng.lognormal(0, 2, 4000), rng.random(4000) < 0.2, rng.normal(500, 1, 4000)], axis=1)
    expected = stats.norm.ppf((stats.rankdata(x, axis=0) - 0.5) / len(x))
    actual = QuantileScaler.fit(x).transform(x)
    assert np.quantile(np.abs(actual - expected), 0.98, axis=0).max() < 0.1


def test_the_quantile_scaler_keeps_counts_sparse_and_in_their_columns():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((200, 30)) < 0.05, 0.25, 0).astype(np.float32)
    is_numeric = np.isin(np.arange(30), [3, 20])
    x[:, is_numeric] = rng.exponential(size=(200, 2))
    scaler = QuantileScaler.fit(sparse.csr_array(x), is_numeric)
    actual = scaler.transform(sparse.csr_array(x)).toarray()
    assert_array_equal(actual[:, ~is_numeric], x[:, ~is_numeric] > 0)
    assert_array_equal(actual, scaler.transform(x))
