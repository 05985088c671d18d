"""The deep residual graph neural network."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ...errors import InputError
from ...graph.views import GraphView
from ..batch_norm import BatchNorm
from ..conv.base import Conv, create_glorot_linear
from ..conv.mlp_conv import MLPConv
from ..conv.sage_conv import SAGEConv
from ..functional import apply_linear
from ..label_inputs import LabeledFeatures, VisibleLabels
from ..speculation import LazyRngState, RngState, run_speculatively
from .gcn import GCN, NetworkInput, compute_embeddings, run_network


class ResidualGNN(GCN):
    """A deep residual network with batch normalization.

    After "Classic GNNs are Strong Baselines" (Luo et al., 2024). Between a linear input layer and a linear output
    layer, each block computes::

        H' = H + dropout(ReLU(BatchNorm(conv(H))))

    With ``label_inputs``, the input layer also reads the labels of some nodes, as in "Masked Label Prediction" (Shi et
    al., 2021). :func:`~semigcn.train` then hides a random half of the training labels in each step, and computes the
    loss on those.

    Args:
        in_channels: Size of each input sample.
        hidden_channels: Size of each hidden sample.
        out_channels: Number of classes or labels, or 1 for regression.
        num_layers: Number of blocks.
        dropout: Dropout probability in each block.
        input_dropout: Dropout probability on the node features.
        layer: Called as ``layer(hidden_channels, hidden_channels, bias=False)`` to create each convolution.
            ``SAGEConv`` and ``FirstOrderConv`` have a separate weight for the node itself.
        label_inputs: Whether the network takes labels as input.
        ignore_edge_weight: As in :class:`GCN`.

    Raises:
        InputError: If ``num_layers`` or a dropout probability is out of range.

    >>> model = ResidualGNN(8, 16, 2, label_inputs=True)
    >>> y = torch.tensor([1, -1, -1])
    >>> model(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]]), y=y, label_mask=y >= 0).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 4,
        *,
        dropout: float = 0.2,
        input_dropout: float = 0.0,
        layer: Callable[..., Conv] = SAGEConv,
        label_inputs: bool = False,
        ignore_edge_weight: bool = False,
    ) -> None:
        if num_layers < 1 or not (0 <= dropout < 1 and 0 <= input_dropout < 1):
            raise InputError(
                "ResidualGNN needs num_layers ≥ 1, 0 ≤ dropout < 1 and 0 ≤ input_dropout < 1, "
                f"got num_layers={num_layers}, dropout={dropout} and input_dropout={input_dropout}"
            )

        def create_linear_layer(in_channels: int, out_channels: int, bias: bool) -> Conv:
            return MLPConv(in_channels, out_channels, bias=True)

        super().__init__(
            in_channels,
            hidden_channels,
            out_channels,
            num_layers + 2,
            dropout=[input_dropout, *[dropout] * num_layers, 0.0],
            bias=False,  # the normalization would subtract a convolution's bias
            layer=[create_linear_layer, *[layer] * num_layers, create_linear_layer],
            ignore_edge_weight=ignore_edge_weight,
        )
        self.label_inputs = label_inputs
        self.norms = torch.nn.ModuleList(BatchNorm(hidden_channels) for _ in range(num_layers))
        self.lin_label = create_glorot_linear(out_channels + 1, hidden_channels) if label_inputs else None

    def reset_parameters(self) -> None:
        """Reset the parameters of every layer, and the running statistics."""
        super().reset_parameters()
        for norm in self.norms:
            cast(BatchNorm, norm).reset_parameters()
        if self.lin_label is not None:
            self.lin_label.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        y: OptTensor = None,
        label_mask: OptTensor = None,
    ) -> Tensor:
        """Compute the logits. In training mode, it applies dropout and updates the running statistics.

        Args:
            x: Node features of shape ``[..., num_nodes, in_channels]``, dense or sparse.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            edge_weight: Of shape ``[num_edges]``.
            y: With ``label_inputs``, the targets of all nodes, as for :func:`~semigcn.train`.
            label_mask: The nodes whose ``y`` the network reads, shape ``[num_nodes]``. Their own outputs depend on
                their labels, so neither train on those outputs nor score them.

        Returns:
            Logits of shape ``[..., num_nodes, out_channels]``.

        Raises:
            InputError: If ``y`` and ``label_mask`` do not match the network or ``x``.
        """
        labels = self._check_labels(x, y, label_mask)
        return run_network(self, x, edge_index, edge_weight, LazyRngState(), labels)

    @torch.no_grad()
    def embed(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        y: OptTensor = None,
        label_mask: OptTensor = None,
    ) -> Tensor:
        """Return the output of the last block, without dropout. The arguments are those of :meth:`forward`."""
        labels = self._check_labels(x, y, label_mask)
        return run_speculatively(compute_embeddings, self, x, edge_index, edge_weight, labels)

    def apply_layer(
        self, layer_index: int, x: NetworkInput, view: GraphView, rng_state: RngState | None = None
    ) -> Tensor:
        """Apply the input layer, a block or the output layer. Only with ``rng_state`` does it use batch statistics."""
        conv = self.layers[layer_index]
        dropout = self.create_dropout(layer_index, rng_state)
        if isinstance(x, LabeledFeatures):
            out = self.apply_conv(conv, x.features, view, dropout, relu=False)
            return out + apply_linear(self.lin_label, x.labels.encode(self.out_channels, out.dtype), view)
        if not 0 < layer_index <= len(self.norms):
            return self.apply_conv(conv, x, view, dropout, relu=False)
        out = self.apply_conv(conv, x, view, dropout=None, relu=False)
        norm = cast(BatchNorm, self.norms[layer_index - 1])
        residual = view.select_dst(cast(Tensor, x))
        return norm.add_activation(residual, out, view, dropout, use_batch_statistics=rng_state is not None)

    def _check_labels(self, x: Tensor, y: OptTensor, label_mask: OptTensor) -> VisibleLabels | None:
        """Validate the label arguments of :meth:`forward`, and return them as one record."""
        if not self.label_inputs:
            if y is not None or label_mask is not None:
                raise InputError("y and label_mask need a network with label_inputs=True; omit them")
            return None
        if y is None or label_mask is None:
            raise InputError(
                "a network with label_inputs=True needs y and label_mask; pass the training mask as label_mask"
            )
        num_nodes = x.size(-2)
        is_one_column = y.shape == (num_nodes,) and (self.out_channels == 1 or not y.is_floating_point())
        if not (is_one_column or y.shape == (num_nodes, self.out_channels)):
            raise InputError(
                f"y must hold the class indices or the {self.out_channels} target values of {num_nodes} nodes, "
                f"got {y.dtype} {list(y.shape)}"
            )
        if label_mask.dtype is not torch.bool or label_mask.shape != (num_nodes,):
            raise InputError(
                f"label_mask must be a boolean mask of the {num_nodes} nodes, "
                f"got {label_mask.dtype} {list(label_mask.shape)}"
            )
        return VisibleLabels(y, label_mask)
