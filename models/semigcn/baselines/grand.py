"""GRAND: random propagation, with consistency regularization over several forward passes."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..training import PassConsistency, Settings
from .base import FitContext
from .ensembles import fit_ensembles
from .grand_network import GRANDNetwork
from .network_method import NetworkMethod


@dataclass
class GRAND(NetworkMethod):
    """The method of "Graph Random Neural Networks for Semi-Supervised Learning on Graphs" (Feng et al., 2020).

    Each pass of a training step drops whole nodes from ``X``, computes the mean of ``Â^k X`` for ``k ≤ hops``, and
    classifies that with a two-layer MLP. The loss is the passes' mean cross-entropy plus a
    :class:`~semigcn.training.PassConsistency` term. The defaults are the authors' settings for Cora.

    With ``dropout`` or ``batch_norm``, each pass propagates dense features, so time and memory are proportional to
    ``num_nodes * num_features``. Without both, it propagates only ``hidden`` channels.

    Args:
        dropout: The dropout probability on the propagated features.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on all parameters.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        hidden: The size of the hidden layer.
        hops: The number of propagation steps.
        passes: The number of stochastic forward passes in each training step.
        node_dropout: The probability of dropping a node's entire row before propagation.
        hidden_dropout: The dropout probability on the hidden layer.
        consistency: The weight of the consistency loss.
        temperature: The sharpening temperature of the consistency targets.
        batch_norm: Whether to apply batch normalization to the input of both layers, before their dropout.
        members: The number of networks whose probabilities are averaged in each run.

    >>> from torch_geometric.datasets import KarateClub
    >>> GRAND(epochs=20).fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    hidden: int = 32
    hops: int = 8
    passes: int = 4
    node_dropout: float = 0.5
    hidden_dropout: float = 0.5
    consistency: float = 1.0
    temperature: float = 0.5
    batch_norm: bool = False
    members: int = 1
    epochs: int = 5000
    patience: int = 200
    positive_fields = ("hidden", "passes", "temperature", "members")

    def build_model(self, in_channels: int, out_channels: int) -> GRANDNetwork:
        return GRANDNetwork(
            in_channels,
            self.hidden,
            out_channels,
            hops=self.hops,
            num_passes=self.passes,
            node_dropout=self.node_dropout,
            dropout=self.dropout,
            hidden_dropout=self.hidden_dropout,
            batch_norm=self.batch_norm,
        )

    def build_settings(self) -> Settings:
        return replace(super().build_settings(), unlabelled=PassConsistency(self.consistency, self.temperature))

    def _fit_runs(self, context: FitContext) -> Tensor:
        return fit_ensembles(super()._fit_runs, context, self.members)
