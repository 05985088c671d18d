"""A layer whose messages are modified or observed falls back to PyG's message passing, and gives PyG's result."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import semigcn
from semigcn.nn.dispatch import find_layer_fallback
from semigcn.training import Settings

import forms
from graphs import (
    EDGE_INDEX,
    EDGE_WEIGHT,
    NUM_NODES,
    make_community_graph,
    make_features,
    make_layer_pair,
    parametrize_gcn_and_cheb,
)

X = make_features(NUM_NODES, 6)
OVERRIDES = {
    "message": lambda self, x_j: x_j.tanh(),
    "aggregate": lambda self, inputs, index, dim_size: pyg.MaxAggregation()(inputs, index, dim_size=dim_size),
    "update": lambda self, inputs: inputs.tanh(),
    "propagate": lambda self, edge_index, x, **_: x.flip(0),
}


def make_subclass(layer_class, step):
    """Return a subclass of ``layer_class`` that overrides the method named ``step``."""
    OVERRIDES[step].__name__ = step
    return type("OverridingConv", (layer_class,), {"propagate": pyg.MessagePassing.propagate, step: OVERRIDES[step]})


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("channels", [(6, 4), (6, 40)], ids=str)
@pytest.mark.parametrize(
    "kwargs",
    [{"aggr": "mean"}, {"aggr": "max"}, {"aggr": "softmax"}, {"decomposed_layers": 2}, {"node_dim": 0}],
    ids=str,
)
def test_message_passing_options_match_pyg(name, options, kwargs, channels):
    conv, pyg_conv = make_layer_pair(name, *channels, **options, **kwargs)
    assert_close(conv(X, EDGE_INDEX, EDGE_WEIGHT), pyg_conv(X, EDGE_INDEX, EDGE_WEIGHT))


@forms.parametrize_adjacency_formats
@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_other_aggregations_with_a_sparse_adjacency(to_format, aggr):
    conv, pyg_conv = make_layer_pair("GCNConv", 6, 4, aggr=aggr)
    assert_close(conv(X, *to_format(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES)), pyg_conv(X, EDGE_INDEX, EDGE_WEIGHT))


@parametrize_gcn_and_cheb
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
@pytest.mark.parametrize("hook_kind", ["pre_hook", "hook"])
def test_hooks_receive_the_same_tensors_as_in_pyg(name, options, step, hook_kind):
    def record_hook_tensors(layer):
        hook_args = []
        register_hook = getattr(layer, f"register_{step}_forward_{hook_kind}")
        handle = register_hook(lambda _, *args: hook_args.append(args))
        layer(X, EDGE_INDEX, EDGE_WEIGHT)
        handle.remove()
        return [leaf for leaf in tree_leaves(hook_args) if torch.is_tensor(leaf)]

    conv, pyg_conv = make_layer_pair(name, 6, 40, **options)
    actual = record_hook_tensors(conv)
    assert actual
    assert_close(actual, record_hook_tensors(pyg_conv))
    assert find_layer_fallback(conv) is None


@forms.parametrize_all_formats
@pytest.mark.parametrize("step", OVERRIDES)
def test_overridden_step_is_called_for_every_graph_format(to_format, step):
    conv = make_subclass(semigcn.GCNConv, step)(6, 40)
    pyg_conv = make_subclass(pyg.GCNConv, step)(6, 40)
    pyg_conv.load_state_dict(conv.state_dict())
    assert_close(conv(X, *to_format(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES)), pyg_conv(X, EDGE_INDEX, EDGE_WEIGHT))


@forms.parametrize_adjacency_formats
def test_overridden_message_and_aggregate_receives_the_normalized_adjacency(to_format):
    class DoublingConv(semigcn.GCNConv):
        def message_and_aggregate(self, adj_t, x):
            return 2 * adj_t.to_dense() @ x

    conv = DoublingConv(6, 4)
    assert_close(conv(X, *to_format(EDGE_INDEX, EDGE_WEIGHT, NUM_NODES)), 2 * conv(X, EDGE_INDEX, EDGE_WEIGHT))


@parametrize_gcn_and_cheb
def test_step_replaced_on_the_instance_is_called(name, options):
    conv, pyg_conv = make_layer_pair(name, 6, 4, **options)
    conv.update = torch.tanh
    pyg_conv.update = torch.tanh
    assert_close(conv(X, EDGE_INDEX), pyg_conv(X, EDGE_INDEX))


@parametrize_gcn_and_cheb
def test_explainer_masks_match_pyg_on_a_layer_a_subclass_and_a_copy(name, options):
    conv, pyg_conv = make_layer_pair(name, 6, 4, **options)
    subclass_conv = type("CustomConv", (type(conv),), {})(6, 4, **options)
    subclass_conv.load_state_dict(conv.state_dict())
    mask = torch.randn(EDGE_INDEX.size(1))
    set_masks(pyg_conv, mask, EDGE_INDEX)
    for layer in (conv, subclass_conv, copy.deepcopy(conv)):
        set_masks(layer, mask, EDGE_INDEX)
        assert_close(layer(X, EDGE_INDEX), pyg_conv(X, EDGE_INDEX))
        clear_masks(layer)
        assert find_layer_fallback(layer) is None


def test_gnn_explainer_learns_the_same_masks_as_with_pyg():
    def learn_masks(layer):
        torch.manual_seed(0)
        explainer = Explainer(
            model=layer,
            algorithm=GNNExplainer(epochs=3),
            explanation_type="model",
            model_config={"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"},
            node_mask_type="attributes",
            edge_mask_type="object",
        )
        explanation = explainer(X, EDGE_INDEX, index=1)
        return explanation.edge_mask, explanation.node_mask

    conv, pyg_conv = make_layer_pair("GCNConv", 6, 4)
    assert_close(learn_masks(conv), learn_masks(pyg_conv))


@pytest.mark.parametrize("method", ["forward", "update"])
def test_train_calls_an_overridden_method(method):
    class TanhConv(semigcn.GCNConv):
        def forward(self, x, edge_index, edge_weight=None):
            return super().forward(x, edge_index, edge_weight).tanh()

    layer_class = TanhConv if method == "forward" else make_subclass(semigcn.GCNConv, method)
    data = make_community_graph()
    model = semigcn.GCN(40, 8, 3, layer=layer_class).double().eval()
    run, _ = semigcn.train(model, data, [0, 1], Settings(epochs=5))
    model.load_state_dict(run.weights)
    hidden = model.convs[0](data.x, data.edge_index, data.edge_weight).relu()
    assert_close(run.logits, model.convs[1](hidden, data.edge_index, data.edge_weight))
