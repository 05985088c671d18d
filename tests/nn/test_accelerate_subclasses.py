"""``accelerate`` converts the subclasses that it can, and reports what it did."""

import copy
import logging
import pickle
import warnings

import pytest
import torch
from drop_in_layers import LAYER_ARGS, call_layer, create_layer
from torch.testing import assert_close
from torch_geometric import nn as pyg

import semigcn
from semigcn.errors import SemigcnWarning

from graphs import EDGE_INDEX, NUM_NODES, make_features

X = make_features(NUM_NODES, 5)


class ScaledConv(pyg.GCNConv):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.scale = torch.nn.Parameter(torch.tensor(3.0))

    def forward(self, x, edge_index):
        return self.scale * super().forward(x, edge_index)


class PlainConv(pyg.SAGEConv):
    pass


class OwnMessageConv(pyg.GCNConv):
    def message(self, x_j, edge_weight):
        return x_j.square()


class OwnNormConv(pyg.ChebConv):
    def __norm__(self, edge_index, *args, **kwargs):
        return edge_index, torch.ones(edge_index.size(1))


class OwnForwardConv(pyg.SAGEConv):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=(x, x))


class ConflictingConv(pyg.GCNConv):
    def convolve(self):
        return "the user's method"


def list_paths(function):
    with semigcn.trace_dispatch() as trace:
        function()
    return [call.path for call in trace]


@pytest.mark.parametrize("name", LAYER_ARGS)
def test_subclass_reaches_the_kernels_through_super(name):
    class NegatedConv(getattr(pyg, name)):
        def forward(self, *args):
            return -super().forward(*args)

    NegatedConv.__name__ = f"Negated{name}"  # PyG caches the code that it generates by class name
    layer = create_layer(NegatedConv, name)
    expected = call_layer(layer, name, X, EDGE_INDEX)
    description = repr(layer)
    semigcn.accelerate(layer)
    assert isinstance(layer, NegatedConv)
    assert repr(layer) == description
    assert list_paths(lambda: assert_close(call_layer(layer, name, X, EDGE_INDEX), expected)) == ["fused"]
    layer.register_message_forward_hook(lambda *_: None)
    assert list_paths(lambda: assert_close(call_layer(layer, name, X, EDGE_INDEX), expected)) == ["PyG"]


@pytest.mark.parametrize("copy_layer", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copy_of_a_converted_subclass_stays_converted(copy_layer):
    layer = ScaledConv(5, 4)
    expected = layer(X, EDGE_INDEX)
    layer_copy = copy_layer(semigcn.accelerate(layer))
    assert type(layer_copy) is type(layer)
    assert layer_copy.scale is not layer.scale
    assert list_paths(lambda: assert_close(layer_copy(X, EDGE_INDEX), expected)) == ["fused"]
    assert type(ScaledConv(5, 4)) is ScaledConv


def test_converted_subclass_can_be_scripted():
    layer = PlainConv(5, 4)
    expected = layer(X, EDGE_INDEX)
    assert_close(torch.jit.script(semigcn.accelerate(layer))(X, EDGE_INDEX), expected)


@pytest.mark.parametrize(
    ("layer", "expected_reason"),
    [
        (OwnMessageConv(5, 4), "it overrides message"),
        (OwnNormConv(5, 4, 2), "it overrides __norm__"),
        (OwnForwardConv(5, 4), "its forward calls propagate"),
        (ConflictingConv(5, 4), "its attribute convolve conflicts"),
        (pyg.FastRGCNConv(5, 4, 2), "it overrides aggregate, message"),
        (pyg.LEConv(5, 4), "semigcn has no replacement"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_layer_that_cannot_be_converted_keeps_its_class(layer, expected_reason):
    layer_class = type(layer)
    with pytest.warns(SemigcnWarning, match=f"converted no layer.*{expected_reason}"):
        semigcn.accelerate(layer)
    assert type(layer) is layer_class


def test_model_without_graph_layers_warns():
    with pytest.warns(SemigcnWarning, match="Linear has no MessagePassing submodule"):
        semigcn.accelerate(torch.nn.Linear(1, 1))


def test_each_layer_is_logged_and_a_second_call_does_not_warn(caplog):
    layers = [pyg.GCNConv(5, 4), pyg.SAGEConv(5, 4, aggr="std"), OwnMessageConv(5, 4), semigcn.GCNConv(5, 4)]
    model = torch.nn.ModuleList(layers)
    with caplog.at_level(logging.INFO, "semigcn"), warnings.catch_warnings(action="error", category=SemigcnWarning):
        semigcn.accelerate(model)
        assert caplog.messages == [
            "Converted 0 (GCNConv).",
            "Converted 1 (SAGEConv), but it falls back to PyG while the kernels do not implement the layer's aggr.",
            "Left 2 (OwnMessageConv): it overrides message.",
            "Left 3 (GCNConv): it is a layer of semigcn already.",
        ]
        semigcn.accelerate(model[:2])
