"""Every consumer of the normalization formulas agrees with dense matrices that are written out independently."""

import pytest
import torch
from torch.testing import assert_close

from semigcn.errors import InputError
from semigcn.graph import norm_kinds
from semigcn.graph.csr_rows import CsrRows
from semigcn.graph.edges import read_edges
from semigcn.graph.fused_graph import FusedGraph
from semigcn.graph.mapped_graph import MappedGraph
from semigcn.graph.neighbor_sampler import NeighborSampler
from semigcn.graph.normalization import Normalization, merge_diagonal, normalize_edges
from semigcn.graph.traced_graph import TracedGraph
from semigcn.ops.sparse_matrix import SparseMatrix
from semigcn.utils.spill import IN_MEMORY

import oracle
from graphs import cpu_only

# A directed graph with a duplicate edge, two self-loops on node 0 and one on node 2. Node 4 has no incoming edge, and
# node 5 is isolated.
NUM_NODES = 6
EDGE_INDEX = torch.tensor([[0, 0, 1, 0, 0, 2, 1, 4, 3, 2], [0, 1, 0, 0, 1, 2, 2, 3, 1, 3]])
EDGE_WEIGHT = torch.tensor([0.5, 1.5, 2.0, 0.25, 0.75, 3.0, 1.25, 0.3, 0.9, 1.1], dtype=torch.float64)
IDENTITY = torch.eye(NUM_NODES, dtype=torch.float64)
SOURCE_TO_TARGET = "source_to_target"

KERNEL_NORMALIZATIONS = [
    Normalization(norm_kinds.BINARY),
    Normalization(norm_kinds.BINARY, norm_kinds.WITH_SELF_LOOPS),
    Normalization(norm_kinds.MEAN),
    Normalization(norm_kinds.SYMMETRIC),
    Normalization(norm_kinds.RENORMALIZED),
    Normalization(norm_kinds.RENORMALIZED, self_loop_weight=2.0),
]
MAPPED_NORMALIZATIONS = [
    *KERNEL_NORMALIZATIONS,
    Normalization(norm_kinds.ADJACENCY),
    Normalization(norm_kinds.IDENTITY_PLUS_SYMMETRIC),
    Normalization(norm_kinds.RENORMALIZED, norm_kinds.ADD_SELF_LOOPS, 2.0),
    Normalization(norm_kinds.RENORMALIZED, norm_kinds.REPLACE_SELF_LOOPS, 2.0),
    Normalization(norm_kinds.RENORMALIZED, norm_kinds.KEEP_LAST_SELF_LOOP, 2.0),
]
LAPLACIANS = [
    Normalization(norm_kinds.LAPLACIAN),
    Normalization(norm_kinds.LAPLACIAN, norm_kinds.SYMMETRIC_LAPLACIAN),
    Normalization(norm_kinds.LAPLACIAN, norm_kinds.RANDOM_WALK_LAPLACIAN),
]
ALL_NORMALIZATIONS = MAPPED_NORMALIZATIONS + LAPLACIANS
UNKNOWN_NORMALIZATIONS = [
    Normalization("symetric"),
    Normalization(norm_kinds.SYMMETRIC, norm_kinds.WITH_SELF_LOOPS),
    Normalization(norm_kinds.BINARY, norm_kinds.ADD_SELF_LOOPS),
    Normalization(norm_kinds.RENORMALIZED, "first"),
    Normalization(norm_kinds.LAPLACIAN, "random walk"),
]

parametrize_flows = pytest.mark.parametrize("flow", [SOURCE_TO_TARGET, "target_to_source"])


def parametrize_normalizations(normalizations):
    return pytest.mark.parametrize("normalization", normalizations, ids=lambda value: "-".join(map(str, value)))


def compute_expected_matrix(normalization, edge_index=EDGE_INDEX, edge_weight=EDGE_WEIGHT, flow=SOURCE_TO_TARGET):
    """Return the normalized adjacency as a dense float64 matrix, without the package's formulas."""
    if flow != SOURCE_TO_TARGET:
        edge_index = edge_index.flip(0)
    adjacency = oracle.to_dense_adjacency(edge_index, edge_weight, NUM_NODES)
    edge_counts = oracle.to_dense_adjacency(edge_index, None, NUM_NODES)
    self_loops = normalization.self_loop_weight * IDENTITY
    match normalization.kind, normalization.option:
        case norm_kinds.ADJACENCY, norm_kinds.DEFAULT_OPTION:
            return adjacency
        case norm_kinds.BINARY, norm_kinds.DEFAULT_OPTION:
            return edge_counts
        case norm_kinds.BINARY, norm_kinds.WITH_SELF_LOOPS:
            return edge_counts * (1 - IDENTITY) + IDENTITY
        case norm_kinds.MEAN, norm_kinds.DEFAULT_OPTION:
            return adjacency / edge_counts.sum(1, keepdim=True).clamp(min=1)
        case norm_kinds.SYMMETRIC, norm_kinds.DEFAULT_OPTION:
            return oracle.normalize_symmetric(adjacency)
        case norm_kinds.IDENTITY_PLUS_SYMMETRIC, norm_kinds.DEFAULT_OPTION:
            return IDENTITY + oracle.normalize_symmetric(adjacency)
        case norm_kinds.RENORMALIZED, norm_kinds.DEFAULT_OPTION:
            return oracle.renormalize(adjacency, normalization.self_loop_weight)
        case norm_kinds.RENORMALIZED, norm_kinds.ADD_SELF_LOOPS:
            return oracle.normalize_symmetric(adjacency + self_loops)
        case norm_kinds.RENORMALIZED, norm_kinds.REPLACE_SELF_LOOPS:
            return oracle.normalize_symmetric(adjacency * (1 - IDENTITY) + self_loops)
        case norm_kinds.RENORMALIZED, norm_kinds.KEEP_LAST_SELF_LOOP:
            for edge, (source, target) in enumerate(edge_index.T.tolist()):
                if source == target:
                    adjacency[target, source] = edge_weight[edge]
            return oracle.renormalize(adjacency, normalization.self_loop_weight)
        case norm_kinds.LAPLACIAN, option:
            first_order_weights = [torch.zeros_like(IDENTITY), IDENTITY]  # T_1 is the scaled Laplacian
            degree_dim = 0 if flow == SOURCE_TO_TARGET else 1
            return oracle.apply_chebyshev_filter(
                adjacency, IDENTITY, first_order_weights, option or None, degree_dim=degree_dim
            )
    raise ValueError(f"the oracle has no formula for {normalization}")


def compute_with_torch_operators(normalization, flow=SOURCE_TO_TARGET, normalize=normalize_edges):
    edges = read_edges(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES, torch.float64, flow)
    weight, diagonal = normalize(edges, normalization, flow)
    merged = merge_diagonal(edges, weight, diagonal)
    return oracle.to_dense_adjacency(torch.stack([merged.source, merged.target]), merged.weight, NUM_NODES)


def compute_with_fused_graph(normalization, flow=SOURCE_TO_TARGET):
    graph = FusedGraph(EDGE_INDEX.clone(), EDGE_WEIGHT, NUM_NODES, torch.float64, flow)
    return graph.get_matrix(normalization).to_dense()


def compute_with_custom_operator(normalization, flow=SOURCE_TO_TARGET):
    graph = TracedGraph(EDGE_INDEX.clone(), EDGE_WEIGHT, NUM_NODES, torch.float64, flow)
    return graph.aggregate(graph.get_matrix(normalization), IDENTITY)


def get_edges_without_self_loops():
    is_loop = EDGE_INDEX[0] == EDGE_INDEX[1]
    return EDGE_INDEX[:, ~is_loop], EDGE_WEIGHT[~is_loop]


def compute_with_mapped_graph(normalization, is_weighted=True):
    (source, target), edge_weight = get_edges_without_self_loops()
    adjacency = SparseMatrix.from_coo(target, source, edge_weight.float(), (NUM_NODES, NUM_NODES))
    csr = adjacency.pattern.csr
    values = adjacency.values if is_weighted else None
    graph = MappedGraph(CsrRows(csr.indptr, csr.indices, values, NUM_NODES), IN_MEMORY)
    indptr, columns, values = NeighborSampler(graph, torch.device("cpu")).sample_rows(graph.nodes, normalization)
    return SparseMatrix.from_csr(indptr, columns, values, (graph.nodes, graph.nodes)).to_dense()


@pytest.fixture(scope="module")
def scripted_normalize_edges():
    return torch.jit.script(normalize_edges)


@parametrize_flows
@parametrize_normalizations(ALL_NORMALIZATIONS)
def test_torch_operators_match_dense_oracle(normalization, flow, scripted_normalize_edges):
    expected = compute_expected_matrix(normalization, flow=flow)
    assert_close(compute_with_torch_operators(normalization, flow), expected)
    with torch.jit.optimized_execution(False):
        assert_close(compute_with_torch_operators(normalization, flow, scripted_normalize_edges), expected)


@parametrize_flows
@parametrize_normalizations(ALL_NORMALIZATIONS)
def test_fused_graph_and_custom_operator_match_dense_oracle(backend, normalization, flow):
    expected = compute_expected_matrix(normalization, flow=flow)
    assert_close(compute_with_fused_graph(normalization, flow), expected)
    assert_close(compute_with_custom_operator(normalization, flow), expected)


@cpu_only
@parametrize_normalizations(KERNEL_NORMALIZATIONS)
def test_formula_selects_the_cpu_kernel(normalization, monkeypatch):
    monkeypatch.delattr("semigcn.graph.fused_graph.normalize_edges")  # the fallback
    assert_close(compute_with_fused_graph(normalization), compute_expected_matrix(normalization))


@cpu_only
@pytest.mark.parametrize("is_weighted", [False, True])
@parametrize_normalizations(MAPPED_NORMALIZATIONS)
def test_mapped_graph_matches_dense_oracle(normalization, is_weighted):
    edge_index, edge_weight = get_edges_without_self_loops()
    actual = compute_with_mapped_graph(normalization, is_weighted)
    expected = compute_expected_matrix(normalization, edge_index, edge_weight if is_weighted else None)
    assert_close(actual, expected.float())


@cpu_only
@parametrize_normalizations(LAPLACIANS)
def test_mapped_graph_rejects_laplacian(normalization):
    with pytest.raises(InputError, match="Laplacian cannot be sampled"):
        compute_with_mapped_graph(normalization)


@pytest.mark.parametrize(
    "compute_matrix",
    [
        compute_with_torch_operators,
        compute_with_fused_graph,
        compute_with_custom_operator,
        pytest.param(compute_with_mapped_graph, marks=cpu_only),
    ],
)
@parametrize_normalizations(UNKNOWN_NORMALIZATIONS)
def test_unknown_kind_or_option_is_rejected(normalization, compute_matrix):
    with pytest.raises(InputError, match=f"kind='{normalization.kind}' with option='{normalization.option}'"):
        compute_matrix(normalization)
