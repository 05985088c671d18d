"""Replay and weight decay with layers that the trainer does not know."""

import pytest
import torch
from torch.testing import assert_close

from semigcn import GCN, GATConv, GCNConv, RGCNConv, train
from semigcn.training import Execution, Settings
from semigcn.training.replay_safety import runs_user_code
from semigcn.zoo.registry import MODELS
from semigcn.zoo.spec import DatasetStats

from graphs import make_community_graph

SETTINGS = Settings(epochs=6, stopping=None)


class WarmupConv(GCNConv):
    """Scales its output by a factor that grows with each call."""

    call_count = 0

    def convolve(self, x, graph, dropout=None, relu=False):
        self.call_count += 1
        return super().convolve(x, graph, dropout, relu) * self.call_count


class WarmupParametrization(torch.nn.Module):
    call_count = 0

    def forward(self, weight):
        self.call_count += 1
        return weight * self.call_count


def test_python_state_in_a_layer_advances_in_every_epoch():
    model = GCN(40, 8, 3, layer=WarmupConv).double()
    [expected] = train(model, make_community_graph(), [0], SETTINGS, execution=Execution(replay=False))
    [actual] = train(model, make_community_graph(), [0], SETTINGS)
    [frozen] = train(model, make_community_graph(), [0], SETTINGS, execution=Execution(replay=True))
    assert_close(actual.losses, expected.losses)
    assert frozen.losses[-1] != pytest.approx(expected.losses[-1])


@pytest.mark.parametrize(
    "customize",
    [
        lambda conv: conv.lin.register_forward_hook(lambda *_: None),
        lambda conv: setattr(conv, "convolve", lambda *args, **kwargs: None),
        lambda conv: torch.nn.utils.parametrize.register_parametrization(conv.lin, "weight", WarmupParametrization()),
    ],
    ids=["hook", "instance-override", "parametrization"],
)
def test_user_code_anywhere_in_a_model_disables_replay(customize):
    model = GCN(4, 4, 2)
    customize(model.convs[1])
    assert runs_user_code(model, SETTINGS)


@pytest.mark.parametrize("spec", [spec for spec in MODELS.values() if spec.is_network], ids=lambda spec: spec.name)
def test_the_registered_models_are_replayed(spec):
    config = spec.get_default_config(DatasetStats(num_labels=9, num_classes=3, num_dense_features=4, num_relations=2))
    assert not runs_user_code(config.build_model(4, 3), config.build_settings())


@pytest.mark.parametrize(
    "layer",
    [
        lambda *channels, bias: RGCNConv(*channels, num_relations=2, bias=bias),
        lambda *channels, bias: RGCNConv(*channels, num_relations=2, num_bases=2, bias=bias),
        GATConv,
    ],
    ids=["rgcn", "rgcn-bases", "gat"],
)
def test_weight_decay_applies_to_every_weight_and_no_bias(layer):
    data = make_community_graph()
    data.edge_type = data.edge_index[0] % 2
    data.edge_weight = None
    model = GCN(40, 8, 3, dropout=0, bias=True, layer=layer).double()
    [run] = train(model, data, [0], Settings(epochs=4, weight_decay=0.1, decayed_layers=2, stopping=None))

    torch.manual_seed(0)
    model.reset_parameters()
    weights = [parameter for name, parameter in model.named_parameters() if not name.endswith("bias")]
    biases = [parameter for name, parameter in model.named_parameters() if name.endswith("bias")]
    optimizer = torch.optim.Adam([{"params": weights, "weight_decay": 0.1}, {"params": biases}], lr=0.01)
    for _ in range(4):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index, data.edge_type if model.uses_edge_types else None)
        torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    assert_close(run.weights, dict(model.state_dict()))
