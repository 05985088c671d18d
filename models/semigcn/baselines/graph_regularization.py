"""Baselines that use the graph only through a Laplacian regularizer."""

from dataclasses import dataclass, replace

from ..nn import GCN, MLPConv
from ..training import Settings, Smoothness
from .network_method import NetworkMethod


@dataclass
class ManiReg(NetworkMethod):
    """A linear classifier of the features, with a graph Laplacian penalty on its logits.

    From "Manifold Regularization: A Geometric Framework for Learning from Labeled and Unlabeled Examples" (Belkin et
    al., 2006).

    Args:
        dropout: The dropout probability on the features.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on the weights.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        smoothness: The weight of the :class:`~semigcn.training.Smoothness` penalty.

    >>> from torch_geometric.datasets import KarateClub
    >>> ManiReg().fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    smoothness: float = 0.1
    dropout: float = 0.0
    learning_rate: float = 0.05
    scaling: str = "l2"

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        return GCN(
            in_channels=in_channels,
            hidden_channels=0,
            out_channels=out_channels,
            num_layers=1,
            dropout=self.dropout,
            bias=True,
            layer=MLPConv,
        )

    def build_settings(self) -> Settings:
        return replace(super().build_settings(), unlabelled=Smoothness(self.smoothness, layer=0))


@dataclass
class SemiEmb(ManiReg):
    """A two-layer MLP on the features, with a graph Laplacian penalty on its hidden layer.

    From "Deep Learning via Semi-Supervised Embedding" (Weston et al., 2012).

    Args:
        dropout: The dropout probability on each layer's input.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on the first layer's weights.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        smoothness: The weight of the :class:`~semigcn.training.Smoothness` penalty.
        hidden: The size of the hidden layer.

    >>> from torch_geometric.datasets import KarateClub
    >>> SemiEmb().fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    hidden: int = 32
    dropout: float = 0.5
    learning_rate: float = 0.01

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        return GCN(in_channels, self.hidden, out_channels, dropout=self.dropout, bias=True, layer=MLPConv)
