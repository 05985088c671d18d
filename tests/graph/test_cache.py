"""A graph's matrices are built once, are never stale, and can be freed."""

import gc
import weakref
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from semigcn import ChebConv, GCNConv
from semigcn.graph import cache, norm_kinds
from semigcn.graph.cache import clear_caches
from semigcn.graph.features import to_features
from semigcn.graph.fused_graph import FusedGraph
from semigcn.graph.normalization import Normalization
from semigcn.graph.relations import RelationMatrices

import forms
import oracle
from graphs import GRAPHS, cpu_only, make_features, make_random_edges

EDGE_INDEX, EDGE_WEIGHT, NUM_NODES = GRAPHS["weighted"]
X = make_features(NUM_NODES, 3).double()
# Ways to get write access to a tensor's memory. Only the first increments its version counter.
WRITABLE_ALIASES = {
    "in place": lambda tensor: tensor,
    "through data": lambda tensor: tensor.data,
    "through NumPy or DLPack": lambda tensor: tensor.numpy() if tensor.is_cpu else torch.from_dlpack(tensor),
}


def compute_expected_output(conv, x, edge_index, edge_weight=None):
    adjacency = oracle.to_dense_adjacency(edge_index, edge_weight, len(x))
    return oracle.apply_layer(type(conv).__name__, dict(conv.named_parameters()), adjacency, x)


def assert_matches_oracle(conv, x, edge_index, edge_weight=None):
    assert_close(conv(x, edge_index, edge_weight), compute_expected_output(conv, x, edge_index, edge_weight))


def get_gcn_matrix(edge_index):
    return FusedGraph(edge_index, None, NUM_NODES, X.dtype).get_matrix(Normalization(norm_kinds.RENORMALIZED))


@pytest.fixture(autouse=True)
def cache_small_graphs(monkeypatch):
    monkeypatch.setattr("semigcn.graph.small_graph.MAX_EDGES", -1)


@pytest.fixture
def csr_builds(backend, monkeypatch):
    """Record the name of each backend call that sorts entries into CSR order."""
    names = []

    def record_call(name, function, *args, **kwargs):
        num_earlier_calls = len(names)
        result = function(*args, **kwargs)
        names[num_earlier_calls:] = [name]  # a backend may implement one of the two functions with the other
        return result

    def record_build(function, *args):
        matrices = function(*args)
        if matrices is not None:
            names.extend(["coo_to_csr", "transpose_csr"])
        return matrices

    for name in ("coo_to_csr", "transpose_csr"):
        monkeypatch.setattr(backend, name, partial(record_call, name, getattr(backend, name)))
    monkeypatch.setattr(backend, "build_adjacency", partial(record_build, backend.build_adjacency))
    return names


@forms.parametrize_all_formats
def test_layers_and_epochs_share_one_matrix_and_its_transpose(to_format, csr_builds):
    graph = to_format(EDGE_INDEX.clone(), EDGE_WEIGHT, NUM_NODES)
    conv1 = GCNConv(3, 3).double()
    conv2 = GCNConv(3, 3).double()
    for _ in range(3):
        conv2(conv1(X, *graph), *graph).sum().backward()
    assert csr_builds == ["coo_to_csr", "transpose_csr"]


def test_learned_edge_weights_are_renormalized_each_step_on_a_cached_pattern(csr_builds):
    conv = GCNConv(3, 2).double()
    edge_index = EDGE_INDEX.clone()
    edge_weight = torch.nn.Parameter(EDGE_WEIGHT.clone())
    optimizer = torch.optim.SGD([edge_weight], lr=0.01)
    for _ in range(3):
        with torch.no_grad():
            assert_matches_oracle(conv, X, edge_index, edge_weight)
        conv(X.clone().requires_grad_(), edge_index, edge_weight).square().sum().backward()
        optimizer.step()
    assert not torch.equal(edge_weight, EDGE_WEIGHT)
    assert csr_builds == ["coo_to_csr", "transpose_csr"]


@pytest.mark.parametrize("get_alias", WRITABLE_ALIASES.values(), ids=WRITABLE_ALIASES)
@pytest.mark.parametrize("use_inference_mode", [False, True])
def test_any_write_to_an_input_invalidates_the_cache(any_backend, get_alias, use_inference_mode):
    conv = GCNConv(3, 2, cached=True).double()
    with torch.inference_mode(use_inference_mode):
        edge_index = EDGE_INDEX.clone()
        edge_weight = EDGE_WEIGHT.clone()
        x = X.to_sparse()
        for tensor, index in [(edge_index, (0, 5)), (edge_index, (1, -1)), (edge_weight, 7), (x._values(), 0)]:
            original_out = conv(x, edge_index, edge_weight)
            get_alias(tensor)[index] = (tensor[index].item() + 1) % NUM_NODES
            assert not torch.equal(conv(x, edge_index, edge_weight), original_out)
            actual = conv(x, edge_index, edge_weight)
            expected = conv(x.to_dense(), edge_index.clone(), edge_weight.clone())
            assert_close(actual, expected)


@cpu_only
def test_write_to_any_hash_block_invalidates_the_cache(monkeypatch, set_num_threads):
    monkeypatch.setattr("semigcn.kernels.cpu.fingerprint.MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr("semigcn.kernels.cpu.fingerprint.WORDS_PER_BLOCK", 7)
    set_num_threads(3)
    conv = GCNConv(3, 2).double()
    edge_index = EDGE_INDEX.clone()
    for index in range(edge_index.numel()):
        edge_index.numpy().ravel()[index] = (edge_index.view(-1)[index] + 1) % NUM_NODES
        assert_matches_oracle(conv, X, edge_index)


@forms.parametrize_adjacency_formats
def test_write_to_a_sparse_adjacency_invalidates_the_cache(to_format):
    conv = GCNConv(3, 2, normalize=False).double()
    (adjacency,) = to_format(EDGE_INDEX, EDGE_WEIGHT.clone(), NUM_NODES)
    original_out = conv(X, adjacency)
    if not torch.is_tensor(adjacency):
        values = adjacency.storage.value()
    elif adjacency.is_sparse:
        values = adjacency._values()
    else:
        values = adjacency.values()
    values.data[:] *= 2
    assert_close(conv(X, adjacency), 2 * original_out)


def test_write_to_lambda_max_or_batch_invalidates_the_cache():
    conv = ChebConv(3, 2, 3).double()
    lambda_max = torch.tensor([2.0, 3.0])
    batch = torch.arange(NUM_NODES) % 2
    for tensor, value in [(lambda_max, 5), (batch, 1)]:
        original_out = conv(X, EDGE_INDEX, None, batch, lambda_max)
        tensor.data[:] = value
        lambda_max[1] += 1
        actual = conv(X, EDGE_INDEX, None, batch, lambda_max)
        expected = conv(X, EDGE_INDEX.clone(), None, batch.clone(), lambda_max.clone())
        assert not torch.equal(actual, original_out)
        assert_close(actual, expected)


def test_matrix_cached_in_inference_mode_supports_autograd():
    conv = GCNConv(3, 2).double()
    edge_index = EDGE_INDEX.clone()
    x = X.clone().requires_grad_()
    with torch.inference_mode():
        conv(X, edge_index)
    oracle.assert_same_gradients(conv(x, edge_index), compute_expected_output(conv, x, edge_index), [x])


def test_write_between_forward_and_backward_does_not_affect_the_gradient():
    conv = GCNConv(3, 2).double()
    edge_index = EDGE_INDEX.clone()
    x = X.clone().requires_grad_()
    actual = conv(x, edge_index)
    edge_index.data[:] = 10**9
    oracle.assert_same_gradients(actual, conv(x, EDGE_INDEX), [x])


def test_cached_matrix_is_freed_with_edge_index_without_garbage_collection():
    conv = GCNConv(3, 2).double()
    edge_index = EDGE_INDEX.clone()
    gc.disable()
    try:
        conv(X, edge_index).sum().backward()
        edge_index_ref = weakref.ref(edge_index)
        matrix_ref = weakref.ref(get_gcn_matrix(edge_index))
        del edge_index
        assert edge_index_ref() is None
        assert matrix_ref() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("freed_input", ["edge_index", "edge_weight"])
def test_weighted_matrix_is_freed_with_either_input_without_garbage_collection(freed_input):
    inputs = {"edge_index": EDGE_INDEX.clone(), "edge_weight": EDGE_WEIGHT.clone()}
    gc.disable()
    try:
        matrix_ref = weakref.ref(FusedGraph(**inputs, num_nodes=NUM_NODES).get_matrix(Normalization(norm_kinds.MEAN)))
        assert matrix_ref() is not None
        del inputs[freed_input]
        assert matrix_ref() is None
    finally:
        gc.enable()


def test_new_graph_at_the_address_of_a_freed_one_is_a_cache_miss():
    conv = GCNConv(3, 2).double()
    for seed in range(50):
        assert_matches_oracle(conv, X, make_random_edges(NUM_NODES, 30, seed))


def test_clear_caches_frees_cached_objects_while_their_inputs_are_alive():
    edge_index = EDGE_INDEX.clone()
    edge_type = edge_index[0] % 2
    sparse_x = X.to_sparse()
    weighted_graph = partial(FusedGraph, edge_index, EDGE_WEIGHT, NUM_NODES, X.dtype)
    relation_shape = (2, NUM_NODES, NUM_NODES)
    references = {
        "matrix": weakref.ref(get_gcn_matrix(edge_index)),
        "weighted matrix": weakref.ref(weighted_graph().get_matrix(Normalization(norm_kinds.MEAN))),
        "features": weakref.ref(to_features(sparse_x)),
        "relations": weakref.ref(RelationMatrices.from_edges(edge_index, edge_type, relation_shape, True, X.dtype)),
    }
    assert [name for name, reference in references.items() if reference() is None] == []
    clear_caches()
    assert [name for name, reference in references.items() if reference() is not None] == []


def test_clear_caches_clears_the_buffer_pool(monkeypatch):
    calls = []
    monkeypatch.setattr(cache, "clear_buffer_pool", lambda: calls.append("clear_buffer_pool"))
    clear_caches()
    assert calls == ["clear_buffer_pool"]


def test_clear_caches_changes_neither_outputs_nor_a_pending_backward_pass(csr_builds):
    conv = GCNConv(3, 2).double()
    edge_index = EDGE_INDEX.clone()
    x = X.clone().requires_grad_()
    out_before = conv(x, edge_index)
    clear_caches()
    out_after = conv(x, edge_index)
    assert csr_builds.count("coo_to_csr") == 2
    oracle.assert_same_gradients(out_before, out_after, [x], rtol=0, atol=0)
