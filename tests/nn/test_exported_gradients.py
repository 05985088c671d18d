"""Second derivatives through the custom operators of an exported program, against PyG."""

import pytest
import torch
from torch_geometric import nn as pyg

import semigcn

from graphs import EDGE_INDEX, NUM_NODES

pytestmark = pytest.mark.filterwarnings("ignore:The usage of `scatter")  # PyG's advice for a maximum on CUDA


def compute_second_derivatives(layer, x, edge_values):
    inputs = (x.clone().requires_grad_(), edge_values.clone().requires_grad_())
    out = layer(inputs[0], EDGE_INDEX, inputs[1]).tanh()
    grads = torch.autograd.grad(out.sum(), inputs, create_graph=True)
    return torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)


@pytest.mark.parametrize(
    ("create_layer", "edge_shape"),
    [
        (lambda package: package.GraphConv(4, 4, aggr="max"), ()),
        (lambda package: package.GINEConv(torch.nn.Linear(4, 4)), (4,)),
    ],
    ids=["extremum", "relu_messages"],
)
def test_exported_layer_supports_double_backward(create_layer, edge_shape):
    torch.manual_seed(0)
    x = torch.randn(NUM_NODES, 4, dtype=torch.float64)
    edge_values = torch.rand(EDGE_INDEX.size(1), *edge_shape, dtype=torch.float64)
    reference = create_layer(pyg).double()
    layer = create_layer(semigcn).double()
    layer.load_state_dict(reference.state_dict())
    exported = torch.export.export(layer, (x, EDGE_INDEX, edge_values)).module()

    actual = compute_second_derivatives(exported, x, edge_values)
    torch.testing.assert_close(actual, compute_second_derivatives(reference, x, edge_values))
