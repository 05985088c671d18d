"""``RGCNConv`` against PyG's, in each order of computation and each mode of torch."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks

from semigcn import RGCNConv, trace_dispatch
from semigcn.errors import InputError
from semigcn.nn import relational

NUM_NODES = 12
NUM_RELATIONS = 3


def make_layers(in_channels=4, out_channels=3, **options):
    """Return our layer and PyG's, with the same float64 parameters."""
    expected_conv = pyg.RGCNConv(in_channels, out_channels, NUM_RELATIONS, **options).double()
    if expected_conv.bias is not None:
        torch.nn.init.normal_(expected_conv.bias)
    conv = RGCNConv(in_channels, out_channels, NUM_RELATIONS, **options).double()
    conv.load_state_dict(expected_conv.state_dict())
    return conv, expected_conv


def make_graph(num_edges=30):
    return torch.randint(NUM_NODES, (2, num_edges)), torch.randint(NUM_RELATIONS, (num_edges,))


def make_features(num_channels=4):
    return torch.randn(NUM_NODES, num_channels, dtype=torch.float64, requires_grad=True)


def compute_derivatives(function, conv, x, *graph, order=1):
    """Return the output, and the gradients of the inputs and parameters up to ``order``."""
    inputs = [*([] if x is None else [x]), *conv.parameters()]
    results = [function(x, *graph)]
    for _ in range(order):
        loss = sum(result.sin().sum() for result in results)
        results += torch.autograd.grad(loss, inputs, create_graph=order > 1)
    return results


@pytest.mark.parametrize("aggr", ["mean", "sum", "max", "min"])
@pytest.mark.parametrize("channels", [(4, 3), (3, 4)], ids=["narrowing", "widening"])
@pytest.mark.parametrize("num_edges", [0, 10, 40], ids=["empty", "sparse", "dense"])
@pytest.mark.parametrize("options", [{}, {"num_bases": 2, "root_weight": False}], ids=["plain", "bases"])
def test_every_order_of_products_matches_pyg(backend, monkeypatch, aggr, channels, num_edges, options):
    monkeypatch.setattr(relational, "MIN_GROUPS_PER_LAUNCH", 0)
    monkeypatch.setattr("semigcn.kernels.cpu.gemm.MIN_KERNEL_SEGMENT_NUMEL", 0)
    conv, expected_conv = make_layers(*channels, aggr=aggr, **options)
    inputs = (make_features(channels[0]), *make_graph(num_edges))
    with trace_dispatch() as trace:
        actual = compute_derivatives(conv, conv, *inputs, order=2)
    assert_close(actual, compute_derivatives(expected_conv, expected_conv, *inputs, order=2))
    assert [call.path for call in trace] == ["fused"]


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("has_features", [True, False], ids=["features", "one-hot"])
def test_compiled_and_exported_layers_use_the_custom_operator(aggr, has_features):
    conv, expected_conv = make_layers(4 if has_features else NUM_NODES, aggr=aggr, num_bases=2)
    inputs = (make_features() if has_features else None, *make_graph())
    expected = compute_derivatives(expected_conv, expected_conv, *inputs)
    assert_close(compute_derivatives(conv, conv, *inputs), expected)

    torch.compiler.reset()
    assert_close(compute_derivatives(torch.compile(conv, backend="aot_eager", fullgraph=True), conv, *inputs), expected)

    program = torch.export.export(conv, inputs)
    other_inputs = (inputs[0], *make_graph())
    assert "semigcn" in str(program.graph)
    assert_close(program.module()(*other_inputs), expected_conv(*other_inputs))


@pytest.mark.parametrize("channels", [(4, 3), (3, 4)], ids=["narrowing", "widening"])
def test_exported_bipartite_layer_has_the_derivatives_of_pyg(channels):
    conv, expected_conv = make_layers(*channels, aggr="sum")
    x = make_features(channels[0])
    x_dst = torch.randn(NUM_NODES + 2, channels[0], dtype=torch.float64)
    program = torch.export.export(conv, ((x, x_dst), *make_graph())).module()

    def compute_bipartite_derivatives(layer, graph, order):
        return compute_derivatives(lambda x: layer((x, x_dst), *graph), layer, x, order=order)

    edge_index, edge_type = make_graph()
    for order in (1, 2):
        expected = compute_bipartite_derivatives(expected_conv, (edge_index, edge_type), order)
        assert_close(compute_bipartite_derivatives(program, (edge_index, edge_type), order), expected)
        edge_type.data.copy_(edge_type.flip(0))
    edge_type[0] = NUM_RELATIONS
    with pytest.raises(IndexError, match="edge_type contains the index 3"):
        program((x, x_dst), edge_index, edge_type)


def test_an_exported_layer_takes_another_number_of_nodes():
    conv, expected_conv = make_layers()
    dynamic = torch.export.Dim.DYNAMIC
    dynamic_shapes = ({0: dynamic}, {1: dynamic}, {0: dynamic})
    program = torch.export.export(conv, (make_features(), *make_graph()), dynamic_shapes=dynamic_shapes)
    inputs = (make_features().repeat(2, 1), *make_graph(17))
    assert_close(program.module()(*inputs), expected_conv(*inputs))


def test_sparse_features_are_accepted_and_floating_point_indices_are_not():
    conv, expected_conv = make_layers()
    x = make_features()
    edge_index, edge_type = make_graph()
    assert_close(conv(x.to_sparse(), edge_index, edge_type), expected_conv(x, edge_index, edge_type))
    with pytest.raises(InputError, match="must hold integers"):
        conv(x, edge_index.double(), edge_type)


def test_a_jacobian_under_torch_func_matches_pyg():
    conv, expected_conv = make_layers()
    inputs = (make_features(), *make_graph())
    assert_close(torch.func.jacrev(conv)(*inputs), torch.func.jacrev(expected_conv)(*inputs))


@pytest.mark.parametrize("uses_autocast", [True, False], ids=["autocast", "bfloat16"])
def test_half_precision_gives_the_dtype_of_pyg_and_at_least_its_accuracy(uses_autocast):
    conv, expected_conv = make_layers()
    x = make_features()
    graph = make_graph()
    exact = expected_conv(x, *graph)
    dtype = torch.float32 if uses_autocast else torch.bfloat16
    with torch.autocast(x.device.type, torch.bfloat16, enabled=uses_autocast):
        actual = conv.to(dtype)(x.to(dtype), *graph)
        expected = expected_conv.to(dtype)(x.to(dtype), *graph)
    assert actual.dtype is expected.dtype
    assert (actual - exact).norm() <= (expected - exact).norm()


@pytest.mark.parametrize("num_edges", [0, 1, 2])
def test_a_tiny_edge_index_matches_pyg(num_edges):
    conv, expected_conv = make_layers()
    x = make_features()
    edge_index, edge_type = make_graph(num_edges)
    actual = conv(x, EdgeIndex(edge_index, sparse_size=(NUM_NODES, NUM_NODES)), edge_type)
    assert_close(actual, expected_conv(x, edge_index, edge_type))


@pytest.mark.parametrize("options", [{}, {"num_blocks": 2}, {"flow": "target_to_source"}], ids=str)
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_an_explainers_mask_applies_to_its_own_edge(options, aggr):
    conv, expected_conv = make_layers(4, 4, aggr=aggr, **options)
    x = make_features()
    edge_index, edge_type = make_graph()
    # With the mean, a masked edge still counts, so only a mask of ones has an equivalent graph.
    is_kept = torch.rand(30) < (0.5 if aggr == "sum" else 1)
    set_masks(conv, is_kept.double(), edge_index, apply_sigmoid=False)
    assert_close(conv(x, edge_index, edge_type), expected_conv(x, edge_index[:, is_kept], edge_type[is_kept]))
