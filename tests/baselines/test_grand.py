"""GRAND against a dense float64 implementation in torch's own modules and optimizer."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from semigcn import train
from semigcn.baselines import GRAND
from semigcn.errors import InputError
from semigcn.kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets, materialize_mask
from semigcn.utils.seeding import fork_rng

NUM_NODES = 30
NUM_FEATURES = 128  # two chunks
NUM_CLASSES = 3
METHOD = GRAND(hidden=64, hops=3, passes=2, consistency=0.7, temperature=0.3, weight_decay=0.01, epochs=4, patience=0)


def make_directed_graph():
    generator = torch.Generator().manual_seed(0)
    adjacency = (torch.rand(NUM_NODES, NUM_NODES, generator=generator) < 0.1).fill_diagonal_(False)
    return Data(
        x=(torch.rand(NUM_NODES, NUM_FEATURES, generator=generator) < 0.15).double(),
        edge_index=adjacency.nonzero().T,
        y=torch.arange(NUM_NODES) % NUM_CLASSES,
        train_mask=torch.arange(NUM_NODES) < 9,
    )


def draw_mask(p, seed, step, layer, num_channels):
    """Return the product's random mask, as zeros and ones. The reference shares nothing else with the product."""
    dropout = Dropout(p, torch.tensor([seed]).int(), torch.tensor([step]).int(), layer)
    mask = DropoutMask(dropout, DropoutTarget.INPUT, compute_rng_offsets(torch.arange(NUM_NODES)))
    return (materialize_mask(mask, torch.empty(num_channels))[0] > 0).double()


def train_reference(method, initial_weights, data, seed):
    """Return the logits after training in the published order: DropNode, propagation, and then the MLP."""
    adjacency = torch.eye(NUM_NODES).double()
    adjacency[data.edge_index[1], data.edge_index[0]] = 1
    inverse_sqrt_degree = adjacency.sum(1).rsqrt()
    adjacency = inverse_sqrt_degree[:, None] * adjacency * inverse_sqrt_degree
    propagation = torch.stack([adjacency.matrix_power(hop) for hop in range(method.hops + 1)]).mean(0)

    linears = [torch.nn.Linear(*weight.T.shape).double() for weight in initial_weights]
    for linear, weight in zip(linears, initial_weights, strict=True):
        linear.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))})
    create_norm = torch.nn.BatchNorm1d if method.batch_norm else torch.nn.Identity
    norms = [create_norm(linear.in_features).double() for linear in linears]
    modules = torch.nn.ModuleList(linears + norms)
    optimizer = torch.optim.Adam(modules.parameters(), method.learning_rate, weight_decay=method.weight_decay)

    def compute_logits(x, input_mask=1, hidden_mask=1):
        hidden = linears[0](norms[0](propagation @ x) * input_mask).relu()
        return linears[1](norms[1](hidden) * hidden_mask)

    for step in range(1, method.epochs + 1):
        passes = []
        for pass_index in range(method.passes):
            node_layer, hidden_layer, *chunk_layers = range(pass_index, 4 * method.passes, method.passes)
            node_mask = draw_mask(method.node_dropout, seed, step, node_layer, 1)
            input_mask = torch.cat([draw_mask(method.dropout, seed, step, layer, 64) for layer in chunk_layers], dim=1)
            hidden_mask = draw_mask(method.hidden_dropout, seed, step, hidden_layer, method.hidden)
            masks = (input_mask / (1 - method.dropout), hidden_mask / (1 - method.hidden_dropout))
            passes.append(compute_logits(data.x * node_mask, *masks))
        probabilities = torch.stack(passes).softmax(2)
        targets = probabilities.detach().mean(0) ** (1 / method.temperature)
        targets = targets / targets.sum(1, keepdim=True)
        cross_entropy = -probabilities[:, data.train_mask, data.y[data.train_mask]].log().mean()
        optimizer.zero_grad()
        (cross_entropy + method.consistency * (probabilities - targets).square().sum(2).mean()).backward()
        optimizer.step()
    modules.eval()
    return compute_logits(data.x * (1 - method.node_dropout)).detach()


@pytest.mark.parametrize(("dropout", "batch_norm"), [(0.0, False), (0.5, False), (0.6, True)])
def test_each_run_matches_the_dense_reference(dropout, batch_norm):
    method = replace(METHOD, dropout=dropout, batch_norm=batch_norm)
    model, data, settings = method.prepare_training(make_directed_graph(), NUM_CLASSES)
    for run in train(model.double(), data, [3, 4], settings):
        with fork_rng(run.seed):
            model.reset_parameters()
        initial_weights = [layer.lin.weight.detach() for layer in model.layers]
        assert_close(run.logits, train_reference(method, initial_weights, data, run.seed))


def test_a_run_averages_its_members():
    data = make_directed_graph()
    single_networks = replace(METHOD, dropout=0.0).fit(data, range(4)).runs_
    ensembles = replace(METHOD, dropout=0.0, members=2).fit(data, range(2)).runs_
    assert_close(ensembles, single_networks.view(2, 2, NUM_NODES, NUM_CLASSES).mean(1))


@pytest.mark.parametrize("name", ["passes", "temperature"])
def test_a_zero_setting_raises_input_error(name):
    with pytest.raises(InputError, match=f"needs {name} > 0"):
        GRAND(**{name: 0})
