"""The private attributes of PyG's layers that the package uses still have their meaning."""

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from semigcn._compat import pyg as compat

X = torch.ones(3, 2)
EDGE_INDEX = torch.tensor([[0, 1], [1, 2]])


def find_customization(layer):
    return compat.find_customization(layer, (SumAggregation,))


def test_aggregation_module_is_detected():
    assert find_customization(pyg.GCNConv(2, 2)) is None
    assert find_customization(pyg.GCNConv(2, 2, aggr="max")) == "aggregation"


@pytest.mark.parametrize(("attribute", "value", "default"), [("decomposed_layers", 2, 1), ("explain", True, False)])
def test_option_that_rebinds_propagate_is_detected_until_it_is_reset(attribute, value, default):
    layer = pyg.GCNConv(2, 2)
    setattr(layer, attribute, value)
    assert find_customization(layer) == attribute
    setattr(layer, attribute, default)
    assert find_customization(layer) is None


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "message_and_aggregate", "edge_update"])
@pytest.mark.parametrize("hook_kind", ["pre_hook", "hook"])
def test_each_kind_of_hook_is_detected(step, hook_kind):
    layer = pyg.GCNConv(2, 2)
    getattr(layer, f"register_{step}_forward_{hook_kind}")(lambda *_: None)
    assert find_customization(layer) == (None if step == "edge_update" else "hook")
    assert compat.has_message_hooks(layer) == (step in ("message", "aggregate"))
    assert compat.has_message_and_aggregate_hooks(layer) == (step == "message_and_aggregate")
    assert compat.has_edge_update_hooks(layer) == (step == "edge_update")


def test_custom_propagate_is_distinguished_from_a_generated_one():
    class CustomPropagateConv(pyg.GCNConv):
        def propagate(self, edge_index, **kwargs):
            return kwargs["x"]

    assert find_customization(CustomPropagateConv(2, 2)) == "override"
    assert not compat.inherits_generated_propagate(type("Subclass", (CustomPropagateConv,), {}))

    pyg.GCNConv(2, 2)
    assert pyg.GCNConv.propagate is not pyg.MessagePassing.propagate
    assert compat.inherits_generated_propagate(type("Subclass", (pyg.GCNConv,), {}))


def test_changing_the_class_generates_its_propagate():
    class TargetConv(pyg.GCNConv):
        propagate = pyg.MessagePassing.propagate

    layer = pyg.GCNConv(2, 2)
    compat.set_layer_class(layer, TargetConv)
    assert type(layer) is TargetConv
    assert TargetConv.propagate is not pyg.MessagePassing.propagate
    assert find_customization(layer) is None


def test_gcn_cache_is_the_one_that_pyg_writes_and_reads():
    layer = pyg.GCNConv(2, 2, cached=True)
    assert compat.get_gcn_cache(layer, EDGE_INDEX) is None
    assert layer._cached_adj_t is None
    layer(X, EDGE_INDEX)
    torch.testing.assert_close(compat.get_gcn_cache(layer, EDGE_INDEX), gcn_norm(EDGE_INDEX, None, 3))

    compat.set_gcn_cache(layer, (EDGE_INDEX, torch.zeros(2)))
    assert not layer(X, EDGE_INDEX).any()
