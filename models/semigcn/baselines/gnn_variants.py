"""GraphSAGE, GAT and jumping knowledge networks as baselines."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from ..errors import InputError
from ..nn import GCN, GATConv, JKNet, SAGEConv
from ..training import Settings
from .network_method import NetworkMethod


@dataclass
class GraphSAGE(NetworkMethod):
    """GraphSAGE with mean aggregation over all neighbors.

    From "Inductive Representation Learning on Large Graphs" (Hamilton et al., 2017).

    Args:
        dropout: The dropout probability on each layer's input.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on the weights of all layers.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        hidden: The size of each hidden layer.
        layers: The number of layers.

    >>> from torch_geometric.datasets import KarateClub
    >>> GraphSAGE().fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    hidden: int = 32
    layers: int = 2
    positive_fields: ClassVar[tuple[str, ...]] = ("hidden", "layers")

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        return GCN(in_channels, self.hidden, out_channels, self.layers, dropout=self.dropout, bias=True, layer=SAGEConv)

    def build_settings(self) -> Settings:
        return replace(super().build_settings(), decayed_layers=self.layers)


@dataclass
class GAT(GraphSAGE):
    """A graph attention network with ReLU between its layers. It ignores edge weights.

    From "Graph Attention Networks" (Veličković et al., 2018).

    Args:
        dropout: The dropout probability on each layer's input.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on the weights of all layers.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        hidden: The size of each hidden layer, summed over its heads. It must be a multiple of ``heads``.
        layers: The number of layers.
        heads: The number of attention heads in each hidden layer. The output layer has one.
        attention_dropout: The dropout probability on the attention coefficients.

    >>> from torch_geometric.datasets import KarateClub
    >>> GAT(epochs=20).fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    dropout: float = 0.6
    learning_rate: float = 0.005
    epochs: int = 1000
    patience: int = 100
    hidden: int = 64
    heads: int = 8
    attention_dropout: float = 0.6
    positive_fields = ("hidden", "layers", "heads")

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        if self.hidden % self.heads:
            raise InputError(f"GAT needs hidden to be a multiple of its {self.heads} heads, got {self.hidden}")
        if self.attention_dropout >= 1:
            raise InputError(f"GAT needs attention_dropout < 1, got {self.attention_dropout}")
        hidden_layers = [partial(self._build_layer, heads=self.heads)] * (self.layers - 1)
        layers = [*hidden_layers, partial(self._build_layer, heads=1)]
        return GCN(
            in_channels,
            self.hidden,
            out_channels,
            self.layers,
            dropout=self.dropout,
            bias=True,
            layer=layers,
            ignore_edge_weight=True,
        )

    def _build_layer(self, in_channels: int, out_channels: int, *, bias: bool, heads: int) -> GATConv:
        """Return an attention layer whose concatenated heads have ``out_channels`` channels in total."""
        return GATConv(in_channels, out_channels // heads, heads, dropout=self.attention_dropout, bias=bias)


@dataclass
class JumpingKnowledge(GraphSAGE):
    """A jumping knowledge network of ``GCNConv`` layers.

    From "Representation Learning on Graphs with Jumping Knowledge Networks" (Xu et al., 2018).

    Args:
        dropout: The dropout probability on each layer's input.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on the weights of all convolutions.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        hidden: The output size of each convolution.
        layers: The number of convolutions.
        mode: How their outputs are combined: ``"cat"`` or ``"max"``.

    >>> from torch_geometric.datasets import KarateClub
    >>> JumpingKnowledge().fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    layers: int = 4
    mode: str = "cat"

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        return JKNet(in_channels, self.hidden, out_channels, self.layers, mode=self.mode, dropout=self.dropout)
