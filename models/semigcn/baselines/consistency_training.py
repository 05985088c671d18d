"""Deep propagation with consistency regularization towards the predictions of earlier epochs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor
from torch_geometric.data import Data

from ..graph.features import to_dense
from ..nn import GCN, Conv, MLPConv, PowerMeanConv
from ..training import Consistency, Settings
from .base import FitContext
from .ensembles import fit_ensembles
from .network_method import NetworkMethod


@dataclass
class Best(NetworkMethod):
    """An ensemble of two-layer MLPs with multi-hop propagation, trained with consistency regularization.

    It follows GRAND, from "Graph Random Neural Networks for Semi-Supervised Learning on Graphs" (Feng et al., 2020).
    One of the two layers is a :class:`~semigcn.nn.PowerMeanConv`, and the loss includes a
    :class:`~semigcn.training.Consistency` term over all nodes.

    Args:
        dropout: The dropout probability on the features.
        learning_rate: The learning rate of Adam.
        weight_decay: The coefficient of the L2 penalty on the weights of both layers.
        epochs: The maximum number of epochs.
        patience: The early stopping patience in epochs, if there is a ``val_mask``. 0 disables early stopping.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.
        components: The number of principal components to project the normalized features on. 0 disables PCA.
        hidden: The size of the hidden layer.
        hops: The number of propagation steps.
        spread_first: Whether the first layer propagates, instead of the second.
        node_dropout: The probability of dropping a node's entire row before propagation.
        hidden_dropout: The dropout probability on the hidden layer.
        consistency: The weight of the consistency loss. 0 disables it.
        temperature: The sharpening temperature of the consistency targets.
        squared: Whether the consistency loss is the squared error, instead of the cross-entropy.
        centred: Whether to subtract the mean of each feature.
        members: The number of networks whose probabilities are averaged in each run.

    >>> from torch_geometric.datasets import KarateClub
    >>> Best(epochs=50).fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    hidden: int = 32
    hops: int = 8
    spread_first: bool = False
    node_dropout: float = 0.5
    hidden_dropout: float = 0.5
    consistency: float = 1.0
    temperature: float = 0.7
    squared: bool = False
    centred: bool = False
    members: int = 4
    dropout: float = 0.7
    learning_rate: float = 0.02
    weight_decay: float = 1e-3
    epochs: int = 400
    patience: int = 0
    scaling: str = "l2"
    positive_fields = ("hidden", "members")

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        propagation_layer = partial(PowerMeanConv, hops=self.hops, node_dropout=self.node_dropout)
        layers: list[Callable[..., Conv]]
        if self.spread_first:
            layers = [propagation_layer, MLPConv]
        elif self.centred:  # unlike MLPConv, a PowerMeanConv without hops can center its input
            layers = [partial(PowerMeanConv, hops=0), propagation_layer]
        else:
            layers = [MLPConv, propagation_layer]
        dropout = [self.dropout, self.hidden_dropout]
        return GCN(in_channels, self.hidden, out_channels, dropout=dropout, bias=True, layer=layers)

    def build_settings(self) -> Settings:
        regularizer = Consistency(
            weight=self.consistency,
            temperature=self.temperature,
            warmup=max(1, self.epochs // 4),
            squared=self.squared,
        )
        return replace(super().build_settings(), decayed_layers=2, unlabelled=regularizer if self.consistency else None)

    def prepare_training(self, data: Data, num_classes: int) -> tuple[GCN, Data, Settings]:
        model, data, settings = super().prepare_training(data, num_classes)
        if self.centred:
            model.convs[0].centre = to_dense(data.x.sum(0)).float()[None] / data.num_nodes
        return model, data, settings

    def _fit_runs(self, context: FitContext) -> Tensor:
        return fit_ensembles(super()._fit_runs, context, self.members)
