"""Bipartite edge lists and rectangular adjacencies, and the kernel that builds a small graph in one call."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

import semigcn
from semigcn.errors import InputError
from semigcn.graph import norm_kinds
from semigcn.graph.fused_graph import FusedGraph
from semigcn.graph.normalization import Normalization
from semigcn.graph.traced_graph import TracedGraph

from graphs import GRAPHS, cpu_only, make_features

ADJACENCY = torch.tensor([[1.0, 0, 0, 0, 2], [0, 0, 1, 1, 0]])
X = torch.arange(5.0).view(5, 1)


def make_bipartite_edges(num_src, num_dst):
    return torch.stack([torch.randint(num_src, (20,)), torch.randint(num_dst, (20,))])


@pytest.mark.parametrize("view_class", [FusedGraph, TracedGraph])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(("num_src", "num_dst"), [(7, 3), (3, 7)])
@pytest.mark.parametrize("kind", [norm_kinds.ADJACENCY, norm_kinds.MEAN])
@pytest.mark.parametrize("learns_weights", [False, True])
def test_product_and_gradients_match_a_dense_matrix(view_class, flow, num_src, num_dst, kind, learns_weights):
    source, target = edge_index = make_bipartite_edges(num_src, num_dst)
    weight = torch.rand(20, dtype=torch.float64, requires_grad=learns_weights)
    x = make_features(num_src, 3).double().requires_grad_()
    dense = x.new_zeros(num_dst, num_src).index_put((target, source), weight, accumulate=True)
    if kind == norm_kinds.MEAN:
        dense = dense / target.bincount(minlength=num_dst).clamp(min=1)[:, None]

    edge_index = edge_index if flow == "source_to_target" else edge_index.flip(0)
    graph = view_class(edge_index, weight, num_src, x.dtype, flow, num_dst)
    inputs = [x, weight] if learns_weights else [x]
    actual, expected = (
        (out, torch.autograd.grad(out.sin().sum(), inputs))
        for out in (graph.aggregate(graph.get_matrix(Normalization(kind)), x), dense @ x)
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("shape", [(2, 4), (4, 2)], ids=str)
def test_added_self_loops_fill_the_main_diagonal(shape):
    graph = FusedGraph(torch.tensor([[1, 0], [0, 0]]), None, num_nodes=shape[1], num_dst=shape[0])
    expected = torch.eye(*shape)
    expected[0, 1] = 1
    assert_close(graph.get_matrix(Normalization(norm_kinds.BINARY, norm_kinds.WITH_SELF_LOOPS)).to_dense(), expected)


@pytest.mark.parametrize(("edge", "message"), [([2, 0], r"edge_index\[0\].* 2"), ([0, -1], r"edge_index\[1\].* -1")])
def test_each_row_of_edge_index_is_checked_against_its_own_nodes(edge, message):
    with pytest.raises(IndexError, match=message):
        semigcn.SAGEConv(1, 1)((X[:2], X), torch.tensor(edge)[:, None])


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
@pytest.mark.parametrize("has_hook", [False, True])
def test_rectangular_adjacency_determines_the_targets(layout, has_hook):
    conv = semigcn.LGConv(normalize=False)
    if has_hook:
        conv.register_message_forward_hook(lambda *_: None)
    assert conv(X, ADJACENCY.to_sparse(layout=layout)).flatten().tolist() == [8, 5]


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (pyg.SAGEConv(1, 1), (X, None)),
        (pyg.SAGEConv(1, 1), (X, X[3:])),
        (pyg.SAGEConv(1, 1, root_weight=False), X),
        (pyg.GATConv(1, 1, add_self_loops=False), (X, None)),
        (pyg.GCNConv(1, 1, normalize=False), X),
    ],
    ids=["SAGE", "SAGE with targets", "SAGE without root", "GAT", "GCN"],
)
def test_rectangular_adjacency_gives_the_result_of_pyg_on_the_kernels(layer, x):
    adjacency = ADJACENCY.to_sparse_csr()
    with semigcn.trace_dispatch() as trace:
        assert_close(semigcn.accelerate(copy.deepcopy(layer))(x, adjacency), layer(x, adjacency))
    assert [call.path for call in trace] == ["fused"]


def test_edge_index_class_determines_the_targets():
    edge_index = EdgeIndex([[0, 4], [1, 1]], sparse_size=(5, 2), device=X.device)
    assert semigcn.SAGEConv(1, 3)((X, None), edge_index).shape == (2, 3)


@pytest.mark.parametrize("module", [semigcn.GCNConv(1, 1), semigcn.GCN(1, 1, 1, layer=semigcn.SAGEConv)], ids=str)
def test_degrees_and_networks_need_a_square_adjacency(module):
    with pytest.raises(InputError, match="has 2 rows but x has 5 nodes"):
        module(X, ADJACENCY.to_sparse_csr())


def test_exported_bipartite_layer_takes_any_sizes():
    conv = semigcn.SAGEConv(3, 2)
    dims = [torch.export.Dim(name) for name in ("num_src", "num_dst")]
    example = ((torch.rand(7, 3), torch.rand(4, 3)), make_bipartite_edges(7, 4))
    program = torch.export.export(conv, example, dynamic_shapes=(({0: dims[0]}, {0: dims[1]}), None)).module()
    for sizes in [(3, 9), (5, 5)]:
        inputs = (tuple(torch.rand(size, 3) for size in sizes), make_bipartite_edges(*sizes))
        assert_close(program(*inputs), conv(*inputs))


@cpu_only
@pytest.mark.parametrize("graph_name", ["undirected", "weighted", "self-loops and duplicates", "no edges"])
@pytest.mark.parametrize(
    "normalization",
    [
        Normalization(norm_kinds.ADJACENCY),
        Normalization(norm_kinds.MEAN),
        Normalization(norm_kinds.SYMMETRIC),
        Normalization(norm_kinds.BINARY, norm_kinds.WITH_SELF_LOOPS),
        Normalization(norm_kinds.RENORMALIZED, self_loop_weight=2.0),
        Normalization(norm_kinds.RENORMALIZED, norm_kinds.ADD_SELF_LOOPS),
        Normalization(norm_kinds.RENORMALIZED, norm_kinds.KEEP_LAST_SELF_LOOP),
    ],
    ids=lambda normalization: f"{normalization.kind} {normalization.option}",
)
def test_graph_built_in_one_call_equals_one_built_in_steps(graph_name, normalization, monkeypatch):
    edge_index, edge_weight, num_nodes = GRAPHS[graph_name]

    def build_arrays():
        matrix = FusedGraph(edge_index.clone(), edge_weight, num_nodes, torch.float64).get_matrix(normalization)
        return [(*part.pattern.csr[:2], part.pattern.permutation, part.values) for part in (matrix, matrix.transposed)]

    actual = build_arrays()
    monkeypatch.setattr("semigcn.kernels.cpu.adjacency.MAX_NNZ", -1)
    assert_close(actual, build_arrays())
