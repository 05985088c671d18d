"""Apply a layer of a network by calling the module, so that its hooks and a user's ``forward`` run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.func import functional_call

from ...errors import InputError
from ...graph.views import FullGraphView
from ...ops import modes
from ..conv.attention_conv import AttentionConv
from ..conv.base import Conv
from ..conv.drop_in import map_over_leading_dims
from ..dispatch import requires_module_call
from ..message_passing import MessagePassingGraph


def must_call_module(conv: Conv, view: FullGraphView) -> bool:
    """Return whether ``conv.convolve`` on ``view`` would not compute what calling ``conv`` does."""
    if requires_module_call(conv):
        return True
    if isinstance(view, MessagePassingGraph) and view.layer is not conv:
        return True  # training copies the network, and the view would propagate through the original's submodules
    return view.edge_weight is not None and takes_weights_as_edge_features(conv)


def takes_weights_as_edge_features(conv: Conv) -> bool:
    """Return whether ``conv`` is an attention layer to which a network passes edge weights as ``edge_attr``."""
    return isinstance(conv, AttentionConv) and conv.edge_dim == 1


def check_edge_weights_are_used(conv: Conv, view: FullGraphView) -> None:
    """Raise ``InputError`` if the graph has weights other than 1, and ``conv`` would ignore them."""
    if conv.uses_edge_weight or (view.edge_weight is not None and takes_weights_as_edge_features(conv)):
        return
    weight = view.get_stored_weights()
    if weight is None:
        return
    if modes.is_tracing() or modes.requires_autograd(weight) or (weight != 1).any():
        remedy = "create the network with ignore_edge_weight=True"
        if isinstance(conv, AttentionConv):
            remedy = f"create the layer with edge_dim=1 to use edge_weight as an edge feature, or {remedy}"
        raise InputError(f"the graph has edge weights, but {type(conv).__name__} would ignore them; {remedy}")


def call_module(conv: Conv, x: Tensor, view: FullGraphView, has_dropout: bool) -> Tensor:
    """Call ``conv`` on the graph of ``view``. Parameters with a leading run dimension take one call for each run.

    Args:
        conv: The layer.
        x: Dense features of shape ``[..., num_nodes, in_channels]``.
        view: The full graph.
        has_dropout: Whether the network has applied dropout to ``x``. Only then does attention dropout apply.
    """
    if view.edge_weight is not None and takes_weights_as_edge_features(conv):
        graph_args = (view.edge_index, view.edge_weight.reshape(-1, 1).to(x.dtype))
    else:
        graph_args = conv.get_graph_arguments(view)

    num_runs = conv.count_runs()
    with _set_training(conv, has_dropout if isinstance(conv, AttentionConv) else conv.training):
        if num_runs is not None:
            outputs = []
            for run, run_x in enumerate(x.expand(num_runs, -1, -1).unbind()):
                parameters = {name: parameter[run] for name, parameter in conv.named_parameters()}
                outputs.append(functional_call(conv, parameters, (run_x, *graph_args)))
            return torch.stack(outputs)
        if conv.node_dim == 0:  # the layer takes no leading dimensions
            return map_over_leading_dims(lambda x_slice: conv(x_slice, *graph_args), x)
        return conv(x, *graph_args)


@contextmanager
def _set_training(conv: Conv, training: bool) -> Iterator[None]:
    """Set ``conv.training``, but not that of its submodules, within the ``with`` block."""
    if conv.training == training:
        yield
        return
    conv.training = training
    try:
        yield
    finally:
        conv.training = not training
