"""The graph convolutional network."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ...errors import InputError
from ...graph.features import Features, to_dense
from ...graph.views import FullGraphView, GraphView
from ...kernels.dropout import Dropout
from ..conv.base import Conv
from ..conv.gcn_conv import GCNConv
from ..dispatch import (
    compile_or_run_eagerly,
    create_view,
    find_layer_fallback,
    find_path,
    get_view_path,
    requires_module_call,
)
from ..inputs import prepare_features
from ..kernel_support import get_reduction
from ..label_inputs import LabeledFeatures, VisibleLabels, attach_labels
from ..speculation import LazyRngState, RngState, run_speculatively
from ..tracing import record_call
from .module_call import call_module, check_edge_weights_are_used, must_call_module, takes_weights_as_edge_features

# Only a network with ``label_inputs`` takes ``LabeledFeatures``.
NetworkInput = Features | LabeledFeatures


class GCN(torch.nn.Module):
    """The graph convolutional network of Kipf & Welling (2017), built from any of this package's layers.

    From "Semi-Supervised Classification with Graph Convolutional Networks", each layer computes::

        H' = ReLU(conv(dropout(H)))

    The last layer has no ReLU, and returns logits.

    Args:
        in_channels: Size of each input sample.
        hidden_channels: Size of each hidden sample.
        out_channels: Number of classes.
        num_layers: Number of layers.
        dropout: Dropout probability on the input of every layer, or a sequence with one for each layer.
        residual: Whether to add each hidden layer's input to its output (equation 14).
        bias: Whether the layers learn a bias. Those in the paper do not.
        layer: Called as ``layer(in_channels, out_channels, bias=bias)`` to create each layer, or a sequence with one
            such callable for each layer.
        ignore_edge_weight: Whether attention layers may ignore the weights of a weighted graph, which is otherwise an
            error. One with ``edge_dim=1`` receives ``edge_weight`` as its edge feature.

    Raises:
        InputError: If ``num_layers`` or ``dropout`` is out of range, or a sequence has the wrong length.

    >>> GCN(8, 16, 2)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 2])
    """

    ignore_edge_weight = True  # for a network that was pickled before the attribute existed
    decays_all_parameters = False  # whether training's weight decay covers biases too, in all layers
    label_inputs = False  # whether the first layer reads labels

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 2,
        *,
        dropout: float | Sequence[float] = 0.5,
        residual: bool = False,
        bias: bool = False,
        layer: Callable[..., Conv] | Sequence[Callable[..., Conv]] = GCNConv,
        ignore_edge_weight: bool = False,
    ) -> None:
        super().__init__()
        self.hidden_channels = hidden_channels
        self.out_channels = out_channels
        self.dropout = dropout
        self.residual = residual
        self.ignore_edge_weight = ignore_edge_weight

        probabilities = self._get_dropout_probabilities(num_layers)
        if num_layers < 1 or len(probabilities) != num_layers or not all(0 <= p < 1 for p in probabilities):
            raise InputError(
                "GCN needs num_layers ≥ 1 and 0 ≤ dropout < 1 for each layer, "
                f"got num_layers={num_layers} and dropout={dropout}"
            )
        factories = layer if isinstance(layer, Sequence) else [layer] * num_layers
        if len(factories) != num_layers:
            raise InputError(
                f"layer must be one callable, or one for each of the {num_layers} layers, got {len(factories)}"
            )

        channels = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = torch.nn.ModuleList()
        for create_layer, (layer_in, layer_out) in zip(factories, pairwise(channels), strict=True):
            self.convs.append(create_layer(layer_in, layer_out, bias=bias))

    @property
    def layers(self) -> list[Conv]:
        """The layers in ``convs``, as a typed list.

        Raises:
            InputError: If one is not a layer of this package.
        """
        layers = list(self.convs)
        for conv in layers:
            if not isinstance(conv, Conv):
                raise InputError(
                    f"layer must create layers of semigcn, got {type(conv).__module__}.{type(conv).__name__}; "
                    "import the layer from semigcn, or call semigcn.accelerate on the network"
                )
        return cast(list[Conv], layers)

    @property
    def supports_fused_kernel(self) -> bool:
        """Whether every layer is a weighted sum on the fused kernels, with nothing that requires calling it."""
        for conv in self.layers:
            if find_layer_fallback(conv) is not None or requires_module_call(conv):
                return False
            if get_reduction(conv) is not None or takes_weights_as_edge_features(conv):
                return False
        return True

    @property
    def uses_edge_types(self) -> bool:
        """Whether the network takes ``edge_type`` in place of ``edge_weight``."""
        return any(conv.uses_edge_types for conv in self.layers)

    def reset_parameters(self) -> None:
        """Reset the parameters of every layer."""
        for conv in self.layers:
            conv.reset_parameters()

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Compute the logits. In training mode, dropout is seeded from torch's generator.

        Args:
            x: Node features of shape ``[..., num_nodes, in_channels]``, dense or sparse.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            edge_weight: Of shape ``[num_edges]``. A network of ``RGCNConv`` layers takes ``edge_type`` here.

        Returns:
            Logits of shape ``[..., num_nodes, out_channels]``.
        """
        return run_network(self, x, edge_index, edge_weight, LazyRngState(), None)

    @torch.no_grad()
    def embed(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Return the output of the last hidden layer, without dropout; for a network of one layer, the logits.

        The arguments are those of :meth:`forward`.
        """
        return run_speculatively(compute_embeddings, self, x, edge_index, edge_weight, None)

    def prepare_inputs(
        self, x: Tensor, edge_index: Adj, edge_weight: OptTensor, *, compiling: bool = False
    ) -> tuple[Features, list[FullGraphView]]:
        """Check the arguments of :meth:`forward`, and convert them to those of :meth:`convolve`.

        Returns:
            The features, and a view of the graph for each layer. Layers on the same path share the first layer's view.
        """
        first_conv, *later_convs = self.layers
        features = prepare_features(first_conv, x, compiling=compiling)
        path = find_path(first_conv, x, edge_index, compiling=compiling)
        first_view = create_view(first_conv, path, x, edge_index, edge_weight, is_shared=True)
        if later_convs:
            first_view.check_square()
        views = [first_view]
        for conv in later_convs:
            has_same_layout = conv.flow == first_conv.flow and conv.node_dim == first_conv.node_dim
            is_linear = find_layer_fallback(conv) is None and get_reduction(conv) is None
            if first_view.is_linear and has_same_layout and is_linear:
                views.append(first_view)
            else:
                path = find_path(conv, x, edge_index, compiling=compiling)
                views.append(create_view(conv, path, x, edge_index, edge_weight, is_shared=True))
        if not self.ignore_edge_weight:
            for conv, view in zip([first_conv, *later_convs], views, strict=True):
                check_edge_weights_are_used(conv, view)
        return features, views

    def convolve(self, x: NetworkInput, views: Sequence[GraphView], rng_state: RngState | None = None) -> Tensor:
        """Apply each layer on its view, and return the logits.

        Args:
            x: The features of the first view's nodes, of shape ``[..., num_nodes, in_channels]``.
            views: A view of the graph for each layer: the full graph, or the blocks of a receptive field.
            rng_state: ``(seeds, steps)``, both int32 of shape ``[num_runs]``. ``None`` disables dropout.

        Returns:
            The logits of the last view's target nodes, of shape ``[..., num_dst, out_channels]``.
        """
        for out in self.iter_activations(x, views, rng_state):  # noqa: B007 (a list would keep them all in memory)
            pass
        return out

    def iter_activations(
        self, x: NetworkInput, views: Sequence[GraphView], rng_state: RngState | None = None
    ) -> Iterator[Tensor]:
        """Yield the output of each layer. The arguments are those of :meth:`convolve`."""
        for layer_index, view in zip(range(len(self.convs)), views, strict=True):
            x = self.apply_layer(layer_index, x, view, rng_state)
            yield x

    def apply_layer(
        self, layer_index: int, x: NetworkInput, view: GraphView, rng_state: RngState | None = None
    ) -> Tensor:
        """Apply one layer with its dropout, ReLU and residual connection; see :meth:`convolve` for the arguments."""
        layers = self.layers
        is_hidden = layer_index < len(layers) - 1
        dropout = self.create_dropout(layer_index, rng_state)
        out = self.apply_conv(layers[layer_index], cast(Features, x), view, dropout, relu=is_hidden)
        if self.residual and is_hidden and layer_index > 0:
            out = out + view.select_dst(cast(Tensor, x))
        return out

    def create_dropout(self, layer_index: int, rng_state: RngState | None) -> Dropout | None:
        """Return the dropout of one layer, or ``None`` if it has none or there is no ``rng_state``."""
        p = self._get_dropout_probabilities(len(self.convs))[layer_index]
        if rng_state is None or not p:
            return None
        seeds, steps = rng_state
        return Dropout(p, seeds, steps, layer_index)

    @staticmethod
    def apply_conv(conv: Conv, x: Features, view: GraphView, dropout: Dropout | None, *, relu: bool) -> Tensor:
        """Return ``relu(conv(dropout(x)))``, by calling the module if its hooks or overridden methods require that."""
        if isinstance(view, FullGraphView) and must_call_module(conv, view):
            out = call_module(conv, view.apply_dropout(to_dense(x), dropout), view, has_dropout=dropout is not None)
            return out.relu() if relu else out
        record_call(conv, get_view_path(view))
        return conv.convolve(x, view, dropout, relu=relu)

    def _get_dropout_probabilities(self, num_layers: int) -> Sequence[float]:
        """Return the dropout probability of each layer."""
        return self.dropout if isinstance(self.dropout, Sequence) else [self.dropout] * num_layers


@compile_or_run_eagerly
def run_network(
    model: GCN,
    x: Tensor,
    edge_index: Adj,
    edge_weight: OptTensor,
    rng_state: LazyRngState,
    labels: VisibleLabels | None,
    *,
    compiling: bool = False,
) -> Tensor:
    """Compute ``GCN.forward``, with dropout from ``rng_state`` in training mode."""
    features, views = model.prepare_inputs(x, edge_index, edge_weight, compiling=compiling)
    network_input = attach_labels(features, labels)
    if not (model.training and model.dropout):
        return model.convolve(network_input, views)
    return model.convolve(network_input, views, rng_state.get_or_draw(x)).view(*x.shape[:-1], model.out_channels)


def compute_embeddings(
    model: GCN, x: Tensor, edge_index: Adj, edge_weight: OptTensor, labels: VisibleLabels | None
) -> Tensor:
    """Compute ``GCN.embed``."""
    features, views = model.prepare_inputs(x, edge_index, edge_weight)
    network_input = attach_labels(features, labels)
    activations = list(model.iter_activations(network_input, views))
    return activations[-2] if len(activations) > 1 else activations[0]
