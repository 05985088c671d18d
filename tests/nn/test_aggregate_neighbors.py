"""``aggregate_neighbors`` against PyG's ``scatter`` of the messages."""

import random

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.utils import scatter

from semigcn import aggregate_neighbors, trace_dispatch
from semigcn.errors import InputError

import forms
from graphs import EDGE_INDEX, EDGE_WEIGHT, NUM_NODES
from oracle import assert_same_gradients

pytestmark = pytest.mark.filterwarnings("ignore:The usage of `scatter")  # PyG's advice for a maximum on CUDA

parametrize_reductions = pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])


def scatter_messages(x, edge_index, edge_weight, reduce, num_targets=NUM_NODES):
    messages = x.index_select(-2, edge_index[0])
    if edge_weight is not None:
        messages = edge_weight[:, None] * messages
    return scatter(messages, edge_index[1], -2, num_targets, reduce)


@forms.parametrize_all_formats
@parametrize_reductions
def test_every_format_matches_scatter(to_format, reduce):
    for seed in range(6):
        rng = random.Random(seed)
        x = torch.randint(-2, 3, (*rng.choice([(), (1, 1)]), NUM_NODES, 3)).double().requires_grad_()
        learnable_weight = EDGE_WEIGHT.double().requires_grad_(to_format is not forms.to_csc)
        edge_weight = [None, EDGE_WEIGHT.double(), learnable_weight][seed % 3]
        actual = aggregate_neighbors(x, *to_format(EDGE_INDEX, edge_weight, NUM_NODES), reduce=reduce)
        inputs = [tensor for tensor in (x, learnable_weight) if tensor.requires_grad]
        assert_same_gradients(actual, scatter_messages(x, EDGE_INDEX, edge_weight, reduce), inputs)


@parametrize_reductions
@pytest.mark.parametrize("num_targets", [0, 5, 20])
def test_the_number_of_targets_comes_from_the_argument_or_the_graph(reduce, num_targets):
    x = torch.randn(NUM_NODES, 3, dtype=torch.float64, requires_grad=True)
    edge_index = EDGE_INDEX[:, EDGE_INDEX[1] < num_targets]
    adjacency = torch.sparse_coo_tensor(edge_index.flip(0), torch.ones(edge_index.size(1)), (num_targets, NUM_NODES))
    for graph, argument in [
        (edge_index, num_targets),
        (edge_index, np.int64(num_targets)),
        (edge_index, torch.tensor(num_targets)),
        (EdgeIndex(edge_index, sparse_size=(NUM_NODES, num_targets)), None),
        (adjacency, None),
    ]:
        actual = aggregate_neighbors(x, graph, reduce=reduce, num_targets=argument)
        assert_same_gradients(actual, scatter_messages(x, edge_index, None, reduce, num_targets), [x])


class Aggregation(torch.nn.Module):
    def __init__(self, reduce):
        super().__init__()
        self.reduce = reduce

    def forward(self, x, edge_index, edge_weight):
        return aggregate_neighbors(x, edge_index, edge_weight, self.reduce, x.size(0) + 2)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_compilers_match_scatter_on_other_sizes(reduce):
    module = Aggregation(reduce)
    example = (torch.randn(NUM_NODES, 3, dtype=torch.float64), EDGE_INDEX, EDGE_WEIGHT.double())
    num_edges = torch.export.Dim("num_edges")
    dynamic_shapes = ({0: torch.export.Dim("num_nodes")}, {1: num_edges}, {0: num_edges})
    program = torch.export.export(module, example, dynamic_shapes=dynamic_shapes)
    assert "torch.ops.semigcn." in program.graph_module.code
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)

    x = torch.randn(15, 3, dtype=torch.float64, requires_grad=True)
    edge_index = EDGE_INDEX[:, :20]
    edge_weight = EDGE_WEIGHT[:20].double().requires_grad_()
    for function in (program.module(), compiled, torch.jit.script(module), torch.jit.trace(module, example)):
        expected = scatter_messages(x, edge_index, edge_weight, reduce, num_targets=17)
        assert_same_gradients(function(x, edge_index, edge_weight), expected, [x, edge_weight])


def test_calls_are_traced():
    x = torch.randn(NUM_NODES, 3, dtype=torch.float64)
    with trace_dispatch() as trace:
        aggregate_neighbors(x, EDGE_INDEX, reduce="max")
        torch.func.functionalize(aggregate_neighbors)(x, EDGE_INDEX)
    assert [call[:2] for call in trace] == [("aggregate_neighbors", "fused"), ("aggregate_neighbors", "PyG")]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"x": torch.ones(NUM_NODES)},
            InputError,
            r"shape \[\.\.\., num_sources, channels\], got torch.float32 \[12\]",
        ),
        ({"x": torch.ones(NUM_NODES, 1, dtype=torch.long)}, InputError, "floating-point"),
        ({"reduce": "median"}, InputError, "'sum', 'mean', 'max' or 'min', got 'median'"),
        ({"edge_weight": "max"}, InputError, "edge_weight must be a tensor"),
        ({"edge_weight": torch.ones(3)}, InputError, "one value for each"),
        ({"edge_index": EDGE_INDEX.tolist()}, InputError, "edge_index must be a Tensor"),
        ({"num_targets": -1}, InputError, "num_targets must be a non-negative integer"),
        ({"num_targets": 2.5}, InputError, "num_targets must be a non-negative integer"),
        ({"num_targets": 3, "reduce": "min"}, IndexError, r"edge_index\[1\] contains the index 11"),
    ],
)
def test_invalid_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        aggregate_neighbors(**{"x": torch.ones(NUM_NODES, 1), "edge_index": EDGE_INDEX} | arguments)
