"""The networks ``GCN`` and ``JKNet``, compared with the dense oracle."""

import pytest
import torch
from torch.testing import assert_close

from semigcn import GCN, train
from semigcn.errors import InputError
from semigcn.graph.features import to_features
from semigcn.graph.fused_graph import FusedGraph
from semigcn.kernels.dropout import Dropout
from semigcn.nn import JKNet
from semigcn.ops.sparse_matrix import SparseMatrix
from semigcn.ops.spmm import spmm
from semigcn.training import Settings

import oracle
from graphs import GRAPHS, LAYERS, make_community_graph, randomize_biases

EDGE_INDEX, EDGE_WEIGHT, NUM_NODES = GRAPHS["weighted"]
ADJACENCY = oracle.to_dense_adjacency(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES)

# The thresholds in semigcn.ops that select the code for large tensors.
KERNEL_THRESHOLDS = ["transpose.MIN_KERNEL_NUMEL", "relu.MIN_KERNEL_NUMEL"]
ZEROED_THRESHOLDS = {
    "small": [],
    "kernels": KERNEL_THRESHOLDS,
    "masked relu": [*KERNEL_THRESHOLDS, "relu.MIN_MASKED_RELU_NUMEL"],
}


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("num_layers", [1, 2, 5])
def test_gcn_of_any_depth_matches_the_oracle(backend, num_layers, residual):
    model = randomize_biases(GCN(6, 6, 6, num_layers, residual=residual, bias=True)).double().eval()
    x = torch.randn(NUM_NODES, 6, dtype=torch.float64)
    actual = model(x, EDGE_INDEX, EDGE_WEIGHT)
    oracle.assert_same_gradients(actual, oracle.apply_network(model, ADJACENCY, x), list(model.parameters()))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_all_terms_of_a_layer_share_one_dropout_mask(layer, sparse):
    model = randomize_biases(GCN(6, 20, 3, 3, residual=True, bias=True, layer=LAYERS[layer])).double()
    x = torch.randn(NUM_NODES, 6, dtype=torch.float64)
    seeds = torch.tensor([4], dtype=torch.int32)
    steps = torch.tensor([2], dtype=torch.int32)
    identity = SparseMatrix.create_identity(torch.arange(NUM_NODES, dtype=torch.int32), torch.float64)
    masks = [
        spmm(identity, x.new_ones(NUM_NODES, in_channels), input_dropout=Dropout(0.5, seeds, steps, layer_index))
        for layer_index, in_channels in enumerate((6, 20, 20))
    ]
    views = [FusedGraph(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES, torch.float64)] * 3
    actual = model.convolve(to_features(x.to_sparse() if sparse else x), views, (seeds, steps))
    expected = oracle.apply_network(model, ADJACENCY, x, masks)
    oracle.assert_same_gradients(actual, expected, list(model.parameters()))


@pytest.mark.parametrize("code_path", ZEROED_THRESHOLDS)
@pytest.mark.parametrize("scale", [1, 2], ids=["identity", "diagonal"])
def test_one_hot_features_on_the_code_paths_for_large_tensors(backend, monkeypatch, code_path, scale):
    for threshold in ZEROED_THRESHOLDS[code_path]:
        monkeypatch.setattr(f"semigcn.ops.{threshold}", 0)
    model = GCN(NUM_NODES, 16, 3, dropout=0).double()
    x = scale * torch.eye(NUM_NODES, dtype=torch.float64)

    def differentiate_twice(out):
        grads = torch.autograd.grad(out.square().sum(), model.parameters(), retain_graph=True)
        differentiable_grads = torch.autograd.grad(out.square().sum(), model.parameters(), create_graph=True)
        second_grads = torch.autograd.grad(differentiable_grads[0].square().sum(), model.parameters())
        return out, grads, second_grads

    actual = differentiate_twice(model(x.to_sparse(), EDGE_INDEX, EDGE_WEIGHT))
    expected = differentiate_twice(oracle.apply_network(model, ADJACENCY, x))
    assert_close(actual, expected)


def test_each_layer_can_have_its_own_dropout_probability():
    model = GCN(6, 20, 3, 3, dropout=[0.5, 0, 0.2]).double()
    x = torch.randn(NUM_NODES, 6, dtype=torch.float64)
    seeds = torch.ones(1, dtype=torch.int32)
    steps = torch.ones(1, dtype=torch.int32)
    graph = FusedGraph(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES, torch.float64)
    masks = []
    for layer_index, in_channels in enumerate((6, 20, 20)):
        dropout = Dropout(model.dropout[layer_index], seeds, steps, layer_index)
        masks.append(graph.apply_dropout(x.new_ones(NUM_NODES, in_channels), dropout))
    assert_close(model.convolve(x, [graph] * 3, (seeds, steps)), oracle.apply_network(model, ADJACENCY, x, masks))


def test_dropout_is_seeded_from_the_torch_generator():
    model = GCN(6, 16, 3)
    x = torch.randn(NUM_NODES, 6)
    torch.manual_seed(1)
    first_output = model(x, EDGE_INDEX)
    second_output = model(x, EDGE_INDEX)
    torch.manual_seed(1)
    assert torch.equal(model(x, EDGE_INDEX), first_output)
    assert first_output.shape == (NUM_NODES, 3)
    assert not torch.equal(first_output, second_output)


@pytest.mark.parametrize("options", [{"num_layers": 0}, {"dropout": 1.0}, {"dropout": -0.1}, {"dropout": [0.5]}])
def test_invalid_arguments_are_rejected(options):
    with pytest.raises(InputError):
        GCN(4, 4, 2, **options)


@pytest.mark.parametrize("mode", ["cat", "max"])
def test_jk_net_on_a_receptive_field_matches_the_oracle(mode):
    data = make_community_graph()
    model = JKNet(40, 8, 3, 3, mode=mode).double()
    predicted_nodes = torch.tensor([7, 99])
    _, run = train(model, data, [0, 1], Settings(4, stopping=None), predict=predicted_nodes)
    model.load_state_dict(run.weights)

    adjacency = oracle.to_dense_adjacency(data.edge_index, data.edge_weight, 150)
    x = data.x
    outputs = []
    for conv in model.convs[:-1]:
        x = oracle.apply_layer("GCNConv", dict(conv.named_parameters()), adjacency, x).relu()
        outputs.append(x)
    combined = torch.cat(outputs, 1) if mode == "cat" else torch.stack(outputs).amax(0)
    expected = oracle.apply_layer("MLPConv", dict(model.convs[-1].named_parameters()), adjacency, combined)
    assert_close(run.logits, expected[predicted_nodes])
