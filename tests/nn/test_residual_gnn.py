"""``ResidualGNN`` as a module, against a network of PyG's and torch's layers."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from semigcn.errors import InputError
from semigcn.nn import ResidualGNN

NUM_NODES = 20
GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(NUM_NODES, 5, generator=GENERATOR, dtype=torch.float64)
EDGE_INDEX = torch.randint(NUM_NODES, (2, 60), generator=GENERATOR)
Y = torch.randint(3, (NUM_NODES,), generator=GENERATOR)
LABEL_MASK = torch.arange(NUM_NODES) % 2 == 0


def compute_expected_logits(state, *, training):
    """Compute the network from the tensors of its ``state_dict``, and update its running statistics."""
    label_features = torch.cat([torch.eye(3)[Y], torch.ones(NUM_NODES, 1)], dim=1).double() * LABEL_MASK[:, None]
    hidden = X @ state["convs.0.lin.weight"].T + state["convs.0.bias"] + label_features @ state["lin_label.weight"].T
    for block in range(2):
        conv = pyg.SAGEConv(8, 8, bias=False)
        parameters = {name: state[f"convs.{block + 1}.{name}"] for name in conv.state_dict()}
        out = torch.func.functional_call(conv, parameters, (hidden, EDGE_INDEX))
        norm_tensors = [state[f"norms.{block}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
        hidden = hidden + torch.nn.functional.batch_norm(out, *norm_tensors, training).relu()
    return hidden @ state["convs.3.lin.weight"].T + state["convs.3.bias"]


@pytest.mark.parametrize("path", ["fused", "sparse", "hooked"])
@pytest.mark.parametrize("training", [True, False])
def test_output_gradients_and_statistics_match_pyg(training, path):
    model = ResidualGNN(5, 8, 3, 2, dropout=0.0, label_inputs=True).double().train(training)
    for tensor in model.norms.state_dict().values():
        tensor.uniform_(0.5, 1.5)
    expected_model = deepcopy(model)
    if path == "hooked":
        model.convs[1].register_message_forward_hook(lambda *_: None)

    actual = model(X.to_sparse() if path == "sparse" else X, EDGE_INDEX, y=Y, label_mask=LABEL_MASK)
    expected = compute_expected_logits(expected_model.state_dict(keep_vars=True), training=training)
    assert_close(actual, expected)
    assert_close(model.state_dict(), expected_model.state_dict())
    assert_close(
        torch.autograd.grad(actual.square().sum(), list(model.parameters())),
        torch.autograd.grad(expected.square().sum(), list(expected_model.parameters())),
    )


def test_fallback_has_the_dropout_mask_of_the_kernel():
    model = ResidualGNN(5, 8, 3, 2, dropout=0.5, input_dropout=0.2).double()
    torch.manual_seed(0)
    expected = model(X, EDGE_INDEX)
    assert not torch.allclose(model(X, EDGE_INDEX), expected)
    for conv in model.convs:
        conv.register_message_forward_hook(lambda *_: None)
    torch.manual_seed(0)
    assert_close(model(X, EDGE_INDEX), expected)


def test_later_update_of_the_running_statistics_does_not_change_a_gradient():
    model = ResidualGNN(5, 8, 3, 2).double().eval()
    x = X.clone().requires_grad_()
    expected = torch.autograd.grad(model(x, EDGE_INDEX).sum(), x)
    out = model(x, EDGE_INDEX)
    model.train()(X, EDGE_INDEX)
    assert_close(torch.autograd.grad(out.sum(), x), expected)


def test_embedding_is_the_input_of_the_output_layer():
    model = ResidualGNN(5, 8, 3, 2, label_inputs=True).double().eval()
    embedding = model.embed(X, EDGE_INDEX, y=Y, label_mask=LABEL_MASK)
    assert_close(model.convs[-1](embedding, EDGE_INDEX), model(X, EDGE_INDEX, y=Y, label_mask=LABEL_MASK))


@pytest.mark.parametrize(
    ("label_inputs", "arguments", "message"),
    [
        (True, {"y": Y}, "needs y and label_mask"),
        (False, {"y": Y, "label_mask": LABEL_MASK}, "label_inputs=True"),
        (True, {"y": Y.float(), "label_mask": LABEL_MASK}, "y must hold"),
        (True, {"y": Y, "label_mask": LABEL_MASK.nonzero()}, "label_mask must be"),
    ],
)
def test_invalid_labels_are_rejected(label_inputs, arguments, message):
    with pytest.raises(InputError, match=message):
        ResidualGNN(5, 8, 3, label_inputs=label_inputs).double()(X, EDGE_INDEX, **arguments)
